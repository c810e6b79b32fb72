"""Which CUDA kernel pools a geometry, and over what grid. Nothing here compiles or launches.

Every window has three axes. docs/cuda-kernels.md describes the variants.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from msops.common.dtype import FLOATS, HALVES, DType, float32, int32, int64
from msops.infer.geometry import Axis, Window
from msops.kernels.gpu.sliding.geometry import (
    Grid,
    ceil_div,
    input_grid,
    offset_type,
    output_grid,
    pack_size,
)

THREADS = 256
TUNED_DTYPES = HALVES | {float32}
LANES = 4  # The planes or channels of a thread, where they are not one 128-bit pack.
SHARED_CELL_BYTES = 5 * LANES  # A float and a tap for each lane.

# Up to this many elements a launch costs more than the work, so one kernel serves all.
TINY = 4096

_MOST_SHORT_CELLS = 255  # An offset fits a byte, and a plain sum is accurate.
_BUSY_THREADS = 1 << 17  # Enough to fill a large GPU.
_MOST_SHARED_ROWS = 1024


@dataclass(frozen=True)
class LaunchPlan:
    """One launch.

    Attributes:
        variant: "general", "channels", "planes", "rows", "shared" or "wide".
        window: The window to launch with, which may have its axes merged.
        index: The type of offsets.
        lanes: The elements that a thread handles side by side.
        grids: The kernel's Grid parameters. The first counts its threads, or its tiles.
        parts: The threads that share one window.
        threads: The threads of a block.
    """

    variant: str
    window: Window
    index: DType
    lanes: int
    grids: tuple[Grid, ...]
    parts: int = 1
    threads: int = THREADS

    @property
    def packed(self) -> bool:
        """Whether a thread's lanes are neighbours in memory, and not planes."""
        if self.variant == "shared":
            return input_grid(self.window).inner % LANES == 0
        return self.variant != "planes"


def plan_forward(window: Window, dtype: DType) -> LaunchPlan:
    outputs = output_grid(window)
    is_tuned = _is_tuned(window, dtype, window.cells)
    if dtype in FLOATS and _needs_a_team(window) and not (is_tuned and _overlaps_heavily(window)):
        return _wide(window, dtype)
    if not is_tuned:
        return LaunchPlan("general", window, int64, 1, (outputs,))
    if _has_packed_rows(window, dtype):
        lanes = pack_size(dtype) // window.axes[2].stride
        packs = outputs._replace(h=ceil_div(outputs.h, 2), w=ceil_div(outputs.w, lanes))
        return LaunchPlan("rows", window, int32, lanes, (packs,))
    if _overlaps_heavily(window) and (plan := _shared(window)):
        return plan
    return _direct(window, dtype, outputs)


