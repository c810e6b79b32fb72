"""Gradients and batching for operators that rearrange elements, and helpers for batching rules."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.registry import Grads, register_batching, register_bprop, register_no_gradient
from msops.ops.arguments import apply
from msops.ops.layout.reshaping import broadcast_to, is_size, reshape, transpose
from msops.ops.reduction import sum_to_shape

Flags = Sequence[bool]
Tensors = Sequence[Tensor]


def all_batched(inputs: Tensors, batched: Flags, size: int) -> list[Tensor]:
    """The inputs, each with a batch axis."""
    pairs = zip(inputs, batched, strict=True)
    return [x if has_axis else broadcast_to(x, (size, *x.shape)) for x, has_axis in pairs]


def with_item_rank(x: Tensor, rank: int) -> Tensor:
    """A batched tensor with axes of size 1 after the batch axis, until its items have `rank`."""
    missing = rank + 1 - x.ndim
    return reshape(x, (x.shape[0], *(1,) * missing, *x.shape[1:])) if missing else x


def aligned(inputs: Tensors, batched: Flags) -> list[Tensor]:
    """The inputs, shaped so that broadcasting them together keeps the batch axis first."""
    pairs = list(zip(inputs, batched, strict=True))
    rank = max(x.ndim - has_axis for x, has_axis in pairs)
    return [with_item_rank(x, rank) if has_axis else x for x, has_axis in pairs]


@register_bprop("Reshape")
def reshape_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (reshape(dout, x.shape),)


@register_bprop("Transpose")
def transpose_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (transpose(dout, [op.attrs["perm"].index(axis) for axis in range(x.ndim)]),)


@register_bprop("BroadcastTo")
def broadcast_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (sum_to_shape(dout, x.shape),)


@register_bprop("Concat")
def concat_bprop(op: OpSpec, *tensors: Tensor, needs: Flags) -> Grads:
    *inputs, _, dout = tensors
    axis, start, grads = op.attrs["axis"], 0, []
    for x, needed in zip(inputs, needs, strict=True):
        stop = start + x.shape[axis]
        grads.append(dout[(*[slice(None)] * axis, slice(start, stop))] if needed else None)
        start = stop
    return tuple(grads)


register_no_gradient("TensorShape")


@register_batching("Reshape")
def reshape_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    (x,), shape = inputs, op.attrs["shape"]
    if is_size(size, 0):  # An empty batch cannot show what -1 stands for.
        rest = math.prod(n for n in shape if not is_size(n, -1)) or 1
        shape = [math.prod(x.shape[1:]) // rest if is_size(n, -1) else n for n in shape]
    return reshape(x, (size, *shape))


@register_batching("Transpose")
def transpose_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return transpose(inputs[0], (0, *(axis + 1 for axis in op.attrs["perm"])))


@register_batching("BroadcastTo")
def broadcast_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    shape = op.attrs["shape"]
    return apply(op.derive(shape=(size, *shape)), with_item_rank(inputs[0], len(shape)))


@register_batching("Concat")
def concat_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return apply(op.derive(axis=op.attrs["axis"] + 1), *all_batched(inputs, batched, size))


@register_batching("TensorShape")
def tensor_shape_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return broadcast_to(apply(op, *inputs)[1:], (size, -1))
