"""Wrapped operators inside real MindSpore, against its own operators or plain NumPy."""

import numpy as np
import pytest

import msops
from msops import ops
from msops.bridges.mindspore import wrap
from tests.bridges import every, plugin
from tests.mindspore.harness import floats, libraries

pytestmark = pytest.mark.mindspore


@pytest.fixture(params=["PYNATIVE_MODE", "GRAPH_MODE"])
def host(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A failed compilation leaves a report in the current folder.
    mindspore, _ = libraries()
    mindspore.set_context(mode=getattr(mindspore, request.param))
    yield mindspore
    mindspore.set_context(mode=mindspore.PYNATIVE_MODE)


def cell(host, operator, *constants):
    class Net(host.nn.Cell):
        def __init__(self):
            super().__init__()
            self.operator, self.constants = operator, constants

        def construct(self, *inputs):
            return self.operator(*inputs, *self.constants)

    return Net()


def assert_close(result, expected):
    if isinstance(expected, tuple):
        for pair in zip(result, expected, strict=True):
            assert_close(*pair)
    else:
        expected = expected if isinstance(expected, np.ndarray) else expected.asnumpy()
        got = result.asnumpy()
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


CASES = {
    "max pool": (lambda ops: ops.MaxPool(3, 2), [floats(2, 3, 5, 7)], ()),
    "average pool": (lambda ops: ops.AvgPool3D(2, 1), [floats(1, 2, 3, 3, 4)], ()),
    "convolution": (lambda ops: ops.Conv2D(4, 3), [floats(2, 2, 5, 4), floats(4, 2, 3, 3)], ()),
    "two outputs": (lambda ops: ops.MaxPoolWithArgmaxV2(2), [floats(1, 2, 4, 4)], ()),
    "indices and a constant": (lambda ops: ops.Gather(), [floats(3, 4), np.array([2, 0, 2])], (1,)),
    "a view": (lambda ops: ops.Transpose(), [floats(2, 3)], ((1, 0),)),
    "a rank that sizes decide": (lambda ops: ops.Squeeze(), [floats(2, 1, 3)], ()),
    "a scalar output": (lambda ops: ops.ReduceSum(), [floats(2, 3)], ()),
    "a scalar input": (lambda ops: ops.Mul(), [floats(2, 3), np.array(3, np.float32)], ()),
}


@pytest.mark.parametrize(("make", "arrays", "constants"), CASES.values(), ids=CASES)
def test_values_and_gradients(host, make, arrays, constants):
    inputs = [host.Tensor(array) for array in arrays]
    positions = tuple(i for i, array in enumerate(arrays) if array.dtype == np.float32)
    ours, theirs = (cell(host, op, *constants) for op in (wrap(make(ops)), make(host.ops)))
    assert_close(ours(*inputs), theirs(*inputs))
    assert_close(*(host.grad(net, positions)(*inputs) for net in (ours, theirs)))


def test_a_plugin_and_its_second_derivative(host):
    x, net = floats(2, 3).astype(np.float64), cell(host, wrap(plugin.BridgeExp(0.5)))
    assert_close(net(host.Tensor(x)), np.exp(x / 2))
    assert_close(host.grad(host.grad(net))(host.Tensor(x)), np.exp(x / 2) / 4)


def test_weights_train_with_dynamic_shapes(host):
    class Net(host.nn.Cell):
        def __init__(self, conv, pool):
            super().__init__()
            self.conv, self.pool = conv, pool
            self.weight = host.Parameter(host.Tensor(floats(4, 2, 3, 3)), name="weight")

        def construct(self, x):
            return self.pool(host.ops.relu(self.conv(x, self.weight))).square().mean()

    ours = Net(wrap(ops.Conv2D(4, 3)), wrap(ops.MaxPool(2, 2)))
    theirs = Net(host.ops.Conv2D(4, 3), host.ops.MaxPool(2, 2))
    steps = [cell(host, host.value_and_grad(net, 0, net.weight)) for net in (ours, theirs)]
    for net in (ours, steps[0]):
        net.set_inputs(host.Tensor(shape=[None, 2, None, None], dtype=host.float32))
    for shape in [(1, 2, 6, 6), (3, 2, 4, 8)]:
        x = host.Tensor(floats(*shape))
        assert_close(ours(x), theirs(x))
        assert_close(*(step(x) for step in steps))


def test_shapes_that_values_decide(host):
    window = cell(host, wrap(ops.BartlettWindow(periodic=False)))
    for n in (5, 0, 3):
        assert_close(window(host.Tensor(n)), np.bartlett(n).astype(np.float32))
    unique = cell(host, wrap(ops.Unique()))
    assert [y.tolist() for y in unique(host.Tensor([7, 7, 2]))] == [[7, 2], [0, 0, 1]]


def test_views_and_dtypes(host):
    pool, cast, x = wrap(ops.MaxPool(2, 2)), wrap(ops.Cast()), floats(1, 1, 4, 2)
    expected = x.reshape(2, 4).max(1).reshape(1, 1, 1, 2)

    def pool_transposed(x):
        return pool(x.transpose(0, 1, 3, 2))

    assert_close(cell(host, pool_transposed)(host.Tensor(x)), expected)
    assert_close(cell(host, pool_transposed)(host.Tensor(x, host.float16)), expected.astype("f2"))
    assert_close(cell(host, cast, host.float64)(host.Tensor(x)), x.astype(np.float64))


def test_what_cannot_be_done_raises(host):
    x = host.Tensor(floats(1, 1, 3, 3))
    with pytest.raises(RuntimeError, match="the kernel's own words"):
        cell(host, wrap(plugin.BROKEN))(x).asnumpy()
    with pytest.raises(RuntimeError, match="at least as large as the window"):
        cell(host, wrap(ops.MaxPool(4)))(x).asnumpy()
    with pytest.raises(RuntimeError, match="'BridgeOpaque': it has no bprop"):
        host.grad(cell(host, wrap(plugin.WITHOUT_GRADIENT)))(x).asnumpy()
    weight = msops.Parameter([1.0], name="w")
    with pytest.raises(TypeError, match="Parameter 'w'"):
        cell(host, wrap(lambda x: x * weight))(x)
    assert cell(host, wrap(ops.MaxPool(3)))(x).item() == floats(1, 1, 3, 3).max()


@pytest.mark.parametrize("sample", every.SAMPLES.values(), ids=every.SAMPLES)
def test_every_operator_gives_what_it_does_in_msops(sample):
    host, _ = libraries()
    outputs, gradient = every.expected(sample)
    x, *rest = (host.Tensor(a) if isinstance(a, np.ndarray) else a for a in sample.args)
    operator = wrap(sample.op)

    def results(x):
        result = operator(x, *rest)
        return result if isinstance(result, tuple) else (result,)

    assert_close(results(x), tuple(outputs))
    if gradient is not None:
        assert_close(host.grad(lambda x: results(x)[0])(x), gradient)
