"""Operators and gradients that are written as MindSpore's guide teaches."""

import copy
import gc

import numpy as np
import pytest
from msops.ops._grad_experimental.grad_base import bprop_getters

import msops as ms
from msops import Tensor, nn, ops
from msops import _checkparam as validator
from msops import dtype as mstype
from msops.grad.registry import bprops
from msops.ops.primitive import PrimitiveWithInfer, prim_attr_register
from msops.runtime import mutation

X = np.array([1.0, 2.0, 3.0], np.float32)


@pytest.fixture(autouse=True)
def without_compiles():
    with ms.use_backend("reference"):
        yield


class Rigged(nn.Cell):
    """Its gradient is not that of what it computes."""

    def construct(self, x, y, scale=10):
        return x + y

    def bprop(self, x, y, scale, out, dout):
        return dout * out * x * scale, dout * 7, None


def test_a_cells_bprop_is_its_gradient(mode):
    value, (dx, dy) = ms.value_and_grad(lambda x, y: Rigged()(x * 2, y) * 3, (0, 1))(X, X)
    assert (value.tolist(), dy.tolist()) == ((9 * X).tolist(), [21] * 3)
    assert dx.tolist() == (2 * 3 * (3 * X) * (2 * X) * 10).tolist()
    assert Rigged()(Tensor(X), Tensor(X)).tolist() == [2, 4, 6]
    assert ms.grad(Rigged(), 1)(X, X, scale=1).tolist() == [7] * 3


def test_a_cells_bprop_holds_at_every_level(mode):
    cell, y = Rigged(), Tensor(X)
    # The first gradient is 10 * out * x, and out's own is that again.
    assert ms.grad(ms.grad(cell))(X, y).tolist() == (10 * 2 * X + 10 * X * 20 * X * X).tolist()
    # Only the outer tape follows the Cell's input.
    outer = ms.grad(lambda x: ms.grad(lambda z: z * cell(y, x))(y))
    assert outer(X).tolist() == [7] * 3


def test_a_cells_bprop_holds_under_vmap(mode):
    rows = np.stack([X, 2 * X])
    dx, dy = ms.grad(ms.vmap(Rigged(), (0, None)), (0, 1))(rows, X)
    assert (dx.tolist(), dy.tolist()) == ((10 * (rows + X) * rows).tolist(), [14] * 3)
    assert ms.vmap(ms.grad(Rigged()), (0, None))(rows, Tensor(X)).tolist() == dx.tolist()


class Weighted(nn.Cell):
    def __init__(self, gives):
        super().__init__()
        self.w, self.gives = ms.Parameter(X), gives

    def construct(self, pair):
        return pair[0] * self.w, pair[1].argmax()

    def bprop(self, pair, out, dout):
        inputs = ((dout[0] * 2 + dout[1], None),)
        return (inputs, {self.w: dout[0] * 5}) if self.gives else inputs


def test_a_cells_bprop_with_weights_tuples_and_an_integer_output(mode):
    cell = Weighted(gives=True)
    gradient = ms.grad(cell, 0, cell.w)
    (first, second), dw = gradient((X, X))
    assert (first.tolist(), second.tolist(), dw.tolist()) == ([2] * 3, [0] * 3, [5] * 3)
    cell.gives, cell.w.name = False, f"w in {mode} mode"
    with pytest.warns(ms.MsopsWarning, match="no gradient, so it is 0"):
        assert gradient((X, X))[1].tolist() == [0] * 3


@pytest.mark.parametrize(
    ("result", "error"),
    [
        (lambda dy: (dy, dy), RuntimeError),
        (lambda dy: dy[:1], ValueError),
        (lambda dy: X, TypeError),
    ],
)
def test_a_bad_bprop_is_named(result, error):
    class Bad(nn.Cell):
        def construct(self, x):
            return x

        def bprop(self, x, out, dout):
            return result(dout)

    with pytest.raises(error, match="For 'Bad'"):
        ms.grad(Bad())(X)


class Repeated(PrimitiveWithInfer):
    @prim_attr_register
    def __init__(self, times):
        validator.check_value_type("times", times, [int], self.name)
        validator.check_int(times, 1, validator.GE, "times", self.name)
        self.init_prim_io_names(inputs=["x"], outputs=["y"])
        self.rows = (times, -1)  # Not an attribute of the operator.

    def infer_shape(self, x_shape):
        return [x_shape[0] * self.times]

    def infer_dtype(self, x_dtype):
        validator.check_subclass("x", x_dtype, mstype.tensor_type, self.name)
        validator.check_tensor_dtype_valid("x", x_dtype, mstype.float_type, self.name)
        return x_dtype


@ms.register_kernel("Repeated", backend="reference", dtypes=ms.FLOATS)
class RepeatedKernel(ms.KernelMod):
    def launch(self, inputs, workspace, outputs):
        outputs[0][...] = np.tile(inputs[0], self.op.attrs["times"])


@bprop_getters.register(Repeated)
def get_bprop_repeated(self):
    return lambda x, out, dout: (dout.reshape(self.rows).sum(0),)


