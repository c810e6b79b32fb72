"""The native reductions and softmax against NumPy in wider types, on shapes for each path."""

import numpy as np
import pytest

from msops.common.dtype import accumulator, as_dtype, int32, int64
from tests.st.native_kernels import assert_identical, each_native_backend, launch, slow

pytestmark = each_native_backend
each_float = pytest.mark.parametrize("dtype", ["float32", "bfloat16", *slow("float64", "float16")])
OTHER_INTEGERS = slow("uint8", "int16", "uint16", "int32", "uint32", "uint64")
ROUNDING = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-24, "float64": 2**-53}

# Long rows and columns are cut into parts, with and without whole vectors.
LONG = [((2, 70001), (1,)), ((70000,), (0,)), ((24001, 3), (0,)), ((2, 300, 270), (1,))]
MIXED = [((), ()), ((40, 3, 600), (0, 2)), ((2, 7, 7, 24), (1, 2)), ((2, 24, 7, 7), (2, 3))]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def cases(rng, count=25):
    yield from [*LONG, *MIXED]
    for _ in range(count):
        shape = tuple(rng.choice([1, 2, 3, 8, 17], rng.integers(1, 5)).tolist())
        yield shape, tuple(axis for axis in range(len(shape)) if rng.random() < 0.5)


def draw(rng, shape, dtype):
    """Integers take their whole range. Floats have ties."""
    dtype = as_dtype(dtype).numpy
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < rng.choice([1e-4, 0.5, 1 - 1e-4]))
    return np.asarray(np.round(16 * rng.standard_normal(shape)) / 7 + 0.1).astype(dtype)


def wide(x):
    return x if x.dtype.kind in "biu" else x.astype(np.float64).astype(np.longdouble)


def assert_near(actual, expected, scale):
    """Within one rounding of the result, and a few of the accumulator at the size `scale`."""
    assert actual.shape == np.shape(expected)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(wide(actual)[~finite], expected[~finite])
    floor = {"float16": 2**-24, "bfloat16": 2**-133}.get(actual.dtype.name, 2**-148)
    with np.errstate(invalid="ignore"):
        bound = ROUNDING[actual.dtype.name] * abs(expected) + floor
        bound += 8 * ROUNDING[accumulator(as_dtype(actual.dtype)).name] * scale
        assert (abs(wide(actual) - expected) <= bound)[finite].all()


@each_float
def test_sums_and_means(backend, rng, dtype):
    for number, (shape, axes) in enumerate(cases(rng)):
        x = draw(rng, shape, dtype)
        name, function = ("ReduceMean", np.mean) if number % 2 else ("ReduceSum", np.sum)
        actual = launch(backend, name, x, axis=axes, keep_dims=False)
        assert_near(actual, np.asarray(function(wide(x), axes)), function(abs(wide(x)), axes))


def test_the_gradients_that_are_sums(backend, rng):
    x = rng.integers(-9, 9, (3, 4, 5, 6)).astype(np.float32)
    assert_identical(launch(backend, "BiasAddGrad", x, data_format="NCHW"), x.sum((0, 2, 3)))
    assert_identical(launch(backend, "BiasAddGrad", x, data_format="NHWC"), x.sum((0, 1, 2)))
    assert_identical(launch(backend, "SumToShape", x, shape=(4, 1, 6)), x.sum((0, 2))[:, None])


@pytest.mark.parametrize(("shape", "axes"), [((0, 3), (0,)), ((4, 3, 0), (0, 2)), ((0,), (0,))])
def test_no_elements(backend, shape, axes):
    x, attrs = np.zeros(shape, np.float32), {"axis": axes, "keep_dims": False}
    assert_identical(launch(backend, "ReduceSum", x, **attrs), x.sum(axes))
    assert np.isnan(launch(backend, "ReduceMean", x, **attrs)).all()
    assert not launch(backend, "ReduceSum", x.astype(bool), **attrs).any()


