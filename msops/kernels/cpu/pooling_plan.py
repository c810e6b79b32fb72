"""Chooses a pooling kernel and its tiles from the geometry alone. docs/cpu-pooling.md has why."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msops.common.dtype import FLOATS, DType
from msops.infer.geometry import Axis, Window

MOST_STACK_SCRATCH = 1 << 16  # kMostStackScratch in pooling.h.
MOST_TILE_ROWS = 256  # kMostRows in pooling_avg_grad.cpp.
MOST_SCRATCH = 1 << 20  # Bytes for one thread, however large the tensor or the window.

_WANTED_TILES = 128  # Two for each of 64 cores.
_ONE_THREAD_BYTES = 1 << 16  # Less work than this is done before a second thread could start.
_LEAST_TILE_BYTES = 1 << 13
_FIRST_CACHE_BYTES = 1 << 14  # What a tile may take of the first-level cache,
_SECOND_CACHE_BYTES = 1 << 17  # and of the second.
_LEAST_STRIP_ELEMENTS = 1 << 12  # A kernel for one window size is not worth compiling for fewer.
_UNIT = Axis(1, 1)

Sizes = tuple[int, ...]  # Along images, depth, height, width and channels.


class Grid(NamedTuple):
    """A window as the kernels see it. Channels-first has one channel and an image per plane."""

    images: int
    channels: int
    d: Axis
    h: Axis
    w: Axis

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.d, self.h, self.w

    @property
    def inputs(self) -> Sizes:
        return self.images, *(axis.input for axis in self.axes), self.channels

    @property
    def outputs(self) -> Sizes:
        return self.images, *(axis.output for axis in self.axes), self.channels


@dataclass(frozen=True)
class Plan:
    """Which kernel runs, and how its work is cut up.

    Attributes:
        variant: The algorithm's name.
        file: Its source, compiled with `defines`.
        parts: The number of tiles along each axis of the tensor that it writes.
        scratch: The bytes that a thread needs: for most kernels `band` rows of `pitch` lanes.
    """

    variant: str
    file: str
    grid: Grid
    parts: Sizes
    defines: Mapping[str, object] = field(default_factory=dict)
    scratch: int = 0
    pitch: int = 0
    band: int = 0

    @property
    def tiles(self) -> int:
        return math.prod(self.parts)


def grid_of(window: Window) -> Grid:
    d, h, w = window.as_3d().axes
    if window.channels_last:
        return Grid(window.batch, window.channels, d, h, w)
    return Grid(window.batch * window.channels, 1, d, h, w)


def plan_forward(window: Window, dtype: DType, vector_bytes: int, *, average: bool) -> Plan:
    grid, (lanes, lane_bytes) = _flatten_depth(grid_of(window)), _lanes(dtype, vector_bytes)
    if not average and dtype in FLOATS and _suits_strips(grid, lanes):
        return _plan_strips(grid, lanes, dtype.itemsize)
    w, channels = grid.w, grid.channels
    long_runs = w.output == 1 or (w.kernel >= 32 and 2 * w.stride >= lanes)
    if channels == 1 and w.dilation == 1 and long_runs:
        method = "runs"
    elif w.output == 1 or 4 * w.extent * channels * lane_bytes > MOST_SCRATCH // 2:
        method = "pixels"
    else:
        method = "rows"
    if method != "rows":
        grid = _merge_covered_axes(grid)

    most_columns = _FIRST_CACHE_BYTES // (lane_bytes * channels)
    if method == "rows":  # Neighbouring tiles both read the overlap, so it must stay a small part.
        most_columns = max(most_columns, 2 * w.extent) // w.stride
    cells_read = math.prod(min(axis.stride, axis.input) for axis in grid.axes)
    most = (*grid.outputs[:3], max(most_columns, 1), channels)
    least_channels = channels if method == "rows" else 8 * lanes
    if method != "rows":
        cells_read = max(cells_read, math.prod(min(a.kernel, a.input) for a in grid.axes))
        most = (*most[:4], min(channels, _FIRST_CACHE_BYTES // lane_bytes))
    parts = _cut_in_order(grid.outputs, cells_read * dtype.itemsize, most, least_channels)

    *outer, columns, tile_channels = _tile_sizes(grid.outputs, parts)
    width = _reach(w, columns) if method == "rows" else columns
    pitch = _round_up(width * tile_channels, lanes) + 3 * lanes
    band = max(min(_FIRST_CACHE_BYTES // (2 * pitch * lane_bytes), math.prod(outer)), 1)
    scratch = _round_up((2 * band * pitch + band) * lane_bytes, 64)
    defines = {"METHOD": f"k{method.title()}", "AVERAGE": average}
    variant = f"{'avg' if average else 'max'}_pool_{method}"
    return Plan(variant, "pooling_forward.cpp", grid, parts, defines, scratch, pitch, band)


def plan_max_grad(window: Window, dtype: DType, vector_bytes: int) -> Plan:
    grid, (lanes, lane_bytes) = _flatten_depth(grid_of(window)), _lanes(dtype, vector_bytes)
    # A gather tests every cell of a window in each lane, where a scatter costs about three tests.
    if _suits_strips(grid, lanes) and window.cells <= 4 * lanes:
        return _plan_strips_grad(grid, lanes, dtype.itemsize)
    long_sums = math.prod(_most_holders(axis) for axis in grid.axes) > 255
    sum_bytes = 8 if long_sums else lane_bytes

    def margined(tile: Sizes) -> int:
        spans = map(_span_with_margin, grid.axes, tile[1:4])
        return math.prod(spans) * tile[4]

    def plain(tile: Sizes) -> int:
        return math.prod(tile[1:])

    most = _SECOND_CACHE_BYTES // sum_bytes
    parts = _cut_with_overlap(grid, dtype.itemsize, margined, most, 64)
    tile = _tile_sizes(grid.inputs, parts)
    padded = window.cells <= 255 and margined(tile) <= most
    if not padded:
        parts = _cut_with_overlap(grid, dtype.itemsize, plain, most, 64)
        tile = _tile_sizes(grid.inputs, parts)
    size = 2 * margined(tile) if padded else plain(tile)  # The second half takes "no winner".
    defines = {"PADDED": padded, "SUM": "double" if long_sums else "Lane"}
    variant = "max_pool_grad_scatter" + ("" if padded else "_checked")
    scratch = _round_up((size + 2 * lanes) * sum_bytes, 64)
    return Plan(variant, "pooling_max_grad.cpp", grid, parts, defines, scratch)


def plan_avg_grad(window: Window, dtype: DType, vector_bytes: int) -> Plan:
    grid, (lanes, lane_bytes) = _flatten_depth(grid_of(window)), _lanes(dtype, vector_bytes)
    channels, w = grid.channels, grid.w

    def finish(method: str, grid: Grid, parts: Sizes, scratch: int, pitch: int = 0) -> Plan:
        defines = {f"METHOD_{method}": 1}
        file, scratch = "pooling_avg_grad.cpp", _round_up(scratch, 64)
        return Plan(f"avg_pool_grad_{method}", file, grid, parts, defines, scratch, pitch)

    row = _join_rows(_merge_covered_axes(grid))
    if row and (w.output == 1 or w.kernel >= lanes) and channels * 16 <= MOST_SCRATCH // 2:
        most_columns = row.w.kernel * max(_FIRST_CACHE_BYTES // (channels * dtype.itemsize), 1)
        parts = _cut_in_order(row.inputs, dtype.itemsize, (1, 1, 1, most_columns, channels))
        windows = _most_meeting(row.w, _tile_sizes(row.inputs, parts)[3])
        return finish("blocks", row, parts, (windows * channels + lanes) * dtype.itemsize)

    def pitch_of(tile: Sizes) -> int:
        return _round_up((tile[3] + w.extent - 1) * channels, lanes) + 3 * lanes

    def lanes_of(tile: Sizes) -> int:
        rows = _most_meeting(grid.d, tile[1]) * _most_meeting(grid.h, tile[2])
        return (rows + 1) * pitch_of(tile)

    # The work of spreading a row, against that of summing once for each run of equal cells.
    if w.dilation > 1 or w.kernel * channels <= 16 * lanes * _most_holders(w) * channels * (
        grid.d.stride * grid.h.stride
    ):
        most = _SECOND_CACHE_BYTES // lane_bytes
        parts = _cut_with_overlap(grid, dtype.itemsize, lanes_of, most, channels)
        tile = _tile_sizes(grid.inputs, parts)
        if lanes_of(tile) * lane_bytes <= MOST_SCRATCH:
            return finish("rows", grid, parts, lanes_of(tile) * lane_bytes, pitch_of(tile))
    most_channels = min(channels, 1024)
    parts = _cut_in_order(grid.inputs, dtype.itemsize, (*grid.inputs[:4], most_channels))
    return finish("cells", grid, parts, 3 * 8 * most_channels)


def plan_winners(window: Window) -> Plan:
    """The plan of the kernels that visit each winner once."""
    grid = grid_of(window)
    return Plan("", "pooling_winners.cpp", grid, _cut_in_order(grid.outputs, 16, grid.outputs, 64))


def _lanes(dtype: DType, vector_bytes: int) -> tuple[int, int]:
    """The lanes in a vector, and the bytes in each."""
    lane_bytes = max(dtype.itemsize, 4)
    return vector_bytes // lane_bytes, lane_bytes


def _suits_strips(grid: Grid, lanes: int) -> bool:
    d, h, w = grid.axes
    shape = w.kernel, w.stride, w.dilation
    return (
        d == _UNIT
        and (h.kernel, h.stride, h.dilation) == shape
        and shape in {(2, 1, 1), (2, 2, 1), (3, 1, 1), (3, 2, 1), (5, 1, 1)}
        and (w.stride == 1 or grid.channels == 1 or grid.channels >= 3)
        and w.output >= w.kernel - 1
        and math.prod(grid.inputs) >= _LEAST_STRIP_ELEMENTS
    )


def _strip_parts(sizes: Sizes, element_bytes: int, least_rows: int, least_columns: int) -> Sizes:
    """Tiles that stay in the first cache. Of long rows they take only a few."""
    images, _, rows, columns, channels = sizes
    pixel = channels * element_bytes
    budget = _tile_bytes(math.prod(sizes) * element_bytes, _FIRST_CACHE_BYTES)
    if rows * columns * pixel <= budget:
        return _ceil_div(images, budget // (rows * columns * pixel)), 1, 1, 1, 1
    row_parts = _ceil_div(rows, max(budget // (columns * pixel), least_rows))
    column_bytes = _ceil_div(rows, row_parts) * pixel
    budget = _tile_bytes(math.prod(sizes) * element_bytes, 2 * _SECOND_CACHE_BYTES)
    column_parts = max(columns // max(budget // column_bytes, least_columns), 1)
    return images, 1, row_parts, column_parts, 1


def _strip_defines(grid: Grid, element_bytes: int) -> dict[str, object]:
    w = grid.w
    return {
        "WINDOW": w.kernel,
        "STRIDE": w.stride,
        "PAIRS": w.stride == 2 and grid.channels == 1,
        "PREFETCH": 3 if w.input * grid.channels * element_bytes <= 2048 else 0,
    }


def _plan_strips(grid: Grid, lanes: int, itemsize: int) -> Plan:
    w = grid.w
    least_rows = max(2 * (w.kernel - w.stride), 1)
    least_columns = max(w.kernel, 4 * lanes // grid.channels)
    parts = _strip_parts(grid.outputs, w.stride**2 * itemsize, least_rows, least_columns)
    variant = f"max_pool_strips_{w.kernel}x{w.kernel}_stride{w.stride}"
    return Plan(variant, "pooling_strips.cpp", grid, parts, _strip_defines(grid, itemsize))


def _plan_strips_grad(grid: Grid, lanes: int, itemsize: int) -> Plan:
    w = grid.w
    least_rows = w.stride * max(2 * (w.kernel - w.stride), 1)
    least_columns = w.stride * max(4 * lanes // grid.channels, 1)
    parts = _strip_parts(grid.inputs, itemsize, least_rows, least_columns)
    defines = {**_strip_defines(grid, itemsize), "PHASE": w.start % w.stride}
    variant = f"max_pool_grad_strips_{w.kernel}x{w.kernel}_stride{w.stride}"
    return Plan(variant, "pooling_strips_grad.cpp", grid, parts, defines)


def _flatten_depth(grid: Grid) -> Grid:
    """Slices that the window does not mix are just more images."""
    if grid.d != Axis(grid.d.input, grid.d.input):
        return grid
    return grid._replace(images=grid.images * grid.d.input, d=_UNIT)


def _is_covered(axis: Axis) -> bool:
    """Whether the one window along this axis is exactly the axis."""
    return axis.output == 1 and axis.kernel == axis.extent == axis.input and axis.start == 0


def _merge_covered_axes(grid: Grid) -> Grid:
    """While windows take whole rows, the rows are joined end to end. Offsets keep their numbers."""
    for _ in range(3):
        d, h, w = grid.axes
        joins_images = h == d == _UNIT
        if joins_images:
            h = Axis(grid.images, grid.images)
        if not _is_covered(w) or h.dilation > 1:
            break
        n = w.input
        w = Axis(h.input * n, h.output, h.kernel * n, h.stride * n, 1, h.start * n, h.end * n)
        grid = Grid(1 if joins_images else grid.images, grid.channels, _UNIT, d, w)
        if joins_images:
            break
    return grid


def _join_rows(grid: Grid) -> Grid | None:
    """All windows end to end in one row, if that is how they lie."""
    d, h, w = grid.axes
    n = w.kernel
    tiles_row = w.input == w.output * n and w.extent == n and w.start == 0
    if not tiles_row or (w.output > 1 and w.stride != n):
        return None
    if any(axis != Axis(axis.input, axis.input) for axis in (d, h)):
        return None
    count = grid.images * d.input * h.input * w.output
    return Grid(1, grid.channels, _UNIT, _UNIT, Axis(count * n, count, n, n))


def _tile_bytes(total: int, most: int) -> int:
    if total <= _ONE_THREAD_BYTES:
        return total
    return min(max(total // _WANTED_TILES, _LEAST_TILE_BYTES), most)


def _cut_in_order(sizes: Sizes, element_bytes: int, most: Sizes, least_channels: int = 0) -> Sizes:
    """Cuts a tensor into contiguous tiles, no larger than `most` along any axis."""
    total = math.prod(sizes) * element_bytes
    room = max(_tile_bytes(total, _SECOND_CACHE_BYTES) // element_bytes, least_channels or sizes[4])
    parts: list[int] = []
    for size, limit in zip(reversed(sizes), reversed(most), strict=True):
        parts.insert(0, _ceil_div(size, max(min(room, limit), 1)))
        room = room // size if parts[0] == 1 else 1
    return tuple(parts)


def _cut_with_overlap(
    grid: Grid, itemsize: int, need: Callable[[Sizes], int], most: int, least_channels: int
) -> Sizes:
    """Cuts dx into boxes whose `need` is at most `most`, if it can. Neighbours both visit the
    windows that they share, so each cut is made where that costs least."""
    sizes = grid.inputs
    room = _tile_bytes(math.prod(sizes) * itemsize, 4 * _SECOND_CACHE_BYTES) // itemsize
    parts = [sizes[0], 1, _ceil_div(sizes[2], MOST_TILE_ROWS), 1, 1]

    def waste(i: int, size: int) -> float:
        # Short runs of memory are slow too, as if each began with a few idle lines.
        if i == 4:
            return 128 / size if size >= 2 * least_channels else math.inf
        axis = grid.axes[i - 1]
        idle = 128 / grid.channels if i == 3 else 0
        return (max(axis.extent - axis.stride, 0) + idle) / size if size > 1 else math.inf

    while True:
        tile = _tile_sizes(sizes, parts)
        cost, i = min((waste(i, tile[i]), i) for i in range(1, 5))
        fits = need(tile) <= most
        if cost == math.inf or (fits and (math.prod(tile) <= room or cost > 0.5)):
            break
        if cost > 2 and need(tile) <= 8 * most:
            break
        parts[i] = min(2 * parts[i], sizes[i])
    if math.prod(parts[1:]) == 1:
        parts[0] = _ceil_div(
            sizes[0], max(min(room, _SECOND_CACHE_BYTES // itemsize) // math.prod(sizes[1:]), 1)
        )
    return tuple(parts)


def _tile_sizes(sizes: Sizes, parts: Sequence[int]) -> Sizes:
    return tuple(map(_ceil_div, sizes, parts))


def _reach(axis: Axis, windows: int) -> int:
    return (windows - 1) * axis.stride + axis.extent


def _most_meeting(axis: Axis, cells: int) -> int:
    """The most windows whose extent meets this many consecutive cells."""
    return min(_ceil_div(cells + axis.extent - 1, axis.stride), axis.output)


def _most_holders(axis: Axis) -> int:
    return min(_most_meeting(axis, 1), axis.kernel)


def _span_with_margin(axis: Axis, cells: int) -> int:
    """The most cells that a tile and the windows that meet it cover together."""
    everything = max(_reach(axis, axis.output), axis.start + axis.input)
    return min(cells + 2 * (axis.extent - 1), everything)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _round_up(a: int, b: int) -> int:
    return _ceil_div(a, b) * b
