"""Which CUDA kernel convolves a geometry, and in what pieces. Nothing here compiles or launches.

The plan fixes the order of every sum. It depends on the geometry, and of the device only on whether
it has the pipelined tensor cores, so results repeat to the bit. Every window has three axes.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

from msops.common.dtype import HALVES, DType, float32, float64, int32
from msops.infer.convolution import Convolution
from msops.kernels.gpu.sliding.geometry import Grid, array_grid, ceil_div, offset_type, pack_size

THREADS = 256
DEPTHWISE_LANES = 4
DEPTHWISE_ROWS = 4
PIPELINE_THREADS, PIPELINE_TERMS, PIPELINE_STAGES = 128, 64, 3
LEAST_PIPELINED_ARCH = 80

# Up to this many products a launch costs more than the work, so one kernel serves all.
TINY = 1 << 17

_BUSY_BLOCKS = 264  # Two for each multiprocessor of a large GPU.
_MOST_SPLIT_TERMS = 8192  # The longest run that is summed plainly, for accuracy.
_MOST_PARTIALS = 1 << 26


class Pass(enum.IntEnum):
    FORWARD = 0
    INPUT_GRAD = 1
    FILTER_GRAD = 2


class Tile(NamedTuple):
    """What a block multiplies in one step."""

    rows: int
    columns: int
    terms: int
    threads: int
    is_pipelined: bool = False

    @property
    def shared_bytes(self) -> int:
        """The dynamic shared memory of its block."""
        return self.is_pipelined * PIPELINE_STAGES * 2 * (self.rows + self.columns) * self.terms


def tiles_for(dtype: DType, arch: int) -> tuple[Tile, ...]:
    """From the widest to the narrowest."""
    if dtype in HALVES and arch >= LEAST_PIPELINED_ARCH:
        return tuple(Tile(128, n, PIPELINE_TERMS, PIPELINE_THREADS, True) for n in (128, 64, 16))
    if dtype is float64:
        return (Tile(128, 32, 8, 128),)
    if dtype is float32:
        return Tile(128, 64, 16, 128), Tile(128, 16, 16, 128)
    return Tile(128, 64, 32, 256), Tile(128, 16, 32, 128)


@dataclass(frozen=True)
class General:
    """One thread to an element of the result."""

    splits: int = 0


@dataclass(frozen=True)
class Depthwise:
    """One thread to `lanes` channels of a short column of the result."""

    lanes: int
    grid: Grid
    splits: int = 0


@dataclass(frozen=True)
class DepthwiseFilter:
    """One block to 3 x 3 taps of `packs` packs of `lanes` channels, over a split of `pixels`."""

    lanes: int
    packs: int
    tiles: Grid
    pixels: Grid
    split_length: int
    splits: int


@dataclass(frozen=True)
class Gemm:
    """A matrix product in tiles. With no `splits` it writes the result.

    If it `is_planar` it reads channels-first images where they lie.
    """

    tile: Tile
    tiles: Grid
    pixels: Grid
    taps: Grid
    phases: Grid
    b_channels: int
    split_length: int
    splits: int
    by_columns: bool
    whole_runs: bool
    is_planar: bool


Plan = General | Depthwise | DepthwiseFilter | Gemm


def result_grid(conv: Convolution, which: Pass) -> Grid:
    """The elements that a pass writes."""
    window = conv.window
    outer, channels, size = {
        Pass.FORWARD: (window.batch, conv.out_channels, window.output_size),
        Pass.INPUT_GRAD: (window.batch, window.channels, tuple(a.input for a in window.axes)),
        Pass.FILTER_GRAD: (conv.out_channels, window.channels // conv.groups, window.kernel_size),
    }[which]
    return array_grid(outer, channels, size, window.channels_last)


def padded_channels(conv: Convolution, dtype: DType) -> tuple[int, int]:
    """One group's input and output channels, rounded up to whole packs."""
    pack = pack_size(dtype)
    ins, outs = conv.window.channels // conv.groups, conv.out_channels // conv.groups
    return ceil_div(ins, pack) * pack, ceil_div(outs, pack) * pack


def plan_convolution(conv: Convolution, which: Pass, dtype: DType, arch: int) -> Plan:
    window = conv.window
    products = result_grid(conv, Pass.FORWARD).size * math.prod(conv.filter_shape[1:])
    is_depthwise = conv.groups == window.channels == conv.out_channels > 1
    ins, outs = (1, 1) if is_depthwise else padded_channels(conv, dtype)
    weights = conv.groups * ins * outs * window.cells
    if products <= TINY or offset_type(window, conv.groups * max(ins, outs), weights) is not int32:
        return General()
    return _depthwise(conv, which, dtype) if is_depthwise else _gemm(conv, which, dtype, arch)


def _split(terms: int, step: int, wanted: int, most: int) -> tuple[int, int]:
    """The length of a split, in whole steps, and how many there are."""
    length = step * ceil_div(terms, step * max(min(wanted, most), 1))
    return length, ceil_div(terms, length)


