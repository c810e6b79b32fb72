"""The shape in which the C++ pooling kernels see a window, and the ways to cut it into tiles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msops.infer.geometry import Axis, Window

FIRST_CACHE_BYTES = 1 << 14  # What a tile may take of the first-level cache,
SECOND_CACHE_BYTES = 1 << 17  # and of the second.
MOST_TILE_ROWS = 256
UNIT = Axis(1, 1)

_WANTED_CHUNKS = 128  # Two for each of 64 cores.
_ONE_THREAD_BYTES = 1 << 16  # Less work than this is done before a second thread could start.
_LEAST_CHUNK_BYTES = 1 << 13
_MOST_CHUNK_BYTES = 1 << 18

Sizes = tuple[int, ...]  # Along images, depth, height, width and channels.


class Grid(NamedTuple):
    """A window in three dimensions. Channels-first has one channel, and an image per plane."""

    images: int
    channels: int
    d: Axis
    h: Axis
    w: Axis

    @classmethod
    def of(cls, window: Window) -> Grid:
        d, h, w = window.as_3d().axes
        if window.channels_last:
            return cls(window.batch, window.channels, d, h, w)
        return cls(window.batch * window.channels, 1, d, h, w)

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.d, self.h, self.w

    @property
    def inputs(self) -> Sizes:
        return self.images, *(axis.input for axis in self.axes), self.channels

    @property
    def outputs(self) -> Sizes:
        return self.images, *(axis.output for axis in self.axes), self.channels

    # Each method below gives the same pooling, with the same offsets, in fewer and longer loops.

    def flattened(self) -> Grid:
        """Slices that no window mixes are more images. Images that windows tile are more rows."""
        images, channels, d, h, w = self
        if d != Axis(d.input, d.input):
            return self
        images *= d.input
        if not is_tiled(h):
            return Grid(images, channels, UNIT, h, w)
        step = h.input // h.output
        h = Axis(images * h.input, images * h.output, h.kernel, step, h.dilation)
        return Grid(1, channels, UNIT, h, w)

    def merged(self) -> Grid:
        """While windows take whole rows, the rows are joined end to end."""
        grid = self.flattened()
        while grid.w.output == 1 and grid.w.kernel == grid.w.input and is_tiled(grid.w):
            images, channels, d, h, (n, *_) = grid
            if h.dilation > 1 or d == h == UNIT:
                break
            w = Axis(h.input * n, h.output, h.kernel * n, h.stride * n, 1, h.start * n, h.end * n)
            grid = Grid(images, channels, UNIT, d, w).flattened()
        return grid


def is_tiled(axis: Axis) -> bool:
    """Whether the axis is made of equal blocks, each of which begins with a whole window."""
    step = axis.input if axis.output == 1 else axis.stride
    return axis.start == 0 and axis.extent <= step and axis.input == axis.output * step


def chunk_bytes(total: int) -> int:
    """How much of the work a thread takes at once. It does not depend on the number of threads."""
    if total <= _ONE_THREAD_BYTES:
        return total
    return min(max(total // _WANTED_CHUNKS, _LEAST_CHUNK_BYTES), _MOST_CHUNK_BYTES)


def cut_in_order(sizes: Sizes, elements: int, most: Sequence[int | None] = ()) -> Sizes:
    """The parts of contiguous tiles of at most `elements`. `most` limits the last few axes."""
    parts: list[int] = []
    limits = (*(None,) * (len(sizes) - len(most)), *most)
    for size, limit in zip(reversed(sizes), reversed(limits), strict=True):
        parts.insert(0, ceil_div(size, max(min(elements, limit or size), 1)))
        elements = elements // size if parts[0] == 1 else 1
    return tuple(parts)


def cut_with_overlap(
    grid: Grid, elements: int, need: Callable[[Sizes], int], most: int, *, cut_channels: bool
) -> Sizes:
    """The parts of dx, as boxes of about `elements` whose `need` is at most `most` if it can be.

    Neighbours both visit the windows that they share, so each cut is made where that costs least.
    """
    sizes = grid.inputs
    parts = [sizes[0], 1, ceil_div(sizes[2], MOST_TILE_ROWS), 1, 1]

    def waste(i: int, size: int) -> float:
        """The share of work that would be added by halving axis `i`."""
        if i == 4:
            return 16 / size if cut_channels and size >= 32 else math.inf
        axis = grid.axes[i - 1]
        idle = 64 / grid.channels if i == 3 else 0  # Short runs of memory are slow to start.
        shared = max(axis.extent - axis.stride, 0)
        return (shared + idle) / size if size > axis.stride else math.inf

    while True:
        tile = tile_sizes(sizes, parts)
        cost, i = min((waste(i, tile[i]), i) for i in range(1, 5))
        is_few = math.prod(parts) < _WANTED_CHUNKS // 2
        if need(tile) <= most:
            worth = (0.5 if is_few else 0.1) if math.prod(tile) > elements else -1
        else:
            worth = 2 if need(tile) <= 8 * most else 1e9
        if cost > worth:
            break
        step = grid.axes[i - 1].stride if i < 4 else 1
        parts[i] = min(2 * parts[i], ceil_div(sizes[i], step))
    if math.prod(parts[1:]) == 1:
        parts[0] = ceil_div(sizes[0], max(elements // math.prod(sizes[1:]), 1))
    return tuple(parts)


def tile_sizes(sizes: Sizes, parts: Sequence[int]) -> Sizes:
    """The largest tile. Others are at most one smaller along each axis."""
    return tuple(map(ceil_div, sizes, parts))


def reach(axis: Axis, windows: int) -> int:
    """The cells, padding included, that so many consecutive windows cover."""
    return (windows - 1) * axis.stride + axis.extent


def most_meeting(axis: Axis, cells: int) -> int:
    """The most windows whose extent meets this many consecutive cells."""
    return min(ceil_div(cells + axis.extent - 1, axis.stride), axis.output)


def most_holders(axis: Axis) -> int:
    """The most windows that hold one cell."""
    return min(most_meeting(axis, 1), axis.kernel)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b
