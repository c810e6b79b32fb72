"""Plans and launches the CUDA kernels, on a GPU or in the simulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msops as ms
from msops.kernels import CudaKernel, FirstError

from .infer import refuse_box

Specs = Sequence[ms.TensorSpec]


@dataclass(frozen=True)
class Params:
    images: int
    channels: int
    height: int
    width: int
    boxes: int
    down: int
    across: int
    ratio: int
    scale: float


class _Kernel(CudaKernel):
    """Either pass has a thread for each bin."""

    file = "kernel.cu"
    structs = (Params,)

    def plan_bins(self, name: str, x: ms.TensorSpec, bins: ms.TensorSpec) -> None:
        ratio, scale = self.op.attrs["sampling_ratio"], self.op.attrs["spatial_scale"]
        self.params = Params(*x.shape, bins.shape[0], *bins.shape[2:], ratio, scale)
        self.each_bin = self.plan(name, x.dtype, grid=self.grid_for(bins.size))

    def launch_bins(self, source: Any, boxes: Any, target: Any, workspace: Any) -> None:
        error = FirstError(workspace)
        self.each_bin(source, boxes, target, self.params, error.flag)
        if (row := error.position()) is not None:
            refuse_box(self.op, boxes, row, self.params.images)


@ms.register_kernel("RoIAlign", backend="cuda", dtypes=ms.FLOATS)
class AlignKernel(_Kernel):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.workspace_size = FirstError.size
        self.plan_bins("forward", inputs[0], outputs[0])

    def launch(self, inputs: Sequence[Any], workspace: Any, outputs: Sequence[Any]) -> None:
        self.launch_bins(*inputs, *outputs, workspace)


@ms.register_kernel("RoIAlignGrad", backend="cuda", dtypes=ms.FLOATS)
class GradKernel(_Kernel):
    """It adds into the workspace, so that half types round once."""

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        x, _, dy = inputs
        self.workspace_size = FirstError.size + x.size * max(x.dtype.itemsize, 4)
        self.plan_bins("backward", x, dy)
        self.narrow = self.plan("narrow", x.dtype, grid=self.grid_for(x.size))

    def launch(self, inputs: Sequence[Any], workspace: Any, outputs: Sequence[Any]) -> None:
        (_, boxes, dy), (dx,) = inputs, outputs
        sums = workspace[FirstError.size :]
        sums.fill(0)
        self.launch_bins(dy, boxes, sums, workspace)
        self.narrow(sums, dx, dx.size)
