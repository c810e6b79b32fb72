"""Resizing, the adaptive average and their gradients in C++."""

from __future__ import annotations

from msops.common.dtype import FLOATS, accumulator
from msops.common.spec import Array, Arrays, Specs
from msops.infer.resize import RESAMPLE, RESAMPLE_GRAD
from msops.kernels.adaptive import Borrowed, borrow_pooling
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.cpu.library import Launcher
from msops.kernels.cpu.resize.plan import STRIP, plan_resize
from msops.kernels.registry import register_kernel
from msops.kernels.taps import Resampling


class OrPooling(CpuKernel):
    """A kernel that leaves even windows to ordinary pooling."""

    pooling: Borrowed | None = None

    def sole_launcher(self) -> Launcher | None:
        return None if self.pooling else self._launcher

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        if self.pooling is None:
            CpuKernel.launch(self, inputs, workspace, outputs)
        else:
            self.pooling.launch(inputs, workspace, outputs)

    def reset_resource(self) -> None:
        super().reset_resource()
        self.pooling, self.variant, self.workspace_size = None, "", 0


@register_kernel(RESAMPLE, RESAMPLE_GRAD, backend="cpu", dtypes=FLOATS)
class ResampleKernel(OrPooling):
    file = "taps.h"  # Each plan names its own source, in this folder.

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.pooling = borrow_pooling(self, inputs, outputs)
        if self.pooling or not outputs[0].size:
            return
        (x,) = inputs
        number = accumulator(x.dtype)
        plan = plan_resize(Resampling.of(self.op, x), self.lanes(x.dtype), number.numpy)
        self.bind(plan.entry, plan.params, {"STRIP": STRIP}, plan.file)
        self.workspace_size = plan.scratch * number.itemsize * self.max_workers
