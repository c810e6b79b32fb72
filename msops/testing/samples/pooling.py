"""Samples of pooling. The gradients' `out` arguments are read only for their shape."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from msops import ops
from msops.infer.pooling import AVG_POOL, AVG_POOL_GRAD, MAX_POOL, MAX_POOL_GRAD, MAX_POOL_GRAD_GRAD
from msops.testing.sample import Sample, register_samples
from msops.testing.samples.data import counting, normal, ones

_ROWS = counting(1, 1, 2, 4)  # [[0, 1, 2, 3], [4, 5, 6, 7]]
_CUBES = counting(1, 1, 2, 2, 4)
_PAIR = np.array([[[[10, 20]]]], np.float32)


@register_samples(*MAX_POOL)
def max_pool() -> Iterator[Sample]:
    yield Sample(ops.MaxPool(2, 2), _ROWS, expected=[[[[5, 7]]]])
    yield Sample(ops.MaxPool(3, 2, "same"), normal(2, 3, 7, 9))
    yield Sample(ops.MaxPool((2, 3), 1, data_format="NHWC"), normal(2, 5, 6, 3))
    yield Sample(ops.MaxPool(3), _ROWS, raises=ValueError)
    yield Sample(ops.MaxPool3D(2, 2), _CUBES, expected=[[[[[13, 15]]]]])
    yield Sample(ops.MaxPool3D(3, 2, "pad", 1, ceil_mode=True), normal(2, 2, 4, 5, 6))
    yield Sample(ops.MaxPool3D(2), _ROWS, raises=ValueError)
    yield Sample(ops.MaxPoolWithArgmax(2, 2), _ROWS, expected=([[[[5, 7]]]], [[[[5, 7]]]]))
    yield Sample(ops.MaxPoolWithArgmax(3, 2, "same", "NHWC"), normal(2, 5, 6, 3))
    yield Sample(ops.MaxPoolWithArgmaxV2(2), -_ROWS, expected=([[[[0, -2]]]], [[[[0, 2]]]]))
    yield Sample(ops.MaxPoolWithArgmaxV2(2, 2, 1, 2, ceil_mode=True), normal(2, 3, 6, 7))


@register_samples(*MAX_POOL_GRAD, *MAX_POOL_GRAD_GRAD)
def max_pool_grad() -> Iterator[Sample]:
    routed, winners = [[[[0, 0, 0, 0], [0, 10, 0, 20]]]], np.array([[[[5, 7]]]])
    x, dy = normal(2, 3, 7, 9), normal(2, 3, 4, 5)
    yield Sample(ops.MaxPoolGrad(2, 2), _ROWS, _PAIR, _PAIR, expected=routed)
    yield Sample(ops.MaxPoolGrad(3, 2, "same"), x, dy, dy)
    yield Sample(ops.MaxPoolGrad(2, 2), _ROWS, _ROWS, _ROWS, raises=ValueError)
    volume, dv = normal(2, 2, 3, 4, 5), normal(2, 2, 2, 3, 4)
    yield Sample(ops.MaxPool3DGrad(2, 1), volume, dv, dv)
    yield Sample(
        ops.MaxPoolGradWithArgmax(2, 2), _ROWS, _PAIR, winners.astype(np.int32), expected=routed
    )
    yield Sample(ops.MaxPoolGradWithArgmaxV2(2), _ROWS, _PAIR, winners, expected=routed)
    yield Sample(ops.MaxPoolGradGrad(2, 2), _ROWS, _PAIR, _ROWS * 3, expected=[[[[15, 21]]]])
    yield Sample(ops.MaxPoolGradGrad(3, 2, "same"), x, dy, normal(*x.shape, seed=1))


@register_samples(*AVG_POOL, *AVG_POOL_GRAD)
def avg_pool() -> Iterator[Sample]:
    yield Sample(ops.AvgPool(2, 2), _ROWS, expected=[[[[2.5, 4.5]]]])
    yield Sample(ops.AvgPool(3, 2, "same"), normal(2, 3, 7, 9))
    yield Sample(ops.AvgPool((2, 3), 1, data_format="NHWC"), normal(2, 5, 6, 3))
    yield Sample(ops.AvgPool(2), _ROWS.astype(np.int32), raises=TypeError)
    yield Sample(ops.AvgPool3D(2, 2), _CUBES, expected=[[[[[6.5, 8.5]]]]])
    yield Sample(ops.AvgPool3D(3, 2, "pad", 1, True, False), normal(2, 2, 4, 5, 6))
    yield Sample(ops.AvgPool3D(2, divisor_override=3, data_format="NDHWC"), normal(2, 3, 4, 4, 3))
    yield Sample(ops.AvgPoolGrad(2, 2), _ROWS, _PAIR, _PAIR, expected=[[[[2.5, 2.5, 5, 5]] * 2]])
    dy = normal(2, 3, 4, 5)
    yield Sample(ops.AvgPoolGrad(3, 2, "same"), normal(2, 3, 7, 9), dy, dy)
    shape = (1, 1, 2, 2, 2)
    yield Sample(ops.AvgPool3DGrad(2), shape, ones(1, 1, 1, 1, 1), expected=ones(*shape) / 8)
    yield Sample(ops.AvgPool3DGrad(3, 2, 1), (2, 2, 4, 5, 6), normal(2, 2, 2, 3, 3))
