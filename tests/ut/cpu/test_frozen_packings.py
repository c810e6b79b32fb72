"""Kernels that are offered the same constant weight share its packed copy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from msops.common.spec import OpSpec
from msops.kernels.backend import get_backend
from msops.kernels.cpu.gemm import packings
from msops.runtime.prepared import Prepared, input_specs
from tests.st.convolution_cases import Case, assert_close


def copies_of(weight):
    return sum(each.weight is weight for each in packings._packings.values())


def frozen(op, arrays):
    prepared = Prepared(op, input_specs(op, arrays), get_backend("cpu"))
    prepared.kernel.freeze([None, arrays[1]])
    return prepared


def matmul(flip_b):
    return OpSpec("BatchMatMul", {"transpose_a": False, "transpose_b": flip_b})


def test_a_convolution_has_a_few_copies_for_any_number_of_shapes():
    weight = np.random.default_rng(0).standard_normal((128, 128, 3, 3), np.float32)
    kernels = []
    for size in range(2, 34, 2):
        case = Case((1, 128, size, size + 1), weight.shape, pads=1)
        arrays = [case.inputs("forward")[0], weight]
        kernels.append(frozen(case.op("forward", "first"), arrays))
        assert_close(kernels[-1].run(arrays)[0], case.expected("forward", arrays))
    assert 1 <= copies_of(weight) <= 4  # Two widths of panel, and two forms of Winograd.
    kernels.clear()
    assert copies_of(weight) == 0


def test_one_array_in_several_roles_is_packed_for_each():
    weight = np.random.default_rng(0).standard_normal((32, 32, 3, 3), np.float32)
    kernels = []
    for strides, dilation in [(1, 1), (2, 1), (2, 2), ((1, 2), 1), ((2, 1), 1)]:
        case = Case((1, 32, 21, 21), weight.shape, strides, 1, dilation)
        for which in ("forward", "input_grad"):
            arrays = [case.inputs(which)[0], weight]
            kernels.append(frozen(case.op(which, "first"), arrays))
            assert_close(kernels[-1].run(arrays)[0], case.expected(which, arrays))


def test_matrix_products_share_by_layout():
    rng = np.random.default_rng(0)
    weight, kernels = rng.standard_normal((70, 70), np.float32), []
    for rows in (5, 40, 300):
        for flip in (False, True):
            a = rng.standard_normal((rows, 70), np.float32)
            kernels.append(frozen(matmul(flip_b=flip), [a, weight]))
            expected = a.astype(np.float64) @ (weight.T if flip else weight)
            assert_close(kernels[-1].run([a, weight])[0], expected)
    assert copies_of(weight) == 2
    kernels.clear()
    assert copies_of(weight) == 0


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@pytest.mark.parametrize("flip_b", [False, True])
@pytest.mark.parametrize(
    ("a", "b"), [((203, 531), (531, 300)), ((2, 1, 5, 7), (3, 7, 19)), ((6, 9, 64), (64, 32))]
)
def test_a_frozen_matrix_is_read_once_and_gives_the_same_bits(a, b, flip_b, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in (a, b))
    b = np.ascontiguousarray(b.swapaxes(-1, -2)) if flip_b else b
    op = matmul(flip_b=flip_b)
    (expected,) = Prepared(op, input_specs(op, [a, b]), get_backend("cpu")).run([a, b])
    np.testing.assert_array_equal(frozen(op, [a, b]).run([a, np.zeros_like(b)])[0], expected)
