"""Every back end's convolution and its gradients against the float64 oracle."""

import numpy as np
import pytest

from tests.st.convolution_cases import FLOATS, LAYOUTS, PASSES, Case, plant_non_finite, random_case

every_pass = pytest.mark.parametrize("which", PASSES)
both_layouts = pytest.mark.parametrize("layout", LAYOUTS)

FUSED = ("bias", "residual", "relu")
DENSE = Case((2, 16, 7, 9), (16, 16, 3, 3), pads=1, epilogue=FUSED)
EDGES = {
    "one-cell": Case((1, 1, 1, 1), (1, 1, 1, 1)),
    "asymmetric-pads": Case((2, 3, 6, 7), (4, 3, 3, 2), pads=((0, 2), (3, 0))),
    "pads-wider-than-the-filter": Case((1, 2, 3, 3), (3, 2, 2, 2), pads=4, epilogue=("bias",)),
    "only-padding": Case((1, 2, 1, 1), (2, 2, 1, 1), strides=3, pads=1, epilogue=("bias",)),
    "stride-past-the-filter": Case((2, 3, 9, 11), (2, 3, 2, 1), strides=(3, 4)),
    "leftover-rows": Case((1, 2, 8, 8), (4, 1, 3, 3), strides=2),
    "dilation-past-the-input": Case((1, 2, 3, 4), (2, 2, 3, 3), pads=7, dilation=7),
    "huge-stride": Case((1, 2, 5, 5), (2, 2, 2, 2), strides=2**31 - 1),
    "huge-dilation": Case((1, 2, 4, 4), (2, 2, 3, 3), pads=2**30, dilation=2**30),
    "filter-as-large-as-the-input": Case((3, 2, 5, 6), (3, 2, 5, 6)),
    "depthwise": Case((2, 17, 6, 7), (17, 1, 3, 3), pads=1, epilogue=FUSED),
    "pointwise": Case((2, 17, 5, 5), (19, 17, 1, 1), epilogue=FUSED),
}


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(s, marks=pytest.mark.slow) for s in range(12, 60))]
)
def test_random_geometry(backend, seed):
    case = random_case(seed)
    for which in PASSES:
        case.check(which, LAYOUTS[seed % 2], case.inputs(which, seed=seed))


@both_layouts
@pytest.mark.parametrize("name", EDGES)
def test_edge_geometry(backend, name, layout):
    for which in PASSES:
        EDGES[name].check(which, layout, EDGES[name].inputs(which))


@both_layouts
@pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: np.dtype(dtype).name)
def test_every_float_type_rounds_once(backend, dtype, layout):
    for which in PASSES:
        DENSE.check(which, layout, DENSE.inputs(which, dtype))


@both_layouts
def test_small_layer_is_within_its_absolute_bound(backend, layout):
    case = Case((1, 6, 12, 12), (4, 6, 3, 3), pads=1)
    inputs = case.inputs("forward")
    error = case.run("forward", layout, inputs) - case.expected("forward", inputs)
    assert np.abs(error).max() < 1e-5


@every_pass
@both_layouts
@pytest.mark.parametrize(
    "case",
    [
        Case((2, 3, 9, 10), (4, 3, 3, 3), strides=2, pads=1, epilogue=FUSED),
        Case((2, 8, 7, 7), (8, 1, 3, 3), pads=1),
        Case((1, 16, 8, 8), (16, 16, 3, 3), pads=1),
    ],
    ids=["strided", "depthwise", "dense"],
)
def test_inf_and_nan_stay_in_their_windows(backend, case, layout, which):
    inputs = case.inputs(which)
    plant_non_finite(inputs[1 if which == "filter_grad" else 0])
    finite = np.isfinite(case.expected(which, inputs))
    assert finite.any() and not finite.all()
    case.check(which, layout, inputs)


@every_pass
@both_layouts
def test_empty_batch(backend, layout, which):
    case = Case((0, 2, 5, 4), (3, 2, 2, 2), epilogue=("bias",))
    got = case.run(which, layout, case.inputs(which))
    assert got.shape == {"forward": (0, 3, 4, 3), "input_grad": case.x}.get(which, case.weight)
    assert not got.any()


@every_pass
def test_results_repeat_to_the_bit(backend, which):
    inputs = DENSE.inputs(which)
    assert DENSE.run(which, "last", inputs).tobytes() == DENSE.run(which, "last", inputs).tobytes()


def test_subnormals_are_not_flushed(backend):
    case = Case((1, 2, 4, 4), (1, 2, 3, 3))
    tiny = np.finfo(np.float32).smallest_subnormal
    inputs = [np.full(case.x, tiny), np.ones(case.weight, np.float32)]
    np.testing.assert_array_equal(case.run("forward", "first", inputs), np.full(case.y, 18 * tiny))
