"""Winograd mixes the cells of a tile. No output may show it."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

from msops.kernels.cpu.convolution import kernel as convolution
from msops.kernels.cpu.convolution.plan import PLANNERS
from tests.st.convolution_cases import LAYOUTS, Case, assert_close, from_layout
from tests.ut.cpu.test_convolution_kernels import launch, prepare

# Of the greatest magnitude in an output's window, times the sum of its filter's magnitudes.
BOUND = 5e-4
BOUND_OF_DENSE_FILTERS = 2e-5

CASES = {
    "odd": Case((2, 33, 11, 70), (70, 33, 3, 3), pads=(1, (0, 3))),
    "many-tiles": Case((3, 32, 45, 46), (48, 32, 3, 3), pads=1),
    "dilated-groups": Case((1, 96, 15, 27), (66, 48, 3, 3), pads=2, dilation=(2, 3)),
    "three-axes": Case((1, 35, 5, 9, 10), (32, 35, 3, 3, 3), pads=1, dilation=(2, 1, 1)),
}

ALONG_ONE_AXIS = {
    "5x5": Case((2, 33, 14, 31), (40, 33, 5, 5), pads=2),
    "7x1": Case((2, 32, 23, 12), (48, 32, 7, 1), pads=(3, 0)),
    "3x2": Case((1, 35, 26, 13), (32, 35, 3, 2), pads=1),
}

both_passes = pytest.mark.parametrize("which", ["forward", "input_grad"])


def each_of(cases):
    slow = "odd", "many-tiles"
    marked = [pytest.param(cases[n], id=n, marks=[pytest.mark.slow] * (n in slow)) for n in cases]
    return pytest.mark.parametrize("case", marked)


every_case, every_3x3_case = each_of(CASES | ALONG_ONE_AXIS), each_of(CASES)


@pytest.fixture(autouse=True)
def _winograd(monkeypatch):
    def plan(problem, machine, frozen=False):
        is_3x3 = all(axis.kernel == 3 for axis in problem.axes[1:])
        return PLANNERS["winograd" if is_3x3 else "winograd_lines"](problem, machine, 10**8)

    monkeypatch.setattr(convolution, "plan_convolution", plan)


def results(case, which, inputs):
    """In each layout, before and after the weights are frozen."""
    for layout in LAYOUTS:
        kernel, arrays, out = prepare(case, which, layout, inputs)
        yield from_layout(launch(kernel, arrays, out), layout)
        kernel.freeze([None, arrays[1]])
        yield from_layout(launch(kernel, arrays, np.full_like(out, np.nan)), layout)


def window_scale(case, which, source, weight):
    """For each output, its window's greatest magnitude times its filter's sum of magnitudes."""
    groups, kernel = case.groups, case.weight[2:]
    peaks = np.abs(source.astype(np.float64))
    peaks = peaks.reshape(len(source), groups, -1, *source.shape[2:]).max(2)
    planes = Case(
        (case.x[0], groups, *case.x[2:]), (groups, 1, *kernel), 1, case.pads, case.dilation
    )
    one_tap_each = np.eye(np.prod(kernel)).reshape(-1, 1, 1, *kernel).repeat(groups, 1)
    greatest = np.max([planes.expected(which, [peaks, tap]) for tap in one_tap_each], 0)
    sums = np.abs(weight.astype(np.float64)).reshape(groups, -1, weight.shape[1], np.prod(kernel))
    sums = sums.sum((2, 3) if which == "forward" else (1, 3))
    return greatest.repeat(sums.shape[1], 1) * sums.reshape(-1, *[1] * case.rank)


def check_bound(case, which, source, weight, bound=BOUND_OF_DENSE_FILTERS):
    """A window of zeros is allowed no error at all."""
    expected = case.expected(which, [source, weight])
    bound *= 2**-29 if source.dtype == np.float64 else 1
    allowed = bound * window_scale(case, which, source, weight)
    if source.itemsize == 2:
        half = finfo(source.dtype)
        rounding = np.abs(expected) * float(half.eps) / 2 + float(half.smallest_subnormal)
        allowed += (allowed > 0) * rounding
    for got in results(case, which, [source, weight]):
        assert (np.abs(got.astype(np.float64) - expected) <= allowed).all()


def per_pixel(source):
    return (len(source), 1, *source.shape[2:])


def thirty_orders(source, rng):
    return source * 10 ** rng.uniform(-15, 15, per_pixel(source))


def ramp(source, rng):
    return source * np.logspace(-15, 15, source.shape[-1])


def patches(source, rng):
    """Scales on both sides of the contrast at which a tile is given up, and black."""
    scales = rng.choice([0, 0, 1, 25, 50, 1e4], per_pixel(source))
    rows, columns = (np.arange(size) // 5 for size in source.shape[-2:])
    return source * scales[..., rows[:, None], columns]


def specks(source, rng):
    """So few values that faint windows are summed on the spot."""
    return source * (rng.random(source.shape) < 0.002) * 10 ** rng.uniform(-15, 15, source.shape)


def marker(source, rng):
    source[-1, -1, ..., 5, 6] = 1e20
    return source


@both_passes
@every_case
@pytest.mark.parametrize("shape_data", [thirty_orders, ramp, patches, specks, marker])
def test_error_is_small_beside_the_window(shape_data, case, which):
    source, weight = case.inputs(which)
    source = shape_data(source, np.random.default_rng(1)).astype(np.float32)
    check_bound(case, which, source, weight)


def test_workers_that_take_whole_batches_of_tiles_keep_the_bound():
    case = CASES["many-tiles"]
    source, weight = case.inputs("forward")
    source = patches(source, np.random.default_rng(1)).astype(np.float32)
    check_bound(case, "forward", source, weight)


@both_passes
@pytest.mark.parametrize("case", [CASES["many-tiles"], *ALONG_ONE_AXIS.values()])
def test_bound_holds_for_filters_of_one_weight_at_the_greatest_contrast(case, which):
    rng = np.random.default_rng(2)
    source, weight = case.inputs(which)
    rows, columns = ((np.arange(size) + 1) // 3 for size in source.shape[2:])
    scales = rng.choice([1, 31.9], per_pixel(source))[..., rows[:, None], columns]
    source = np.sign(source) * rng.uniform(0.999, 1, source.shape) * scales
    weight *= rng.random(weight.shape) < 1 / weight[0].size
    check_bound(case, which, source.astype(np.float32), weight, BOUND)


@both_passes
@pytest.mark.parametrize(
    "dtype",
    [np.float16, *(pytest.param(t, marks=pytest.mark.slow) for t in (np.float64, bfloat16))],
    ids=lambda dtype: np.dtype(dtype).name,
)
def test_other_float_types(dtype, which):
    case, rng = CASES["odd"], np.random.default_rng(3)
    source, weight = case.inputs(which, np.float64)
    for data in (patches(source, rng), specks(source, rng).clip(-1e4, 1e4)):
        check_bound(case, which, data.astype(dtype), (weight / 64).astype(dtype))


@both_passes
@every_case
def test_a_tap_that_is_zero_in_every_filter_lets_nothing_through(case, which):
    source, weight = case.inputs(which)
    weight[..., 2, 0] = 0
    changed = source.copy()
    changed[..., 6, 7] *= 3
    unreached = case.expected(which, [np.abs(changed - source), np.abs(weight)]) == 0
    pairs = (results(case, which, [data, weight]) for data in (source, changed))
    for before, after in zip(*pairs, strict=True):
        np.testing.assert_array_equal(after[unreached], before[unreached])
        assert_close(after, case.expected(which, [changed, weight]))


@both_passes
@every_case
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_value_on_a_black_background(value, case, which):
    source, weight = case.inputs(which)
    source[...] = 0
    source[0, 1, ..., 3, 4] = value
    expected = case.expected(which, [source, weight])
    for got in results(case, which, [source, weight]):
        np.testing.assert_array_equal(got, expected)


@both_passes
@every_case
@pytest.mark.parametrize("count", [3, 40])
def test_non_finite_weights_meet_every_real_cell_and_no_padding(count, case, which):
    rng = np.random.default_rng(6)
    source, weight = case.inputs(which)
    source = np.clip(patches(source, rng), -50, 50).astype(np.float32)
    source[0, 0, ..., 4, 4] = weight[0, 0, ..., -1, 0] = -np.inf  # They meet.
    weight.flat[rng.integers(weight.size, size=count)] = np.resize([np.nan, np.inf], count)
    expected = case.expected(which, [source, weight])
    for got in results(case, which, [source, weight]):
        assert_close(got, expected)


def test_rejected_tiles_get_their_epilogue():
    case = Case((2, 64, 11, 13), (80, 32, 3, 3), pads=1, epilogue=("bias", "residual", "relu"))
    inputs = case.inputs("forward")
    inputs[0] = patches(inputs[0], np.random.default_rng(4)).astype(np.float32) / 1e4
    for got in results(case, "forward", inputs):
        assert_close(got, case.expected("forward", inputs))


@every_3x3_case
@pytest.mark.parametrize("huge", ["x", "dy"])
def test_filter_gradient_ignores_a_huge_value_that_meets_only_zeros(huge, case):
    dy, x = case.inputs("filter_grad")
    marked, masked = (x, dy) if huge == "x" else (dy, x)
    marked[0, 0, ..., 5, 5] = 1e20
    probe = [(marked == marked.max()) * 1.0, np.ones(case.weight)]
    masked *= case.expected("forward" if huge == "x" else "input_grad", probe).max(1)[:, None] == 0
    expected = case.expected("filter_grad", [dy, x])
    assert np.abs(expected).max() < 1e4
    for got in results(case, "filter_grad", [dy, x]):
        assert_close(got, expected)


@every_3x3_case
def test_ordinary_filter_gradient_stays_with_winograd(case):
    dy, x = case.inputs("filter_grad")
    dy *= np.random.default_rng(5).random(dy.shape) < 0.05
    kernel, arrays, out = prepare(case, "filter_grad", "last", [dy, np.maximum(x, 0)])
    workspace = np.zeros(kernel.workspace_size // 4, np.float32)
    assert kernel._route(winograd=True).attempt(arrays, workspace, [out])
