"""The window operators in C++."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import FLOATS
from msops.common.spec import Specs
from msops.infer.window import WINDOWS, cosine_terms, kaiser_beta, window_span
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.registry import register_kernel


@dataclass(frozen=True)
class Params:
    length: int
    span: int
    is_bartlett: bool
    is_kaiser: bool
    a: float
    b: float
    c: float
    beta: float


@register_kernel(*WINDOWS, backend="cpu", dtypes=FLOATS)
class WindowKernel(CpuKernel):
    file = "window.cpp"

    def init(self, inputs: Specs, outputs: Specs) -> None:
        """One library serves every dtype."""

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        op, length = self.op, outputs[0].size
        kinds = op.name == "BartlettWindow", op.name == "KaiserWindow"
        params = Params(length, window_span(op, length), *kinds, *cosine_terms(op), kaiser_beta(op))
        self.bind(f"window_{outputs[0].dtype.name}", params)
