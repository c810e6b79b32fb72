"""The window operators in C++."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import FLOATS
from msops.common.spec import Specs
from msops.infer.window import WINDOWS, cosine_terms, window_span
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.registry import register_kernel


@dataclass(frozen=True)
class Params:
    length: int
    span: int
    is_bartlett: bool
    a: float
    b: float
    c: float


@register_kernel(*WINDOWS, backend="cpu", dtypes=FLOATS)
class WindowKernel(CpuKernel):
    file = "window.cpp"

    def init(self, inputs: Specs, outputs: Specs) -> None:
        """One library serves every dtype."""

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        length, is_bartlett = outputs[0].size, self.op.name == "BartlettWindow"
        a, b, c = (0, 0, 0) if is_bartlett else cosine_terms(self.op)
        params = Params(length, window_span(self.op, length), is_bartlett, a, b, c)
        self.bind(f"window_{outputs[0].dtype.name}", params)
