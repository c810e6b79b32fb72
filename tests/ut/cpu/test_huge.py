"""Tensors of more than 2^31 elements. They are zeros that were never written, so take no memory."""

import numpy as np
import pytest

import msops as ms
from msops import ops

pytestmark = pytest.mark.slow

SIDE = 46352  # Its square is just past 2^31.


@pytest.fixture(autouse=True)
def on_cpu():
    with ms.use_backend("cpu"):
        yield


def zeros(shape, dtype):
    try:
        return np.zeros(shape, dtype)
    except MemoryError:
        pytest.skip("this system does not overcommit memory")


@pytest.mark.parametrize(
    ("shape", "data_format"),
    [
        ((1, 1, SIDE, SIDE), "NCHW"),
        ((3, 2731, 512, 512), "NCHW"),
        ((1, 8208, 8192, 32), "NHWC"),
    ],
)
@pytest.mark.parametrize(("pool", "result"), [(ops.max_pool2d, 256), (ops.avg_pool2d, 1)])
def test_pooling(shape, data_format, pool, result):
    x = zeros(shape, np.float16)
    assert x.size > 2**31
    places = np.unravel_index([0, 2**31 - 2**24, 2**31, x.size - 1], shape)
    x[places] = 256
    y = pool(ms.Tensor.from_numpy(x), 16, 16, data_format=data_format).asnumpy()
    expected = np.zeros_like(y)
    steps = [16 if axis in "HW" else 1 for axis in data_format]
    expected[tuple(index // step for index, step in zip(places, steps, strict=True))] = result
    assert (y == expected).all()


def test_gather():
    x = zeros((SIDE, SIDE), np.int8)
    x[-1, -1] = 7
    indices = ms.Tensor(np.int32([SIDE - 1]))
    for axis in (0, 1):
        y = ops.gather(ms.Tensor.from_numpy(x), indices, axis).asnumpy().ravel()
        assert y.tolist() == [0] * (SIDE - 1) + [7]
