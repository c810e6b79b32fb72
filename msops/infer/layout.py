"""Inference for operators that rearrange elements.

Reshape      (x) -> y of `shape`, in which one size may be -1
Transpose    (x) -> y whose axis i is axis `perm[i]` of x
BroadcastTo  (x) -> y of `shape`
Concat       (*tensors) -> y, joined along `axis`
TensorShape  (x) -> its sizes, as int64
"""

from __future__ import annotations

import math
from typing import Any

from msops.common.dim import surely_equal
from msops.common.dtype import DType, int64
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.traits import register_traits, shape_in
from msops.common.validator import Validator
from msops.infer.channels_last import IMAGE_RANK, off_axis_0, to_last, with_moved_axis
from msops.infer.registry import register_infer_shape, register_infer_type


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(a in (1, b) or UNKNOWN in (a, b) for a, b in pairs)


@register_infer_type("Reshape", "Transpose", "BroadcastTo")
def layout_type(op: OpSpec, x: TensorSpec) -> DType:
    return x.dtype


@register_infer_shape("Reshape")
def reshape_shape(op: OpSpec, x: TensorSpec) -> Shape:
    check, given = Validator(op.label), op.attrs["shape"]
    if given.count(-1) > 1 or any(size is not None and size < -1 for size in given):
        check.fail("shape", "free of negative sizes, but for one -1", given)
    if None in given or x.size == UNKNOWN:
        return op.shape_attr("shape")
    rest = math.prod(size for size in given if size != -1)
    shape = tuple(x.size // rest if size == -1 and rest else size for size in given)
    if -1 in shape or math.prod(shape) != x.size:
        check.fail("shape", f"one that holds the {x.size} elements of shape {x.shape}", given)
    return shape


@register_infer_shape("Transpose")
def transpose_shape(op: OpSpec, x: TensorSpec) -> Shape:
    perm = op.attrs["perm"]
    if sorted(perm) != list(range(x.ndim)):
        Validator(op.label).fail("dims", f"an ordering of the input's {x.ndim} axes", perm)
    return tuple(x.shape[axis] for axis in perm)


@register_infer_shape("BroadcastTo")
def broadcast_to_shape(op: OpSpec, x: TensorSpec) -> Shape:
    given, shape = op.attrs["shape"], op.shape_attr("shape")
    if any(size is not None and size < 0 for size in given) or not broadcasts_to(x.shape, shape):
        Validator(op.label).fail("shape", f"one that shape {x.shape} broadcasts to", shape)
    return shape


@register_infer_type("Concat")
def concat_type(op: OpSpec, first: TensorSpec, *others: TensorSpec) -> DType:
    check = Validator(op.label)
    for number, other in enumerate(others, 1):
        check.check_same_dtype(f"tensors[{number}]", other.dtype, "tensors[0]", first.dtype)
    return first.dtype


@register_infer_shape("Concat")
def concat_shape(op: OpSpec, first: TensorSpec, *others: TensorSpec) -> Shape:
    check = Validator(op.label)
    axis = check.check_axis("axis", op.attrs["axis"], first.ndim)
    shape = (*first.shape[:axis], UNKNOWN, *first.shape[axis + 1 :])
    for number, other in enumerate(others, 1):
        known = check.check_shape(f"tensors[{number}]", other.shape, shape)
        shape = (*known[:axis], UNKNOWN, *known[axis + 1 :])
    lengths = [spec.shape[axis] for spec in (first, *others)]
    return (*shape[:axis], UNKNOWN if UNKNOWN in lengths else sum(lengths), *shape[axis + 1 :])


@register_infer_type("TensorShape")
def tensor_shape_type(op: OpSpec, x: TensorSpec) -> DType:
    return int64


@register_infer_shape("TensorShape")
def tensor_shape_shape(op: OpSpec, x: TensorSpec) -> Shape:
    return (x.ndim,)


def with_moved_shape(op: OpSpec, x: TensorSpec) -> OpSpec | None:
    """The `channels_last` of an operator that broadcasts to its `shape`, or undoes that."""
    shape = op.attrs["shape"]
    fits = len(shape) == x.ndim or 0 in (x.ndim, len(shape))
    return op.derive(shape=to_last(shape)) if fits else None


def _reshape_channels_last(op: OpSpec, x: TensorSpec) -> OpSpec | None:
    """Possible if only the axes after the batch and the channels are regrouped."""
    shape = op.attrs["shape"]
    is_image = min(x.ndim, len(shape)) >= IMAGE_RANK
    keeps_channels = is_image and surely_equal(x.shape[:2], shape[:2])
    return op.derive(shape=to_last(shape)) if keeps_channels else None


def _kept_by_concat(op: OpSpec, first: TensorSpec, *others: TensorSpec) -> list[Any]:
    joined = op.attrs["axis"] % first.ndim
    return [None if axis == joined else size for axis, size in enumerate(first.shape)]


register_traits("Reshape", "Transpose", "BroadcastTo", view=True)
register_traits("Reshape", channels_last=_reshape_channels_last, kept_axes=shape_in("shape"))
register_traits("BroadcastTo", channels_last=with_moved_shape, kept_axes=shape_in("shape"))
register_traits("Transpose", kept_axes=lambda op, x: [x.shape[axis] for axis in op.attrs["perm"]])
register_traits("Concat", channels_last=with_moved_axis, kept_axes=_kept_by_concat)
register_traits("Transpose", by_sample=lambda op, x: () if op.attrs["perm"][:1] == (0,) else None)
register_traits("Concat", by_sample=off_axis_0)
