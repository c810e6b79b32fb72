import ml_dtypes
import numpy as np
import pytest

from msops import ops
from tests.st.glue import assert_equal, case, floats, run, standard_tests

X = floats(2, 3, 2)
WIDTHS = ((1, 0), (0, 2), (1, 1))
DTYPES = [np.bool_, np.int8, ml_dtypes.bfloat16, np.float32, np.uint64, np.complex128]

TestPad = standard_tests(
    [
        case("Pad", ops.Pad(WIDTHS), lambda x: np.pad(x, WIDTHS), X),
        case(
            "from the last axis, with a value",
            lambda x: ops.pad(x, (2, 0, 0, 1), value=1.5),
            lambda x: np.pad(x, ((0, 0), (0, 1), (2, 0)), constant_values=1.5),
            X,
        ),
        case(
            "a tensor as the value",
            lambda x, value: ops.pad(x, (1, 2), value=value),
            lambda x, value: np.pad(x, (1, 2), constant_values=value),
            floats(3),
            np.float32(2),
        ),
        case(
            "negative widths",
            lambda x: ops.pad(x, (-1, 1, 1, -2)),
            lambda x: np.pad(x[:, :1, 1:], ((0, 0), (1, 0), (0, 1))),
            X,
        ),
        case(
            "a width from a size",
            lambda x: ops.pad(x, (0, x.shape[0])),
            lambda x: np.pad(x, (0, len(x))),
            floats(3),
        ),
    ]
)


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_written_out(dtype, backend, mode):
    y = run(lambda x: ops.pad(x, (1, 0, 0, 1), value=1), np.array([[0, 3]]).astype(dtype))
    assert_equal(y, np.array([[1, 0, 3], [1, 1, 1]]).astype(dtype), dtype)


def test_an_empty_input_gives_only_border(backend, mode):
    assert_equal(run(ops.Pad(((1, 0), (0, 1))), np.zeros((0, 1), np.float32)), [[0, 0]])


def test_random_geometries(backend):
    random = np.random.default_rng(1)
    for _ in range(40):
        shape = random.integers(0, 6, random.integers(1, 6))
        shape[-1] *= random.choice([1, 9])
        widths = random.integers(0, 4, (len(shape), 2)) * random.integers(0, 2, (len(shape), 1))
        x = np.flip(random.standard_normal(shape[::-1]).astype(np.float32).T)
        expected = np.full(shape + widths.sum(1), -7, np.float32)
        for position in np.ndindex(x.shape):
            expected[tuple(position + widths[:, 0])] = x[position]
        assert_equal(ops.pad(x, widths[::-1].ravel(), value=-7), expected)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: ops.Pad([(1, 1)]), TypeError, "'paddings'"),
        (lambda: ops.Pad(((1, 1.0),)), TypeError, "'paddings'"),
        (lambda: ops.Pad(((1, -1),)), ValueError, "at least 0"),
        (lambda: ops.Pad(((1, 1),))(X), ValueError, "3 axes"),
        (lambda: ops.pad(X, (1, 1, 1)), ValueError, "two widths"),
        (lambda: ops.pad(X, (-2, -1)), ValueError, "at most the 2 elements"),
        (lambda: ops.pad(X, (1, 1), value="0"), TypeError, "'value'"),
        (lambda: ops.pad(X, (1, 1), "reflect", 1), ValueError, "reflect"),
        (lambda: ops.pad(X, (1 << 40, 0)), MemoryError, "bytes"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
