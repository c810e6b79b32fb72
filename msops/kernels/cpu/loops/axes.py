"""Shapes and strides in the form that axes.h, map.h and sums.h take them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from msops.common.spec import Shape
from msops.kernels.strides import dense_strides, merge_axes, split_axes

__all__ = [
    "Broadcast", "CShape", "SumPlan", "broadcast_plan", "c_shape", "dense_strides", "merge_axes",
    "sum_plan", "table",
]  # fmt: skip

_PART_SIZE = 1 << 15  # The fewest elements that are worth a part of their own.
_TASKS = 256  # Enough for any pool to share out.
_TASK_WIDTH = 256  # About so many neighbouring outputs make one task.


def table(values: Sequence[int]) -> NDArray[np.int64]:
    return np.array(values, np.int64)


class CShape(NamedTuple):
    """An axes::Shape."""

    rank: int
    size: int
    sizes: NDArray[np.int64]


def c_shape(sizes: Sequence[int]) -> CShape:
    return CShape(rank=len(sizes), size=math.prod(sizes), sizes=table(sizes))


class Broadcast(NamedTuple):
    """A map::Broadcast: the output's shape, and the strides of two operands."""

    shape: CShape
    first: NDArray[np.int64]
    second: NDArray[np.int64]


def broadcast_plan(shape: Shape, first: Shape, second: Shape) -> Broadcast:
    def strides(operand: Shape) -> list[int]:
        operand = (1,) * (len(shape) - len(operand)) + operand
        pairs = zip(operand, dense_strides(operand), strict=True)
        return [0 if size == 1 else step for size, step in pairs]

    sizes, first_strides, second_strides = merge_axes(shape, strides(first), strides(second))
    return Broadcast(c_shape(sizes), first=table(first_strides), second=table(second_strides))


class SumPlan(NamedTuple):
    """A sums::Plan. It depends on the shape alone, which fixes the order of the additions."""

    kept: CShape
    kept_strides: NDArray[np.int64]
    summed: CShape
    summed_strides: NDArray[np.int64]
    along_rows: bool
    parts: int

    def scratch_bytes(self, terms: int = 1) -> int:
        return 8 * terms * self.parts * self.kept.size if self.parts > 1 else 0


def sum_plan(shape: Shape, summed_axes: Sequence[int]) -> SumPlan:
    kept, summed = split_axes(shape, summed_axes)
    outputs, count = math.prod(kept.shape), math.prod(summed.shape)
    along_rows = outputs == 1 or kept.strides[-1] != 1
    # Long sums are cut into parts when there are too few outputs to share out.
    width = 1 if along_rows else min(kept.shape[-1], _TASK_WIDTH)
    return SumPlan(
        kept=c_shape(kept.shape),
        kept_strides=table(kept.strides),
        summed=c_shape(summed.shape),
        summed_strides=table(summed.strides),
        along_rows=along_rows,
        parts=max(1, min(count * width // _PART_SIZE, _TASKS * width // outputs)),
    )