def _depthwise(conv: Convolution, which: Pass, dtype: DType) -> Plan:
    window = conv.window
    packable = window.channels_last and window.channels % DEPTHWISE_LANES == 0
    lanes = DEPTHWISE_LANES if packable and dtype is not float64 else 1
    if which is not Pass.FILTER_GRAD:
        sites = result_grid(conv, which)
        rows = ceil_div(sites.h, DEPTHWISE_ROWS)
        return Depthwise(lanes, sites._replace(h=rows, inner=sites.inner // lanes))
    packs = 1
    while window.channels_last and packs < min(window.channels // lanes, 32 // lanes):
        packs *= 2
    pixels, (kd, kh, kw) = Grid(window.batch, *window.output_size), window.kernel_size
    tiles = Grid(1, kd, ceil_div(kh, 3), ceil_div(kw, 3), ceil_div(window.channels, packs * lanes))
    parts = THREADS // packs
    busy = min(ceil_div(3 * _BUSY_BLOCKS, tiles.size), pixels.size // (8 * parts))
    wanted = max(busy, ceil_div(pixels.size, parts * _MOST_SPLIT_TERMS))
    length, splits = _split(
        pixels.size, parts, wanted, _MOST_PARTIALS // math.prod(conv.filter_shape)
    )
    return DepthwiseFilter(lanes, packs, tiles._replace(outer=splits), pixels, length, splits)


def _gemm(conv: Convolution, which: Pass, dtype: DType, arch: int) -> Gemm:
    window, result = conv.window, result_grid(conv, which)
    ins, outs = padded_channels(conv, dtype)
    if which is Pass.INPUT_GRAD:
        phases = Grid(1, *(min(axis.stride, axis.input) for axis in window.axes))
        pixels = Grid(window.batch, *(ceil_div(axis.input, axis.stride) for axis in window.axes))
        sizes = (
            ceil_div(a.kernel, a.stride // math.gcd(a.stride, a.dilation)) for a in window.axes
        )
        taps, b_channels = Grid(1, *sizes)._replace(inner=outs), ins
        columns = window.channels // conv.groups
    else:
        phases, pixels = Grid(), Grid(window.batch, *window.output_size)
        taps, b_channels = Grid(1, *window.kernel_size)._replace(inner=ins), outs
        columns = conv.out_channels // conv.groups

    if which is Pass.FILTER_GRAD:
        rows, terms, by_columns = taps.size, pixels.size, True
        whole_runs = window.channels_last and result.inner % 4 == 0
    else:
        rows, terms, by_columns = pixels.size, taps.size, not window.channels_last
        run = result.d * result.h * result.w if by_columns else columns
        whole_runs = run % 4 == 0 and not (by_columns and phases.size > 1)

    tile = _choose_tile(tiles_for(dtype, arch), columns)
    tiles = Grid(
        1, phases.size, conv.groups, ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    )
    wanted = max(_count_splits(tile, tiles.size, terms), ceil_div(terms, _MOST_SPLIT_TERMS))
    length, splits = _split(terms, tile.terms, wanted, _MOST_PARTIALS // result.size)
    tiles = tiles._replace(outer=splits)
    splits = splits if splits > 1 or which is Pass.FILTER_GRAD else 0
    is_planar = reads_planes(tile, dtype) and _has_packed_planes(conv, dtype)
    grids = tiles, pixels, taps, phases
    return Gemm(tile, *grids, b_channels, length, splits, by_columns, whole_runs, is_planar)


def reads_planes(tile: Tile, dtype: DType) -> bool:
    return tile.is_pipelined or dtype is float32


def _has_packed_planes(conv: Convolution, dtype: DType) -> bool:
    window = conv.window
    return (
        not window.channels_last
        and all((a.kernel, a.stride, a.start, a.output) == (1, 1, 0, a.input) for a in window.axes)
        and math.prod(window.output_size) % pack_size(dtype) == 0
    )


def _choose_tile(tiles: tuple[Tile, ...], columns: int) -> Tile:
    """The widest tile that is more than half full, or else the narrowest."""
    return next((tile for tile in tiles if 2 * columns > tile.columns), tiles[-1])


def _count_splits(tile: Tile, tiles: int, terms: int) -> int:
    """Splits the terms until the GPU is full, so long as each split keeps a few steps."""
    blocks = _BUSY_BLOCKS if tile.columns >= 64 else 2 * _BUSY_BLOCKS
    return min(blocks // tiles, terms // (4 * tile.terms))


def split_run(conv: Convolution, which: Pass) -> int:
    """How many neighbours of the result one team adds the splits of."""
    result = result_grid(conv, which)
    if which is Pass.FILTER_GRAD:
        return 1 if result.size % 4 else 4
    alike = result.inner if conv.window.channels_last else result.size // result.outer
    return 1 if alike % 4 else 4
