"""Plans the C++ kernels."""

from collections.abc import Sequence

import msops as ms
from msops.kernels import CpuKernel

from .infer import geometry

Specs = Sequence[ms.TensorSpec]


@ms.register_kernel("LpPool2d", backend="cpu", dtypes=ms.FLOATS)
class PoolKernel(CpuKernel):
    file = "kernel.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.bind("forward", (geometry(self.op, inputs[0]), self.op.attrs["p"]))


@ms.register_kernel("LpPool2dGrad", backend="cpu", dtypes=ms.FLOATS)
class GradKernel(CpuKernel):
    file = "kernel.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x, _, _) = inputs
        # A row of sums for each worker, so that half types round once.
        self.workspace_size = self.max_workers * (x.shape[3] * 8 + 64)
        self.bind("backward", (geometry(self.op, x), self.op.attrs["p"]))