def plan_backward(window: Window, dtype: DType, reads_offsets: bool) -> LaunchPlan:
    inputs = input_grid(window)
    if not _is_tuned(window, dtype, window.cells if reads_offsets else _holders(window)):
        return LaunchPlan("general", window, int64, 1, (inputs,))
    lanes, (_, h, w) = pack_size(dtype), window.axes
    blocks = inputs._replace(h=_pairs(h))
    if _has_packed_rows(window, dtype):
        return LaunchPlan("rows", window, int32, lanes, (blocks._replace(w=w.input // lanes),))
    return _direct(window, dtype, blocks if inputs.inner % lanes else blocks._replace(w=_pairs(w)))


def _pairs(axis: Axis) -> int:
    """The pairs of cells that cover the input, counted from the start of the padding."""
    return ceil_div(axis.input + axis.start % 2, 2)


def _tiny(window: Window) -> bool:
    return input_grid(window).size <= TINY


def _holders(window: Window) -> int:
    """The most windows that hold one cell."""
    return math.prod(min(ceil_div(axis.kernel, axis.stride), axis.output) for axis in window.axes)


def _is_tuned(window: Window, dtype: DType, terms: int) -> bool:
    return (
        dtype in TUNED_DTYPES
        and not _tiny(window)
        and terms <= _MOST_SHORT_CELLS
        and all(axis.dilation == 1 and not axis.has_empty_window() for axis in window.axes)
        and offset_type(window, window.channels) is int32
    )


def _needs_a_team(window: Window) -> bool:
    """Whether a window is too much for one thread: it is long, or there are too few to go round."""
    if window.cells > _MOST_SHORT_CELLS:
        return True
    is_sparse = _is_global(window) or output_grid(window).size < _BUSY_THREADS // 4
    return window.cells >= 32 and is_sparse and not _tiny(window)


def _is_global(window: Window) -> bool:
    return all(
        (axis.output, axis.kernel, axis.dilation, axis.start) == (1, axis.input, 1, 0)
        for axis in window.axes
    )


def _overlaps_heavily(window: Window) -> bool:
    """Whether reducing each row once for all its windows saves at least half the steps."""
    d, h, w = window.axes
    rows = math.prod(min(a.stride, a.kernel) if a.output > 1 else a.kernel for a in (d, h))
    return 2 * (rows * w.kernel + d.kernel * h.kernel) <= window.cells


def _has_packed_rows(window: Window, dtype: DType) -> bool:
    _, h, w = window.axes
    return (
        input_grid(window).inner == 1
        and w.input % pack_size(dtype) == 0
        and h.stride <= h.kernel
        and w.stride <= 2
        and w.start <= 1
        and 1 <= w.kernel - w.start <= w.stride + 1
    )


def _direct(window: Window, dtype: DType, sites: Grid) -> LaunchPlan:
    lanes = pack_size(dtype)
    if sites.inner % lanes == 0:
        return LaunchPlan(
            "channels", window, int32, lanes, (sites._replace(inner=sites.inner // lanes),)
        )
    return LaunchPlan(
        "planes", window, int32, LANES, (sites._replace(outer=ceil_div(sites.outer, LANES)),)
    )


def _shared(window: Window) -> LaunchPlan | None:
    """Halves the tile's longest side until the rows under it fit in shared memory."""
    sites = output_grid(window)
    if sites.inner % LANES == 0:
        sites = sites._replace(inner=sites.inner // LANES)
    else:
        sites = sites._replace(outer=ceil_div(sites.outer, LANES))
    d, h, _ = window.axes
    tile = sites._replace(outer=1, inner=min(sites.inner, 8))
    while True:
        rows = tile._replace(
            d=min((tile.d - 1) * d.stride + d.kernel, d.input),
            h=min((tile.h - 1) * h.stride + h.kernel, h.input),
        )
        if max(rows.size, tile.size) <= _MOST_SHARED_ROWS:
            break
        # Narrowing repeats no work, so it goes first, for as long as loads stay coalesced.
        side = "w" if tile.w > 1 and tile.w * tile.inner > 32 else "d" if tile.d > tile.h else "h"
        if getattr(tile, side) == 1:
            return None
        tile = tile._replace(**{side: ceil_div(getattr(tile, side), 2)})
    tiles = Grid(*map(ceil_div, sites, tile))
    threads = 32 * ceil_div(tile.size, 32 * ceil_div(tile.size, THREADS))
    return LaunchPlan("shared", window, int32, LANES, (tiles, tile, rows), threads=threads)


def _wide(window: Window, dtype: DType) -> LaunchPlan:
    if _is_global(window):  # Its cells are one run, however narrow its rows are.
        window = replace(window, axes=(Axis(1, 1), Axis(1, 1), Axis(window.cells, 1, window.cells)))
    sites = output_grid(window)
    box = Grid(1, *(min(a.kernel, ceil_div(a.input, a.dilation)) for a in window.axes))
    lanes, w = pack_size(dtype), window.axes[2]
    index = offset_type(window, window.channels) if dtype in TUNED_DTYPES else int64
    if index is int64:
        lanes = 1
    elif sites.inner % lanes == 0:
        sites = sites._replace(inner=sites.inner // lanes)
    elif (sites.inner, w.dilation) == (1, 1) and not any(
        size % lanes for size in (w.input, w.kernel, w.start, w.stride * (w.output > 1))
    ):
        box = box._replace(w=box.w // lanes)
    else:
        lanes = 1
    # Along a row, 8 parts fill a cache line. More join in while each keeps a few loads.
    parts = 8 if sites.inner == 1 else 1
    while parts < THREADS and box.size > 4 * parts:
        if sites.size * parts >= _BUSY_THREADS and box.size <= 64 * parts:
            break
        parts *= 2
    return LaunchPlan("wide", window, index, lanes, (sites, box), parts)


# The taps that `pool_direct` loads at once, and the side and stride that `pool_rows` is built for.
# The first box suits any window, and so does a side of 0.
BOXES = ((1, 3), (2, 2), (3, 3))
SQUARES = ((0, 1), (0, 2), (2, 2), (3, 1), (3, 2))


def loop_shape(plan: LaunchPlan, *, is_plain: bool) -> tuple[int, int]:
    """One of `SQUARES` for "rows", and otherwise of `BOXES`. A plain one suits any window."""
    _, h, w = plan.window.axes
    if plan.variant == "rows":
        is_square = (h.kernel, h.stride, w.start) == (w.kernel, w.stride, (w.kernel - 1) // 2)
        square = w.kernel, w.stride
        return square if is_square and square in SQUARES and not is_plain else (0, w.stride)
    if is_plain or w.kernel > 3 or (w.kernel, h.kernel) == (3, 1):
        return BOXES[0]
    return (3, 3) if w.kernel == 3 else (2, 2)


HOLDER_BOXES = ((1, 1), (2, 2), (1, 3))  # The windows that `pool_grad_direct` loads at once.


def backward_loops(plan: LaunchPlan) -> tuple[int, ...]:
    """The stride for "rows", and one of `HOLDER_BOXES` for the other tuned variants."""
    w = plan.window.axes[2]
    if plan.variant in ("rows", "general"):
        return (w.stride,) if plan.variant == "rows" else ()
    if w.kernel <= w.stride or w.output == 1:
        return 1, 1
    columns = 2 if plan.variant == "channels" else 1
    return (2, 2) if w.kernel < 2 * w.stride + columns else (1, 3)
