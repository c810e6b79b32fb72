"""Plans and launches the CUDA kernels, on a GPU or in the simulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import msops as ms
from msops.kernels import CudaKernel, record

from .infer import geometry


@ms.register_kernel("LpPool2d", "LpPool2dGrad", backend="cuda", dtypes=ms.FLOATS)
class Kernel(CudaKernel):
    """Either pass has a thread for each element of its output."""

    file = "kernel.cu"

    def resize(self, inputs: Sequence[ms.TensorSpec], outputs: Sequence[ms.TensorSpec]) -> None:
        (out,), name = outputs, "forward" if self.op.name == "LpPool2d" else "backward"
        sizes = np.array(geometry(self.op, inputs[0]), np.int64)
        self.params = record(sizes, np.float64(self.op.attrs["p"]))
        self.run = self.plan(name, out.dtype, grid=self.grid_for(out.size))

    def launch(self, inputs: Sequence[Any], workspace: Any, outputs: Sequence[Any]) -> None:
        self.run(*inputs, *outputs, self.params)
