"""The window functions in CUDA."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import FLOATS
from msops.common.spec import Array, Arrays, Specs
from msops.infer.window import WINDOWS, cosine_terms, window_span
from msops.kernels.gpu.kernel import CudaKernel, Instantiation, record
from msops.kernels.registry import register_kernel


@register_kernel(*WINDOWS, backend="cuda", dtypes=FLOATS)
class WindowKernel(CudaKernel):
    file = "window.cu"
    alignment = 1

    @classmethod
    def instantiations(cls) -> list[Instantiation]:
        return [Instantiation("window", (dtype,)) for dtype in FLOATS]

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.length = outputs[0].size
        triangular = self.op.name == "BartlettWindow"
        terms = (0, 0, 0) if triangular else cosine_terms(self.op)
        numbers = np.array([window_span(self.op, self.length), *terms], np.float64)
        self.shape = record(numbers, np.bool_(triangular))
        self.window = self.plan("window", outputs[0].dtype, grid=self.grid_for(self.length))

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.window(outputs[0], self.length, self.shape)
