"""The window functions in CUDA."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import FLOATS
from msops.common.spec import Array, Arrays, Specs
from msops.infer.window import WINDOWS, cosine_terms, window_span
from msops.kernels.gpu.kernel import CudaKernel, Instantiation
from msops.kernels.registry import register_kernel


@dataclass(frozen=True)
class WindowShape:
    span: float
    a: float
    b: float
    c: float
    triangular: bool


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
        triangular = self.op.name == "BartlettWindow"
        a, b, c = (0, 0, 0) if triangular else cosine_terms(self.op)
        self.shape = WindowShape(window_span(self.op, self.length), a, b, c, triangular)
        self.window = self.plan("window", outputs[0].dtype, grid=self.grid_for(self.length))

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.window(outputs[0], self.length, self.shape)
