"""Samples of resizing and adaptive pooling. Their Primitives share four operators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from msops import ops
from msops.ops.adaptive import primitives as adaptive
from msops.ops.resize import primitives, upsample
from msops.testing.case import HostArray
from msops.testing.sample import Sample, register_samples
from msops.testing.samples.data import normal


def _row(values: Sequence[float], rank: int = 2) -> HostArray:
    return np.array(values, np.float32).reshape((1,) * (rank + 1) + (-1,))


def _wide(width: int, rank: int = 2) -> tuple[int, ...]:
    return (1,) * (rank - 1) + (width,)


_RAMP, _FOUR = _row([0, 4]), _row([1, 2, 3, 4])


@register_samples(*primitives.__all__)
def resize() -> Iterator[Sample]:
    x, dy = normal(2, 3, 4, 5), normal(2, 3, 6, 3)
    yield Sample(ops.ResizeNearestNeighbor((1, 4)), _RAMP, expected=_row([0, 0, 4, 4]))
    yield Sample(ops.ResizeNearestNeighborV2(True), _RAMP, (1, 3), expected=_row([0, 4, 4]))
    yield Sample(ops.ResizeNearestNeighborV2(False, True), x, (6, 3))
    for gradient in ops.ResizeNearestNeighborGrad(), ops.ResizeNearestNeighborV2Grad():
        yield Sample(gradient, _FOUR, (1, 2), expected=_row([3, 7]))
    yield Sample(ops.ResizeBilinearV2(), _RAMP, (1, 4), expected=_row([0, 2, 4, 4]))
    yield Sample(ops.ResizeBilinearV2(False, True), x, (6, 3))
    yield Sample(ops.ResizeBilinearV2(), x[0], (6, 3), raises=ValueError)
    yield Sample(ops.ResizeBilinearV2(), x.astype(np.int32), (6, 3), raises=TypeError)
    yield Sample(ops.ResizeBilinearGrad(), _FOUR, _RAMP, expected=_row([2, 8]))
    yield Sample(ops.ResizeBilinearGrad(True), dy, x)
    yield Sample(ops.ResizeBicubic(True), _RAMP, (1, 3), expected=_row([0, 2, 4]))
    yield Sample(ops.ResizeBicubicGrad(True), _row([1, 2, 3]), _RAMP, expected=_row([2, 4]))
    yield Sample(ops.ResizeLinear1D(), _RAMP[0], (3,), expected=_row([0, 2, 4], 1))
    yield Sample(ops.ResizeLinear1DGrad(), _row([1, 2, 3], 1), _RAMP[0], expected=_row([2, 4], 1))
    cells = _row([0, 3, 6], 1)[..., None]
    yield Sample(ops.ResizeArea(), cells, (1, 2), expected=_row([1, 5], 1)[..., None])
    linear = ops.ResizeV2(mode="linear")
    yield Sample(linear, _RAMP, None, None, (1, 1, 1, 4), expected=_row([0, 1, 3, 4]))
    yield Sample(ops.ResizeV2Grad(), _FOUR, None, None, (1, 1, 1, 2), expected=_row([3, 7]))


# Each with its rank, what it makes of [0, 4], and its gradient for [1, 2, 3, 4].
_NEAREST, _LINEAR = ([0, 0, 4, 4], [3, 7]), ([0, 1, 3, 4], [3.25, 6.75])
_UPSAMPLERS: dict[str, tuple[int, Sequence[float], Sequence[float]]] = {
    "Nearest1D": (1, *_NEAREST), "Nearest2D": (2, *_NEAREST), "Nearest3D": (3, *_NEAREST),
    "Linear1D": (1, *_LINEAR), "Bilinear2D": (2, *_LINEAR), "Trilinear3D": (3, *_LINEAR),
    "Bicubic2D": (2, [-0.421875, 0.90625, 3.09375, 4.421875], [2.91015625, 7.08984375]),
}  # fmt: skip


@register_samples(*upsample.__all__)
def upsampling() -> Iterator[Sample]:
    for name, (rank, y, dx) in _UPSAMPLERS.items():
        forward, backward = (getattr(ops, f"Upsample{name}{suffix}")() for suffix in ("", "Grad"))
        x, dy, size = _row([0, 4], rank), _row([1, 2, 3, 4], rank), _wide(4, rank)
        yield Sample(forward, x, size, expected=_row(y, rank))
        yield Sample(backward, dy, x.shape, size, expected=_row(dx, rank))
    yield Sample(ops.UpsampleTrilinear3D(), normal(2, 2, 3, 4, 3), None, (1.5, 0.6, 2.0))


@register_samples(*adaptive.__all__)
def adaptive_pooling() -> Iterator[Sample]:
    for rank in 1, 2, 3:
        x, size, name = _row([1, 5, 3], rank), _wide(2, rank), f"Pool{rank}D"
        means, winners = _row([3, 4], rank), np.ones((1, 1, *size), np.int64)
        sized = getattr(ops, f"AdaptiveAvg{name}{'Ext' * (rank > 1)}")()
        yield Sample(sized, x, size, expected=means)
        maxima = _row([5, 5], rank), winners.tolist()
        if rank == 2:
            yield Sample(ops.AdaptiveMaxPool2D(size), x, expected=maxima)
        else:
            yield Sample(getattr(ops, f"AdaptiveMax{name}")(), x, size, expected=maxima)
        if rank > 1:
            dy, spread, routed = (_row(row, rank) for row in ([2, 4], [1, 3, 2], [0, 6, 0]))
            yield Sample(getattr(ops, f"AdaptiveAvg{name}")(size), x, expected=means)
            yield Sample(getattr(ops, f"AdaptiveAvg{name}Grad")(), dy, x.shape, expected=spread)
            yield Sample(getattr(ops, f"AdaptiveAvg{name}GradExt")(), dy, x, expected=spread)
            yield Sample(getattr(ops, f"AdaptiveMax{name}Grad")(), dy, x, winners, expected=routed)
    for pool in ops.AdaptiveAvgPool2D, ops.AdaptiveMaxPool2D:
        yield Sample(pool((3, None)), normal(2, 3, 7, 5))
        yield Sample(pool(1), normal(3, 5, 6))
        yield Sample(pool(1), normal(5, 6), raises=ValueError)
