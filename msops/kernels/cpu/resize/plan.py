"""Chooses how the C++ kernels run a resampling, and makes their tables."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from msops.kernels.build.structs import Table
from msops.kernels.taps import Ints, Resampling, Taps

STRIP = 1024  # The elements that are summed at a time.

_CHUNK = 1 << 15  # The elements that a chunk reads and writes.
_SMALL_PLANE = 4096
_WIDE_CELL = 3  # In vectors. From here on, vectors lie across channels.
_MOST_STEPPED_TAPS = 64  # Steps add in order, so longer sums need another way.
_LEAST_DOT_TAPS = 10
_LEAST_BAND = 16  # Neighbouring bands both resize the rows that they share.


@dataclass(frozen=True)
class TapsStruct:
    inputs: int
    outputs: int
    starts: Table
    cells: Table
    weights: Table
    divisors: Table

    @classmethod
    def of(cls, taps: Taps, number: Any) -> TapsStruct:
        reals = taps.weights.astype(number), taps.divisors.astype(number)
        return cls(taps.inputs, taps.outputs, taps.starts, taps.cells, *reals)


@dataclass(frozen=True)
class Pixels:
    planes: int
    rows: TapsStruct
    columns: TapsStruct
    channels: int
    grain: int


@dataclass(frozen=True)
class Steps:
    starts: Table = None
    bases: Table = None
    lanes: Table = None
    weights: Table = None


@dataclass(frozen=True)
class Rows:
    planes: int
    rows: TapsStruct
    columns: TapsStruct
    steps: Steps
    divides: bool
    group: int
    band: int
    needed_starts: Table
    needed: Table
    scratch: int


class ResizePlan(NamedTuple):
    file: str
    entry: str
    params: Pixels | Rows
    scratch: int = 0  # The numbers that each worker needs.


def _starts(sorted_owners: Ints, count: int) -> Ints:
    return np.searchsorted(sorted_owners, np.arange(count + 1)).astype(np.int64)


def _steps(columns: Taps, width: int, number: Any) -> Steps:
    """Cuts the cells that a vector of outputs reads into windows one vector wide. A window takes
    as many steps as the most taps that one output has in it."""
    owners, cells = columns.owners, columns.cells
    vectors, count = owners // width, -(-columns.outputs // width)
    lowest = np.full(count, columns.inputs)
    np.minimum.at(lowest, vectors, cells)
    bases = cells - (cells - lowest[vectors]) % width
    bases = np.minimum(bases, max(columns.inputs - width, 0))  # No load passes the row's end.
    numbers = np.arange(len(cells))
    is_first = (np.diff(owners, prepend=-1) != 0) | (np.diff(bases, prepend=-1) != 0)
    turns = numbers - np.maximum.accumulate(numbers * is_first)
    windows, window_of = np.unique(vectors * columns.inputs + bases, return_inverse=True)
    lengths = np.zeros(len(windows), np.int64)
    np.maximum.at(lengths, window_of, turns + 1)
    places = (np.cumsum(lengths) - lengths)[window_of] + turns, owners % width
    windows = np.repeat(windows, lengths)
    lanes = np.full((len(windows), width), -1, f"i{np.dtype(number).itemsize}")
    weights = np.zeros(lanes.shape, number)
    lanes[places], weights[places] = cells - bases, columns.weights
    starts = _starts(windows // columns.inputs, count)
    return Steps(starts, windows % columns.inputs, lanes, weights)


def _suits_dot_products(columns: Taps) -> bool:
    has_gaps = ((np.diff(columns.cells) != 1) & (np.diff(columns.owners) == 0)).any()
    return columns.most >= _LEAST_DOT_TAPS and not has_gaps


def _by_pixels(work: Resampling, rows: Taps, columns: Taps, number: Any) -> ResizePlan:
    taps = len(rows.cells) * len(columns.cells) / (rows.outputs * columns.outputs)
    grain = math.ceil(_CHUNK / (min(work.channels, STRIP) * (1 + taps / 4)))
    tables = TapsStruct.of(rows, number), TapsStruct.of(columns, number)
    return ResizePlan(
        "pixels.cpp", "resize_pixels", Pixels(work.planes, *tables, work.channels, grain)
    )


def _by_rows(
    planes: int, rows: Taps, columns: Taps, steps: Steps, width: int, number: Any
) -> ResizePlan:
    # The costs are in loads of a vector.
    dots = len(columns.cells) / width + 8 * columns.outputs
    each_width = dots if steps.bases is None else 2 * len(steps.bases)
    in_vectors, out_vectors = (-(-n // width) for n in (columns.inputs, columns.outputs))
    widths_first = len(np.unique(rows.cells)) * each_width + len(rows.cells) * out_vectors
    heights_first = rows.outputs * each_width + len(rows.cells) * in_vectors

    plane = rows.inputs * columns.inputs + rows.outputs * columns.outputs
    is_widths_first = widths_first < heights_first
    least = _LEAST_BAND if is_widths_first else 4
    band = min(-(-max(rows.outputs * _CHUNK // plane, 1) // least) * least, rows.outputs)
    group = min(-(-_CHUNK // plane // 4) * 4, planes) if 2 * plane < _CHUNK else 1
    needed_starts = needed = None
    if rows.is_identity:
        entry, scratch, group = "resize_widths", 0, max(group, 4)
    elif is_widths_first:
        bands = rows.owners // band
        keys, slots = np.unique(bands * rows.inputs + rows.cells, return_inverse=True)
        needed = keys % rows.inputs
        needed_starts = _starts(keys // rows.inputs, -(-rows.outputs // band))
        rows = replace(rows, cells=slots - needed_starts[bands])
        entry = "resize_widths_first"
        scratch = group * int(np.diff(needed_starts).max()) * columns.outputs
    else:
        entry, scratch = "resize_heights_first", group * band * columns.inputs
    scratch = -(-scratch // 16) * 16  # Workers share no cache line.
    params = Rows(
        planes=planes,
        rows=TapsStruct.of(rows, number),
        columns=TapsStruct.of(columns, number),
        steps=steps,
        divides=bool((columns.divisors != 1).any()),
        group=group,
        band=band,
        needed_starts=needed_starts,
        needed=needed,
        scratch=scratch,
    )
    return ResizePlan("rows.cpp", entry, params, scratch)


def plan_resize(work: Resampling, width: int, number: Any) -> ResizePlan:
    """For vectors of `width` lanes, of the NumPy type `number`."""
    work = work.without_idle_axes()
    *outer, columns = work.axes
    sizes = [math.prod(t.inputs for t in work.axes), math.prod(t.outputs for t in work.axes)]
    if work.channels == 1 and min(sizes) == 1 and max(sizes) <= _SMALL_PLANE:
        outer, columns = [], functools.reduce(Taps.around, work.axes)  # As for a global average.
    rows = functools.reduce(Taps.around, outer) if outer else Taps.identity(1)
    if work.channels == 1 and _suits_dot_products(columns):
        return _by_rows(work.planes, rows, columns, Steps(), width, number)
    is_long = columns.most > _MOST_STEPPED_TAPS
    if work.channels >= _WIDE_CELL * width or is_long or 0 in sizes:
        return _by_pixels(work, rows, columns, number)
    columns = columns.around(Taps.identity(work.channels))
    return _by_rows(work.planes, rows, columns, _steps(columns, width, number), width, number)
