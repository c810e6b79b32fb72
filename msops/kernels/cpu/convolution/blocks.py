"""For each convolution algorithm, how the work is cut into chunks that fit the caches.

Nothing here knows the number of threads, so results cannot depend on it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from msops.common.spec import Shape
from msops.kernels.cpu.convolution import params
from msops.kernels.cpu.convolution.params import Blocking
from msops.kernels.cpu.convolution.problem import Pass, Problem
from msops.kernels.cpu.convolution.tiles import (
    Staging,
    even_block,
    fit_tile,
    shrink_tile,
    staged,
    tile_count,
    unstaged,
)
from msops.kernels.cpu.gemm.machine import Machine, ceil_div, round_up
from msops.kernels.cpu.kernel import Table

_WANTED_CHUNKS = 64
_CHUNK_CYCLES = 40_000  # Shorter chunks cost more to hand out than they gain.


class ConvPlan(NamedTuple):
    """Sizes count accumulator elements."""

    algorithm: str
    file: str
    params: Callable[..., Any]  # Makes the C++ struct, given its `problem` and its `memory`.
    scratch: int = 0  # For each worker.
    shared: int = 0
    packed: int = 0
    chunks: int = 1  # In the step that does the multiplies.
    packing: Hashable = None  # What the packed weights' order depends on, beside the algorithm.


def wanted_chunks(cycles: int) -> int:
    return 1 if cycles < _CHUNK_CYCLES else min(_WANTED_CHUNKS, max(cycles // _CHUNK_CYCLES, 2))


def _tiling(problem: Problem, tile: Shape) -> params.Tiling:
    return params.Tiling(
        positions=params.Index((*problem.positions, 0)), tile=params.Index((*tile, 0))
    )


def _phases(problem: Problem) -> params.Phases:
    phases, first = [], 0
    for axes in problem.phases:
        count = math.prod(taps.count for taps in axes)
        phases.append(params.Phase(axes=axes, taps=params.Span(first=first, count=count)))
        first += count
    table = np.array([phase.fields() for phase in phases], np.int64)
    return params.Phases(first=table, count=len(phases), leading=phases[0])


def _prefetches(problem: Problem, machine: Machine) -> bool:
    """Whether the tensors outgrow the cores' own caches."""
    return problem.image_elements > machine.kilobytes(2048)


def _splits(count: int, size: int, tiles: int, tile_cycles: int) -> tuple[params.Splits, int]:
    """The splits, and the shared memory that they need."""
    splits = params.Splits(count=count, size=size, tile_cycles=tile_cycles)
    return splits, (count + (tiles > count * params.IN_A_ROUND)) * size