@pytest.mark.parametrize(("shape", "axes"), LONG)
def test_a_long_mean_does_not_drift(backend, shape, axes):
    x = np.full(shape, 0.1, np.float32)
    mean = launch(backend, "ReduceMean", x, axis=axes, keep_dims=False)
    np.testing.assert_allclose(mean, np.float32(0.1), rtol=2**-22)


@pytest.mark.parametrize("dtype", ["bool", "int64", *slow("int8"), *OTHER_INTEGERS])
def test_sums_of_integers_wrap(backend, rng, dtype):
    for shape, axes in cases(rng, 10):
        x = draw(rng, shape, dtype)
        actual = launch(backend, "ReduceSum", x, axis=axes, keep_dims=False)
        assert_identical(actual, x.sum(axes, x.dtype))


def check_extremes(backend, x, axes):
    for name, function in (("ReduceMax", np.max), ("ReduceMin", np.min)):
        actual = launch(backend, name, x, axis=axes, keep_dims=True)
        assert actual.dtype == x.dtype
        np.testing.assert_array_equal(
            wide(actual), function(wide(x), axes, keepdims=True), strict=True
        )
    for axis, position in zip(axes, (int64, int32), strict=False):
        actual = launch(backend, "Argmax", x, axis=axis, output_type=position)
        assert_identical(actual, wide(x).argmax(axis).astype(position.numpy))


@pytest.mark.parametrize(
    "dtype",
    ["float32", "int8", *slow("bool", "int64", "bfloat16", "float16", "float64"), *OTHER_INTEGERS],
)
def test_extremes_and_the_first_greatest(backend, rng, dtype):
    for shape, axes in cases(rng):
        check_extremes(backend, draw(rng, shape, dtype), axes)


@pytest.mark.parametrize(("shape", "axes"), [*LONG[::2], ((40, 19), (1,)), ((19, 40), (0,))])
def test_nan_wins_and_infinities_tie(backend, rng, shape, axes):
    x = draw(rng, shape, "float32")
    for value in (np.inf, -np.inf, np.nan):
        x.flat[rng.integers(x.size, size=12)] = value
    check_extremes(backend, x, axes)
    check_extremes(backend, np.full(shape, -np.inf, np.float32), axes)


def check_softmax(backend, x, axis):
    with np.errstate(all="ignore"):
        shifted = wide(x) - wide(x).max(axis, keepdims=True)
        logarithm = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
        # The shift is rounded, and the power turns that into a relative error.
        scale = np.where(np.isfinite(shifted), 1 + abs(shifted) / 8, 1)
    softmax = np.exp(logarithm)
    assert_near(launch(backend, "Softmax", x, axis=axis), softmax, softmax * scale)
    assert_near(launch(backend, "LogSoftmax", x, axis=axis), logarithm, scale + abs(logarithm))


@each_float
def test_softmax(backend, rng, dtype):
    shapes = [(300, 10, 1), (2, 20011, 1), (1, 3000, 2), (2, 3, 1100), (1, 270, 130)]
    shapes += [(3, length, 1) for length in (1, 2, 15, 16, 17, 64, 65, 128, 129, 145)]
    shapes += [tuple(rng.choice([1, 2, 8, 9, 33], 3).tolist()) for _ in range(10)]
    for shape in shapes:
        check_softmax(backend, draw(rng, shape, dtype), -2)
    scalar = draw(rng, (), dtype)
    assert launch(backend, "Softmax", scalar, axis=-1) == 1


@pytest.mark.parametrize("length", [3, 40, 300])
def test_softmax_of_extreme_values(backend, rng, length):
    x = draw(rng, (9, length), "float32")
    x[0, 0], x[1, -1], x[2, 1], x[3, 1], x[4] = np.nan, np.nan, np.inf, -np.inf, -np.inf
    x[5, :-1], x[6], x[7], x[8] = -np.inf, x[6] + 1e4, x[7] - 1e4, np.linspace(-110, 0, length)
    check_softmax(backend, x, 1)
    check_softmax(backend, x.T.copy(), 0)
