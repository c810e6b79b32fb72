"""Chooses an algorithm for a convolution from its geometry, by estimating the cycles of each."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from msops.kernels.cpu.convolution import blocks, lines, pairs
from msops.kernels.cpu.convolution.blocks import ConvPlan
from msops.kernels.cpu.convolution.problem import Pass, Problem
from msops.kernels.cpu.gemm.machine import Machine, ceil_div, round_up

_MOST_PHASES = 4096  # Beyond this, the strides are so large that an input gradient is all zeros.
_WINOGRAD_CHANNELS = 32  # With fewer, it gains little and its rounding errors would show.
_LINE_STEPS = 128  # Along one axis, so many terms in each sum make up for half those channels.

PLANNERS = {**blocks.PLANNERS, "winograd_lines": lines.plan_lines, "pairs": pairs.plan_pairs}
WINOGRAD = ("winograd", "winograd_lines")


class Costs(NamedTuple):
    """Cycles of a core that does two FMAs in each. `python -m benchmarks.fit_costs` fits them."""

    product: float = 0.612  # For a multiply-add of vectors.
    narrow_product: float = 0.784  # The same, where one vector holds all the channels.
    sum_vector: float = 5.67  # To finish and store one.
    planar_product: float = 0.575
    planar_load: float = 1.35
    planar_row: float = 4.04
    planar_phase_cell: float = 0.945
    depthwise_product: float = 0.563
    depthwise_vector: float = 1.49
    point_product: float = 0.692
    tile_vector: float = 272.0  # To transform a vector of channels of a 6 x 6 tile.
    line_product: float = 0.672
    line_vector: float = 22.6
    moved_vector: float = 4.74  # To change its layout.
    moved_cell: float = 1.56
    streamed_byte: float = 0.122  # Of the weights.
    packed_byte: float = 0.18


@functools.lru_cache(maxsize=256)
def plan_convolution(problem: Problem, machine: Machine, frozen: bool = False) -> ConvPlan:
    """The plan for a problem. `frozen` says that the weights are packed only once."""
    if problem.batch == 0 or problem.phase_count > _MOST_PHASES:
        return ConvPlan("plain", "plain.cpp", lambda problem, memory: problem)
    return cheapest(problem, machine, estimate_cycles(problem, machine, frozen))


@functools.lru_cache(maxsize=256)
def plan_without_winograd(problem: Problem, machine: Machine, frozen: bool = False) -> ConvPlan:
    """What stands in for a plan of Winograd's, where that is forbidden or declines the data."""
    cycles = estimate_cycles(problem, machine, frozen)
    return cheapest(problem, machine, {k: v for k, v in cycles.items() if k not in WINOGRAD})


def memory_cycles(problem: Problem, machine: Machine) -> float:
    """What every algorithm spends on reading the source and writing the target."""
    return 0.25 * problem.image_elements * machine.itemsize


def cheapest(problem: Problem, machine: Machine, cycles: dict[str, float]) -> ConvPlan:
    algorithm = min(cycles, key=cycles.__getitem__)
    total = cycles[algorithm] + memory_cycles(problem, machine)
    return PLANNERS[algorithm](problem, machine, int(total))


def estimate_cycles(
    problem: Problem, machine: Machine, frozen: bool, costs: Costs | None = None
) -> dict[str, float]:
    """For each algorithm that applies."""
    model = _Model(problem, machine, frozen, costs or Costs())
    cycles = {"across_channels": model.across_channels(), "along_pixels": model.along_pixels()}
    if problem.inputs == problem.outputs == 1 and problem.groups >= machine.lanes:
        cycles["depthwise"] = model.depthwise()
    is_even = problem.source_channels % 2 == 0
    if machine.pairs and is_even and problem.which != Pass.FILTER_GRAD:
        cycles["pairs"] = model.across_channels(products_at_once=2)
    if _suits_winograd(problem):
        cycles["winograd"] = model.winograd()
    if (axis := _line_axis(problem)) is not None:
        cycles["winograd_lines"] = model.lines(axis)
    return cycles


def _suits_winograd(problem: Problem) -> bool:
    return (
        min(problem.inputs, problem.outputs) >= _WINOGRAD_CHANNELS
        and all(axis.stride == 1 for axis in problem.axes)
        and all(axis.kernel == 3 for axis in problem.axes[1:])
    )


def _line_axis(problem: Problem) -> int | None:
    is_dense = all(axis.stride == axis.dilation == 1 for axis in problem.axes)
    if (
        problem.which == Pass.FILTER_GRAD
        or not is_dense
        or (axis := lines.best_axis(problem)) is None
    ):
        return None
    steps = problem.taps // problem.axes[axis].kernel * problem.source_channels
    least = _WINOGRAD_CHANNELS // (2 if steps >= _LINE_STEPS else 1)
    return axis if min(problem.inputs, problem.outputs) >= least else None


