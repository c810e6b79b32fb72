"""Each C++ convolution algorithm against the oracle, whether or not the rule would choose it."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import msops as ms
from msops.common.dtype import as_dtype
from msops.common.spec import TensorSpec
from msops.kernels import memory
from msops.kernels.cpu.convolution import kernel as convolution
from msops.kernels.cpu.convolution.plan import PLANNERS
from msops.kernels.cpu.toolchain import get_toolchain
from tests.st.convolution_cases import (
    LAYOUTS,
    PASSES,
    Case,
    assert_close,
    from_layout,
    plant_non_finite,
    random_case,
    to_layout,
)

FUSED = ("bias", "residual", "relu")
GUARD = 0xFF  # NaN in every float type.

PRODUCTS = {
    "few-channels": Case((3, 3, 23, 150), (5, 3, 3, 5), pads=(1, 2), epilogue=FUSED),
    "long-rows": Case((2, 6, 40, 63), (12, 3, 3, 3), pads=1, epilogue=FUSED),
    "strided": Case((2, 7, 21, 45), (70, 7, 3, 3), strides=2, pads=1, epilogue=("bias",)),
    "many-steps": Case((2, 130, 6, 7), (48, 130, 3, 2), pads=((1, 0), (0, 1)), epilogue=FUSED),
    "unpadded": Case((3, 32, 9, 10), (64, 32, 1, 1), strides=(2, 1), epilogue=FUSED),
    "bias-alone": Case((2, 400, 5, 9), (160, 200, 1, 1), epilogue=("bias",)),
    "bias-relu": Case((2, 9, 5, 9), (80, 9, 1, 1), epilogue=("bias", "relu")),
    "groups": Case((2, 60, 9, 11), (40, 3, 3, 3), pads=2, dilation=2, epilogue=FUSED),
    "far-apart-taps": Case((1, 4, 30, 40), (6, 4, 3, 3), pads=(25, 19), dilation=(25, 19)),
    "one-axis": Case((2, 5, 700), (17, 5, 9), strides=3, pads=4),
    "three-axes": Case((2, 4, 5, 9, 10), (9, 4, 2, 3, 3), strides=(2, 1, 2), pads=1),
    "overlapping-vectors": Case((2, 24, 9, 11), (88, 24, 1, 1), epilogue=FUSED),
    "overlap-in-groups": Case((2, 12, 9, 11), (40, 6, 3, 3), pads=1, epilogue=FUSED),
    "large-weights": Case((2, 400, 5, 6), (400, 400, 1, 1)),
}
CASES = {
    **{("across_channels", name): case for name, case in PRODUCTS.items()},
    **{("along_pixels", name): case for name, case in PRODUCTS.items()},
    ("depthwise", "odd"): Case((2, 37, 9, 23), (37, 1, 3, 3), pads=1, epilogue=FUSED),
    ("depthwise", "blocks"): Case((1, 530, 7, 9), (530, 1, 3, 2), strides=2, pads=(1, 2)),
    ("depthwise", "large-filter"): Case((3, 70, 9, 8), (70, 1, 7, 7), pads=3, epilogue=FUSED),
    ("depthwise", "three-axes"): Case((1, 16, 5, 6, 9), (16, 1, 3, 2, 3), pads=2, dilation=2),
    ("depthwise", "wider-than-strips"): Case((1, 19, 18, 40), (19, 1, 13, 16), pads=(6, 9)),
    ("depthwise", "strided-dilated"): Case(
        (2, 35, 14, 47), (35, 1, 5, 5), strides=(2, 3), pads=(3, 5), dilation=(1, 2), epilogue=FUSED
    ),
    ("winograd", "odd"): Case((2, 33, 9, 70), (70, 33, 3, 3), pads=(1, (0, 3)), epilogue=FUSED),
    ("winograd", "many-tiles"): Case((3, 32, 45, 46), (32, 32, 3, 3), pads=1, epilogue=FUSED),
    ("winograd", "dilated-groups"): Case(
        (1, 64, 13, 17), (66, 32, 3, 3), pads=2, dilation=(2, 5), epilogue=FUSED
    ),
    ("winograd", "three-axes"): Case((1, 35, 4, 6, 7), (32, 35, 3, 3, 3), pads=1),
}
LINES = {
    "1x7": Case((2, 33, 9, 23), (70, 33, 1, 7), pads=(0, 3), epilogue=FUSED),
    "7x1": Case((2, 33, 23, 9), (40, 33, 7, 1), pads=((3, 1), 0), epilogue=FUSED),
    "5x5-groups": Case((3, 40, 27, 14), (48, 20, 5, 5), pads=2, epilogue=FUSED),
    "even": Case((1, 32, 9, 30), (32, 32, 2, 4), pads=(1, 3)),
    "one-axis": Case((2, 32, 700), (35, 32, 3), pads=1, epilogue=("bias",)),
    "depth": Case((1, 32, 17, 5, 6), (32, 32, 3, 1, 1), pads=(1, 0, 0), epilogue=FUSED),
}
PAIRS = {name: case for name, case in PRODUCTS.items() if case.weight[1] % 2 == 0}
ONE_EACH = [
    ("across_channels", "strided"),
    ("along_pixels", "few-channels"),
    ("depthwise", "odd"),
    ("winograd", "odd"),
]

every_pass = pytest.mark.parametrize("which", PASSES)
both_layouts = pytest.mark.parametrize("layout", LAYOUTS)


def each_of(keys):
    return pytest.mark.parametrize(("algorithm", "name"), keys)


@pytest.fixture
def force(monkeypatch):
    """Makes every kernel follow one algorithm, cut into as many chunks as a large layer's."""

    def choose(algorithm):
        def plan(problem, machine, frozen=False):
            return PLANNERS[algorithm](problem, machine, 10**8)

        monkeypatch.setattr(convolution, "plan_convolution", plan)

    return choose


