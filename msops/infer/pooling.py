"""Inference for pooling. Each group of names below is one N-d operator.

Beside the window attributes of `geometry`, all carry `ceil_mode`, and the gradients carry
`input_shape`, the shape of the forward input.

    MAX_POOL            (x) -> y, or (y, winners) unless the attribute `winners` is None
    MAX_POOL_GRAD       (source, dy) -> dx: adds each dy at its window's winner
    MAX_POOL_GRAD_GRAD  (source, ddx) -> ddy: picks ddx at each window's winner
    AVG_POOL            (x) -> y, with `count_include_pad` and `divisor_override` (0 for none)
    AVG_POOL_GRAD       (dy) -> dx, likewise

Max pooling also carries `clamp` (None or a pair), `index_dtype`, `output_size` (None, or the
spatial size of dy where that decides it) and `winners`, which says how winners are written, or
what `source` is:

    "search"        `source` is x and the kernel finds them. A clamped window has none.
    "offsets"       The row-major number of the cell within its window, padding included, in
                    `offset_dtype`. All bits are set for a clamped window, which has no winner.
    "plane_index"   The cell's flat spatial position in the input, in `index_dtype`.
    "sample_index"  The cell's flat position within its sample as laid out, in `index_dtype`.

Winners have the shape and layout of y. An index that lies outside its own window is an error at
launch (`fail_index`), while an offset that names no input cell means no winner. Where there is no
winner, nothing is added and 0 is picked.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from msops.common import dtype as types
from msops.common.dtype import FLOATS, INDICES, REALS, DType
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.traits import register_traits, shape_in
from msops.common.validator import Validator
from msops.infer.channels_last import with_batch_axis, with_moved_format
from msops.infer.geometry import (
    MAX_EXTENT,
    Axis,
    Window,
    is_channels_last,
    join_shape,
    split_shape,
    window_over,
)
from msops.infer.registry import register_infer_shape, register_infer_type

MAX_POOL = ("MaxPool", "MaxPool3D", "MaxPoolWithArgmax", "MaxPoolWithArgmaxV2")
MAX_POOL_GRAD = (
    "MaxPoolGrad",
    "MaxPool3DGrad",
    "MaxPoolGradWithArgmax",
    "MaxPoolGradWithArgmaxV2",
)
MAX_POOL_GRAD_GRAD = ("MaxPoolGradGrad",)
AVG_POOL = ("AvgPool", "AvgPool3D")
AVG_POOL_GRAD = ("AvgPoolGrad", "AvgPool3DGrad")


def pool_window(op: OpSpec, input_shape: Shape) -> Window:
    """The window of any pooling operator, given the shape of the forward input."""
    check, kernel_size = Validator(op.label), op.attrs["kernel_size"]
    sized_by_dy = op.attrs.get("output_size") is not None
    window = window_over(op, input_shape, kernel_size, may_be_empty=sized_by_dy)
    if window.cells > MAX_EXTENT:
        check.fail("kernel_size", f"of at most {MAX_EXTENT} cells", kernel_size)
    if sized_by_dy:
        sizes = zip(window.axes, op.shape_attr("output_size"), strict=True)
        return replace(window, axes=tuple(_with_output(check, *pair) for pair in sizes))
    if any(axis.input != UNKNOWN and axis.has_empty_window() for axis in window.axes):
        check.fail(
            "padding",
            f"so small that every window of size {kernel_size} holds a cell of the input",
            f"{tuple((axis.start, axis.end) for axis in window.axes)} around shape {input_shape}",
        )
    return window


def _with_output(check: Validator, axis: Axis, output: int) -> Axis:
    if UNKNOWN not in (axis.input, output):
        room = axis.input + axis.start + axis.end - axis.extent
        down, up = room // axis.stride + 1, -(-room // axis.stride) + 1
        dropped = up - ((up - 1) * axis.stride >= axis.input + axis.start)
        allowed = sorted({size for size in (down, up, dropped) if size > 0})
        if not allowed or axis.input == 0:
            check.fail("x", f"at least as large as the window of size {axis.extent}", axis.input)
        if output not in allowed:
            sizes = " or ".join(map(str, allowed))
            check.fail("dy", f"of size {sizes} along an axis where x has {axis.input}", output)
    return axis._replace(output=output)


def offset_dtype(op: OpSpec) -> DType:
    """The dtype that holds a cell's number within its window, and "no winner" as all ones."""
    return types.uint8 if math.prod(op.attrs["kernel_size"]) <= 255 else types.int32


def clamp_bounds(op: OpSpec, dtype: DType) -> NDArray[Any] | None:
    """The low and the high bound as values of `dtype`. Integers round inwards and saturate."""
    if op.attrs["clamp"] is None:
        return None
    low, high = op.attrs["clamp"]
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return np.array([low, high], np.float64).astype(dtype.numpy)
    limits = np.iinfo(dtype.numpy)
    low, high = (min(max(bound, limits.min), limits.max) for bound in (low, high))
    return np.array([min(math.ceil(low), math.floor(high)), math.floor(high)], dtype.numpy)


