"""Inference for reductions.

REDUCTIONS  (x) -> y over the axes in `axis` (a sorted tuple, maybe empty), with `keep_dims`
SumToShape  (x) -> y of `shape`: sums over the axes that broadcasting y to x would fill
Argmax      (x) -> the first greatest element's position along the int `axis`, in `output_type`
"""

from __future__ import annotations

from msops.common.dtype import ALL_DTYPES, INDICES, DType
from msops.common.spec import OpSpec, Shape, TensorSpec
from msops.common.traits import register_traits, shape_in
from msops.common.validator import Validator
from msops.infer.channels_last import moved_axis, to_last
from msops.infer.elementwise import NUMBERS, ORDERED
from msops.infer.layout import broadcasts_to, with_moved_shape
from msops.infer.linear import channel_axis
from msops.infer.registry import register_infer_shape, register_infer_type

REDUCTIONS = {
    "ReduceSum": ALL_DTYPES,
    "ReduceMean": NUMBERS,
    "ReduceMax": ORDERED,
    "ReduceMin": ORDERED,
}


def reduced_axes(op: OpSpec, shape: Shape) -> tuple[int, ...]:
    """The axes of the input that any of these or BiasAddGrad reduces, in rising order."""
    if op.name == "BiasAddGrad":
        return tuple(axis for axis in range(len(shape)) if axis != channel_axis(op, len(shape)))
    if op.name == "SumToShape":
        target = (1,) * (len(shape) - len(op.attrs["shape"])) + op.attrs["shape"]
        return tuple(axis for axis, size in enumerate(shape) if size != target[axis])
    axes = op.attrs["axis"] if op.name in REDUCTIONS else (op.attrs["axis"],)
    return tuple(sorted({Validator(op.label).check_axis("axis", a, len(shape)) for a in axes}))


def reduced_shape(shape: Shape, axes: tuple[int, ...], keep_dims: bool) -> Shape:
    if keep_dims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


@register_infer_type(*REDUCTIONS, "SumToShape")
def reduction_type(op: OpSpec, x: TensorSpec) -> DType:
    return Validator(op.label).check_type_name("x", x.dtype, REDUCTIONS.get(op.name, ALL_DTYPES))


@register_infer_type("Argmax")
def argmax_type(op: OpSpec, x: TensorSpec) -> DType:
    check = Validator(op.label)
    check.check_type_name("x", x.dtype, ORDERED)
    return check.check_type_name("output_type", op.attrs["output_type"], INDICES)


@register_infer_shape(*REDUCTIONS, "Argmax")
def reduction_shape(op: OpSpec, x: TensorSpec) -> Shape:
    axes = reduced_axes(op, x.shape)
    if op.name not in ("ReduceSum", "ReduceMean") and any(x.shape[axis] == 0 for axis in axes):
        Validator(op.label).fail("x", f"non-empty along the axes {axes}", f"shape {x.shape}")
    return reduced_shape(x.shape, axes, op.attrs.get("keep_dims", False))


@register_infer_shape("SumToShape")
def sum_to_shape_shape(op: OpSpec, x: TensorSpec) -> Shape:
    shape = op.shape_attr("shape")
    if not broadcasts_to(shape, x.shape):
        Validator(op.label).fail("shape", f"one that broadcasts to shape {x.shape}", shape)
    return shape


def _channels_last(op: OpSpec, x: TensorSpec) -> OpSpec | None:
    """Possible unless the axes that are left would come out in another order."""
    axes = reduced_axes(op, x.shape)
    left = [axis for axis in range(x.ndim) if op.attrs.get("keep_dims") or axis not in axes]
    if to_last(left) != tuple(axis for axis in to_last(range(x.ndim)) if axis in left):
        return None
    moved = sorted(moved_axis(axis, x.ndim) for axis in axes)
    return op.derive(axis=tuple(moved) if op.name in REDUCTIONS else moved[0])


def _kept_by_reduction(op: OpSpec, x: TensorSpec) -> Shape:
    return reduced_shape(x.shape, reduced_axes(op, x.shape), op.attrs.get("keep_dims", False))


register_traits(*REDUCTIONS, "Argmax", channels_last=_channels_last, kept_axes=_kept_by_reduction)
register_traits("SumToShape", channels_last=with_moved_shape, kept_axes=shape_in("shape"))
register_traits(*REDUCTIONS, by_sample=lambda op, x: None if 0 in reduced_axes(op, x.shape) else ())
