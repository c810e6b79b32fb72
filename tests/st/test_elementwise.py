import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops import ops
from tests.st.glue import assert_equal, case, floats, gradients, positive, run, standard_tests

X, ROW, COLUMN = floats(2, 3), floats(3, seed=1), floats(2, 1, seed=2)
INTS = np.array([[1, 2, 3], [3, 2, 0]])
NAN, INF = np.nan, np.inf

TestElementwise = standard_tests(
    [
        case("Add", ops.Add(), np.add, X, ROW),
        case("Sub", ops.Sub(), np.subtract, COLUMN, ROW),
        case("Mul", ops.Mul(), np.multiply, X, COLUMN),
        case("Mul by rank 0", ops.mul, np.multiply, np.float32(1.5), X),
        case("Div", ops.Div(), np.divide, X, positive(3)),
        case("RealDiv", ops.RealDiv(), np.divide, ROW, positive(2, 3)),
        case("FloorDiv", ops.FloorDiv(), np.floor_divide, X * 3, positive(3)),
        case("FloorMod", ops.FloorMod(), np.remainder, X * 3, positive(3)),
        case("Pow", ops.Pow(), np.power, positive(2, 3), ROW),
        case("Maximum", ops.Maximum(), np.maximum, X, ROW),
        case("Minimum", ops.Minimum(), np.minimum, X, ROW),
        case("Identity", ops.Identity(), np.copy, X),
        case("Neg", ops.Neg(), np.negative, X),
        case("Square", ops.Square(), np.square, X),
        case("Abs", ops.Abs(), np.abs, X),
        case("Sign", ops.Sign(), np.sign, X),
        case("Sqrt", ops.Sqrt(), np.sqrt, positive(2, 3)),
        case("Exp", ops.Exp(), np.exp, X),
        case("Log", ops.Log(), np.log, positive(2, 3)),
        case("Tanh", ops.Tanh(), np.tanh, X),
        case("Select", ops.Select(), np.where, ROW > 0, X, COLUMN),
        case("clamp", lambda x: ops.clamp(x, -0.5, 1), lambda x: np.clip(x, -0.5, 1), X),
        case("Cast", lambda x: ops.Cast()(x.astype(ms.float64), x.dtype), np.copy, X),
        case("numbers on either side", lambda x: (2 - x) * 3 / (1 + x**2) + 2**x - 1 / x, None, X),
        case("a size as a number", lambda x: x / x.shape[0] + (x.shape[0] - 1) * x, None, X),
        case("float with int", lambda x, n: x * n, None, X, INTS),
        case("Equal", ops.Equal(), np.equal, INTS, INTS[0]),
        case("NotEqual", ops.NotEqual(), np.not_equal, INTS, INTS[0]),
        case("Less", ops.Less(), np.less, INTS, INTS[0]),
        case("LessEqual", ops.LessEqual(), np.less_equal, INTS, INTS[0]),
        case("Greater", ops.Greater(), np.greater, INTS, INTS[0]),
        case("GreaterEqual", ops.GreaterEqual(), np.greater_equal, INTS, INTS[0]),
        case("logic", lambda n: (n > 1) & ~(n == 3) | (n <= 0), None, INTS),
    ]
)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (ms.int32, ms.float16, ms.float16),
        (ms.int64, ms.float32, ms.float32),
        (ms.uint8, ms.int8, ms.int16),
        (ms.bool_, ms.int8, ms.int8),
        (ms.float16, ms.bfloat16, ms.float32),
        (ms.bfloat16, ms.float64, ms.float64),
        (ms.float64, ms.complex64, ms.complex128),
        (ms.bool_, 1, ms.int64),
        (ms.int8, 1, ms.int8),
        (ms.int32, 1.0, ms.float32),
        (ms.float16, 1.0, ms.float16),
        (ms.float16, np.float64(1), ms.float16),
        (ms.float32, 1 + 0j, ms.complex64),
    ],
)
def test_promotion(first, second, expected):
    x = ops.ones(2, first)
    y = ops.ones(2, second) if isinstance(second, ms.DType) else second
    for total in (x + y, y + x):
        assert_equal(total, [2, 2], expected.numpy)


