"""Batch normalization in C++."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import FLOATS
from msops.common.spec import Specs
from msops.infer.normalization import batch_axes
from msops.kernels.cpu.kernel import CpuKernel, c_type
from msops.kernels.cpu.loops.axes import Broadcast, SumPlan, broadcast_plan, sum_plan
from msops.kernels.registry import register_kernel

_ENTRIES = {
    "BatchNormInfer": "batch_norm_infer",
    "BatchNormTrain": "batch_norm_train",
    "BatchNormTrainGrad": "batch_norm_grad",
}


@dataclass(frozen=True)
class Params:
    layout: Broadcast
    batch: SumPlan
    epsilon: float
    momentum: float


@register_kernel(*_ENTRIES, backend="cpu", dtypes=FLOATS)
class BatchNormKernel(CpuKernel):
    file = "batch_norm.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        shape, weight, attrs = inputs[0].shape, inputs[2], self.op.attrs
        axes = batch_axes(self.op, len(shape))
        channel_shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        layout, batch = broadcast_plan(shape, shape, channel_shape), sum_plan(shape, axes)
        self.workspace_size = 3 * 8 * weight.size + batch.scratch_bytes(terms=2)
        params = Params(layout, batch, epsilon=attrs["epsilon"], momentum=attrs.get("momentum", 0))
        self.bind(_ENTRIES[self.op.name], params, {"WEIGHT_TYPE": c_type(weight.dtype)})
