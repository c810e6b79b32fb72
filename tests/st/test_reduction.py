import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops import ops
from msops.ops.reduction import sum_to_shape
from tests.st.glue import assert_equal, assert_near, case, floats, gradients, run, standard_tests

X = floats(2, 3, 2)

TestReduction = standard_tests(
    [
        case("ReduceSum", lambda x: ops.ReduceSum()(x, (2, 0)), lambda x: x.sum((0, 2)), X),
        case("sum of all", ops.ReduceSum(), np.sum, X),
        case("sum that keeps", lambda x: x.sum(-2, keepdims=True), None, X),
        case("skip_mode", ops.ReduceSum(skip_mode=True), np.copy, X),
        case("sum of rank 0", lambda x: ops.sum(x, 0), np.sum, np.float32(2)),
        case("ReduceMean", ops.ReduceMean(True), lambda x: x.mean(keepdims=True), X),
        case("mean over the batch", lambda x: x.mean(0), None, X),
        case("ReduceMax", lambda x: ops.ReduceMax()(x, (0, 1)), lambda x: x.max((0, 1)), X),
        case("ReduceMin", lambda x: x.min(axis=1, keepdims=True), None, X),
        case("max with positions", lambda x: x.max(1)[0], lambda x: x.max(1), X),
        case("positions of min", lambda x: x.min(dim=-1)[1], lambda x: x.argmin(-1), X),
        case("Argmax", ops.Argmax(1), lambda x: x.argmax(1), X),
        case("argmax of all", lambda x: x.argmax(), None, X),
        case("argmax that keeps", lambda x: x.argmax(0, keepdims=True), None, X),
        case("SumToShape", lambda x: sum_to_shape(x, (3, 1)), lambda x: x.sum((0, 2))[:, None], X),
    ]
)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((512, 512), None), ((1 << 18, 2), 0), ((2, 1 << 18), 1), ((2, 509, 515, 3), (1, 2))],
)
def test_a_long_mean_stays_exact(shape, axis, backend):
    mean = ops.mean(np.full(shape, 0.1, np.float32), axis)
    assert np.abs(mean.asnumpy() - 0.1).max() < 1e-6


@pytest.mark.parametrize("length", [64, 65, 95, 2081, 4099])
def test_blocks_count_each_element_once(length, backend):
    x = (np.arange(2 * length * 3) % 251).astype(np.float32).reshape(2, length, 3)
    assert_equal(ops.sum(x, 1), x.astype(np.int64).sum(1))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_accumulate_in_float32(dtype, backend, mode):
    assert_equal(run(lambda x: x.sum(0), np.ones((4096, 2), dtype)), [4096, 4096], dtype)
    x = np.ones(1 << 17, dtype)  # More elements than float16 can count.
    assert_equal(run(lambda x: x.mean(), x), 1, dtype)
    assert_equal(ms.grad(lambda x: x.mean())(ms.Tensor(x)), np.full(x.shape, 2.0**-17), dtype)


def test_integers_and_bools():
    assert_equal(ms.Tensor([100, 100], ms.int8).sum(), 200, np.int64)
    assert_equal(ms.Tensor([True, False, True]).sum(), 2, np.int64)
    assert_equal(ms.Tensor([-100, -101], ms.int8).mean(), -100, np.int8)
    assert_equal(ms.Tensor([1, 2]).sum(0, ms.float32, True), [3], np.float32)


def test_empty_axes(backend, mode):
    x = np.zeros((0, 2), np.float32)
    assert_equal(run(lambda x: x.sum(0), x), [0, 0])
    assert_equal(run(lambda x: x.mean(0), x), [np.nan, np.nan])


def test_ties_and_nan(backend, mode):
    x = np.array([[1, 3, 3], [2, np.nan, 9]], np.float32)
    assert_equal(run(lambda x: x.argmax(1), x), [1, 1], np.int64)
    shared, first = gradients(lambda x, y: ops.amax(x, 1) + y.max(1)[0], x, x)
    assert_near(shared, [[0, 0.5, 0.5], [0, 1, 0]])
    assert_near(first, [[0, 1, 0], [0, 1, 0]])


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: ops.sum(X, 3), ValueError, "'axis'.*-3 to 2"),
        (lambda: ops.mean(X, (0, -3)), RuntimeError, "repeated"),
        (lambda: ops.mean(X, 0.5), TypeError, "'axis'"),
        (lambda: ops.ReduceSum(1), TypeError, "'keep_dims'"),
        (lambda: ops.argmax(np.zeros((2, 0)), 1), ValueError, "non-empty"),
        (lambda: ms.Tensor(X).sum(0, axis=1), TypeError, "at most once"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
