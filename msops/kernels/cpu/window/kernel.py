"""The window operators in C++."""

from __future__ import annotations

from msops.common.dtype import FLOATS
from msops.common.spec import Specs
from msops.infer.window import WINDOWS, cosine_terms, window_span
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.registry import register_kernel


@register_kernel(*WINDOWS, backend="cpu", dtypes=FLOATS)
class WindowKernel(CpuKernel):
    file = "window.cpp"

    def init(self, inputs: Specs, outputs: Specs) -> None:
        """One library serves every dtype."""

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        length, is_bartlett = outputs[0].size, self.op.name == "BartlettWindow"
        terms = [0.0] * 3 if is_bartlett else [float(term) for term in cosine_terms(self.op)]
        params = (length, window_span(self.op, length), is_bartlett, terms)
        self.bind(f"window_{outputs[0].dtype.name}", params)
