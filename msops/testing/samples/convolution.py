"""Samples of convolution."""

from __future__ import annotations

from collections.abc import Iterator

from msops import ops
from msops.infer.convolution import CONV, CONV_FILTER_GRAD, CONV_INPUT_GRAD
from msops.testing.sample import Sample, register_samples
from msops.testing.samples.data import counting, normal, ones


@register_samples(*CONV, *CONV_INPUT_GRAD, *CONV_FILTER_GRAD)
def convolution() -> Iterator[Sample]:
    x, w, dy = counting(1, 1, 2, 3), counting(1, 1, 2, 2), ones(1, 1, 1, 2)
    yield Sample(ops.Conv2D(1, 2), x, w, expected=[[[[19, 25]]]])
    yield Sample(ops.Conv2D(1, 2), counting(1, 2, 2, 3), w, raises=ValueError)
    yield Sample(ops.Conv2DBackpropFilter(1, 2), dy, x, w.shape, expected=[[[[1, 3], [7, 9]]]])
    for kind in (ops.Conv2DBackpropInput, ops.Conv2DTranspose):
        yield Sample(kind(1, 2), dy, w, x.shape, expected=[[[[0, 1, 1], [2, 5, 3]]]])

    x, w, dy = normal(2, 4, 6, 7), normal(6, 2, 3, 3), normal(2, 6, 3, 4)
    yield Sample(ops.Conv2D(6, 3, pad_mode="same", stride=2, group=2), x, w)
    yield Sample(ops.Conv2DBackpropInput(6, 3, "same", stride=2, group=2), dy, w, x.shape)
    yield Sample(ops.Conv2DBackpropFilter(6, 3, "same", stride=2, group=2), dy, x, w.shape)
    last = ops.Conv2D(5, 2, pad_mode="pad", pad=1, dilation=2, data_format="NHWC")
    yield Sample(last, normal(2, 5, 6, 3), normal(5, 2, 2, 3))

    x, w, dy = normal(2, 2, 3, 4, 5), normal(3, 2, 2, 2, 2), normal(2, 3, 2, 3, 4)
    yield Sample(
        ops.Conv3D(1, 2), counting(1, 1, 2, 2, 2), ones(1, 1, 2, 2, 2), expected=[[[[[28]]]]]
    )
    yield Sample(ops.Conv3D(3, 2), x, w)
    yield Sample(ops.Conv3DBackpropInput(3, 2), w, dy, x.shape)
    yield Sample(ops.Conv3DBackpropFilter(3, 2), x, dy, w.shape)
