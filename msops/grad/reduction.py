"""Gradients and batching for reductions."""

from __future__ import annotations

import math

from msops.common.dtype import accumulator, int64
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.layout import Flags, Tensors
from msops.grad.registry import Grads, register_batching, register_bprop, register_no_gradient
from msops.infer.reduction import REDUCTIONS, reduced_shape
from msops.ops.arguments import apply
from msops.ops.elementwise.operands import select
from msops.ops.elementwise.promotion import cast
from msops.ops.layout.reshaping import broadcast_to, reshape
from msops.ops.reduction import reduce_over


def _with_kept_axes(op: OpSpec, x: Tensor, reduced: Tensor) -> Tensor:
    if op.attrs["keep_dims"] or reduced.ndim == 0:
        return reduced
    return reshape(reduced, reduced_shape(x.shape, op.attrs["axis"], keep_dims=True))


def divided(dout: Tensor, count: int | Tensor) -> Tensor:
    """`dout / count`, for a count that a half type may not be able to hold."""
    return cast(cast(dout, accumulator(dout.dtype)) / count, dout.dtype)


@register_bprop("ReduceSum", "ReduceMean")
def sum_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    if op.name == "ReduceMean":
        dout = divided(dout, math.prod(x.shape[axis] for axis in op.attrs["axis"]))
    return (broadcast_to(_with_kept_axes(op, x, dout), x.shape),)


@register_bprop("ReduceMax", "ReduceMin")
def extreme_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    wins = (x == _with_kept_axes(op, x, out)) | (x != x)
    winners = reduce_over("ReduceSum", cast(wins, int64), op.attrs["axis"], keep_dims=True)
    return (select(wins, divided(_with_kept_axes(op, x, dout), winners), 0),)


@register_bprop("SumToShape")
def sum_to_shape_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (broadcast_to(dout, x.shape),)


register_no_gradient("Argmax")


@register_batching(*REDUCTIONS)
def reduction_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return apply(op.derive(axis=tuple(axis + 1 for axis in op.attrs["axis"])), *inputs)


@register_batching("Argmax")
def argmax_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return apply(op.derive(axis=op.attrs["axis"] + 1), *inputs)


@register_batching("SumToShape")
def sum_to_shape_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    (x,), shape = inputs, op.attrs["shape"]
    padded = (size, *(1,) * (x.ndim - 1 - len(shape)), *shape)
    return reshape(apply(op.derive(shape=padded), x), (size, *shape))
