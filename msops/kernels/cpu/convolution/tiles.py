"""Sizes of tiles, and where the source cells under a tile lie once they are staged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from msops.common.spec import Shape
from msops.kernels.cpu.convolution.params import Index, Segments, StagingParams, Taps
from msops.kernels.cpu.convolution.problem import Problem
from msops.kernels.cpu.gemm.machine import Machine, ceil_div, round_up

_WIDEST_TILE = 128  # Wider ones would be so flat that the rows above and below outweigh them.


def even_block(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal blocks, of about `most` at the most, that make up `total`."""
    return round_up(ceil_div(total, ceil_div(total, max(most, 1))), multiple)


def fit_tile(positions: Shape, pixels: int) -> Shape:
    """A box of at most so many positions that divides the batch evenly. Rows come first."""
    batch, depth, height, width = positions
    pixels = max(pixels, 1)
    widest = min(pixels, max(_WIDEST_TILE, pixels // (depth * height)))
    multiple = 16 if 64 <= widest < width else 1  # Whole cache lines of a plane.
    w = even_block(width, widest // multiple * multiple, multiple)
    h = even_block(height, pixels // w)
    d = even_block(depth, pixels // (w * h))
    return (even_block(batch, pixels // (w * h * d)), d, h, w)


def tile_count(positions: Shape, tile: Shape) -> int:
    return math.prod(map(ceil_div, positions, tile))


class AxisCells(NamedTuple):
    """The staged cells along one axis: for each start, `length` source cells `step` apart."""

    starts: list[int]
    length: int
    step: int
    places: dict[int, tuple[int, int]]  # For each shift, its segment and its cell in that.

    @property
    def size(self) -> int:
        return len(self.starts) * self.length


def _axis_cells(shifts: list[int], scale: int, count: int, unit_advance: bool) -> AxisCells:
    """Either one dense range, or a segment for each set of taps whose cells overlap. The second
    form puts neighbouring positions side by side, and leaves out what strides and dilation skip."""
    starts: list[int] = []
    places: dict[int, tuple[int, int]] = {}
    latest: dict[int, tuple[int, int]] = {}  # For each residue, its last shift and segment.
    for shift in shifts:
        previous, segment = latest.get(shift % scale, (shift - (count + 1) * scale, 0))
        if shift - previous > count * scale:
            segment = len(starts)
            starts.append(shift)
        latest[shift % scale] = shift, segment
        places[shift] = segment, (shift - starts[segment]) // scale
    parted = AxisCells(starts, count + max(cell for _, cell in places.values()), scale, places)
    length = (count - 1) * scale + shifts[-1] - shifts[0] + 1
    if unit_advance or length > parted.size:
        return parted
    return AxisCells(shifts[:1], length, 1, {shift: (0, shift - shifts[0]) for shift in shifts})


def staged_cells(problem: Problem, tile: Shape, unit_advance: bool) -> list[AxisCells]:
    return [
        _axis_cells(shifts, scale, count, unit_advance and axis == 2)
        for axis, (shifts, scale, count) in enumerate(
            zip(problem.shifts, problem.scales, tile[1:], strict=True)
        )
    ]


def staged_pixels(problem: Problem, tile: Shape, unit_advance: bool = False) -> int:
    return tile[0] * math.prod(axis.size for axis in staged_cells(problem, tile, unit_advance))


def shrink_tile(problem: Problem, pixels: int, fewest: int, room: int) -> Shape:
    """The tile for `pixels` positions, or for fewer if it would stage more than `room` pixels."""
    while True:
        tile = fit_tile(problem.positions, pixels)
        if pixels <= fewest or staged_pixels(problem, tile) <= room:
            return tile
        pixels = max(min(pixels, math.prod(tile)) * 3 // 4, fewest)


class Staging(NamedTuple):
    size: int  # 0 if windows are read from the tensor itself.
    pitch: Shape
    advance: Shape
    segments: tuple[Segments, ...]
    offsets: list[dict[int, int]]  # For each axis, the offset in a window of each shift.

    def params(self) -> StagingParams:
        return StagingParams(
            size=self.size, pitch=Index(self.pitch), advance=Index(self.advance), axes=self.segments
        )

    def span(self, tile: Shape) -> int:
        """The distance from the first window of a tile to just past its last."""
        return 1 + sum((n - 1) * step for n, step in zip(tile, self.advance, strict=False))

    def tap_offsets(self, phase: Sequence[Taps]) -> NDArray[np.int64]:
        d, h, w = (
            np.array([offsets[shift] for shift in taps.shifts], np.int64)
            for offsets, taps in zip(self.offsets, phase, strict=True)
        )
        return np.add.outer(np.add.outer(d, h), w).ravel()

    def step_offsets(self, problem: Problem) -> NDArray[np.int64]:
        """The offsets of each phase's taps and channels, in the order of the weights' layout."""
        channels = np.arange(problem.source_channels, dtype=np.int64) * self.advance[4]
        order = 1 if problem.channels_last else -1
        steps = [np.add.outer(*(self.tap_offsets(p), channels)[::order]) for p in problem.phases]
        return np.concatenate([offsets.ravel() for offsets in steps])


def row_major(sizes: Sequence[int], innermost: int) -> list[int]:
    return [innermost * math.prod(sizes[i + 1 :]) for i in range(len(sizes))]


def unstaged(problem: Problem) -> Staging:
    """For a source that is read where it lies."""
    size, channels = problem.source_size, problem.groups * problem.source_channels
    pitch = row_major(size, channels if problem.channels_last else 1)
    channel = 1 if problem.channels_last else math.prod(size)
    advance = [step * scale for step, scale in zip(pitch, problem.scales, strict=True)]
    offsets = [
        {shift: shift * step for shift in shifts}
        for shifts, step in zip(problem.shifts, pitch, strict=True)
    ]
    image = math.prod(size) * channels
    return Staging(0, (0,) * 5, (image, *advance, channel), (Segments(),) * 3, offsets)


def staged(
    problem: Problem, machine: Machine, tile: Shape, channels: int, planar: bool, along_pixels: bool
) -> Staging:
    """For tiles that are copied, with their padding. Vectors `along_pixels` need them `planar`."""
    cells = staged_cells(problem, tile, along_pixels)
    sizes = [*(len(axis.starts) for axis in cells), tile[0], *(axis.length for axis in cells)]
    if not planar:
        pixel = machine.odd_lines(channels) if channels % (2 * machine.line) == 0 else channels
        steps, channel = row_major(sizes, pixel), 1
        size = math.prod(sizes) * pixel
    else:
        steps, channel = row_major(sizes, 1), machine.odd_lines(math.prod(sizes))
        size = channels * channel + machine.lanes  # The last vector may run on past its pixels.
    advance, segments, offsets = [steps[3]], [], []
    for axis, scale, between, step in zip(cells, problem.scales, steps, steps[4:], strict=False):
        advance.append(step * scale // axis.step)
        starts = np.array(axis.starts, np.int64)
        segments.append(
            Segments(
                starts=starts,
                count=len(starts),
                pitch=between,
                length=axis.length,
                scale=scale,
                step=axis.step,
            )
        )
        offsets.append({shift: s * between + j * step for shift, (s, j) in axis.places.items()})
    return Staging(
        machine.lines(size), (*steps[3:], channel), (*advance, channel), tuple(segments), offsets
    )
