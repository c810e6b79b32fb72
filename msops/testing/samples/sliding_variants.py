"""Samples of unpooling, Conv3DTranspose and the further spellings of pooling."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from msops import ops
from msops.infer.unpooling import UNPOOL, UNPOOL_GRAD
from msops.ops.pooling import variants
from msops.testing.sample import Sample, register_samples
from msops.testing.samples.data import counting, normal


@register_samples(*UNPOOL, *UNPOOL_GRAD)
def unpooling() -> Iterator[Sample]:
    for forward, gradient, lead in (
        (ops.MaxUnpool2D, ops.MaxUnpool2DGrad, (1,)),
        (ops.MaxUnpool3D, ops.MaxUnpool3DGrad, (1, 1)),
    ):
        window, row = (*lead, 2), (1, 1, *lead, -1)
        x, argmax = counting(2).reshape(row) + 1, np.array([1, 2]).reshape(row)
        spread = np.array([0, 1, 2, 0], np.float32).reshape(row)
        many = np.broadcast_to(argmax, (2, 3, *lead, 2)).astype(np.int32)
        yield Sample(forward(window), normal(*many.shape), many)
        yield Sample(forward(window), x, argmax, expected=spread)
        yield Sample(forward(window), x, argmax + 2, raises=RuntimeError)
        yield Sample(forward(window), x, argmax - 2, raises=RuntimeError)
        yield Sample(gradient(window), normal(*many.shape), normal(2, 3, *lead, 4), many)
        yield Sample(gradient(window), x, spread, argmax, expected=x)


@register_samples("Conv3DTranspose")
def transposed() -> Iterator[Sample]:
    kind = ops.Conv3DTranspose
    op = kind(4, 2, 2, pad_mode="pad", pad=1, stride=2, group=2, output_padding=1)
    yield Sample(op, normal(2, 4, 2, 3, 2), normal(4, 1, 2, 2, 2))
    x = counting(1, 1, 1, 1, 2) + 1
    yield Sample(kind(1, 1, (1, 1, 2)), x, x, expected=[[[[[1, 4, 4]]]]])


@register_samples(*variants.__all__)
def pooling_variants() -> Iterator[Sample]:
    x = np.array([[[[1, 4, 3, 2]]]], np.float32)
    y, argmax = np.array([[[[4, 3]]]], np.float32), np.array([[[[1, 2]]]], np.int32)
    routed, flat, deep = [[[[0, 4, 3, 0]]]], ((1, 2), (1, 2)), ((1, 1, 2), (1, 1, 2))
    volume = x[None], y[None], argmax[None]
    yield Sample(ops.MaxPool3DWithArgmax(2, 1, 1, 2), normal(2, 3, 3, 4, 5))
    yield Sample(ops.MaxPool3DWithArgmax(*deep, 0), x[None], expected=(y[None], [argmax.tolist()]))
    yield Sample(ops.MaxPool3DGradWithArgmax(*deep, 0), *volume, expected=[routed])
    yield Sample(ops.MaxPool3DGradGrad(*deep), x[None], y[None], -x[None], expected=-y[None])
    yield Sample(ops.MaxPoolGradGradWithArgmax(*flat), x, -x, argmax, expected=-y)
    yield Sample(ops.MaxPoolV1(*flat), x, expected=y)
    yield Sample(ops.MaxPoolGradV1(*flat), x, y, y, expected=routed)
    yield Sample(ops.AvgPoolV1(*flat), x, expected=[[[[2.5, 2.5]]]])
    yield Sample(ops.AvgPoolGradV1(*flat), x.shape, y, expected=[[[[2, 2, 1.5, 1.5]]]])
