"""Host buffers. Large ones are aligned to 64 bytes and reused, since fresh pages are slow."""

from __future__ import annotations

import functools
import math
import operator
import os
import sys
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msops.common.alignment import ALIGNMENT, address, new_bytes
from msops.common.interrupts import when_dropped
from msops.common.spec import Shape

__all__ = ["ALIGNMENT", "POOLED_FROM", "address", "align", "aligned_bytes", "capacity", "empty"]

POOLED_FROM = 1 << 15  # Below this, malloc reuses memory by itself and the pool only costs time.
_MOST_IDLE_BYTES = 1 << 29
_MOST_IDLE_BLOCKS = 64
_size_of = operator.attrgetter("size")

# Blocks that no array uses, oldest first. Finalizers append to it at any moment, even inside a
# function of this module, so it is only touched by single atomic operations and never locked.
_idle: deque[_Block] = deque(maxlen=_MOST_IDLE_BLOCKS)
# By the id of each array that owns a block: what releases the block when the entry is removed.
_lent: dict[int, tuple[object, object]] = {}


def align(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@functools.cache
def capacity() -> int:
    """The bytes of physical memory: no single array can usefully be larger."""
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return sys.maxsize


class _Block:
    """Aligned memory. Blocks compare by identity, so `deque.remove` claims exactly one."""

    __slots__ = ("memory", "size")

    def __init__(self, size: int) -> None:
        self.memory = new_bytes(size).data
        self.size = size


def _claim(size: int) -> _Block:
    for block in reversed(_idle.copy()):  # The newest is the likeliest to be in cache.
        if block.size == size:
            try:
                _idle.remove(block)
            except (ValueError, IndexError, RuntimeError):  # Another thread came first.
                continue
            return block
    return _Block(size)


def _release(block: _Block) -> None:
    if block.size > _MOST_IDLE_BYTES:
        return
    _idle.append(block)
    try:
        while sum(map(_size_of, _idle.copy())) > _MOST_IDLE_BYTES:
            _idle.popleft()
    except IndexError:
        pass


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """At least `size` bytes, which return to the pool when the last view of them is gone."""
    step = max(4096, 1 << max(size.bit_length() - 3, 0))  # Four sizes to each doubling.
    block = _claim(-(-max(size, 1) // step) * step)
    # NumPy points every view at the last array before a foreign buffer, which is this one.
    owner = np.frombuffer(block.memory, np.uint8)
    watcher = weakref.ref(owner, functools.partial(_lent.pop, id(owner)))
    _lent[id(owner)] = watcher, when_dropped(functools.partial(_release, block))
    return owner


def is_pooled(owner: NDArray[Any]) -> bool:
    """Whether `aligned_bytes` returned this very array."""
    return id(owner) in _lent


def empty(shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    size = math.prod(shape) * dtype.itemsize
    if size < POOLED_FROM:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, aligned_bytes(size))
