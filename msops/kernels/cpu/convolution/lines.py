"""Plans Winograd's algorithm along one axis. lines.cpp says how it works."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from msops.common.spec import Shape
from msops.kernels.cpu.convolution import params
from msops.kernels.cpu.convolution.blocks import ConvPlan, direct_plan, wanted_chunks
from msops.kernels.cpu.convolution.problem import Problem
from msops.kernels.cpu.convolution.tiles import even_block, row_major, staged, tile_count
from msops.kernels.cpu.gemm.machine import Machine, ceil_div, round_up

POINTS = 8
_FEWEST_LINES, _MOST_LINES = 30, 256  # In a tile. With fewer, the weights would not keep up.
_ENOUGH_CHUNKS = 16


def outputs_per_line(problem: Problem, axis: int) -> int:
    return POINTS + 1 - problem.axes[axis].kernel


def line_counts(problem: Problem, axis: int) -> Shape:
    """Along the batch and the three axes."""
    counts = list(problem.positions)
    counts[1 + axis] = ceil_div(counts[1 + axis], outputs_per_line(problem, axis))
    return tuple(counts)


def best_axis(problem: Problem) -> int | None:
    """The one that needs the fewest multiplies, and the innermost of equals."""
    axes = [i for i in (2, 1, 0) if 3 <= problem.axes[i].kernel <= 7]
    return min(
        axes,
        key=lambda i: math.prod(line_counts(problem, i)) / problem.axes[i].kernel,
        default=None,
    )


def _with_halo(problem: Problem, axis: int, lines: Shape) -> Shape:
    halos = (0, *(0 if i == axis else each.kernel - 1 for i, each in enumerate(problem.axes)))
    return tuple(count + halo for count, halo in zip(lines, halos, strict=True))


def _cut(problem: Problem, axis: int, lines: Shape) -> Shape:
    """A smaller tile, cut where that adds the least to the lines that are transformed twice."""
    counts = line_counts(problem, axis)

    def halved(along: int) -> Shape:
        size = even_block(counts[along], ceil_div(lines[along], 2))
        return (*lines[:along], size, *lines[along + 1 :])

    def transformed(tile: Shape) -> int:
        return tile_count(counts, tile) * math.prod(_with_halo(problem, axis, tile))

    return min((halved(i) for i in range(4) if lines[i] > 1), key=transformed)


def _blocks(
    problem: Problem, machine: Machine, axis: int, panel: int, wanted: int
) -> tuple[Shape, int]:
    """The lines of a tile, and the panels of a chunk."""
    counts = lines = line_counts(problem, axis)
    panels = all_panels = ceil_div(problem.target_channels, panel)
    room = machine.kilobytes(224) // (POINTS * problem.source_channels)

    def chunks() -> int:
        return tile_count(counts, lines) * problem.groups * ceil_div(all_panels, panels)

    while math.prod(lines) >= 2 * _FEWEST_LINES and (
        math.prod(_with_halo(problem, axis, lines)) > room
        or math.prod(lines) * panel > _MOST_LINES * machine.lanes
        or chunks() < wanted
    ):
        lines = _cut(problem, axis, lines)
    most = machine.kilobytes(96) // (math.prod(lines) * outputs_per_line(problem, axis) * panel)
    panels = even_block(all_panels, most)
    while panels > 1 and chunks() < wanted:
        panels = ceil_div(panels, 2)
    return lines, panels


def plan_lines(problem: Problem, machine: Machine, cycles: int) -> ConvPlan:
    axis, sources = best_axis(problem), problem.source_channels
    assert axis is not None
    panel = even_block(problem.target_channels, machine.panel, machine.lanes)
    wanted = min(wanted_chunks(cycles), _ENOUGH_CHUNKS)
    lines, panels = _blocks(problem, machine, axis, panel, wanted)
    outputs = outputs_per_line(problem, axis)
    tile = tuple(count * (outputs if i == 1 + axis else 1) for i, count in enumerate(lines))
    staging = staged(problem, machine, tile, sources, planar=False, along_pixels=False)
    direct = direct_plan(problem, machine, cycles, tile, params.Blocking(panel, 1, panels), staging)

    held = _with_halo(problem, axis, lines)
    pitch = (*row_major(held, machine.odd_lines(sources)), 1)
    kernel = tuple(each.kernel for each in problem.axes)
    # The direct algorithm's step for each cell of a window and each channel.
    steps = np.arange(problem.taps * sources, dtype=np.int64)
    if problem.channels_last:
        steps = steps.reshape(*kernel, sources)
    else:
        steps = np.moveaxis(steps.reshape(sources, *kernel), 0, -1)
    steps = np.moveaxis(np.flip(steps, (0, 1, 2)) if problem.backward else steps, axis, -1)
    places = np.indices([1 if i == axis else size for i, size in enumerate((*kernel, sources))])
    offsets = np.tensordot(np.array(pitch[1:], np.int64), places, 1).ravel()

    point_pitch, count = machine.odd_lines(held[0] * pitch[0]), math.prod(lines)
    points_at = direct.scratch + machine.line
    products_at = points_at + POINTS * point_pitch
    tables_at = machine.lines(products_at + POINTS * (count * panel + machine.line))
    struct = partial(
        params.Lines,
        axis=1 + axis,
        steps=len(offsets),
        pitch=params.Index(pitch),
        point_pitch=point_pitch,
        points_at=points_at,
        products_at=products_at,
        tables_at=tables_at,
        most_lines=count,
        packed_at=direct.packed,
        offsets=offsets,
        direct_steps=steps.ravel(),
    )
    size = problem.groups * round_up(problem.target_channels, panel) * POINTS * len(offsets)
    return direct._replace(
        algorithm="winograd_lines",
        file="lines.cpp",
        params=lambda **given: struct(direct=direct.params(**given)),
        scratch=tables_at + machine.table(2 * count),
        packed=direct.packed + machine.lines(size),
        packing=(direct.packing, axis),
    )
