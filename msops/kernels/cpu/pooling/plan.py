"""Chooses a pooling kernel and its tiles from the geometry alone. docs/cpu-pooling.md has why."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from msops.common.dtype import FLOATS, DType, float32
from msops.infer.geometry import Axis, Window
from msops.kernels.cpu.pooling import tiles
from msops.kernels.cpu.pooling.tiles import (
    FIRST_CACHE_BYTES,
    SECOND_CACHE_BYTES,
    UNIT,
    Grid,
    Sizes,
    ceil_div,
    round_up,
    tile_sizes,
)

MOST_STACK_SCRATCH = 1 << 16
MOST_SCRATCH = 1 << 20  # Bytes for one thread, however large the tensor or the window.

# A kernel is compiled for one window size only if the input has this many elements. For the sizes
# that most networks use it needs fewer, since that kernel is likely to be wanted anyway.
SPECIAL_FROM = 1 << 15
COMMON_FROM = 1 << 12
_COMMON_WINDOWS = {(2, 2), (3, 1), (3, 2), (5, 1)}  # Size and stride.
_MOST_UNROLLED = 9
STREAMED_FROM = 1 << 24  # Bytes. With x, such a dx fills a last-level cache.


@dataclass(frozen=True)
class PoolingPlan:
    """Which kernel runs, and how its work is cut up.

    Attributes:
        variant: The algorithm's name.
        file: Its source, compiled with `defines`.
        parts: The number of tiles along each axis of the tensor that it writes.
        group: The consecutive tiles in one chunk of work.
        scratch: The bytes that a thread needs. They may hold `band` rows of `pitch` lanes.
    """

    variant: str
    file: str
    grid: Grid
    parts: Sizes
    group: int
    defines: Mapping[str, object] = field(default_factory=dict)
    scratch: int = 0
    pitch: int = 0
    band: int = 0

    @property
    def chunks(self) -> int:
        return ceil_div(math.prod(self.parts), self.group)


class Planner:
    """Plans the kernels of one window, for one dtype and vector width."""

    def __init__(self, window: Window, dtype: DType, vector_bytes: int) -> None:
        self.window, self.dtype = window, dtype
        self.grid = Grid.of(window).flattened()
        self.lane_bytes = max(dtype.itemsize, 4)
        self.lanes = vector_bytes // self.lane_bytes
        self.size = math.prod(self.grid.inputs)
        # Half types are as much work as float, so work is counted in the bytes of lanes.
        work = (self.size + math.prod(self.grid.outputs)) * self.lane_bytes
        self.chunks = ceil_div(work, tiles.chunk_bytes(work))

    def forward(self, *, average: bool) -> PoolingPlan:
        # Many wide rows at once evict each other, when they lie a multiple of 4 KiB apart.
        if (
            not average
            and self._suits_strips()
            and (self.grid.h.kernel <= 3 or not self._is_wide())
        ):
            return self._strips()
        grid, lanes = self.grid, self.lanes
        w, channels = grid.w, grid.channels
        long_runs = w.output == 1 or (w.kernel >= 16 and w.stride >= max(lanes, w.kernel // 8))
        if channels == 1 and w.dilation == 1 and long_runs:
            method, grid = "runs", grid.merged()
        elif w.output == 1 or 16 * w.extent * channels * self.lane_bytes > MOST_SCRATCH:
            method, grid = "pixels", grid.merged()
        else:
            method = "rows"
        across = w if method == "rows" else UNIT  # What is left for the second stage.
        room = FIRST_CACHE_BYTES // self.lane_bytes
        share = math.prod(grid.outputs) // self.chunks
        if method == "pixels":  # A piece of a pixel is a short run of memory, so have half as many.
            share = max(2 * share, 32)
        else:
            share = max(round_up(share, 4) if method == "runs" else share, channels)
        # Neighbouring tiles both read their overlap, so it must stay a small part of each.
        most_columns = max(max(room // channels, 2 * across.extent) // across.stride, 1)
        most = (most_columns, None if across is w else room)
        *_, columns, channels = tile_sizes(
            grid.outputs, tiles.cut_in_order(grid.outputs, share, most)
        )
        pitch = round_up(tiles.reach(across, columns) * channels, lanes) + 3 * lanes
        share = min(share, max(room // pitch, 1) * columns * channels)
        parts = tiles.cut_in_order(grid.outputs, share, most)
        band = math.prod(tile_sizes(grid.outputs, parts)[:3])
        defines = {
            "METHOD": f"k{method.title()}",
            "AVERAGE": average,
            **self._unrolling(across, grid.d.kernel, grid.h.kernel, (2, 4), across is w),
        }
        scratch = (2 * band * pitch + band + 8 * lanes) * self.lane_bytes
        variant = f"{'avg' if average else 'max'}_pool_{method}"
        return self._plan(variant, "forward", grid, parts, defines, scratch, pitch, band)

    def max_grad(self) -> PoolingPlan:
        grid = self.grid
        # A gather tests every cell of a window in each lane. A scatter costs about three tests.
        if self._suits_strips() and self.window.cells <= max(2 * self.lanes, 9):
            return self._strips_grad()
        long_sums = math.prod(map(tiles.most_holders, grid.axes)) > 255
        sum_bytes = 8 if long_sums else self.lane_bytes
        most = SECOND_CACHE_BYTES // sum_bytes

        def with_margins(tile: Sizes) -> int:
            return math.prod(map(_span_with_margin, grid.axes, tile[1:4])) * tile[4]

        def bare(tile: Sizes) -> int:
            return math.prod(tile[1:])

        parts = tiles.cut_with_overlap(
            grid, self._dx_share(), with_margins, most, cut_channels=True
        )
        size = with_margins(tile_sizes(grid.inputs, parts))
        padded = self.window.cells <= 255 and size <= 3 * most
        if padded:
            size *= 2  # The second half takes what has no winner.
        else:
            parts = tiles.cut_in_order(grid.inputs, min(most, self.size // self.chunks))
            size = bare(tile_sizes(grid.inputs, parts))
        defines = {"PADDED": padded, "SUM": "double" if long_sums else "Lane"}
        variant = "max_pool_grad_scatter" + ("" if padded else "_checked")
        scratch = (size + 2 * self.lanes) * sum_bytes
        return self._plan(variant, "max_grad", grid, parts, defines, scratch)

    def avg_grad(self) -> PoolingPlan:
        return self._avg_grad_blocks() or self._avg_grad_rows() or self._avg_grad_cells()

    def winners(self) -> PoolingPlan:
        """For the kernels that visit each winner once."""
        grid = Grid.of(self.window)
        work = 16 * math.prod(grid.outputs)
        parts = tiles.cut_in_order(grid.outputs, tiles.chunk_bytes(work) // 16)
        return PoolingPlan("", "winners.cpp", grid, parts, 1)

    def _plan(
        self,
        variant: str,
        source: str,
        grid: Grid,
        parts: Sizes,
        defines: Mapping[str, object],
        scratch: int = 0,
        pitch: int = 0,
        band: int = 0,
    ) -> PoolingPlan:
        if source.endswith("grad") and self._streams(variant, parts):
            defines = {**defines, "STREAM": True}
        group = max(math.prod(parts) // self.chunks, 1)
        file, scratch = f"{source}.cpp", round_up(scratch, 64)
        return PoolingPlan(variant, file, grid, parts, group, defines, scratch, pitch, band)

    def _streams(self, variant: str, parts: Sizes) -> bool:
        """Whether to write dx past the cache: it is large, and written in whole lines."""
        _, channels, _, _, w = self.grid
        if self.dtype is not float32 or self.size * 4 < STREAMED_FROM or parts[4] > 1:
            return False
        if variant.startswith("max_pool_grad_strips"):  # Part of a line at a time would be slow.
            return (w.stride, channels, parts[3]) == (2, 1, 1) and w.input % 16 == 0
        run = channels if parts[3] > 1 else w.input * channels
        return variant.endswith(("scatter", "rows")) and run % self.lanes == 0

    def _dx_share(self) -> int:
        return max(min(self.size // self.chunks, FIRST_CACHE_BYTES // self.lane_bytes), 1)

    def _unrolling(
        self, w: Axis, slices: int, rows: int, zips: tuple[int, ...], by_rows: bool = True
    ) -> dict[str, object]:
        """The sizes to compile in, and how vectors step along the width."""
        is_special = by_rows and self.size >= SPECIAL_FROM
        width = w.kernel if is_special and w.kernel <= _MOST_UNROLLED else 0
        if not is_special or slices * rows > _MOST_UNROLLED:
            slices = rows = 0
        if not is_special and by_rows and self.grid.channels < self.lanes:
            spacing = "kShuffle"  # It serves stride 1 too, so small inputs need fewer kernels.
        elif w.stride == 1 and (is_special or not by_rows):
            spacing = "kFlat"
        elif self.grid.channels >= self.lanes:
            spacing = "kByPixel"
        elif width and self.grid.channels == 1 and w.dilation == 1 and w.stride in zips:
            spacing = "kZip"
        else:
            spacing = "kShuffle"
        return {
            "WINDOW_DEPTH": slices,
            "WINDOW_HEIGHT": rows,
            "WINDOW_WIDTH": width if by_rows else 1,
            "SPACING": spacing,
            "ZIP_STRIDE": w.stride if spacing == "kZip" else 1,
        }

    def _avg_grad_blocks(self) -> PoolingPlan | None:
        grid = self.grid.merged()
        images, channels, d, h, w = grid
        is_long = self.grid.w.output == 1 or w.kernel >= self.lanes
        lies_end_to_end = tiles.is_tiled(w) and w.input == w.output * w.kernel
        if not (is_long and lies_end_to_end and d == UNIT and h == Axis(h.input, h.input)):
            return None
        if 32 * channels > MOST_SCRATCH:
            return None
        count = images * h.input * w.output
        grid = Grid(1, channels, UNIT, UNIT, Axis(count * w.kernel, count, w.kernel, w.kernel))
        columns = w.kernel * max(FIRST_CACHE_BYTES // (channels * self.lane_bytes), 1)
        share = max(self.size // self.chunks, channels)
        parts = tiles.cut_in_order(grid.inputs, share, (columns, None))
        windows = tiles.most_meeting(grid.w, tile_sizes(grid.inputs, parts)[3])
        scratch = (windows * channels + self.lanes) * self.dtype.itemsize
        return self._avg_grad_plan("blocks", grid, parts, scratch)

    def _avg_grad_rows(self) -> PoolingPlan | None:
        grid, lanes = self.grid, self.lanes
        _, channels, d, h, w = grid
        # Spreading costs the window's width for each vector, however few windows hold a cell.
        if w.dilation == 1 and w.kernel > 4 * lanes * tiles.most_holders(w) * d.stride * h.stride:
            return None

        def pitch(tile: Sizes) -> int:
            return round_up((tile[3] + w.extent - 1) * channels, lanes) + 3 * lanes

        def need(tile: Sizes) -> int:
            rows = tiles.most_meeting(d, tile[1]) * tiles.most_meeting(h, tile[2])
            return (rows + 1) * pitch(tile) * self.lane_bytes

        share = max(self.size // self.chunks, 1)
        parts = tiles.cut_with_overlap(grid, share, need, SECOND_CACHE_BYTES, cut_channels=False)
        tile = tile_sizes(grid.inputs, parts)
        if need(tile) > MOST_SCRATCH:
            return None
        return self._avg_grad_plan("rows", grid, parts, need(tile), pitch(tile))

    def _avg_grad_cells(self) -> PoolingPlan:
        channels = min(self.grid.channels, 1024)
        parts = tiles.cut_in_order(self.grid.inputs, self.size // self.chunks, (channels,))
        return self._avg_grad_plan("cells", self.grid, parts, 3 * 8 * channels)

    def _avg_grad_plan(
        self, method: str, grid: Grid, parts: Sizes, scratch: int, pitch: int = 0
    ) -> PoolingPlan:
        by_rows = method == "rows"
        slices, rows = tiles.most_holders(grid.d), tiles.most_holders(grid.h)
        defines = self._unrolling(grid.w if by_rows else UNIT, slices, rows, (2,), by_rows)
        defines[f"METHOD_{method}"] = True
        variant = f"avg_pool_grad_{method}"
        return self._plan(variant, "avg_grad", grid, parts, defines, scratch, pitch)

    def _is_wide(self) -> bool:
        return self.grid.w.input * self.grid.channels * self.lane_bytes > 2048

    def _suits_strips(self) -> bool:
        _, channels, d, h, w = self.grid
        is_common = (h.kernel, h.stride) == (w.kernel, w.stride) in _COMMON_WINDOWS
        lanes_are_near = (
            w.stride == 1 or 2 * channels > self.lanes or (w.stride, channels) == (2, 1)
        )
        return (
            self.dtype in FLOATS
            and self.size >= (COMMON_FROM if is_common else SPECIAL_FROM)
            and d == UNIT
            and h.dilation == w.dilation == 1
            and h.kernel <= 5
            and w.kernel <= 7
            and max(h.stride, w.stride) <= 4
            and lanes_are_near
            and h.start < h.kernel
            and w.output >= w.kernel - 1  # So the watch for NaN sees every cell.
        )

    def _strips(self) -> PoolingPlan:
        _, channels, _, h, w = self.grid
        rows = _least_steps(h)
        columns = max(w.kernel, 4 * self.lanes // channels)
        parts = self._strip_parts(self.grid.outputs, h.stride * w.stride, rows, columns)
        return self._strips_plan("", parts, w.output, {})

    def _strips_grad(self) -> PoolingPlan:
        _, channels, _, h, w = self.grid
        rows = h.stride * _least_steps(h)
        columns = w.stride * max(4 * self.lanes // channels, 1)
        parts = self._strip_parts(self.grid.inputs, 1, rows, columns)
        groups = ceil_div(w.input, w.stride)
        return self._strips_plan("_grad", parts, groups, {"PHASE": w.start % w.stride})

    def _strip_parts(self, sizes: Sizes, cells: int, least_rows: int, least_columns: int) -> Sizes:
        """Tiles that stay in the first cache. Of wide rows they take only a few."""
        images, _, rows, columns, channels = sizes
        share = max(math.prod(sizes) // self.chunks, 1)
        room = min(share, FIRST_CACHE_BYTES // (cells * self.lane_bytes))
        if rows * columns * channels <= room:
            return tiles.cut_in_order(sizes, room)
        least_rows = min(least_rows, max(3 * share // (2 * least_columns * channels), 1))
        row_parts = ceil_div(rows, max(room // (columns * channels), least_rows))
        width = max(share // (ceil_div(rows, row_parts) * channels), least_columns)
        return images, 1, row_parts, max(columns // width, 1), 1

    def _strips_plan(
        self, suffix: str, parts: Sizes, pixels: int, more: dict[str, int]
    ) -> PoolingPlan:
        _, channels, _, h, w = self.grid
        pairs = w.stride == 2 and channels == 1
        defines = {
            "WINDOW_HEIGHT": h.kernel,
            "WINDOW_WIDTH": w.kernel,
            "ROW_STRIDE": h.stride,
            "COLUMN_STRIDE": w.stride,
            "PAIRS": pairs,
            "SHORT": channels * (pixels if pairs or w.stride == 1 else 1) < self.lanes,
            "WIDE": self._is_wide(),
            **more,
        }
        variant = f"max_pool{suffix}_strips_{h.kernel}x{w.kernel}"
        return self._plan(variant, f"strips{suffix}", self.grid, parts, defines)


def _least_steps(h: Axis) -> int:
    """A walk rereads the rows that it shares with the one above, so it must not be too short."""
    return max(4 * (h.kernel - h.stride) // h.stride, 2)


def _span_with_margin(axis: Axis, cells: int) -> int:
    """The most cells that a tile and the windows that meet it cover together."""
    everything = max(tiles.reach(axis, axis.output), axis.start + axis.input)
    return min(cells + 2 * (axis.extent - 1), everything)
