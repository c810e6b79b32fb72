"""The rules of running sums and sorting. Sorted values take their gradient from GatherD."""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.layout import Flags, Tensors
from msops.grad.registry import Grads, register_batching, register_bprop, register_no_gradient
from msops.infer.ordering import ALONG_AXIS
from msops.ops.arguments import apply


@register_bprop("CumSum")
def cumsum_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (apply(op.derive(reverse=not op.attrs["reverse"]), dout),)


register_no_gradient("SortPositions")


@register_batching(*ALONG_AXIS)
def along_axis_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return apply(op.derive(axis=op.attrs["axis"] + 1), *inputs)
