import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops import ops
from tests.st.glue import assert_equal, case, floats, run, standard_tests

X = floats(2, 3, 2)
NAN, INF = np.nan, np.inf


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


TestActivation = standard_tests(
    [
        case("ReLU", ops.ReLU(), lambda x: np.maximum(x, 0), X),
        case("ReluGrad", ops.ReluGrad(), lambda dy, y: dy * (y > 0), floats(2, 3, 2, seed=1), X),
        case("Sigmoid", ops.Sigmoid(), lambda x: 1 / (1 + np.exp(-x)), X),
        case("Softmax", ops.Softmax(), softmax, X),
        case("softmax over the batch", lambda x: ops.softmax(x, 0), lambda x: softmax(x, 0), X),
        case("softmax of rank 0", ops.softmax, np.ones_like, np.float32(3)),
        case("LogSoftmax", ops.LogSoftmax(1), lambda x: np.log(softmax(x, 1)), X),
    ]
)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_extreme_values(dtype, backend, mode):
    x = np.array([NAN, INF, -INF, 0, 1000], dtype)
    assert_equal(run(ops.relu, x), [NAN, INF, 0, 0, 1000], dtype)
    assert_equal(run(ops.sigmoid, x), [NAN, 1, 0, 0.5, 1], dtype)
    assert_equal(run(ops.softmax, x[2:]), [0, 0, 1], dtype)
    assert_equal(run(ops.log_softmax, x[2:]), [-INF, -1000, 0], dtype)
    dy = np.full(3, INF, dtype)
    assert_equal(run(ops.ReluGrad(), dy, x[2:]), [0, 0, INF], dtype)


def test_bad_input():
    with pytest.raises(ValueError, match="'Softmax', the 'axis'"):
        ops.softmax(X, 3)
    with pytest.raises(TypeError, match="'LogSoftmax'"):
        ops.log_softmax(np.arange(3))
    with pytest.raises(ms.UnsupportedError, match="inplace"):
        ops.relu(X, True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("alpha", [-0.5, 0.0, 0.25])
def test_a_leaky_gradient_follows_the_sign_of_the_input(alpha, dtype, backend, mode):
    least = ml_dtypes.finfo(dtype).smallest_subnormal
    x = np.array([-INF, -3, -least, -0.0, 0, NAN, least, 3, INF], dtype)
    gradient = ms.grad(lambda x: ops.leaky_relu(x, alpha))
    assert_equal(run(gradient, x), [alpha] * 6 + [1] * 3, dtype)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("bounds", [(0, 6), (0.3, 0.7), (-INF, 2049), (0.1, 257)])
def test_nothing_beyond_a_bound_gets_a_gradient_however_the_bound_rounds(bounds, dtype, backend):
    x = np.array([-INF, 0.5, NAN, 4000, INF], dtype)
    gradient = ms.grad(lambda x: ops.hardtanh(x, *bounds))
    assert_equal(run(gradient, x), [0, 1, 1, 0, 0], dtype)


@pytest.mark.parametrize("activation", [ops.leaky_relu, ops.relu6, ops.hardtanh])
def test_a_gradient_that_reads_the_result_leaves_the_activation_fused(activation):
    def layer(x, w):
        return activation(x @ w) @ w

    with ms.use_backend("cpu"):
        plan = ms.explain(ms.value_and_grad(layer), floats(8, 8), floats(8, 8))
    assert plan.steps[0].op.name == "MatMul" and plan.steps[0].op.attrs.get("chain")
