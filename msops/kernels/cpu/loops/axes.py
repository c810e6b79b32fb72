"""Shapes and strides in the form that axes.h, map.h and sums.h take them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msops.common.spec import Shape

_SUM_CHUNK = 1 << 15  # Elements.
_SUM_TILE = 256  # kTile in sums.h.


def table(values: Sequence[int]) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def c_shape(sizes: Sequence[int]) -> tuple[Any, ...]:
    """An axes::Shape."""
    return len(sizes), math.prod(sizes), table(sizes)


def dense_strides(shape: Shape) -> Shape:
    """The strides of a C-contiguous array, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def merge_axes(shape: Sequence[int], *strides: Sequence[int]) -> list[Shape]:
    """The shape and each set of strides with as few axes as will do, but at least one."""
    axes: list[tuple[int, ...]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if axes and axes[-1][1:] == tuple(step * size for step in steps):
            size *= axes.pop()[0]
        axes.append((size, *steps))
    return list(zip(*axes or [(1,) * (1 + len(strides))], strict=True))


def broadcast_plan(shape: Shape, first: Shape, second: Shape) -> tuple[Any, ...]:
    """A map::Broadcast of two operands to `shape`."""

    def strides(operand: Shape) -> list[int]:
        operand = (1,) * (len(shape) - len(operand)) + operand
        pairs = zip(operand, dense_strides(operand), strict=True)
        return [0 if size == 1 else step for size, step in pairs]

    sizes, first_strides, second_strides = merge_axes(shape, strides(first), strides(second))
    return c_shape(sizes), table(first_strides), table(second_strides)


class SumPlan(NamedTuple):
    """A sums::Plan. It depends on the shape alone, which fixes the order of the additions."""

    kept: tuple[Any, ...]
    kept_strides: NDArray[np.int64]
    summed: tuple[Any, ...]
    summed_strides: NDArray[np.int64]
    along_rows: bool
    parts: int

    def scratch_bytes(self, terms: int = 1) -> int:
        outputs: int = self.kept[1]
        return 8 * terms * self.parts * outputs if self.parts > 1 else 0


def sum_plan(shape: Shape, summed_axes: Sequence[int]) -> SumPlan:
    strides = dense_strides(shape)

    def group(is_summed: bool) -> list[Shape]:
        axes = [axis for axis in range(len(shape)) if (axis in summed_axes) == is_summed]
        return merge_axes([shape[axis] for axis in axes], [strides[axis] for axis in axes])

    (kept, kept_strides), (summed, summed_strides) = group(False), group(True)
    outputs, count = math.prod(kept), math.prod(summed)
    along_rows = outputs == 1 or kept_strides[-1] != 1
    # Long sums are cut into parts when there are too few outputs to share out.
    width = 1 if along_rows else min(kept[-1], _SUM_TILE)
    parts = max(1, min(count * width // _SUM_CHUNK, 256 * width // outputs))
    return SumPlan(
        c_shape(kept),
        table(kept_strides),
        c_shape(summed),
        table(summed_strides),
        along_rows,
        parts,
    )
