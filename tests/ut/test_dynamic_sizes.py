"""An unknown size behaves as the plain int that it stands for."""

import numpy as np
import pytest

import msops as ms
from msops import Tensor, nn, ops


@pytest.fixture(autouse=True)
def reference():
    with ms.use_backend("reference"):
        yield


def dynamic(function, dtype, **options):
    class Net(nn.Cell):
        def construct(self, x):
            return function(x, x.shape[0])

    net = Net()
    net.set_inputs(Tensor(shape=[None], dtype=dtype))
    return ms.jit(net, **options)


WITH_A_SIZE = {
    "less": lambda x, n: x < n,
    "equal": lambda x, n: x == n - 200,
    "negative": lambda x, n: x > -n,
    "floor division": lambda x, n: x // n,
    "remainder": lambda x, n: n % x,
    "maximum": lambda x, n: ops.maximum(x, n),
    "select": lambda x, n: ops.select(x > 0, n, x),
    "clamp": lambda x, n: x.clamp(0, n),
    "wrapping sum": lambda x, n: x + n,
    "beyond int32": lambda x, n: ops.maximum(x, n**4),
    "negative power": lambda x, n: x * 2 ** (20 - n),
}


@pytest.mark.parametrize("dtype", [ms.uint8, ms.int8, ms.int32])
@pytest.mark.parametrize("name", WITH_A_SIZE)
def test_a_size_meets_an_integer_tensor_as_an_int_does(name, dtype):
    net = dynamic(WITH_A_SIZE[name], dtype, fullgraph=True)
    for size in (17, 300, 18):
        x = Tensor(np.full(size, 100), dtype)
        np.testing.assert_array_equal(net(x), WITH_A_SIZE[name](x, size), strict=True)


def test_a_size_too_large_for_the_dtype_gives_the_true_answer():
    x = Tensor(np.full(300, 100, np.uint8))
    assert dynamic(WITH_A_SIZE["less"], ms.uint8)(x).asnumpy().all()
    assert dynamic(WITH_A_SIZE["maximum"], ms.uint8)(x).tolist() == [300] * 300


def test_so_does_one_that_the_data_decides():
    function = ms.jit(lambda x, labels: ops.maximum(x, ops.unique(labels)[0].shape[0]))
    x = Tensor([1], ms.uint8)
    assert function(x, np.arange(300) % 7).tolist() == [7]
    with pytest.warns(ms.MsopsWarning, match="pynative"):
        assert function(x, np.arange(300)).tolist() == [300]


@pytest.mark.parametrize(
    "scale",
    [
        lambda n: {3: 2.0}.get(n, 1.0),
        lambda n: {(3,): 2.0}[n,],
        lambda n: 1.0 + (n in {3, 4}),
        lambda n: 1.0 + (n in (3, 4)),
        lambda n: {"3": 2.0}.get(str(n), 1.0),
        lambda n: {"size3": 2.0}.get(f"size{n}", 1.0),
        lambda n: 1 + (n >> 1),
    ],
)
def test_a_size_that_python_looks_at_has_its_value(scale):
    with pytest.warns(ms.MsopsWarning, match="size of a dynamic axis"):
        assert dynamic(lambda x, n: x * scale(n), ms.float32)(ops.ones(3)).tolist() == [2] * 3
