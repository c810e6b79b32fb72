"""Inference for the operators behind `x[key]` and `x[key] = value`.

    Slice           (x) -> x[key]
    SliceGrad       (dy) -> zeros of `input_shape`, with dy at [key]
    RavelIndex      (*indices) -> flat positions within `shape`, as int64; the indices broadcast
    ScatterSources  (positions) -> for each of `size` elements, its own position, or `size` plus the
                    number of the last entry of `positions` that names it

`key` has an entry for each axis: an int, which drops the axis, or (start, stop, step), in which
"end" stands for a bound left out.
"""

from __future__ import annotations

from typing import Any, NoReturn

from msops.common.dim import surely_equal
from msops.common.dtype import INTEGERS, DType, int64
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.traits import register_traits, shape_in
from msops.common.validator import Validator
from msops.infer.channels_last import to_last
from msops.infer.elementwise import broadcast_shapes
from msops.infer.registry import register_infer_shape, register_infer_type

END = "end"
WHOLE = (END, END, 1)


def _as_slice(entry: tuple[Any, ...]) -> slice:
    return slice(*(None if bound == END else bound for bound in entry))


def array_key(op: OpSpec) -> tuple[Any, ...]:
    """`key` as NumPy takes it. The Ellipsis makes even a single element come back as a view."""
    return (*(_as_slice(e) if isinstance(e, tuple) else e for e in op.attrs["key"]), ...)


def fail_position(op: OpSpec, index: int, size: int) -> NoReturn:
    Validator(op.label).fail("index", f"in the range [{-size}, {size})", index, IndexError)


def _sliced_shape(op: OpSpec, shape: Shape) -> Shape:
    result = []
    for entry, size in zip(op.attrs["key"], shape, strict=True):
        if isinstance(entry, tuple):
            if entry[2] == 0:
                Validator(op.label).fail("step", "other than 0", 0)
            known = size != UNKNOWN and None not in entry
            result.append(len(range(size)[_as_slice(entry)]) if known else UNKNOWN)
        elif entry is not None and size != UNKNOWN and not -size <= entry < size:
            fail_position(op, entry, size)
    return tuple(result)


@register_infer_type("Slice", "SliceGrad")
def slice_type(op: OpSpec, x: TensorSpec) -> DType:
    return x.dtype


@register_infer_shape("Slice")
def slice_shape(op: OpSpec, x: TensorSpec) -> Shape:
    return _sliced_shape(op, x.shape)


@register_infer_shape("SliceGrad")
def slice_grad_shape(op: OpSpec, dout: TensorSpec) -> Shape:
    shape = op.shape_attr("input_shape")
    Validator(op.label).check_shape("dout", dout.shape, _sliced_shape(op, shape))
    return shape


@register_infer_type("RavelIndex", "ScatterSources")
def positions_type(op: OpSpec, *indices: TensorSpec) -> DType:
    for index in indices:
        Validator(op.label).check_type_name("index", index.dtype, INTEGERS)
    return int64


@register_infer_shape("RavelIndex")
def ravel_index_shape(op: OpSpec, *indices: TensorSpec) -> Shape:
    return broadcast_shapes(op.label, *(index.shape for index in indices))


@register_infer_shape("ScatterSources")
def scatter_sources_shape(op: OpSpec, positions: TensorSpec) -> Shape:
    return (UNKNOWN if op.attrs["size"] is None else op.attrs["size"],)


def _channels_last(op: OpSpec, x: TensorSpec) -> OpSpec | None:
    if not all(isinstance(entry, tuple) for entry in op.attrs["key"]):
        return None  # An int drops an axis.
    return op.derive(**{n: to_last(op.attrs[n]) for n in ("key", "input_shape") if n in op.attrs})


def _kept_by_slice(op: OpSpec, x: TensorSpec) -> list[Any]:
    pairs = zip(op.attrs["key"], x.shape, strict=True)
    return [n if surely_equal(e, WHOLE) else None for e, n in pairs if isinstance(e, tuple)]


register_traits("Slice", view=True, channels_last=_channels_last, kept_axes=_kept_by_slice)
register_traits("SliceGrad", channels_last=_channels_last, kept_axes=shape_in("input_shape"))