class _Model:
    def __init__(self, problem: Problem, machine: Machine, frozen: bool, costs: Costs) -> None:
        self._problem, self._machine, self._frozen, self._costs = problem, machine, frozen, costs
        self._vectors = ceil_div(problem.target_channels, machine.lanes)

    def _moving(self, size: tuple[int, ...], channels: int) -> float:
        """Copying a tensor into or out of scratch that has the other layout."""
        problem, lanes, costs = self._problem, self._machine.lanes, self._costs
        pixels, channels = problem.batch * math.prod(size), channels * problem.groups
        if channels == 1:
            return pixels / lanes
        if channels <= 3:
            return pixels * channels * costs.moved_cell
        return pixels * ceil_div(channels, lanes) * costs.moved_vector

    def _moving_both(self, *, to_last: bool) -> float:
        problem = self._problem
        if problem.channels_last == to_last:
            return 0
        source = self._moving(problem.source_size, problem.source_channels)
        return source + self._moving(problem.target_size, problem.target_channels)

    def _with_weights(self, cycles: float, streamed: int, unused: int = 0) -> float:
        """Packed weights stream from memory during the sums. Unless frozen, they are made first."""
        size, costs = self._problem.groups * self._machine.itemsize, self._costs
        packing = 0 if self._frozen else costs.packed_byte * (streamed + unused) * size
        return max(cycles, costs.streamed_byte * streamed * size) + packing

    def _narrowness(self) -> float:
        return 1 if self._vectors > 1 else self._costs.narrow_product / self._costs.product

    def across_channels(self, products_at_once: int = 1) -> float:
        problem, costs, vectors = self._problem, self._costs, self._vectors
        steps = problem.taps * problem.source_channels
        positions = math.prod(problem.positions) * problem.groups
        cycles = positions * vectors * steps / products_at_once * costs.product * self._narrowness()
        if problem.which == Pass.FILTER_GRAD:
            cycles *= max(1, 8 / (steps * vectors))  # Too few sums wait on each other.
        else:
            cycles += positions * problem.phase_count * (vectors + 1) * costs.sum_vector
        if not problem.channels_last:
            cycles += self._moving(problem.target_size, problem.target_channels)
        return self._with_weights(cycles, steps * problem.target_channels)

    def along_pixels(self) -> float:
        problem, machine, costs = self._problem, self._machine, self._costs
        batch, depth, height, width = problem.positions
        row = width + (problem.shifts[2][-1] - problem.shifts[2][0]) // problem.scales[2]
        lanes, targets = machine.lanes, problem.groups * problem.target_channels
        plane = min(height * ceil_div(width, lanes), ceil_div((height - 1) * row + width, lanes))
        vectors = batch * depth * plane * problem.groups
        rows = blocks.planar_panel(problem, machine)
        steps = problem.taps * problem.source_channels
        if problem.which == Pass.FILTER_GRAD:
            columns = min(9, machine.sums // rows)
            steps, loads = round_up(steps, columns), 1.5 * (rows + columns)
        else:
            columns = min(8, machine.sums // rows)
            steps, loads = steps + 4 * problem.phase_count, rows + 1.5 * columns + 1
        each = max(costs.planar_product, costs.planar_load * loads / (rows * columns))
        cycles = vectors * round_up(problem.target_channels, rows) * steps * each
        cycles += 1.5 * steps * targets + self._moving_both(to_last=False)
        if problem.phase_count > 1:
            cycles += batch * math.prod(problem.target_size) * targets * costs.planar_phase_cell
        return cycles + batch * depth * height * targets * costs.planar_row

    def depthwise(self) -> float:
        problem, costs = self._problem, self._costs
        vectors = math.prod(problem.positions) * ceil_div(problem.groups, self._machine.lanes)
        each = costs.depthwise_product * problem.taps + costs.depthwise_vector * problem.phase_count
        return vectors * each + self._moving_both(to_last=True)

    def winograd(self) -> float:
        problem, costs, vectors = self._problem, self._costs, self._vectors
        tiles, targets = problem.groups * blocks.winograd_tiles(problem), problem.target_channels
        steps = problem.axes[0].kernel * problem.source_channels
        cycles = tiles * 36 * steps * vectors * costs.point_product
        cycles += tiles * (steps / self._machine.lanes + vectors) * costs.tile_vector
        if not problem.channels_last and problem.axes[2].dilation > 1:
            cycles += tiles * 30 * (steps + targets)  # Cells are moved one by one.
        return self._with_weights(cycles, 36 * steps * targets) + self._moving_both(to_last=True)

    def lines(self, axis: int) -> float:
        problem, costs, vectors = self._problem, self._costs, self._vectors
        count = problem.groups * math.prod(lines.line_counts(problem, axis))
        others, sources = problem.taps // problem.axes[axis].kernel, problem.source_channels
        products = count * lines.POINTS * others * sources * vectors
        # Lines in the halo of a tile are transformed again for the next.
        transformed = count * (math.sqrt(others) * (sources / self._machine.lanes + 1) + vectors)
        cycles = (
            products * costs.line_product * self._narrowness() + transformed * costs.line_vector
        )
        each = sources * problem.target_channels
        weights = self._with_weights(cycles, lines.POINTS * others * each, problem.taps * each)
        return weights + self._moving_both(to_last=True)
