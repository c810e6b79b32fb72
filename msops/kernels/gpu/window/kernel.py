"""The window functions in CUDA."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import FLOATS
from msops.common.spec import Array, Arrays, Specs
from msops.infer.window import WINDOWS, cosine_terms, kaiser_beta, window_span
from msops.kernels.gpu.kernel import CudaKernel, Instantiation
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_kernel


@dataclass(frozen=True)
class WindowShape:
    span: float
    a: float
    b: float
    c: float
    beta: float
    triangular: bool
    is_kaiser: bool


@register_kernel(*WINDOWS, backend="cuda", dtypes=FLOATS)
class WindowKernel(CudaKernel):
    file = "window.cu"
    alignment = 1
    structs = (WindowShape,)

    @classmethod
    def instantiations(cls) -> list[Instantiation]:
        return [Instantiation("window", (dtype,)) for dtype in FLOATS]

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.length = outputs[0].size
        op, span = self.op, window_span(self.op, self.length)
        kinds = op.name == "BartlettWindow", op.name == "KaiserWindow"
        self.shape = WindowShape(span, *cosine_terms(op), kaiser_beta(op), *kinds)
        self.window = self.plan("window", outputs[0].dtype, grid=self.grid_for(self.length))

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.window(outputs[0], self.length, self.shape)
