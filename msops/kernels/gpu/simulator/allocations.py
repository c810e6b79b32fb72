"""Host memory that stands for a device's: its bounds, and the pattern that says "never written"."""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msops.kernels import memory

# Both are NaN in every floating type, and neither is a value that a host would fill memory with.
POISON = 0xFFF9FFE5
PARTLY_WRITTEN = 0xFFFAFFE6  # What a store of under four bytes leaves in the rest of its word.

DEVICE_ALIGNMENT = 256


class Extent(NamedTuple):
    """The addresses from an array's lowest byte to just past its highest."""

    low: int
    high: int

    @staticmethod
    def of(array: NDArray[Any]) -> Extent:
        start = memory.address(array)
        if array.flags.c_contiguous:
            return Extent(start, start + array.nbytes)
        reach = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
        below = sum(step for step in reach if step < 0)
        return Extent(start + below, start + sum(reach) - below + array.itemsize)

    def overlaps(self, other: Extent) -> bool:
        return self.low < other.high and other.low < self.high


_allocations: dict[Extent, weakref.ref[Any]] = {}


def allocate(size: int) -> NDArray[np.uint8]:
    """Bytes that were never written, as cudaMalloc gives them.

    A kernel that is passed any view of them may reach them all.
    """
    owner = np.empty(size + DEVICE_ALIGNMENT, np.uint8)
    array = owner[-memory.address(owner) % DEVICE_ALIGNMENT :][:size]
    poison(array)
    extent = Extent.of(array)
    _allocations[extent] = weakref.ref(owner, functools.partial(_allocations.pop, extent))
    return array


def allocation_of(view: Extent) -> Extent | None:
    """The bounds of the memory from `allocate` that holds a view."""
    for whole in _allocations.copy():
        if whole.low <= view.low and view.high <= whole.high:
            return whole
    return None


def poison(data: NDArray[np.uint8]) -> None:
    pattern = np.array([POISON], np.uint32).view(np.uint8)
    head = min(-memory.address(data) % 4, data.size)
    tail = (data.size - head) % 4
    data[:head] = pattern[memory.address(data) % 4 :][:head]
    data[head : data.size - tail].view(np.uint32).fill(POISON)
    data[data.size - tail :] = pattern[:tail]


def still_poisoned(data: NDArray[np.uint8], by_kernels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The bytes that no kernel has written, in words that show no write by the host either."""
    before = memory.address(data) % 4
    padding = (before, -(before + data.size) % 4)
    words = np.pad(data, padding).reshape(-1, 4)
    ignored = np.pad(by_kernels, padding, constant_values=True).reshape(-1, 4)
    patterns = np.array([POISON, PARTLY_WRITTEN], np.uint32).view(np.uint8).reshape(2, 1, 4)
    intact = ((words == patterns) | ignored).all(axis=2).any(axis=0)
    found: NDArray[np.bool_] = np.repeat(intact, 4)[before:][: data.size] & ~by_kernels
    return found
