"""The rules of resizing: for one axis, which cells each output reads, and with what weights.

Every back end runs these tables, and a gradient runs their transposes. Coordinates are rounded as
MindSpore and PyTorch round them, since the last bit decides which cell is nearest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from msops.common.dtype import float64
from msops.common.spec import OpSpec, TensorSpec
from msops.infer.resize import RESAMPLE_GRAD, extents_of

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[Any]

_FLOAT32_CELLS = 1 << 23  # Beyond so many, float32 cannot hold the centre of a cell.
_CUBIC_STEPS = 1024  # MindSpore looks its cubic up in a table with so many steps to a cell.


@dataclass(frozen=True, eq=False)
class Taps:
    """A sparse matrix. Output `o` is the sum of `weights[t] * x[cells[t]]` for `t` from
    `starts[o]` up to `starts[o + 1]`, over `divisors[o]`. Its cells ascend, and no weight is 0.
    """

    inputs: int
    starts: Ints
    cells: Ints
    weights: Floats
    divisors: Floats

    @classmethod
    def of(cls, inputs: int, counts: Ints, cells: Ints, weights: Floats) -> Taps:
        starts = np.concatenate([np.zeros(1, np.int64), np.cumsum(counts)])
        return cls(inputs, starts, cells, weights, np.ones(len(counts)))

    @classmethod
    def identity(cls, size: int) -> Taps:
        return cls.of(size, np.ones(size, np.int64), np.arange(size), np.ones(size))

    @property
    def outputs(self) -> int:
        return len(self.divisors)

    @property
    def counts(self) -> Ints:
        return np.diff(self.starts)

    @property
    def most(self) -> int:
        """The taps of the output that has the most."""
        return int(self.counts.max(initial=0))

    @property
    def owners(self) -> Ints:
        """The output of each tap."""
        return np.repeat(np.arange(self.outputs), self.counts)

    @property
    def is_identity(self) -> bool:
        in_order = self.outputs == self.inputs == len(self.cells) and self.most == 1
        return in_order and bool(np.all((self.cells == self.owners) & (self.weights == 1)))

    def transposed(self) -> Taps:
        order, owners = np.argsort(self.cells, kind="stable"), self.owners
        weights = self.weights / self.divisors[owners]
        counts = np.bincount(self.cells, minlength=self.inputs)
        return Taps.of(self.outputs, counts, owners[order], weights[order])

    def around(self, inner: Taps) -> Taps:
        """The table of this axis and the next one, flattened into one."""
        owners = np.add.outer(self.owners * inner.outputs, inner.owners).ravel()
        order = np.argsort(owners, kind="stable")
        cells = np.add.outer(self.cells * inner.inputs, inner.cells).ravel()[order]
        weights = np.outer(self.weights, inner.weights).ravel()[order]
        counts = np.outer(self.counts, inner.counts).ravel()
        joined = Taps.of(self.inputs * inner.inputs, counts, cells, weights)
        return replace(joined, divisors=np.outer(self.divisors, inner.divisors).ravel())


class _Axis(NamedTuple):
    """`scale` is the user's factor if it is kept. `real` is the type of coordinates."""

    inputs: int
    outputs: int
    coordinates: str
    scale: float | None
    real: Any

    def in_float32(self) -> _Axis:
        fits = max(self.inputs, self.outputs) <= _FLOAT32_CELLS
        return self._replace(real=np.float32 if fits else np.float64)

    @property
    def step(self) -> Any:
        """The distance between outputs, in input cells."""
        if self.coordinates == "align_corners":
            return self.real((self.inputs - 1) / (self.outputs - 1) if self.outputs > 1 else 0)
        return self.real(1 / self.scale if self.scale else self.inputs / self.outputs)

    def scaled(self, shift: float = 0) -> Floats:
        positions: Floats = (np.arange(self.outputs) + shift).astype(self.real) * self.step
        return positions

    def positions(self) -> Floats:
        """Where each output lies, if input cell `i` lies at `i`."""
        is_first = self.coordinates == "half_pixel_or_first" and self.outputs == 1
        if is_first or not self.coordinates.startswith("half_pixel"):
            return self.scaled().astype(np.float64)
        # PyTorch multiplies and subtracts with one rounding.
        exact = (np.arange(self.outputs) + 0.5) * float(self.step) - 0.5
        return exact.astype(self.real).astype(np.float64)

    def table(self, cells: NDArray[Any], weights: Floats) -> Taps:
        """From a row of cells and weights for each output. A cell past an edge is the edge's."""
        cells = np.clip(cells, 0, self.inputs - 1).astype(np.int64)
        is_new = np.ones(cells.shape, bool)
        is_new[:, 1:] = cells[:, 1:] != cells[:, :-1]
        firsts = np.flatnonzero(is_new)
        sums = np.add.reduceat(weights.ravel(), firsts)
        firsts, sums = firsts[sums != 0], sums[sums != 0]
        counts = np.bincount(firsts // cells.shape[1], minlength=self.outputs)
        return Taps.of(self.inputs, counts, cells.ravel()[firsts], sums)


def _nearest(axis: _Axis) -> Taps:
    axis = axis.in_float32()
    if axis.coordinates == "asymmetric" and axis.outputs in (axis.inputs, 2 * axis.inputs):
        axis = axis._replace(scale=None)  # Both frameworks take this shortcut.
    positions = axis.scaled(0.5 if axis.coordinates == "half_pixel" else 0).astype(np.float64)
    cells = np.floor(positions + 0.5 * (axis.coordinates == "align_corners"))
    return axis.table(cells[:, None], np.ones((axis.outputs, 1)))


def _triangle(distance: Floats) -> Floats:
    weights: Floats = np.maximum(1 - np.abs(distance), 0)
    return weights


def _keys(distance: Floats, slope: float) -> Floats:
    """Keys's cubic, with this slope at a distance of 1."""
    d = np.abs(distance)
    near, far = ((slope + 2) * d - (slope + 3)) * d * d + 1, slope * (((d - 5) * d + 8) * d - 4)
    return np.where(d < 1, near, np.where(d < 2, far, 0))


def _lanczos(distance: Floats) -> Floats:
    is_seen = (np.abs(distance) < 3) & ((distance == 0) | (distance != np.rint(distance)))
    return np.where(is_seen, np.sinc(distance) * np.sinc(distance / 3), 0)


def _linear(axis: _Axis) -> Taps:
    if axis.outputs == axis.inputs:
        return Taps.identity(axis.inputs)  # Whatever the scale, in both frameworks.
    positions = axis.positions()[:, None]
    cells = np.floor(positions) + np.arange(2)
    return axis.table(cells, _triangle(cells - positions))


def _cubic(axis: _Axis) -> Taps:
    positions = axis.positions()[:, None]
    cells = np.floor(positions) + np.arange(-1, 3)
    return axis.table(cells, _keys(cells - positions, -0.75))


def _normalized(axis: _Axis, cells: Floats, weights: Floats) -> Taps:
    """Drops the cells past the edges, and makes the other weights add up to 1."""
    weights = weights * ((cells >= 0) & (cells < axis.inputs))
    totals = weights.sum(1, keepdims=True)
    return axis.table(cells, weights / np.where(totals == 0, 1, totals))


def _stepped_cubic(axis: _Axis) -> Taps:
    """MindSpore's cubic. With half pixels it has another slope and another rule at the edges."""
    axis, has_half_pixels = axis.in_float32(), axis.coordinates == "half_pixel"
    shift = 0.5 * has_half_pixels
    positions = (axis.scaled(shift) - axis.real(shift)).astype(np.float64)[:, None]
    cells = np.floor(positions) + np.arange(-1, 3)
    distances = cells - np.rint(positions * _CUBIC_STEPS) / _CUBIC_STEPS
    if has_half_pixels:
        return _normalized(axis, cells, _keys(distances, -0.5))
    return axis.table(cells, _keys(distances, -0.75))


def _antialiased(axis: _Axis, radius: int, weigh: Callable[[Floats], Floats]) -> Taps:
    """A filter that widens as the image shrinks, so that every input cell counts."""
    if axis.outputs == axis.inputs:
        return Taps.identity(axis.inputs)
    stretch = max(float(axis.step), 1)
    centres = axis.scaled(0.5).astype(np.float64)[:, None]
    first = np.maximum(np.floor(centres - radius * stretch + 0.5), 0)
    cells = first + np.arange(min(math.ceil(2 * radius * stretch) + 1, axis.inputs))
    return _normalized(axis, cells, weigh((cells + 0.5 - centres) / stretch))


def _box(axis: _Axis) -> Taps:
    """Each cell counts by the share of it that the output covers."""
    spare = int(axis.coordinates == "align_corners" and axis.outputs > 1 and axis.inputs > 1)
    width, parts = axis.inputs - spare, axis.outputs - spare  # An output, and a cell, in parts.
    begins = np.arange(axis.outputs)[:, None] * width
    cells = begins // parts + np.arange(-(-width // parts) + 1)
    covered = np.minimum(begins + width, (cells + 1) * parts) - np.maximum(begins, cells * parts)
    return axis.table(cells, np.maximum(covered, 0) / width)


def adaptive_windows(inputs: int, outputs: int) -> tuple[Ints, Ints]:
    """Where each window of adaptive pooling begins, and where it ends."""
    edges = np.arange(outputs + 1) * inputs
    return edges[:-1] // max(outputs, 1), -(-edges[1:] // max(outputs, 1))


def _window_mean(axis: _Axis) -> Taps:
    begins, ends = adaptive_windows(axis.inputs, axis.outputs)
    counts = ends - begins
    cells = np.arange(counts.sum()) + np.repeat(ends - np.cumsum(counts), counts)
    sums = Taps.of(axis.inputs, counts, cells, np.ones(len(cells)))
    return replace(sums, divisors=counts.astype(np.float64))


METHODS: dict[str, Callable[[_Axis], Taps]] = {
    "nearest": _nearest,
    "linear": _linear,
    "cubic": _cubic,
    "stepped_cubic": _stepped_cubic,
    "antialiased_linear": partial(_antialiased, radius=1, weigh=_triangle),
    "antialiased_cubic": partial(_antialiased, radius=2, weigh=partial(_keys, slope=-0.5)),
    "antialiased_lanczos": partial(_antialiased, radius=3, weigh=_lanczos),
    "box": _box,
    "window_mean": _window_mean,
}


class Resampling(NamedTuple):
    """What a kernel computes: `(planes, *inputs, channels)` to `(planes, *outputs, channels)`."""

    planes: int
    axes: tuple[Taps, ...]
    channels: int

    @classmethod
    def of(cls, op: OpSpec, source: TensorSpec) -> Resampling:
        """That of Resample or ResampleGrad, given the operator's one input."""
        attrs, is_gradient = op.attrs, op.name == RESAMPLE_GRAD
        extents = extents_of(op, op.shape_attr("input_shape") if is_gradient else source.shape)
        scales = attrs["scales"] if attrs["keeps_scales"] else [None] * len(extents.inputs)
        axes = []
        for inputs, outputs, scale in zip(extents.inputs, extents.outputs, scales, strict=True):
            axis = _Axis(inputs, outputs, attrs["coordinates"], scale, np.float64)
            method = METHODS[attrs["method"]] if outputs else _window_mean
            taps = method(axis if source.dtype is float64 else axis.in_float32())
            axes.append(taps.transposed() if is_gradient else taps)
        return cls(extents.planes, tuple(axes), extents.channels)

    def without_idle_axes(self) -> Resampling:
        """Unchanged axes at either end join the planes or the channels. One axis always stays."""
        planes, axes, channels = self.planes, list(self.axes), self.channels
        while axes and axes[-1].is_identity:
            channels *= axes.pop().inputs
        while axes and axes[0].is_identity:
            planes *= axes.pop(0).inputs
        if not axes:
            return Resampling(1, (Taps.identity(1),), planes * channels)
        return Resampling(planes, tuple(axes), channels)
