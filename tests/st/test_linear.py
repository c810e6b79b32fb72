import itertools

import ml_dtypes
import numpy as np
import pytest

from msops import ops
from tests.st.glue import assert_equal, case, floats, run, standard_tests

X, MATRIX = floats(2, 3, 1, 2), floats(2, 3)


def product(flip_a, flip_b):
    a, b = floats(2, 3), floats(3, 4, seed=1)
    return case(
        f"MatMul({flip_a}, {flip_b})",
        ops.MatMul(flip_a, flip_b),
        lambda a, b: (a.T if flip_a else a) @ (b.T if flip_b else b),
        a.T if flip_a else a,
        b.T if flip_b else b,
    )


TestLinear = standard_tests(
    [
        *itertools.starmap(product, itertools.product([False, True], repeat=2)),
        case(
            "BatchMatMul",
            ops.BatchMatMul(transpose_b=True),
            lambda a, b: a @ b.swapaxes(-1, -2),
            floats(2, 1, 2, 3),
            floats(2, 1, 3),
        ),
        *(
            case(f"{a} @ {b}", lambda a, b: a @ b, None, floats(*a), floats(*b, seed=1))
            for a, b in [((3,), (3,)), ((2, 3), (3,)), ((3,), (2, 3, 2)), ((2, 2, 3), (3, 2))]
        ),
        case("BiasAdd", ops.BiasAdd(), lambda x, b: x + b[:, None, None], X, floats(3)),
        case("BiasAdd last", ops.BiasAdd("NHWC"), np.add, X, floats(2)),
        case("bias_add of rows", ops.bias_add, np.add, MATRIX, floats(3)),
        case("BiasAddGrad", ops.BiasAddGrad(), lambda dy: dy.sum((0, 2, 3)), X),
        case("BiasAddGrad last", ops.BiasAddGrad("NHWC"), lambda dy: dy.sum((0, 1, 2)), X),
    ]
)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_accumulate_in_float32(dtype, backend):
    ones = np.ones((4096, 1), dtype)
    assert_equal(ops.MatMul(transpose_a=True)(ones, ones), [[4096]], dtype)
    assert_equal(ops.BiasAddGrad()(ones), [4096], dtype)


def test_an_empty_inner_axis_gives_zeros(backend, mode):
    empty = np.zeros((2, 0), np.float32)
    assert_equal(run(ops.matmul, empty, empty.T), np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: ops.MatMul()(MATRIX, MATRIX), ValueError, "inner size 3"),
        (lambda: ops.matmul(MATRIX, MATRIX), RuntimeError, "inner size 3"),
        (lambda: ops.MatMul()(X, X), ValueError, "rank 2"),
        (lambda: ops.MatMul()(MATRIX, MATRIX.T.astype(np.float64)), TypeError, "same dtype"),
        (lambda: ops.bias_add(X, floats(2)), ValueError, r"'bias'.*\(3,\)"),
        (lambda: ops.BiasAdd("CHWN"), ValueError, "'data_format'"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