def planar_panel(problem: Problem, machine: Machine) -> int:
    """The target channels that share each vector of pixels."""
    channels = problem.target_channels
    most = min(channels, machine.registers // 16 + 2 if problem.which == Pass.FILTER_GRAD else 6)
    options = range(min(most, 3), most + 1)  # Fewer than three would wait on their loads.
    return min(options, key=lambda rows: round_up(channels, rows) * (1 + 0.3 / rows))


def _panel(problem: Problem, machine: Machine, along_pixels: bool) -> int:
    if along_pixels:
        return planar_panel(problem, machine)
    return even_block(problem.target_channels, machine.panel, machine.lanes)


def _group_block(problem: Problem, machine: Machine, along_pixels: bool) -> int:
    """Small groups are taken together, so that copies move whole lines and tiles share a setup."""
    lines = (2 if along_pixels else 8) if problem.channels_last else 1
    wanted = ceil_div(lines * machine.line, min(problem.inputs, problem.outputs))
    if along_pixels and not problem.channels_last:
        wanted = 4096 // (math.prod(problem.positions[1:]) * max(problem.inputs, problem.outputs))
    most = max(1, 256 // max(problem.inputs, problem.outputs))
    return max(1, min(wanted, most, problem.groups))


def direct_blocks(
    problem: Problem, machine: Machine, cycles: int, along_pixels: bool
) -> tuple[Shape, Blocking]:
    """The tile and the blocking. Both start as large as L2 allows. For more chunks
    the blocks shrink first, since those of one tile share its staged cells."""
    sources, targets = problem.source_channels, problem.target_channels
    panel = _panel(problem, machine, along_pixels)
    groups = _group_block(problem, machine, along_pixels)
    fewest = 12 * machine.lanes if along_pixels else 56
    channels = groups * targets if groups > 1 else min(targets, 64)
    pixels = min(max(machine.kilobytes(64) // (channels * problem.phase_count), fewest), 4096)
    tile = shrink_tile(problem, pixels, fewest, machine.kilobytes(144) // (groups * sources))
    pixels, panels, wanted = math.prod(tile), ceil_div(targets, panel), wanted_chunks(cycles)

    def chunks() -> int:
        blocks = ceil_div(problem.groups, groups) * ceil_div(targets, panel * panels)
        return tile_count(problem.positions, tile) * blocks

    if groups == 1:
        panels = even_block(panels, machine.kilobytes(96) // (pixels * problem.phase_count * panel))
        # While all the weights stay in the cache, whole pixels keep the target's rows long.
        is_light = problem.taps * sources * targets <= machine.kilobytes(320)
        while is_light and chunks() < wanted and (fewer := pixels * 3 // 4) >= fewest // 3:
            tile = fit_tile(problem.positions, pixels := fewer)
        while panels > 1 and chunks() < wanted:
            panels = ceil_div(panels, 2)
        if not along_pixels and chunks() < wanted / 2:
            panel = min(panel, 2 * machine.lanes)
    cached = problem.taps * sources * panel <= machine.kilobytes(320)  # Else tiny tiles starve.
    while chunks() < wanted and (pixels := pixels * 3 // 4) >= fewest // (5 if cached else 3):
        tile = fit_tile(problem.positions, pixels)
    return tile, Blocking(panel, groups, panels)


def _planes_in_place(problem: Problem, machine: Machine, tile: Shape, panel: int) -> bool:
    """Whether sums along pixels can go straight to the target. Vectors then overlap at the ends
    of rows, so each must be stored just once, and none may reach past a row or the last plane."""
    width, lanes = problem.positions[3], machine.lanes
    steps = problem.taps * problem.source_channels
    most_steps = params.MOST_PLANAR_STEPS if problem.target_channels <= 16 else 48
    return (
        not (problem.channels_last or machine.converts)
        and problem.phase_count == 1
        and steps <= most_steps  # Else no gain.
        and problem.target_channels % panel == 0
        and (width % tile[3] or tile[3]) >= lanes
        and round_up(tile[3], lanes) <= 1.15 * tile[3]
    )


def _plan_direct(problem: Problem, machine: Machine, cycles: int, along_pixels: bool) -> ConvPlan:
    sources, targets = problem.source_channels, problem.target_channels
    tile, blocking = direct_blocks(problem, machine, cycles, along_pixels)
    panel, groups, _ = blocking
    exact = not (along_pixels or machine.converts)
    scattered = sources > 8 and not problem.channels_last  # Whole planes fight over cache sets.
    if exact and not scattered and not problem.meets_padding:
        staging = unstaged(problem)
    else:
        planar = along_pixels or not problem.channels_last
        staging = staged(problem, machine, tile, groups * sources, planar, along_pixels)
    if along_pixels:
        in_place = _planes_in_place(problem, machine, tile, panel)
    else:  # The last vector of a pixel may overlap another, but only one of its own panel.
        in_place = exact and problem.channels_last and not 0 < targets % panel < machine.lanes
    return direct_plan(problem, machine, cycles, tile, blocking, staging, along_pixels, in_place)


def direct_plan(
    problem: Problem,
    machine: Machine,
    cycles: int,
    tile: Shape,
    blocking: Blocking,
    staging: Staging,
    along_pixels: bool = False,
    in_place: bool = False,
) -> ConvPlan:
    sources, targets = problem.source_channels, problem.target_channels
    panel, groups, panels = blocking
    blocks = ceil_div(problem.groups, groups) * ceil_div(targets, panel * panels)
    chunks, overlaps = tile_count(problem.positions, tile) * blocks, in_place and not along_pixels
    channels = groups * min(panels * panel, targets)
    if along_pixels:
        pitch = machine.odd_lines(staging.span(tile) + machine.lanes)
        sums = 0 if in_place else pitch * (channels + panel)
    else:
        pitch = round_up(channels + (machine.lanes - 1) * (groups > 1), machine.lanes)
        pitch = machine.odd_lines(pitch) if pitch > machine.line else pitch
        sums = 0 if in_place else machine.lines(pitch * math.prod(tile) * problem.phase_count)
    steps = staging.step_offsets(problem)
    packed = problem.groups * round_up(targets, panel) * len(steps)
    source = problem.batch * math.prod(problem.source_size) * sources * problem.groups
    tiles_inner = packed > max(4 * source, machine.kilobytes(512))
    struct = partial(
        params.Direct,
        tiling=_tiling(problem, tile),
        staging=staging.params(),
        blocking=blocking,
        phases=_phases(problem),
        steps=steps,
        sums_pitch=pitch,
        sums_size=sums,
        in_place=in_place,
        overlaps=overlaps,
        tiles_inner=tiles_inner,
        prefetch=_prefetches(problem, machine),
        chunk_cycles=cycles // chunks,
    )
    order = tuple((taps.first, taps.step, taps.count) for axes in problem.phases for taps in axes)
    return ConvPlan(
        "along_pixels" if along_pixels else "across_channels",
        "pixels.cpp" if along_pixels else "channels.cpp",
        struct,
        scratch=machine.line + staging.size + sums + machine.table(2 * (math.prod(tile) + 8)),
        packed=machine.line + machine.lines(packed),
        chunks=chunks,
        packing=(panel, order, overlaps and targets % machine.lanes),
    )


def _filter_blocks(problem: Problem, machine: Machine, panel: int, wanted: int) -> tuple[int, int]:
    """The channels of x, and the panels of dy, that one chunk takes. Small blocks stage the same
    data again and again, while large ones need many partial sums to make enough chunks."""
    inputs, panels = problem.inputs, ceil_div(problem.outputs, panel)
    x = problem.batch * math.prod(problem.source_size) * inputs
    dy = math.prod(problem.positions) * problem.outputs

    def traffic(option: tuple[int, int]) -> float:
        x_blocks, dy_blocks = ceil_div(inputs, option[0]), ceil_div(panels, option[1])
        splits = ceil_div(wanted, x_blocks * dy_blocks * problem.groups)
        sums = option[0] * problem.taps * option[1] * panel
        crowding = max(1.0, sums / machine.kilobytes(160)) ** 2
        partials = splits * inputs * problem.taps * problem.outputs
        return crowding * (x * dy_blocks + dy * x_blocks + 4 * partials)

    input_blocks = {min(inputs, even_block(inputs, most, 16)) for most in (16, 32, 64, 128, 256)}
    panel_blocks = {even_block(panels, most // panel) for most in (16, 32, 64, 128)}
    return min(sorted((i, p) for i in input_blocks for p in panel_blocks), key=traffic)


def _plan_filter(problem: Problem, machine: Machine, cycles: int, along_pixels: bool) -> ConvPlan:
    panel = _panel(problem, machine, along_pixels)
    groups = _group_block(problem, machine, along_pixels)
    wanted, all_panels = wanted_chunks(cycles), ceil_div(problem.outputs, panel)
    inputs, panels = problem.inputs, all_panels
    if groups == 1:
        inputs, panels = _filter_blocks(problem, machine, panel, wanted)
    blocks = math.prod(
        map(ceil_div, (problem.groups, problem.inputs, all_panels), (groups, inputs, panels))
    )
    splits = ceil_div(wanted, blocks)
    channels = groups * min(panels * panel, problem.outputs)
    # The product steps through pixels, so planes repay their transposition if taps reuse them.
    reused = problem.taps > 2 and groups * inputs >= machine.lanes
    planar = along_pixels or reused or not problem.channels_last
    fewest = 16 * machine.lanes if along_pixels else 48
    if along_pixels:
        pixels = min(4096, machine.kilobytes(96) // channels)
    else:  # Each pixel keeps a line of dy in L1 and, unless x is planar, one of x too.
        pixels = 256 if planar else 128
    pixels = max(min(pixels, math.prod(problem.positions) // splits), fewest)
    tile = shrink_tile(problem, pixels, fewest, machine.kilobytes(128) // (groups * inputs))
    tiles = tile_count(problem.positions, tile)
    splits = min(splits, tiles)
    if tiles < 8 * splits:
        splits = ceil_div(tiles, tiles // splits)

    staging = staged(problem, machine, tile, groups * inputs, planar, along_pixels)
    if along_pixels:
        pitch = machine.odd_lines(staging.span(tile) + machine.lanes)
        errors = pitch * (channels + panel)
    else:
        pitch = machine.odd_lines(channels) if channels > machine.line else channels
        errors = machine.lines(pitch * math.prod(tile) + machine.lanes)
    size = machine.lines(problem.groups * all_panels * panel * problem.inputs * problem.taps)
    split_params, shared = _splits(splits, size, tiles, cycles // (tiles * blocks))
    struct = partial(
        params.Filter,
        tiling=_tiling(problem, tile),
        staging=staging.params(),
        blocking=Blocking(panel=panel, groups=groups, panels=panels),
        phases=_phases(problem),
        splits=split_params,
        inputs_block=inputs,
        taps=staging.tap_offsets(problem.phases[0]),
        errors_pitch=pitch,
        errors_size=errors,
        prefetch=_prefetches(problem, machine),
    )
    tables = machine.table(2 * inputs * problem.taps + math.prod(tile))
    return ConvPlan(
        "along_pixels" if along_pixels else "across_channels",
        "filter.cpp",
        struct,
        scratch=2 * machine.line + staging.size + errors + tables,
        shared=shared,
        chunks=splits * blocks,
    )


def _plan_product(along_pixels: bool) -> Callable[[Problem, Machine, int], ConvPlan]:
    def plan(problem: Problem, machine: Machine, cycles: int) -> ConvPlan:
        planner = _plan_filter if problem.which == Pass.FILTER_GRAD else _plan_direct
        return planner(problem, machine, cycles, along_pixels)

    return plan


def _plan_depthwise(problem: Problem, machine: Machine, cycles: int) -> ConvPlan:
    channels, pair = problem.groups, 2 * machine.lanes
    needs_sums = problem.chained or problem.which == Pass.FILTER_GRAD
    in_place = problem.channels_last and not (machine.converts and needs_sums)
    block = min(channels, 256 if problem.channels_last else 32)
    wanted = wanted_chunks(cycles)
    if problem.which == Pass.FILTER_GRAD:  # Each split costs a sum for every tap and channel.
        block = min(block, 128 if problem.taps <= 9 else 64)
        most_splits = max(math.prod(problem.positions) // (16 * problem.taps), 1)
        wanted = min(wanted, channels // block * 2 ** int(math.log2(most_splits)))
    blocks, widest = channels // block, block + channels % block
    cells = widest * math.prod(axis.stride for axis in problem.axes)
    pixels = 1024 if in_place else machine.kilobytes(96) // cells
    if in_place and problem.chained:  # The chain must find the tile in the cache.
        pixels = min(pixels, machine.kilobytes(128) // (widest * problem.phase_count))
    tile = fit_tile(problem.positions, min(pixels, math.prod(problem.positions) * blocks // wanted))
    tiles = tile_count(problem.positions, tile)
    source = target = 0
    if not in_place:
        under = (
            min(size, (count - 1) * scale + shifts[-1] - shifts[0] + 1)
            for size, count, scale, shifts in zip(
                problem.source_size, tile[1:], problem.scales, problem.shifts, strict=True
            )
        )
        source = machine.lines(tile[0] * math.prod(under) * widest)
        target = machine.lines(math.prod(tile) * problem.phase_count * widest)
    weights = machine.lines(problem.taps * round_up(channels, pair))
    scratch = source + target
    splits = min(tiles, ceil_div(wanted, blocks))
    split_params, shared = _splits(splits, weights, tiles, cycles // (tiles * blocks))
    struct = partial(
        params.Depthwise,
        tiling=_tiling(problem, tile),
        phases=_phases(problem),
        splits=split_params,
        block=block,
        source_size=source,
        target_size=target,
    )
    file = "depthwise_halves.cpp" if in_place and machine.converts else "depthwise.cpp"
    plan = ConvPlan("depthwise", file, struct)
    if problem.which == Pass.FILTER_GRAD:
        scratch += machine.lines(problem.taps * round_up(widest, pair))
        return plan._replace(
            file="depthwise_filter.cpp", scratch=scratch, shared=shared, chunks=splits * blocks
        )
    return plan._replace(scratch=scratch, packed=weights, chunks=tiles * blocks)


def _winograd_axes(problem: Problem) -> list[params.TileAxis]:
    """For the height and the width."""
    return [
        params.TileAxis(residues=min(axis.dilation, size), tiles=ceil_div(size, 4 * axis.dilation))
        for axis, size in zip(problem.axes[1:], problem.target_size[1:], strict=True)
    ]


def winograd_tiles(problem: Problem) -> int:
    in_a_plane = math.prod(axis.residues * axis.tiles for axis in _winograd_axes(problem))
    return math.prod(problem.positions[:2]) * in_a_plane


def _plan_winograd(problem: Problem, machine: Machine, cycles: int) -> ConvPlan:
    tiles, targets = winograd_tiles(problem), problem.target_channels
    depth, depth_pitch = problem.axes[0].kernel, round_up(problem.source_channels, machine.lanes)
    steps = (depth - 1) * depth_pitch + problem.source_channels
    filters = machine.odd_lines(round_up(targets, machine.panel) * steps)
    source_tile, target_tile = machine.odd_lines(depth * depth_pitch), machine.odd_lines(targets)
    fused = problem.which != Pass.FILTER_GRAD and 36 * filters <= machine.kilobytes(2560)
    fused &= tiles >= 16 * 24
    batch = 24 if fused else even_block(tiles, params.MOST_BATCH_TILES)
    source, target = machine.odd_lines(batch * source_tile), machine.odd_lines(batch * target_tile)
    block = even_block(targets, min(128, ceil_div(targets, 2)), machine.panel)
    parts = 1 if block < targets else 2
    peaks = ceil_div(problem.source_channels, params.STRIP_CHANNELS) * batch * params.TILE_PEAKS
    guard, points = peaks + machine.table(batch), 36 * (source + target)
    scratch, shared = params.STRIP_SIZE, points + guard
    chunks = 36 * ceil_div(targets, block) * parts
    if fused:
        source = target = max(source, target)
        points = 37 * source
        scratch, shared, chunks = scratch + points + guard, 0, ceil_div(tiles, batch)
    each_tile, each_step = np.arange(batch, dtype=np.int64), np.arange(steps, dtype=np.int64)
    tables: tuple[Table, ...] = (each_tile * source_tile, None, each_tile * target_tile)
    if problem.which == Pass.FILTER_GRAD:
        tables = (each_step, each_tile * source_tile, each_step * machine.panel)
    rows, columns = _winograd_axes(problem)
    struct = partial(
        params.Winograd,
        rows=rows,
        columns=columns,
        tiles=tiles,
        batch=batch,
        fused=fused,
        block=block,
        parts=parts,
        source=params.Pitches(point=source, tile=source_tile),
        target=params.Pitches(point=target, tile=target_tile),
        points_size=points,
        depth_pitch=depth_pitch,
        filter_pitch=filters,
        rows_of_a=tables[0],
        steps_of_a=tables[1],
        rows_of_c=tables[2],
    )
    packed = problem.groups * (params.WILD_BYTES // machine.itemsize + 36 * filters)
    return ConvPlan("winograd", "winograd.cpp", struct, scratch, shared, packed, chunks)


PLANNERS = {
    "across_channels": _plan_product(along_pixels=False),
    "along_pixels": _plan_product(along_pixels=True),
    "depthwise": _plan_depthwise,
    "winograd": _plan_winograd,
}