def fail_index(op: OpSpec, index: object = "one outside it") -> NoReturn:
    """The error of a launch that was given an index outside its own window."""
    Validator(op.label).fail("argmax", "made of indices that each lie in their own window", index)


@register_infer_type(*MAX_POOL)
def max_pool_type(op: OpSpec, x: TensorSpec) -> DType | tuple[DType, DType]:
    dtype = Validator(op.label).check_type_name("x", x.dtype, REALS)
    winners = op.attrs["winners"]
    if winners is None:
        return dtype
    return dtype, offset_dtype(op) if winners == "offsets" else op.attrs["index_dtype"]


@register_infer_shape(*MAX_POOL)
def max_pool_shape(op: OpSpec, x: TensorSpec) -> Shape | tuple[Shape, Shape]:
    window, winners = pool_window(op, x.shape), op.attrs["winners"]
    if winners in ("plane_index", "sample_index") and UNKNOWN not in x.shape[1:]:
        cells = math.prod(axis.input for axis in window.axes)
        cells *= window.channels if winners == "sample_index" else 1
        dtype = op.attrs["index_dtype"]
        if cells - 1 > np.iinfo(dtype.numpy).max:
            Validator(op.label).fail("x", f"small enough for {dtype} indices", f"shape {x.shape}")
    return window.output_shape if winners is None else (window.output_shape,) * 2


@register_infer_type(*MAX_POOL_GRAD, *MAX_POOL_GRAD_GRAD)
def max_pool_grad_type(op: OpSpec, source: TensorSpec, grad: TensorSpec) -> DType:
    check, winners = Validator(op.label), op.attrs["winners"]
    if winners == "search":
        check.check_type_name("x", source.dtype, FLOATS)
        return check.check_same_dtype("grad", grad.dtype, "x", source.dtype)
    allowed = {offset_dtype(op)} if winners == "offsets" else INDICES
    check.check_type_name("argmax", source.dtype, allowed)
    return check.check_type_name("grad", grad.dtype, FLOATS)


def _window_of_source(op: OpSpec, source: TensorSpec) -> Window:
    window = pool_window(op, op.shape_attr("input_shape"))
    if op.attrs["winners"] == "search":
        Validator(op.label).check_shape("x", source.shape, window.input_shape)
    else:
        Validator(op.label).check_shape("argmax", source.shape, window.output_shape)
    return window


@register_infer_shape(*MAX_POOL_GRAD)
def max_pool_grad_shape(op: OpSpec, source: TensorSpec, grad: TensorSpec) -> Shape:
    window = _window_of_source(op, source)
    Validator(op.label).check_shape("grad", grad.shape, window.output_shape)
    return window.input_shape


@register_infer_shape(*MAX_POOL_GRAD_GRAD)
def max_pool_grad_grad_shape(op: OpSpec, source: TensorSpec, grad: TensorSpec) -> Shape:
    window = _window_of_source(op, source)
    Validator(op.label).check_shape("grad", grad.shape, window.input_shape)
    return window.output_shape


@register_infer_type(*AVG_POOL)
def avg_pool_type(op: OpSpec, x: TensorSpec) -> DType:
    return Validator(op.label).check_type_name("x", x.dtype, FLOATS)


@register_infer_shape(*AVG_POOL)
def avg_pool_shape(op: OpSpec, x: TensorSpec) -> Shape:
    return pool_window(op, x.shape).output_shape


@register_infer_type(*AVG_POOL_GRAD)
def avg_pool_grad_type(op: OpSpec, grad: TensorSpec) -> DType:
    return Validator(op.label).check_type_name("grad", grad.dtype, FLOATS)


@register_infer_shape(*AVG_POOL_GRAD)
def avg_pool_grad_shape(op: OpSpec, grad: TensorSpec) -> Shape:
    window = pool_window(op, op.shape_attr("input_shape"))
    Validator(op.label).check_shape("grad", grad.shape, window.output_shape)
    return window.input_shape


def _channels_last(op: OpSpec, *inputs: TensorSpec) -> OpSpec | None:
    """An index within a sample depends on the layout."""
    return None if op.attrs.get("winners") == "sample_index" else with_moved_format(op, *inputs)


def _batch_and_channels(op: OpSpec, x: TensorSpec) -> tuple[Any, ...]:
    last = is_channels_last(op.attrs["data_format"])
    batch, channels, sizes = split_shape(x.shape, last)
    return join_shape(batch, channels, [None] * len(sizes), last)


register_traits(
    *MAX_POOL, *MAX_POOL_GRAD, *MAX_POOL_GRAD_GRAD, *AVG_POOL, *AVG_POOL_GRAD,
    channels_last=_channels_last,
)  # fmt: skip
register_traits(*MAX_POOL, *AVG_POOL, kept_axes=_batch_and_channels)
register_traits(*MAX_POOL_GRAD, *AVG_POOL_GRAD, kept_axes=shape_in("input_shape"))
register_traits(*MAX_POOL, *AVG_POOL, by_sample=with_batch_axis)