def prepare(case, which, layout, inputs):
    """The kernel, its inputs in their layout, and an output full of NaN."""
    shape = {"forward": case.y, "input_grad": case.x, "filter_grad": case.weight}[which]
    *arrays, out = to_layout([*inputs, np.full(shape, np.nan, inputs[0].dtype)], layout)
    *specs, out_spec = (TensorSpec(a.shape, as_dtype(a.dtype)) for a in (*arrays, out))
    kernel = convolution.ConvolutionKernel(case.op(which, layout))
    kernel.init(specs, [out_spec])
    kernel.resize(specs, [out_spec])
    return kernel, arrays, out


def launch(kernel, arrays, out):
    workspace = memory.aligned_bytes(kernel.workspace_size + 4096)
    workspace[:] = GUARD
    kernel.launch(arrays, workspace, [out])
    assert (workspace[kernel.workspace_size :] == GUARD).all()
    return out


def check(case, which, inputs):
    expected = case.expected(which, inputs)
    for layout in LAYOUTS:
        got = from_layout(launch(*prepare(case, which, layout, inputs)), layout)
        assert_close(got, expected, f"{which} of {case}, channels {layout}")


@every_pass
@each_of(CASES)
def test_algorithm(force, algorithm, name, which):
    force(algorithm)
    case = CASES[algorithm, name]
    check(case, which, case.inputs(which))


@pytest.mark.parametrize("which", PASSES[:2])
@pytest.mark.parametrize("non_finite", [None, 0, 1])
@pytest.mark.parametrize("name", LINES)
def test_winograd_along_one_axis(force, name, non_finite, which):
    force("winograd_lines")
    inputs = LINES[name].inputs(which)
    if non_finite is not None:
        plant_non_finite(inputs[non_finite])
    check(LINES[name], which, inputs)


@pytest.mark.parametrize("which", PASSES[:2])
@pytest.mark.parametrize("name", PAIRS)
def test_bfloat16_by_the_rule_gives_float32_sums_rounded_once(name, which):
    """Where the processor has dot products, that is by pairs."""
    case = PAIRS[name]
    inputs = case.inputs(which, bfloat16)
    check(case, which, inputs)
    plant_non_finite(inputs[0])
    check(case, which, inputs)


def test_bfloat16_takes_dot_products_just_where_the_processor_has_them():
    case = Case((2, 64, 14, 14), (64, 64, 1, 1))
    kernel, _, _ = prepare(case, "forward", "last", case.inputs("forward", bfloat16))
    assert (kernel.variant == "pairs") == ("__AVX512BF16__" in get_toolchain().macros)


@pytest.mark.parametrize(
    "dtype",
    [np.float16, *(pytest.param(t, marks=pytest.mark.slow) for t in (np.float64, bfloat16))],
    ids=lambda dtype: np.dtype(dtype).name,
)
@each_of(ONE_EACH)
def test_other_float_types(force, algorithm, name, dtype):
    force(algorithm)
    case = CASES[algorithm, name]
    for which in PASSES:
        check(case, which, case.inputs(which, dtype))


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(s, marks=pytest.mark.slow) for s in range(12, 150))]
)
def test_random_geometry(force, seed):
    algorithms, channels, groups, room = [
        ((), (1, 2, 3, 5, 8, 17), (1, 1, 2, 5), (300, 40, 9)),
        ((), (16, 17, 33, 70), (1, 1, 1, 2), (100, 14, 4)),
        (("depthwise",), (1,), (16, 17, 40, 70), (100, 20, 5)),
    ][seed % 3]
    case = random_case(seed, channels, groups, room)
    for algorithm in ("across_channels", "along_pixels", *algorithms):
        force(algorithm)
        for which in PASSES:
            check(case, which, case.inputs(which, seed=seed))


@every_pass
@pytest.mark.parametrize("operand", [0, 1])
@each_of(ONE_EACH)
def test_inf_and_nan_reach_only_what_they_are_multiplied_into(
    force, algorithm, name, operand, which
):
    force(algorithm)
    case = CASES[algorithm, name]
    inputs = case.inputs(which)
    plant_non_finite(inputs[operand])
    check(case, which, inputs)


