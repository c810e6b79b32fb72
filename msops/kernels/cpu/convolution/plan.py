"""Chooses an algorithm for a convolution from its geometry, by estimating the cycles of each."""

from __future__ import annotations

import functools
import math

from msops.kernels.cpu.convolution import blocks
from msops.kernels.cpu.convolution.blocks import ConvPlan
from msops.kernels.cpu.convolution.problem import Pass, Problem
from msops.kernels.cpu.gemm.machine import Machine, ceil_div, round_up

_MOST_PHASES = 4096  # Beyond this, the strides are so large that an input gradient is all zeros.
_WINOGRAD_CHANNELS = 32  # With fewer, it gains little and its rounding errors would show.


@functools.lru_cache(maxsize=256)
def plan_convolution(problem: Problem, machine: Machine, frozen: bool = False) -> ConvPlan:
    """The plan for a problem. `frozen` says that the weights are packed only once."""
    if problem.batch == 0 or problem.phase_count > _MOST_PHASES:
        return ConvPlan("plain", "plain.cpp", lambda problem, memory: problem)
    return _cheapest(problem, machine, estimate_cycles(problem, machine, frozen))


@functools.lru_cache(maxsize=256)
def plan_without_winograd(problem: Problem, machine: Machine, frozen: bool = False) -> ConvPlan:
    """What stands in for a plan of Winograd's, where that is forbidden or declines the data."""
    costs = estimate_cycles(problem, machine, frozen)
    costs.pop("winograd", None)
    return _cheapest(problem, machine, costs)


def _cheapest(problem: Problem, machine: Machine, costs: dict[str, float]) -> ConvPlan:
    algorithm = min(costs, key=costs.__getitem__)
    cycles = costs[algorithm] + 0.25 * problem.image_elements * machine.itemsize
    return blocks.PLANNERS[algorithm](problem, machine, int(cycles))


def estimate_cycles(problem: Problem, machine: Machine, frozen: bool) -> dict[str, float]:
    """For each algorithm that applies, its cycles on one core that does two FMAs in each."""
    costs = {
        "across_channels": _across_channels(problem, machine, frozen),
        "along_pixels": _along_pixels(problem, machine),
    }
    if problem.inputs == problem.outputs == 1 and problem.groups >= machine.lanes:
        costs["depthwise"] = _depthwise(problem, machine)
    if _suits_winograd(problem):
        costs["winograd"] = _winograd(problem, machine, frozen)
    return costs


def _suits_winograd(problem: Problem) -> bool:
    return (
        min(problem.inputs, problem.outputs) >= _WINOGRAD_CHANNELS
        and all(axis.stride == 1 for axis in problem.axes)
        and all(axis.kernel == 3 for axis in problem.axes[1:])
    )


def _moving(problem: Problem, machine: Machine, size: tuple[int, ...], channels: int) -> float:
    """Copying a tensor into or out of scratch that has the other layout."""
    pixels, channels = problem.batch * math.prod(size), channels * problem.groups
    if channels == 1:
        return pixels / machine.lanes
    return pixels * (1.5 * channels if channels <= 3 else 4 * ceil_div(channels, machine.lanes))


def _both_moving(problem: Problem, machine: Machine) -> float:
    source = _moving(problem, machine, problem.source_size, problem.source_channels)
    return source + _moving(problem, machine, problem.target_size, problem.target_channels)


def _with_weights(cycles: float, size: int, machine: Machine, frozen: bool) -> float:
    """Packed weights stream from memory during the sums. Unless frozen, they are written first."""
    streaming = 0.3 * size * machine.itemsize
    return max(cycles, streaming) + (0 if frozen else 0.7 * streaming)


def _across_channels(problem: Problem, machine: Machine, frozen: bool) -> float:
    vectors = ceil_div(problem.target_channels, machine.lanes)
    steps = problem.taps * problem.source_channels
    positions = math.prod(problem.positions) * problem.groups
    cycles = positions * vectors * steps * (0.53 if vectors > 1 else 0.8)
    if problem.which == Pass.FILTER_GRAD:
        cycles *= max(1, 8 / (steps * vectors))  # Too few sums wait on each other.
    else:
        cycles += positions * problem.phase_count * (2 * vectors + 2)
    if not problem.channels_last:
        cycles += _moving(problem, machine, problem.target_size, problem.target_channels)
    weights = problem.groups * steps * problem.target_channels
    return _with_weights(cycles, weights, machine, frozen)


def _along_pixels(problem: Problem, machine: Machine) -> float:
    batch, depth, height, width = problem.positions
    row = width + (problem.shifts[2][-1] - problem.shifts[2][0]) // problem.scales[2]
    lanes = machine.lanes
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
    each = max(0.57, 0.5 * loads / (rows * columns))
    cycles = vectors * round_up(problem.target_channels, rows) * steps * each
    cycles += 1.5 * problem.groups * steps * problem.target_channels
    if problem.channels_last:
        return cycles + _both_moving(problem, machine)
    if problem.phase_count > 1:
        cycles += batch * math.prod(problem.target_size) * problem.groups * problem.target_channels
    return cycles + 6 * batch * depth * height * problem.groups * problem.target_channels


def _depthwise(problem: Problem, machine: Machine) -> float:
    vectors = math.prod(problem.positions) * ceil_div(problem.groups, machine.lanes)
    cycles = vectors * (0.7 * problem.taps + 2 * problem.phase_count)
    return cycles + (0 if problem.channels_last else _both_moving(problem, machine))


def _winograd(problem: Problem, machine: Machine, frozen: bool) -> float:
    tiles = blocks.winograd_tiles(problem)
    steps, targets = problem.axes[0].kernel * problem.source_channels, problem.target_channels
    vectors = ceil_div(targets, machine.lanes)
    cycles = tiles * (36 * steps * vectors * 0.6 + 250 * (steps / machine.lanes + vectors))
    if not problem.channels_last and problem.axes[2].dilation > 1:
        cycles += tiles * 30 * (steps + targets)  # Cells are moved one by one.
    cycles = problem.groups * _with_weights(cycles, 36 * steps * targets, machine, frozen)
    return cycles + (0 if problem.channels_last else _both_moving(problem, machine))
