"""Inference for the padding that copies the input's own cells, and the geometry of its kernels.

    BORDER       (x) -> y, of any dtype
    BORDER_GRAD  (dy) -> dx: adds each cell of dy at the cell that it was copied from

`paddings` holds a (before, after) pair for each axis, and a negative width removes cells. Two
cells before `a b c d` and two after it are, for each `mode`:

    reflect    c b | a b c d | c b        edge      a a | a b c d | d d
    symmetric  b a | a b c d | d c        circular  c d | a b c d | a b

"circular" wraps around what a negative width leaves. The others read the whole input.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from msops.common.dtype import DType, accumulator, float64
from msops.common.registry import newcomers
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.traits import register_traits
from msops.common.validator import Validator
from msops.infer.elementwise import NUMBERS
from msops.infer.pad import PAD_TRAITS
from msops.infer.registry import register_infer_shape, register_infer_type

INTERIOR = "PadInterior"  # The gradient of Pad: its widths only remove cells.
BORDER = ("PadV3", "MirrorPad", INTERIOR)
BORDER_GRAD = ("PadV3Grad", "MirrorPadGrad")
newcomers.update(BORDER + BORDER_GRAD)

MOST_AXES = 8  # Of a native kernel's `Border`.
_SHORT_SUM = 128  # A gradient with more terms than this for one cell is summed in float64.


class Segment(NamedTuple):
    """Each output cell `j` from `begin` up to `end` is the input's cell `origin + slope * j`."""

    begin: int
    end: int
    origin: int
    slope: int


class BorderAxis(NamedTuple):
    input: int
    output: int
    head: Segment
    body: Segment
    tail: Segment

    @staticmethod
    def whole(size: int) -> BorderAxis:
        """An axis with no border."""
        return border_axis("circular", size, 0, 0)

    @property
    def segments(self) -> tuple[Segment, ...]:
        return self.head, self.body, self.tail


def mode_of(op: OpSpec) -> str:
    return str(op.attrs.get("mode", "constant"))


def border_axis(mode: str, size: int, before: int, after: int) -> BorderAxis:
    kept = size + min(before, 0) + min(after, 0)
    slope, left, right = {
        "reflect": (-1, 0, 2 * size - 2),
        "symmetric": (-1, -1, 2 * size - 1),
        "edge": (0, 0, size - 1),
        "circular": (1, kept, -kept),
        "constant": (0, 0, 0),  # Pad's, whose head and tail copy nothing.
    }[mode]
    output = before + size + after
    begin, end = (min(max(cell, 0), output) for cell in (before, before + size))
    head = Segment(0, begin, left - slope * before, slope)
    tail = Segment(end, output, right - slope * before, slope)
    return BorderAxis(size, output, head, Segment(begin, end, -before, 1), tail)


class Border(NamedTuple):
    """The fewest axes that describe a padding, outermost first, over cells of `inner` elements."""

    axes: tuple[BorderAxis, ...]
    inner: int

    def sum_type(self, dtype: DType) -> DType:
        """The type in which a gradient of `dtype` is summed."""

        def most_terms(axis: BorderAxis) -> int:
            return sum(min(s.end - s.begin, 1 if s.slope else axis.output) for s in axis.segments)

        is_short = math.prod(map(most_terms, self.axes)) <= _SHORT_SUM
        return accumulator(dtype) if is_short else float64


def fits(op: OpSpec) -> bool:
    """Whether its `Border` is sure to have at most MOST_AXES axes."""
    return min(len(op.attrs["paddings"]), 2 * sum(map(any, op.attrs["paddings"]))) <= MOST_AXES


def border_of(op: OpSpec, input_shape: Shape) -> Border:
    axes: list[BorderAxis] = []
    mode, unpadded = mode_of(op), 1
    for size, widths in zip(input_shape, op.attrs["paddings"], strict=True):
        if any(widths):
            axes += [BorderAxis.whole(unpadded)] * (unpadded != 1)
            axes.append(border_axis(mode, size, *widths))
        unpadded = 1 if any(widths) else unpadded * size
    if not axes:
        return Border((BorderAxis.whole(unpadded),), 1)
    return Border(tuple(axes), unpadded)


def _check_widths(op: OpSpec, axis: int, size: int, before: int, after: int) -> None:
    check, mode = Validator(op.label), mode_of(op)
    given = f"{(before, after)} for axis {axis}, of size {size}"
    if before + size + after < 0:
        check.fail("paddings", "such as to remove no more cells than there are", given)
    most = {
        "reflect": size - 1,
        "symmetric": size,
        "constant": 0,
        "edge": math.inf if size else 0,
        "circular": size + min(before, 0) + min(after, 0),
    }[mode]
    if max(before, after) > max(most, 0):
        check.fail("paddings", f"at most {max(most, 0)} wide in mode '{mode}'", given)


@register_infer_type(*BORDER)
def border_type(op: OpSpec, x: TensorSpec) -> DType:
    return x.dtype


@register_infer_type(*BORDER_GRAD)
def border_grad_type(op: OpSpec, dy: TensorSpec) -> DType:
    return Validator(op.label).check_type_name("dy", dy.dtype, NUMBERS)


@register_infer_shape(*BORDER, *BORDER_GRAD)
def border_shape(op: OpSpec, x: TensorSpec) -> Shape:
    check, paddings, is_forward = Validator(op.label), op.attrs["paddings"], op.name in BORDER
    if len(paddings) != x.ndim:
        check.fail("paddings", f"one pair for each of the input's {x.ndim} axes", paddings)
    shape = []
    for axis, (size, widths) in enumerate(zip(x.shape, paddings, strict=True)):
        if size == UNKNOWN or None in widths:
            shape.append(UNKNOWN)
            continue
        unpadded = size if is_forward else size - sum(widths)
        if unpadded < 0:
            check.fail("dy", f"at least as large as the paddings {paddings}", f"shape {x.shape}")
        _check_widths(op, axis, unpadded, *widths)
        shape.append(size + sum(widths) if is_forward else unpadded)
    return tuple(shape)


register_traits(*BORDER, *BORDER_GRAD, **PAD_TRAITS)
