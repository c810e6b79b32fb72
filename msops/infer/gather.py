"""Inference for Gather, GatherD and their gradients.

    Gather         (params, indices) -> y, with `axis` and `batch_dims`
    GatherGrad     (dy, indices) -> dparams, with those and `input_shape`, the shape of params
    GatherD        (x, index) -> y of index's shape, with `dim`
    GatherDGradV2  (dy, index) -> dx, with `dim` and `input_shape`, the shape of x

No attribute is negative. In the terms of `gather_extents`, Gather is
`y[b, o, j, i] = params[b, o, indices[b, j], i]`. GatherD is `y[p] = x[p with index[p] at dim]`;
its index has the rank of x and may be shorter than x on any other axis.

The forward operators take every dtype and the gradients every one but bool. Indices are int32 or
int64. A negative index wraps once. For any other index out of range, the launch calls `fail_index`
with the first one in row-major order. A gradient starts at zero and adds repeats in a fixed
order, in float32 at least, and rounds once.
"""

from __future__ import annotations

import math
from typing import NamedTuple, NoReturn

from msops.common.dtype import ALL_DTYPES, INDICES, DType
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.traits import register_traits, shape_in
from msops.common.validator import Validator
from msops.infer.elementwise import NUMBERS
from msops.infer.registry import register_infer_shape, register_infer_type

GATHER = ("Gather", "GatherGrad")
GATHER_D = ("GatherD", "GatherDGradV2")


class GatherExtents(NamedTuple):
    """params is (batch, outer, size, inner), indices (batch, picks), y has picks for size."""

    batch: int
    outer: int
    size: int
    picks: int
    inner: int


def gather_extents(op: OpSpec, params: Shape, indices: Shape) -> GatherExtents:
    axis, batch_dims = op.attrs["axis"], op.attrs["batch_dims"]
    return GatherExtents(
        batch=math.prod(params[:batch_dims]),
        outer=math.prod(params[batch_dims:axis]),
        size=params[axis],
        picks=math.prod(indices[batch_dims:]),
        inner=math.prod(params[axis + 1 :]),
    )


def fail_index(op: OpSpec, index: int, size: int) -> NoReturn:
    """Raises the error for an index that is out of range on an axis of this size."""
    operator, name = ("Gather", "input_indices") if op.name in GATHER else ("GatherD", "index")
    raise RuntimeError(
        f"For '{operator}', the '{name}' should be in the range [{-size}, {size}), but got {index}."
    )


@register_infer_type(*GATHER, *GATHER_D)
def gather_type(op: OpSpec, x: TensorSpec, indices: TensorSpec) -> DType:
    check = Validator(op.label)
    check.check_type_name("input_indices" if op.name in GATHER else "index", indices.dtype, INDICES)
    return check.check_type_name("dout", x.dtype, NUMBERS if "Grad" in op.name else ALL_DTYPES)


def _gathered_shape(op: OpSpec, params: Shape, indices: Shape) -> Shape:
    check = Validator(op.label)
    axis = check.check_int("axis", op.attrs["axis"], 0, len(params) - 1)
    batch_dims = check.check_int("batch_dims", op.attrs["batch_dims"], 0, min(axis, len(indices)))
    pairs = list(zip(params[:batch_dims], indices, strict=False))
    if any(a != b and UNKNOWN not in (a, b) for a, b in pairs):
        allowed = f"of a shape that starts with the batch sizes {params[:batch_dims]}"
        check.fail("input_indices", allowed, f"shape {indices}", RuntimeError)
    batch = map(max, pairs)
    return (*batch, *params[batch_dims:axis], *indices[batch_dims:], *params[axis + 1 :])


def _picked_shape(op: OpSpec, x: Shape, index: Shape) -> Shape:
    check = Validator(op.label)
    dim = check.check_int("dim", op.attrs["dim"], 0, len(x) - 1)
    check.check_rank("index", index, len(x))
    if any(axis != dim and index[axis] > size != UNKNOWN for axis, size in enumerate(x)):
        check.fail("index", f"no longer than shape {x} on any axis but {dim}", f"shape {index}")
    return index


@register_infer_shape("Gather")
def gather_shape(op: OpSpec, params: TensorSpec, indices: TensorSpec) -> Shape:
    return _gathered_shape(op, params.shape, indices.shape)


@register_infer_shape("GatherD")
def gather_d_shape(op: OpSpec, x: TensorSpec, index: TensorSpec) -> Shape:
    return _picked_shape(op, x.shape, index.shape)


@register_infer_shape("GatherGrad", "GatherDGradV2")
def gather_grad_shape(op: OpSpec, dout: TensorSpec, indices: TensorSpec) -> Shape:
    shape = op.shape_attr("input_shape")
    forward = _gathered_shape if op.name in GATHER else _picked_shape
    Validator(op.label).check_shape("dout", dout.shape, forward(op, shape, indices.shape))
    return shape


def _kept_by_gather(op: OpSpec, params: TensorSpec, indices: TensorSpec) -> Shape:
    axis, batch_dims = op.attrs["axis"], op.attrs["batch_dims"]
    return (*params.shape[:axis], *indices.shape[batch_dims:], *params.shape[axis + 1 :])


register_traits("Gather", kept_axes=_kept_by_gather)
register_traits("GatherD", kept_axes=lambda op, x, index: index.shape)
register_traits("GatherGrad", "GatherDGradV2", kept_axes=shape_in("input_shape"))
