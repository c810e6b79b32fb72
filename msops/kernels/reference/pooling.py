"""Pooling in NumPy.

A window is a box, so it is reduced one axis at a time. All work is done channels-first, on views.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from msops.common.dtype import FLOATS, REALS, accumulator, as_dtype
from msops.common.spec import Array, Arrays, Specs
from msops.infer import pooling
from msops.infer.geometry import Axis
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_kernel

Values: TypeAlias = NDArray[Any]
Cells: TypeAlias = list[Values]  # For each spatial axis, one coordinate in the input per window.

_MOST_GATHERED = 1 << 22  # Elements in one temporary, so that wide windows need little memory.


def _origins(axis: Axis) -> Values:
    """Where each window starts. Negative places are padding."""
    return np.arange(axis.output, dtype=np.int64) * axis.stride - axis.start


def _spans(axis: Axis) -> tuple[Values, Values]:
    """Each window's first input cell, and how many input cells it holds."""
    origins = _origins(axis)
    first = np.where(origins < 0, origins % axis.dilation, origins)
    end = np.minimum(origins + axis.extent, axis.input)
    return first, np.maximum(-((first - end) // axis.dilation), 0)


def _along(values: Values, position: int, rank: int) -> Values:
    """A vector, shaped to broadcast along one of `rank` spatial axes."""
    return values.reshape(-1, *(1,) * (rank - 1 - position))


def _runs(x: Values, first: Values, count: Values, step: int) -> Iterator[tuple[Values, Values]]:
    """The cells of a few runs at a time along the last axis, and which of them count.

    A run shorter than the longest repeats its last cell.
    """
    taps = np.arange(max(count.max(), 1))
    block = max(_MOST_GATHERED // max(taps.size * math.prod(x.shape[:-1]), 1), 1)
    for begin in range(0, first.size, block):
        starts, counts = first[begin : begin + block, None], count[begin : begin + block, None]
        cells = starts + np.minimum(taps, counts - 1) * step
        yield cells.clip(0, x.shape[-1] - 1), taps < counts


def _sum_runs(x: Values, dim: int, first: Values, count: Values, step: int) -> Values:
    """Sums runs of cells along one dimension. NumPy sums a contiguous last axis pairwise."""
    x = np.ascontiguousarray(np.moveaxis(x, dim, -1))
    sums = []
    for cells, counted in _runs(x, first, count, step):
        terms = x.take(cells, axis=-1)
        terms[..., ~counted] = 0
        sums.append(terms.sum(axis=-1))
    return np.moveaxis(np.concatenate(sums, axis=-1), -1, dim)


def _best_along(x: Values, dim: int, axis: Axis) -> Values:
    """The coordinate of each window's winner along one dimension: argmax has the same rules."""
    x = np.ascontiguousarray(np.moveaxis(x, dim, -1))
    best = [
        cells[np.arange(len(cells)), x.take(cells, axis=-1).argmax(axis=-1)]
        for cells, _ in _runs(x, *_spans(axis), axis.dilation)
    ]
    return np.moveaxis(np.concatenate(best, axis=-1), -1, dim)


def _search(x: Values, axes: Sequence[Axis]) -> tuple[Values, Cells]:
    """Each window's maximum and its cell. The last axis goes first, so ties fall row-major."""
    cells: Cells = []
    for dim, axis in reversed(list(enumerate(axes, start=2))):
        best = _best_along(x, dim, axis)
        x = np.take_along_axis(x, best, dim)
        cells = [best, *(np.take_along_axis(inner, best, dim) for inner in cells)]
    return x, cells


def _widen(x: Values) -> Values:
    return x.astype(accumulator(as_dtype(x.dtype)).numpy, copy=False)


class _Pooling(KernelMod):
    """Hands `compute` channels-first views, with NumPy's floating-point warnings off."""

    takes_strided_inputs = True

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        is_forward = self.op.name in pooling.MAX_POOL + pooling.AVG_POOL
        shape = inputs[0].shape if is_forward else self.op.shape_attr("input_shape")
        self.window = pooling.pool_window(self.op, shape)
        self.axes = self.window.axes
        self.input_size = tuple(axis.input for axis in self.axes)

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        arrays = [*inputs, *outputs]
        if self.window.channels_last:
            arrays = [np.moveaxis(array, -1, 1) for array in arrays]
        with np.errstate(all="ignore"):
            self.compute(*arrays)

    def compute(self, *arrays: Values) -> None:
        raise NotImplementedError


class _MaxPooling(_Pooling):
    """Finds winners, and translates between their cells and the forms that `winners` names."""

    def maxima(self, x: Values) -> tuple[Values, Cells, Values]:
        """The clamped maxima, their cells, and which windows have a winner."""
        y, cells = _search(_widen(x), self.axes)
        has_winner = np.ones(y.shape, bool)
        for position, axis in enumerate(self.axes):
            has_winner &= _along(_spans(axis)[1] > 0, position, len(self.axes))
        bounds = pooling.clamp_bounds(self.op, as_dtype(x.dtype))
        if bounds is not None:
            low, high = _widen(bounds)
            has_winner &= ~((y < low) | (y > high))
            y = np.where(y < low, low, np.where(y > high, high, y))
        return y, cells, has_winner

    def origins(self) -> Cells:
        return [_along(_origins(axis), i, len(self.axes)) for i, axis in enumerate(self.axes)]

    def index_of(self, cells: Cells) -> Values:
        index: Values = np.asarray(np.ravel_multi_index(tuple(cells), self.input_size))
        if self.op.attrs["winners"] == "plane_index":
            return index
        channel = _along(np.arange(self.window.channels), 0, len(self.axes) + 1)
        if self.window.channels_last:
            return np.asarray(index * self.window.channels + channel)
        return np.asarray(channel * math.prod(self.input_size) + index)

    def winners(self, source: Values) -> tuple[Values, Values]:
        """Each winner's flat place in its plane (0 for none), and which windows have one."""
        form = self.op.attrs["winners"]
        if form == "search":
            _, cells, has_winner = self.maxima(source)
        elif form == "offsets":
            cells, has_winner = self._cells_of_offsets(source.astype(np.int64))
        else:
            cells = self._cells_of_indices(source.astype(np.int64))
            has_winner = np.ones(source.shape, bool)
        places = np.ravel_multi_index(tuple(cells), self.input_size, mode="clip")
        return np.where(has_winner, places, 0), has_winner

    def _cells_of_offsets(self, offsets: Values) -> tuple[Cells, Values]:
        has_winner = (offsets >= 0) & (offsets < self.window.cells)
        taps = _unravel(offsets, self.window.kernel_size)
        cells = []
        for axis, origin, tap in zip(self.axes, self.origins(), taps, strict=True):
            cells.append(origin + tap * axis.dilation)
            has_winner &= (cells[-1] >= 0) & (cells[-1] < axis.input)
        return cells, has_winner

    def _cells_of_indices(self, indices: Values) -> Cells:
        interleaved = self.op.attrs["winners"] == "sample_index" and self.window.channels_last
        places = indices // self.window.channels if interleaved else indices
        cells = _unravel(places, self.input_size)
        valid = self.index_of(cells) == indices
        for axis, origin, cell in zip(self.axes, self.origins(), cells, strict=True):
            reach = cell - origin
            valid &= (reach >= 0) & (reach < axis.extent) & (reach % axis.dilation == 0)
        if not valid.all():
            pooling.fail_index(self.op, indices[~valid][0])
        return cells


def _unravel(numbers: Values, sizes: Sequence[int]) -> Cells:
    """Row-major coordinates. Numbers out of range wrap around."""
    return [numbers // math.prod(sizes[i + 1 :]) % size for i, size in enumerate(sizes)]


@register_kernel(*pooling.MAX_POOL, backend="reference", dtypes=REALS)
class MaxPool(_MaxPooling):
    def compute(self, *arrays: Values) -> None:
        x, y, *winners = arrays
        y[...], cells, has_winner = self.maxima(x)
        if self.op.attrs["winners"] == "offsets":
            offsets = np.zeros(y.shape, np.int64)
            for axis, origin, cell in zip(self.axes, self.origins(), cells, strict=True):
                offsets = offsets * axis.kernel + (cell - origin) // axis.dilation
            winners[0][...] = np.where(has_winner, offsets, -1)
        elif winners:
            winners[0][...] = self.index_of(cells)


@register_kernel(*pooling.MAX_POOL_GRAD, backend="reference", dtypes=FLOATS)
class MaxPoolGrad(_MaxPooling):
    def compute(self, *arrays: Values) -> None:
        source, dy, dx = arrays
        places, has_winner = self.winners(source)
        planes = np.arange(math.prod(dx.shape[:2])).reshape(dx.shape[:2] + (1,) * len(self.axes))
        places = places + planes * math.prod(self.input_size)
        sums = np.bincount(places[has_winner], dy[has_winner].astype(np.float64), dx.size)
        dx[...] = sums.reshape(dx.shape)


@register_kernel(*pooling.MAX_POOL_GRAD_GRAD, backend="reference", dtypes=FLOATS)
class MaxPoolGradGrad(_MaxPooling):
    def compute(self, *arrays: Values) -> None:
        source, ddx, ddy = arrays
        places, has_winner = self.winners(source)
        flat = (*ddx.shape[:2], -1)
        picked = np.take_along_axis(ddx.reshape(flat), places.reshape(flat), 2)
        ddy[...] = picked.reshape(ddy.shape)
        ddy[~has_winner] = 0


class _AvgPooling(_Pooling):
    def divide(self, sums: Values) -> Values:
        """Divides each window's value by its divisor."""
        divisors = np.array(float(self.op.attrs["divisor_override"] or 1))
        if not self.op.attrs["divisor_override"]:
            for position, axis in enumerate(self.axes):
                if self.op.attrs["count_include_pad"]:
                    axis = axis._replace(input=axis.start + axis.input + axis.end, start=0)
                divisors = divisors * _along(_spans(axis)[1], position, len(self.axes))
        return np.asarray(sums / divisors.astype(sums.dtype))


@register_kernel(*pooling.AVG_POOL, backend="reference", dtypes=FLOATS)
class AvgPool(_AvgPooling):
    def compute(self, *arrays: Values) -> None:
        x, y = arrays
        sums = _widen(x)
        for dim, axis in enumerate(self.axes, start=2):
            sums = _sum_runs(sums, dim, *_spans(axis), axis.dilation)
        y[...] = self.divide(sums)


@register_kernel(*pooling.AVG_POOL_GRAD, backend="reference", dtypes=FLOATS)
class AvgPoolGrad(_AvgPooling):
    def compute(self, *arrays: Values) -> None:
        dy, dx = arrays
        shares = self.divide(_widen(dy))
        for dim, axis in enumerate(self.axes, start=2):
            shares = _sum_runs(shares, dim, *_holders(axis))
        dx[...] = shares


def _holders(axis: Axis) -> tuple[Values, Values, int]:
    """The windows that hold each input cell: the first, how many, and the step between them."""
    first = np.zeros(axis.input, np.int64)
    count = np.zeros(axis.input, np.int64)
    windows = np.arange(axis.output)
    for _, cells, outputs in axis.taps():  # A later tap belongs to an earlier window.
        first[cells] = windows[outputs]
        count[cells] += 1
    return first, count, axis.dilation // math.gcd(axis.dilation, axis.stride)
