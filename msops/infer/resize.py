"""Inference for resizing. One N-d operator stands behind every name, adaptive averages included.

    Resample      (x) -> y: along each spatial axis, y is a weighted sum of some cells of x
    ResampleGrad  (dy) -> dx: the transpose, with `input_shape`, the shape of x

Attributes:
    method: Which cells and weights: a key of `kernels.taps.METHODS`.
    coordinates: Where an output cell lies in the input: one of COORDINATES.
    size: The output's size on each spatial axis, or SAME for the input's. None to use `scales`.
    scales: None, or the factor for each axis, which gives the size `floor(n * scale)`.
    keeps_scales: Whether coordinates come from `scales`, and not from the two sizes.
    data_format: As in pooling. It gives the number of spatial axes.
    batch_ranks: How many batch axes x may have.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from msops.common.dtype import ALL_DTYPES, FLOATS, DType
from msops.common.registry import newcomers
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.traits import register_traits, shape_in
from msops.common.validator import Validator
from msops.infer.channels_last import with_batch_axis, with_moved_format
from msops.infer.geometry import is_channels_last
from msops.infer.registry import register_infer_shape, register_infer_type

RESAMPLE, RESAMPLE_GRAD = "Resample", "ResampleGrad"
SAME = "same"
# The last is "half_pixel", but a lone output cell lies on the first input cell.
COORDINATES = ("asymmetric", "half_pixel", "align_corners", "half_pixel_or_first")

newcomers.update((RESAMPLE, RESAMPLE_GRAD))


class Extents(NamedTuple):
    """The shapes `(*before, *inputs, *after)` of x and `(*before, *outputs, *after)` of y."""

    before: Shape
    inputs: Shape
    outputs: Shape
    after: Shape

    @property
    def planes(self) -> int:
        return math.prod(self.before)

    @property
    def channels(self) -> int:
        """Those that lie side by side in a cell: 1 if channels come first."""
        return math.prod(self.after)

    @property
    def output_shape(self) -> Shape:
        return (*self.before, *self.outputs, *self.after)


def spatial_axes(op: OpSpec, shape: Sequence[Any], name: str = "x") -> slice:
    """Checks the rank, and says where the spatial sizes are in `shape`."""
    data_format = op.attrs["data_format"]
    rank = len(data_format) - 2
    ranks = [batch + 1 + rank for batch in op.attrs["batch_ranks"]]
    Validator(op.label).check_rank(name, tuple(shape), *ranks)
    end = len(shape) - is_channels_last(data_format)
    return slice(end - rank, end)


def extents_of(op: OpSpec, input_shape: Shape) -> Extents:
    """Those of a resize, of adaptive pooling, or of a gradient given its forward input's shape."""
    check, axes = Validator(op.label), spatial_axes(op, input_shape)
    inputs, scales = input_shape[axes], op.attrs.get("scales")
    if op.attrs["size"] is None:
        pairs = zip(inputs, scales or (), strict=True)
        outputs = tuple(n if n == UNKNOWN else math.floor(n * scale) for n, scale in pairs)
        if 0 in outputs and 0 not in inputs:
            check.fail("scale_factor", f"large enough to leave a cell of {inputs}", scales)
    else:
        sizes = zip(inputs, op.shape_attr("size"), strict=True)
        outputs = tuple(n if size == SAME else size for n, size in sizes)  # type: ignore[comparison-overlap]
    if 0 in inputs:
        check.fail("x", "free of empty spatial axes", f"shape {input_shape}")
    return Extents(input_shape[: axes.start], inputs, outputs, input_shape[axes.stop :])


@register_infer_type(RESAMPLE)
def resample_type(op: OpSpec, x: TensorSpec) -> DType:
    only_moves = op.attrs["method"] == "nearest"
    return Validator(op.label).check_type_name("x", x.dtype, ALL_DTYPES if only_moves else FLOATS)


@register_infer_shape(RESAMPLE)
def resample_shape(op: OpSpec, x: TensorSpec) -> Shape:
    return extents_of(op, x.shape).output_shape


@register_infer_type(RESAMPLE_GRAD)
def resample_grad_type(op: OpSpec, grad: TensorSpec) -> DType:
    return Validator(op.label).check_type_name("grad", grad.dtype, FLOATS)


@register_infer_shape(RESAMPLE_GRAD)
def resample_grad_shape(op: OpSpec, grad: TensorSpec) -> Shape:
    shape = op.shape_attr("input_shape")
    Validator(op.label).check_shape("grad", grad.shape, extents_of(op, shape).output_shape)
    return shape


def in_channels_last(op: OpSpec, x: TensorSpec, *others: TensorSpec) -> OpSpec | None:
    """Axis 1 holds the channels only where there is exactly one batch axis."""
    return with_moved_format(op, x) if x.ndim == len(op.attrs["data_format"]) else None


def resized_axes(op: OpSpec, x: TensorSpec) -> list[Any]:
    """The `kept_axes` of an operator with a `size`."""
    axes, sizes = spatial_axes(op, x.shape), list(x.shape)
    wanted = op.attrs["size"] or [None] * len(sizes[axes])
    pairs = zip(sizes[axes], wanted, strict=True)
    sizes[axes] = [n if isinstance(size, str) else size for n, size in pairs]
    return sizes


register_traits(RESAMPLE, channels_last=in_channels_last, kept_axes=resized_axes)
register_traits(RESAMPLE_GRAD, channels_last=in_channels_last, kept_axes=shape_in("input_shape"))
register_traits(RESAMPLE, by_sample=with_batch_axis)
