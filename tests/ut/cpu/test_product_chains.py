"""A fused chain after a convolution or a matrix product, against the steps one by one."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import msops as ms
from msops.common.dtype import as_dtype
from msops.common.spec import OpSpec, TensorSpec
from msops.infer.elementwise.chain import Chain, Link
from msops.kernels.cpu.convolution.kernel import ConvolutionKernel
from msops.kernels.cpu.elementwise.library import compiled
from msops.kernels.cpu.gemm.matmul import MatMulKernel
from tests.st.convolution_cases import LAYOUTS, Case, from_layout, plant_non_finite, to_layout
from tests.ut.cpu.test_convolution_kernels import (  # noqa: F401
    CASES,
    ONE_EACH,
    each_of,
    force,
    launch,
    prepare,
)

LARGE = ("few-channels", "many-steps", "large-weights", "many-tiles")

two_passes = pytest.mark.parametrize("which", ["forward", "input_grad"])


def gated(dtype):
    """select(keep, select(y > floor, y * scale, floor), floor). It hides NaN, changes again if it
    is applied twice, and reads items of two sizes."""
    dtype = as_dtype(np.dtype(dtype))
    steps = (
        Link("Greater", (), (0, 2), ms.bool_),
        Link("Mul", (), (0, 1), dtype),
        Link("Select", (), (4, 5, 2), dtype),
        Link("Select", (), (3, 6, 2), dtype),
    )
    return Chain((dtype, dtype, dtype, ms.bool_), steps, (7,))


def gate(y, scale, floor, keep):
    with np.errstate(all="ignore"):
        return np.where(keep & (y > floor), y * scale, floor)


def extras_of(shapes, dtype):
    rng = np.random.default_rng(0)
    scale, floor, keep = (np.asarray(rng.standard_normal(shape)) for shape in shapes)
    return [scale.astype(dtype), floor.astype(dtype), np.asarray(keep < 1)]


def run(kind, op, arrays, shape, chain=None, frozen=False):
    if chain:
        op = OpSpec(op.name, {**op.attrs, "chain": chain})
    out = np.full(shape, np.nan, arrays[0].dtype)
    *specs, out_spec = (TensorSpec(a.shape, as_dtype(a.dtype)) for a in (*arrays, out))
    kernel = kind(op)
    kernel.init(specs, [out_spec])
    kernel.resize(specs, [out_spec])
    if frozen:
        kernel.freeze([array if array is arrays[1] else None for array in arrays])
    assert not chain or compiled(chain.reading(ms.float32)).source in kernel.source
    return launch(kernel, arrays, out)


def check_convolution(case, which, inputs):
    """To the bit: the chain is given the same sums."""
    n, c, *size = shape = case.y if which == "forward" else case.x
    ones = [1] * case.rank
    for layout in LAYOUTS:
        unfused = launch(*prepare(case, which, layout, inputs))
        for shapes in [
            ((1, c, *ones), shape, (n, 1, *size)),
            ((n, c, *ones), (), (1, c, *size)),
        ]:
            extras = extras_of(shapes, inputs[0].dtype)
            given = [to_layout([a], layout)[0] if a.ndim else a for a in extras]
            arrays, chain = [*to_layout(inputs, layout), *given], gated(inputs[0].dtype)
            got = run(ConvolutionKernel, case.op(which, layout), arrays, unfused.shape, chain)
            expected = gate(from_layout(unfused, layout), *extras)
            np.testing.assert_array_equal(from_layout(got, layout), expected, f"channels {layout}")


@two_passes
@each_of([pytest.param(*key, marks=[pytest.mark.slow] * (key[1] in LARGE)) for key in CASES])
def test_every_algorithm(force, algorithm, name, which):  # noqa: F811
    force(algorithm)
    case = CASES[algorithm, name]
    check_convolution(case, which, case.inputs(which))


@two_passes
@pytest.mark.parametrize("operand", [0, 1])
@each_of(ONE_EACH)
def test_outputs_that_are_recomputed(force, algorithm, name, operand, which):  # noqa: F811
    force(algorithm)
    case = CASES[algorithm, name]
    inputs = case.inputs(which)
    plant_non_finite(inputs[operand])
    check_convolution(case, which, inputs)


def test_the_plain_algorithm():
    case = Case((1, 2, 150, 140), (4, 1, 3, 2), strides=70, pads=1)
    check_convolution(case, "input_grad", case.inputs("input_grad"))


@two_passes
@each_of(ONE_EACH)
def test_a_half_type_rounds_once(force, algorithm, name, which):  # noqa: F811
    """The chain takes each sum's nearest float16 off it, which leaves what rounding would lose."""
    force(algorithm)
    case = CASES[algorithm, name]
    inputs = [np.round(array) for array in case.inputs(which, np.float16)]
    inputs[0] *= 501 if algorithm == "depthwise" else 201
    sums = case.expected(which, inputs)
    near = sums.astype(np.float16)
    assert np.abs(sums - near).max() >= 1
    chain = Chain((ms.float16,) * 2, (Link("Sub", (), (0, 1), ms.float16),), (2,))
    for layout in LAYOUTS:
        arrays = to_layout([*inputs, near], layout)
        got = run(ConvolutionKernel, case.op(which, layout), arrays, arrays[-1].shape, chain)
        np.testing.assert_allclose(from_layout(got, layout), sums - near, atol=0.25)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    ("a", "b", "flip_b"),
    [
        ((203, 300), (300, 272), False),
        ((50, 20), (271, 20), True),
        ((3, 70), (1000, 70), True),
        ((300, 9), (9, 2), False),
        ((40, 9), (9, 1), False),
        ((2, 1, 5, 7), (3, 7, 19), False),
        ((4, 0), (0, 18), False),
    ],
)
def test_matrix_products(a, b, flip_b, frozen):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in (a, b)]
    op = OpSpec("BatchMatMul", {"transpose_a": False, "transpose_b": flip_b})
    expected = arrays[0].astype(np.float64) @ (arrays[1].T if flip_b else arrays[1])
    *batch, rows, columns = shape = expected.shape
    unfused = run(MatMulKernel, op, arrays, shape)
    np.testing.assert_allclose(unfused, expected, atol=1e-4)
    for shapes in [((columns,), shape, (rows, 1)), ((), (*batch, 1, 1), (*batch[1:], 1, columns))]:
        extras = extras_of(shapes, np.float32)
        got = run(MatMulKernel, op, [*arrays, *extras], shape, gated(np.float32), frozen)
        np.testing.assert_array_equal(got, gate(unfused, *extras))


@pytest.mark.parametrize("rows", [1, 9])
def test_a_matrix_product_in_a_half_type_rounds_once(rows):
    arrays = [np.ones((rows, 257), bfloat16), np.ones((20, 257), bfloat16), np.array(256, bfloat16)]
    op = OpSpec("MatMul", {"transpose_a": False, "transpose_b": True})
    chain = Chain((ms.bfloat16,) * 2, (Link("Sub", (), (0, 1), ms.bfloat16),), (2,))
    assert (run(MatMulKernel, op, arrays, (rows, 20), chain) == 1).all()
