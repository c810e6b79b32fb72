"""Places buffers in one block of memory, sharing space between those never alive together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msops.kernels.memory import align


class Lifetime(NamedTuple):
    size: int
    first: int  # The step that writes the buffer.
    last: int  # The last step that reads it.


def plan_offsets(buffers: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Each buffer's offset, and the arena's size. The largest go first, each to the lowest gap."""
    offsets, placed = [0] * len(buffers), list[tuple[int, int, Lifetime]]()
    for index in sorted(range(len(buffers)), key=lambda i: -buffers[i].size):
        buffer, offset = buffers[index], 0
        size = align(buffer.size)
        for start, end, other in placed:
            if other.first <= buffer.last and buffer.first <= other.last:
                if offset + size <= start:
                    break
                offset = max(offset, end)
        offsets[index] = offset
        placed.append((offset, offset + size, buffer))
        placed.sort()
    return offsets, max((end for _, end, _ in placed), default=0)
