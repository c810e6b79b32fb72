"""Sums and means in C++."""

from __future__ import annotations

import math

from msops.common.dtype import FLOATS
from msops.common.spec import Shape, Specs
from msops.infer.linear import channel_axis
from msops.infer.reduction import reduced_axes
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.cpu.loops.axes import sum_plan
from msops.kernels.registry import register_kernel


@register_kernel("ReduceSum", "ReduceMean", "SumToShape", backend="cpu", dtypes=FLOATS)
class SumKernel(CpuKernel):
    file = "sum.cpp"

    def axes(self, shape: Shape) -> Shape:
        return reduced_axes(self.op, shape)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        shape = inputs[0].shape
        axes = self.axes(shape)
        divisor = math.prod(shape[axis] for axis in axes) if self.op.name == "ReduceMean" else 1
        plan = sum_plan(shape, axes)
        self.workspace_size = plan.scratch_bytes()
        self.variant = "sum_rows" if plan.along_rows else "sum_columns"
        self.bind("sum", (plan, float(divisor)))


@register_kernel("BiasAddGrad", backend="cpu", dtypes=FLOATS)
class BiasAddGradKernel(SumKernel):
    def axes(self, shape: Shape) -> Shape:
        return tuple(a for a in range(len(shape)) if a != channel_axis(self.op, len(shape)))
