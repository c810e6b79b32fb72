"""Inference for Pad.

    Pad  (x) -> y, of any dtype and any rank, 0 included

`paddings` holds a (before, after) pair for each axis of x, none negative. The border holds
`pad_value(op, dtype)`. x may be empty while y is not. The gradient is `border.INTERIOR`.
"""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from msops.common.dim import surely_equal
from msops.common.dtype import DType
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.traits import register_traits
from msops.common.validator import Validator
from msops.infer.channels_last import to_last
from msops.infer.creation import scalar_array
from msops.infer.registry import register_infer_shape, register_infer_type


def pad_value(op: OpSpec, dtype: DType) -> NDArray[Any]:
    """The border's element, as an array of rank 0."""
    return scalar_array(op.attrs.get("value", 0), dtype)


@register_infer_type("Pad")
def pad_type(op: OpSpec, x: TensorSpec) -> DType:
    return x.dtype


@register_infer_shape("Pad")
def pad_shape(op: OpSpec, x: TensorSpec) -> Shape:
    check, paddings = Validator(op.label), op.attrs["paddings"]
    if len(paddings) != x.ndim:
        check.fail("paddings", f"one pair for each of the input's {x.ndim} axes", paddings)
    if any(width is not None and width < 0 for pair in paddings for width in pair):
        check.fail("paddings", "free of negative widths", paddings)
    return tuple(
        UNKNOWN if size == UNKNOWN or None in pair else size + sum(pair)
        for size, pair in zip(x.shape, paddings, strict=True)
    )


def _unpadded_sizes(op: OpSpec, x: TensorSpec) -> list[Any]:
    pairs = zip(x.shape, op.attrs["paddings"], strict=True)
    return [size if surely_equal(widths, (0, 0)) else None for size, widths in pairs]


PAD_TRAITS: dict[str, Any] = {
    "channels_last": lambda op, x: op.derive(paddings=to_last(op.attrs["paddings"])),
    "kept_axes": _unpadded_sizes,
}
register_traits("Pad", **PAD_TRAITS)