def test_a_number_too_large_for_the_dtype_still_compares():
    x = ms.Tensor([10, 200], ms.uint8)
    assert_equal(x < 300, [True, True])
    assert_equal(x > -1, [True, True])
    assert_equal(x + 300, [54, 244], np.uint8)


def test_a_number_that_float16_cannot_hold(backend, mode):
    x = np.array([1024, 2**-10], np.float16)
    assert_equal(run(lambda x: x / 65536, x), [2**-6, 0], np.float16)
    assert_equal(run(lambda x: ops.Mul()(other=x, input=2.0**-30), x), [2**-20, 0], np.float16)
    assert_equal(run(lambda x: x * np.inf > 1e5, x), [True, True], np.bool_)


def test_integer_division_and_powers():
    x = ms.Tensor([7, -7, 1, -1], ms.int32)
    assert_equal(x / 2, [3.5, -3.5, 0.5, -0.5], np.float32)
    assert_equal(ops.RealDiv()(x, 2), [3, -3, 0, 0], np.int32)
    assert_equal(x // 2, [3, -4, 0, -1], np.int32)
    assert_equal(x**-3, [0, 0, 1, -1], np.int32)
    assert_equal(x**-2, [0, 0, 1, 1], np.int32)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_special_values(dtype, backend, mode):
    x = np.array([NAN, INF, -1, 0], dtype)
    assert_equal(run(lambda x: x - x, x), [NAN, NAN, 0, 0], dtype)
    assert_equal(run(lambda x: 1 / x, x), [NAN, 0, -1, INF], dtype)
    assert_equal(run(lambda x: ops.maximum(0, x), x), [NAN, INF, 0, 0], dtype)
    assert_equal(run(lambda x: ops.clamp(x, 0, 2), x), [NAN, 2, 0, 0], dtype)


def test_the_sign_of_a_zero_operand_is_kept():
    one = ms.Tensor([1.0])
    assert ((one / 0.0).item(), (one / -0.0).item()) == (INF, -INF)


def test_gradients_at_kinks(backend, mode):
    x = np.array([0, 1], np.float32)
    assert_equal(gradients(lambda x, y: ops.maximum(x, y), x, x * 0)[0], [0.5, 1])
    assert_equal(gradients(lambda x, y: abs(x) + y**0 + y**2, x, x)[0], [0, 1])
    assert_equal(gradients(lambda x, y: abs(x) + y**0 + y**2, x, x)[1], [0, 2])
    assert_equal(gradients(lambda x, y: x**y, x * 0, x + 1)[1], [0, 0])


def test_stop_gradient(backend, mode):
    dx, dy = gradients(lambda x, y: ops.stop_gradient((x, y))[0] * y, X, X + 1)
    assert_equal(dx, X * 0)
    assert_equal(dy, X)


def test_numpy_operands_and_other_objects():
    x = ms.Tensor([1.0, 2.0])
    assert_equal(np.array([3, 4], np.float32) - x, [2, 2], np.float32)
    assert_equal(x + [1, 1], [2, 3], np.float32)  # noqa: RUF005
    assert (x == "text") is False
    assert {x: 1}[x] == 1


@pytest.mark.parametrize("kind", [ms.Tensor, ms.Parameter])
def test_augmented_assignment_leaves_other_names_alone(kind):
    x = y = kind([1.0])
    y += 1
    assert (x.item(), y.item()) == (1, 2)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: ops.add(X, X.T), ValueError, r"'Add'.*\(2, 3\) and \(3, 2\)"),
        (lambda: ops.add(X, "1"), TypeError, "'Add', the 'other'"),
        (lambda: ops.Add()(X), TypeError, "'Add'"),
        (lambda: ops.neg(X > 0), TypeError, "'Neg'.*Bool"),
        (lambda: ops.add(INTS, INTS.astype(np.uint64)), TypeError, "Int64 and UInt64"),
        (lambda: ops.select(INTS, X, X), TypeError, "'condition'"),
        (lambda: ops.cast(X, "text"), TypeError, "'cast', the 'dtype'"),
        (lambda: ms.Tensor(INTS) & 1, ms.UnsupportedError, "bools"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