@every_pass
def test_winograd_survives_an_overflow_of_its_own(force, which):
    force("winograd")
    case = Case((1, 32, 8, 8), (32, 32, 3, 3), pads=1, epilogue=("relu",))
    large, small = case.inputs(which)
    inputs = [np.sign(large) * np.float32(3e38), small * np.float32(1e-4)]
    assert np.abs(case.expected(which, inputs)).max() < 1e38
    check(case, which, inputs)


@every_pass
def test_widest_layer_is_within_its_bound(which):
    case = Case((2, 512, 14, 14), (512, 512, 3, 3), pads=1)
    inputs = case.inputs(which)
    kernel, arrays, out = prepare(case, which, "last", inputs)
    assert kernel.variant == "winograd"
    assert_close(from_layout(launch(kernel, arrays, out), "last"), case.expected(which, inputs))


@pytest.mark.parametrize(
    ("algorithm", "channels"), [("across_channels", 1), ("along_pixels", 1), ("depthwise", 16)]
)
def test_long_filter_gradient_does_not_drift(monkeypatch, algorithm, channels):
    def in_one_split(problem, machine):
        return PLANNERS[algorithm](problem, machine, 1)

    monkeypatch.setattr(convolution, "plan_convolution", in_one_split)
    case = Case((2, channels, 512, 512), (channels, 1, 1, 1))
    inputs = [np.ones(case.y, np.float32), np.full(case.x, 0.1, np.float32)]
    mean = launch(*prepare(case, "filter_grad", "last", inputs)) / (2 * 512 * 512)
    np.testing.assert_allclose(mean, 0.1, rtol=0, atol=1e-6)


def test_winograd_filter_gradient_in_several_rounds(force):
    force("winograd")
    case = Case((150 * 144, 32, 3, 3), (32, 32, 3, 3))  # One tile to an image, 144 to a batch.
    dy, x = case.inputs("filter_grad")
    got = launch(*prepare(case, "filter_grad", "first", [dy, x]))
    expected = dy.reshape(-1, 32).T.astype(np.float64) @ x.reshape(len(x), -1)
    assert_close(got, expected.reshape(case.weight))


def test_input_gradient_with_too_many_phases_is_computed_plainly():
    case = Case((1, 2, 150, 140), (4, 1, 3, 2), strides=70, pads=1)
    inputs = case.inputs("input_grad")
    assert prepare(case, "input_grad", "first", inputs)[0].variant == "plain"
    check(case, "input_grad", inputs)


@both_layouts
@pytest.mark.parametrize("which", PASSES[:2])
@each_of(ONE_EACH)
def test_weights_are_read_at_each_launch_until_frozen(force, algorithm, name, which, layout):
    force(algorithm)
    case = CASES[algorithm, name]
    inputs = case.inputs(which)
    expected = case.expected(which, inputs)
    kernel, arrays, out = prepare(case, which, layout, inputs)
    weight = arrays[1]
    launch(kernel, [arrays[0], np.zeros_like(weight), *arrays[2:]], out)
    assert_close(from_layout(launch(kernel, arrays, out), layout), expected)

    unfrozen_size = kernel.workspace_size
    kernel.freeze([array if array is weight else None for array in arrays])
    assert kernel.workspace_size < unfrozen_size
    out[...] = np.nan
    launch(kernel, [arrays[0], np.zeros_like(weight), *arrays[2:]], out)
    assert_close(from_layout(out, layout), expected)


def digest_of_every_algorithm():
    digest = hashlib.sha256()
    for case in [
        Case((8, 3, 40, 40), (32, 3, 5, 5), strides=2, pads=2),
        Case((8, 3, 60, 60), (3, 3, 5, 5)),
        Case((8, 48, 40, 40), (48, 1, 3, 3), pads=1),
        Case((4, 32, 40, 40), (32, 32, 3, 3), pads=1),
        Case((4, 64, 17, 17), (64, 64, 1, 7), pads=(0, 3)),
    ]:
        for which in PASSES:
            for layout in LAYOUTS:
                digest.update(launch(*prepare(case, which, layout, case.inputs(which))))
    case = Case((4, 64, 20, 20), (96, 64, 1, 1))
    digest.update(
        launch(*prepare(case, "forward", "last", case.inputs("forward", bfloat16))).tobytes()
    )
    return digest.hexdigest()


def test_any_number_of_threads_gives_the_same_bits():
    with ms.use_cores(1):
        alone = digest_of_every_algorithm()
    assert digest_of_every_algorithm() == alone
    script = (
        "import tests.ut.cpu.test_convolution_kernels as t; print(t.digest_of_every_algorithm())"
    )
    five = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[3],
        env={**os.environ, "MSOPS_NUM_THREADS": "5"},
        text=True,
    )
    assert five.strip() == alone
