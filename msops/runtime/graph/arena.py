"""Places buffers in one block of memory, sharing space between those never alive together."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from msops.common.alignment import new_bytes
from msops.common.cache import BoundedCache
from msops.common.spec import Array
from msops.kernels.backend import HOST, Backend
from msops.kernels.memory import align

_FRAMES_KEPT = 64
_STREAMS_KEPT = 8


class Lifetime(NamedTuple):
    size: int
    first: int  # The step that writes the buffer.
    last: int  # The last step that reads it.


class _Gaps:
    """The free stretches below `top`. Neighbours are joined."""

    def __init__(self) -> None:
        self.top = 0
        self._by_size: list[tuple[int, int]] = []  # Each one's size and start, in order.
        self._ends: dict[int, int] = {}  # By start.
        self._starts: dict[int, int] = {}  # By end.

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end

    def give(self, start: int, end: int) -> None:
        if start == end:
            return
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        if end in self._ends:
            end = self._remove(end)
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def take(self, size: int) -> int:
        """From the smallest gap that is large enough, or else by raising the top."""
        place = bisect.bisect_left(self._by_size, (size, 0))
        if place < len(self._by_size):
            start = self._by_size[place][1]
            self.give(start + size, self._remove(start))
            return start
        start = self._starts.get(self.top, self.top)
        if start < self.top:
            self._remove(start)
        self.top = start + size
        return start


def plan_offsets(buffers: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Each buffer's offset, and the arena's size. It allocates and frees step by step."""
    births = [(each.first, False, -each.size, index) for index, each in enumerate(buffers)]
    deaths = [(each.last, True, 0, index) for index, each in enumerate(buffers)]
    offsets, gaps = [0] * len(buffers), _Gaps()
    for _, dies, _, index in sorted(births + deaths):
        size = align(buffers[index].size)
        if dies:
            gaps.give(offsets[index], offsets[index] + size)
        else:
            offsets[index] = gaps.take(size)
    return offsets, gaps.top


def plan_offsets_around(pause: int, buffers: Sequence[Lifetime]) -> tuple[list[int], int, int]:
    """The same, with a boundary that no buffer crosses, and then the size. Those alive at the pause
    lie below the boundary, so the memory above it may be lent to others meanwhile."""
    offsets, _ = plan_offsets(buffers)
    ends = [offset + align(each.size) for offset, each in zip(offsets, buffers, strict=True)]
    lasting = (end for end, x in zip(ends, buffers, strict=True) if x.first < pause <= x.last)
    boundary = max(lasting, default=0)
    above = [index for index, end in enumerate(ends) if end > boundary]
    moved, size = plan_offsets([buffers[index] for index in above])
    for index, offset in zip(above, moved, strict=True):
        offsets[index] = boundary + offset
    return offsets, boundary, boundary + size


class Arena:
    """Memory for one replay at a time, with the views of it that each plan has made."""

    def __init__(self, size: int, backend: Backend) -> None:
        # On the host it is not pooled, so that one that is outgrown is freed.
        self.block = backend.workspace(max(size, 1)) if backend.on_device else new_bytes(size)
        self.stream = backend.stream()
        self.frames: BoundedCache[object, list[Array]] = BoundedCache(_FRAMES_KEPT)


class Arenas:
    """The idle arenas of one function. All its shapes share them, and each thread takes its own.

    A device may still be using an idle one, so it is lent only to work on the same stream.
    """

    def __init__(self) -> None:
        self._idle: BoundedCache[Hashable, list[Arena]] = BoundedCache(_STREAMS_KEPT)

    def take(self, size: int, backend: Backend = HOST) -> Arena:
        try:
            arena = self._idle[backend.stream()].pop()
        except LookupError:
            return Arena(size, backend)
        return arena if arena.block.size >= size else Arena(size, backend)

    def give(self, arena: Arena) -> None:
        if (idle := self._idle.get(arena.stream)) is None:
            idle = self._idle.put(arena.stream, [])
        idle.append(arena)
