"""Strides, for the plans of both native back ends. All are counted in elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from msops.common.spec import Array, Shape


class Strided(NamedTuple):
    """Some elements of an array, and the place of the first of them."""

    shape: Shape
    strides: Shape
    offset: int = 0


def dense_strides(shape: Shape) -> Shape:
    """The strides of a C-contiguous array."""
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


def viewed(shape: Shape, view: Callable[[Array], Array]) -> Strided:
    """The elements that `view` takes from a C-contiguous array of this shape."""
    # An array of bytes that has the strides but not the memory. Nothing reads it.
    whole = as_strided(np.empty(1, np.uint8), shape, dense_strides(shape), writeable=False)
    part = view(whole)
    if not part.size:
        return Strided((0,), (1,))
    sizes, strides = merge_axes(part.shape, part.strides)
    return Strided(sizes, strides, part.ctypes.data - whole.ctypes.data)


def split_axes(shape: Shape, reduced: Sequence[int]) -> tuple[Strided, Strided]:
    """The axes of a C-contiguous array that a reduction keeps, and those that it reduces."""
    strides = dense_strides(shape)

    def group(is_reduced: bool) -> Strided:
        axes = [axis for axis in range(len(shape)) if (axis in reduced) == is_reduced]
        sizes, steps = merge_axes([shape[axis] for axis in axes], [strides[axis] for axis in axes])
        return Strided(sizes, steps)

    return group(False), group(True)


def around_axis(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The elements before an axis, along it and after it. A scalar counts as one element."""
    shape = shape or (1,)
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