def test_a_primitive_with_its_own_inference_and_a_getter(mode):
    value, gradient = ms.value_and_grad(
        lambda x: Repeated(2)(x) * Tensor(np.arange(6.0, dtype="f"))
    )(X)
    assert (value.tolist(), gradient.tolist()) == ([0, 2, 6, 3, 8, 15], [3, 5, 7])
    assert copy.deepcopy(Repeated(3))(X).shape == (9,)
    with pytest.raises(TypeError, match="For 'Repeated', the 'x' must be of a dtype among Float16"):
        Repeated(2)(Tensor([1]))
    with pytest.raises(ValueError, match="For 'Repeated', the 'times' must be at least 1"):
        Repeated(0)


def test_a_rule_that_computes_with_an_unknown_size_fixes_none():
    longer = ops.Custom(lambda x: np.append(x, x[:2]), lambda s: [s[0] + 2], ms.float32)

    class Net(nn.Cell):
        @ms.jit(fullgraph=True)
        def construct(self, x):
            y = longer(x)
            return y * y.shape[0]

    net = Net()
    net.set_inputs(Tensor(shape=[None], dtype=ms.float32))
    assert net(X).tolist() == [5, 10, 15, 5, 10]
    assert net(X[:2]).tolist() == [4, 8, 4, 8]


def test_a_getter_replaces_a_built_in_gradient(mode):
    original = bprops.entries["MaxPool"]
    try:
        bprop_getters.register(ops.MaxPool)(lambda self: lambda x, out, dout: (x * 0 + out,))
        assert ms.grad(ops.MaxPool((1, 3)))(X.reshape(1, 1, 1, 3)).tolist() == [[[[3, 3, 3]]]]
    finally:
        ms.register_bprop("MaxPool", override=True)(original)
    with pytest.raises(ms.UnsupportedError, match="made of other operators"):
        bprop_getters.register(ops.BatchNorm)


def test_custom_runs_a_python_function_at_every_call(mode):
    def square_and_order(x):
        x *= x  # Its own copy.
        return x, np.argsort(-x)

    op = ops.Custom(
        square_and_order,
        lambda shape: (shape, shape),
        lambda dtype: (dtype, ms.int64),
        "pyfunc",
        bprop=lambda x, out, dout: (2 * x * dout[0] + dout[1],),
    )
    function = ms.value_and_grad(op)
    for x in (X.copy(), X[::-1].copy()):
        (square, order), gradient = function(x)
        assert (square.tolist(), gradient.tolist()) == ((x * x).tolist(), (2 * x).tolist())
        assert (x[order.asnumpy()]).tolist() == [3, 2, 1]


def test_two_customs_are_never_taken_for_each_other():
    first, second = (ops.Custom(f, (3,), ms.float32) for f in (np.negative, np.square))
    assert ms.jit(lambda x: first(x) + second(x))(X).tolist() == [0, 2, 6]


@pytest.mark.parametrize(
    ("run", "error", "message"),
    [
        (lambda: ops.Custom(np.sum, (3,), ms.float32)(X), ValueError, r"shape \(3,\)"),
        (lambda: ops.Custom(np.sort, (3,), ms.int32)(X), TypeError, "Int32, but got Float32"),
        (lambda: ops.Custom(print, (3,), ms.float32)(X), ValueError, "1 arrays"),
        (lambda: ms.grad(ops.Custom(np.sort, (3,), ms.float32))(X), RuntimeError, "no 'bprop'"),
        (lambda: ops.Custom("a.so:f", (3,), ms.float32, "aot"), NotImplementedError, "'aot'"),
        (lambda: ops.Custom(np.sort), TypeError, "'out_shape'"),
    ],
)
def test_a_bad_custom_is_an_error(run, error, message):
    with pytest.raises(error, match=message):
        run()


def test_sens_param(mode):
    assert ms.grad(lambda x: x * x, sens_param=True)(X, X).tolist() == [2, 8, 18]
    function = ms.value_and_grad(lambda x: (x * x, x + 1), has_aux=True, sens_param=True)
    assert function(X, sens=-X)[1].tolist() == [-2, -8, -18]


@pytest.mark.parametrize("compile", [lambda f: f, lambda f: ms.jit(f, fullgraph=True)])
def test_vjp_runs_the_function_once(compile):
    w, calls = ms.Parameter(X), ms.Parameter(0.0)

    def function(x):
        ops.assign(calls, calls + 1)
        return x * x * w, x + 1

    def both(x):
        y, pull_back, aux = ms.vjp(function, x, weights=[w], has_aux=True)
        ops.assign(w, w * 0)  # The tape keeps the value that it saw.
        return y, aux, pull_back(ops.ones_like(x)), pull_back(-x)

    y, aux, ((dx,), (dw,)), ((again,), _) = compile(both)(Tensor(X))
    assert (y.tolist(), aux.tolist(), calls.item()) == ([1, 8, 27], [2, 3, 4], 1)
    assert (dx.tolist(), dw.tolist(), again.tolist()) == ([2, 8, 18], [1, 4, 9], [-2, -16, -54])
    gc.collect()
    assert not mutation._saved


def test_vjp_can_be_differentiated(mode):
    assert ms.grad(lambda x: ms.vjp(lambda z: z * z * z, x)[1](x))(X).tolist() == [9, 36, 81]
