"""How a normalization is cut into tasks. No core count enters, so no result depends on one."""

from __future__ import annotations

import math
from dataclasses import dataclass

from msops.infer.normalization import Sets

MOST_TERMS, MOST_COEFFICIENTS, PROBES = 3, 5, 8

_TASK_SIZE = 1 << 14  # The fewest elements that are worth a task.
_MANY_TASKS, _ENOUGH_TASKS = 64, 8
_CACHED_SIZE = 1 << 18  # A unit of so many elements stays in a core's cache between its passes.
_STRETCH = 2048  # Neighbouring elements that are enough for the prefetcher.
_SPAN, _LONGEST_SPAN = 128, 1024
_ROWS_PER_SUM = 64  # Fewer would spend too much of their time on adding up the tasks' sums.


@dataclass(frozen=True)
class Layout:
    """The struct in unit.h."""

    samples: int
    rows: int
    channels: int
    group_size: int
    plane: int
    unit_channels: int
    span: int
    width: int
    parts: int
    part_size: int
    units_per_task: int
    slot_bytes: int
    sum_bytes: int
    lookahead: int
    fetches_result: bool

    @property
    def units(self) -> int:
        return self.samples * self.channels // self.unit_channels


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def probes_of(sets: Sets) -> list[int]:
    """Offsets in a set. Steps of the golden ratio keep them from lining up with an image's edge."""
    run = sets.group_size * sets.plane
    places = (int((0.2 + i * 0.618034) % 1 * sets.set_size) for i in range(PROBES))
    return [place // run * sets.channels * sets.plane + place % run for place in places]


def _span(sets: Sets, lanes: int) -> int:
    """Whole rows, and whole vectors too if that is not too long."""
    row, most_rows = sets.channels * sets.plane, max(sets.rows // 16, 1)
    aligned = math.lcm(row, lanes)
    if aligned <= _LONGEST_SPAN and aligned // row <= most_rows:
        return aligned * min(-(-_SPAN // aligned), most_rows * row // aligned)
    return row * min(-(-_SPAN // row), most_rows)


def _groups_per_unit(sets: Sets) -> int:
    """Small planes go several to a unit, as long as there are enough units."""
    run = sets.group_size * sets.plane
    most = min(-(-_STRETCH // run), sets.samples * sets.groups // _ENOUGH_TASKS, sets.groups)
    return next(count for count in range(max(most, 1), 0, -1) if sets.groups % count == 0)


def plan_channels(sets: Sets, lanes: int, *, has_sums: bool) -> Layout:
    in_columns = sets.plane == 1 or (sets.plane < lanes and sets.rows > 1)
    span = _span(sets, lanes) if in_columns else 0
    groups = sets.groups if in_columns or not has_sums else _groups_per_unit(sets)
    units, size = sets.samples * sets.groups // groups, groups * sets.set_size
    parts = min(size // _TASK_SIZE, -(-_MANY_TASKS * (1 if has_sums else 4) // units))
    if units >= _ENOUGH_TASKS and size <= _CACHED_SIZE:
        parts = 1
    if in_columns and has_sums:
        parts = min(parts, max(size // (span * _ROWS_PER_SUM), 2))
    part_size = round_up(-(-size // max(parts, 1)), span * min(8, size // span) if span else lanes)
    parts = -(-size // part_size)
    # An odd number of cache lines, so that the rows of a table fall in different sets of the cache.
    width = 16 * (-(-(span or groups * sets.group_size) // 16) | 1)
    sum_bytes = 8 * width * parts * MOST_TERMS if has_sums else 0
    row = sets.channels * sets.plane
    is_dense = sets.rows == 1 or groups * sets.plane > 4 * _STRETCH
    return Layout(
        samples=sets.samples,
        rows=sets.rows,
        channels=sets.channels,
        group_size=sets.group_size,
        plane=sets.plane,
        unit_channels=groups * sets.group_size,
        span=span,
        width=width,
        parts=parts,
        part_size=part_size,
        units_per_task=-(-_TASK_SIZE // size),
        slot_bytes=sum_bytes + 8 * width * MOST_COEFFICIENTS,
        sum_bytes=sum_bytes,
        lookahead=max(8 * span, _STRETCH // 2) if span or is_dense else row,
        fetches_result=parts == 1 and size <= _CACHED_SIZE // 2,
    )


def rows_per_task(rows: int, length: int, *, has_sums: bool) -> int:
    """`has_sums` says that each task adds up its own part of the weights' gradients."""
    least = -(-_TASK_SIZE // length)
    if not has_sums:
        return least
    return max(least, -(-rows // _MANY_TASKS), min(_ROWS_PER_SUM, -(-rows // 4)))
