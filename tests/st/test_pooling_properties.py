"""Every back end's pooling kernels against plain loops, at the level of operators."""

import ml_dtypes
import numpy as np
import pytest

import msops as ms
from tests.oracles import pooling as oracle
from tests.st import pooling_cases as cases
from tests.st.pooling_cases import DATA, FORMS, check_avg_pool, check_max_pool, problem, run

slow = pytest.mark.slow
OTHER_FLOATS = [
    np.float16,
    pytest.param(ml_dtypes.bfloat16, marks=slow),
    pytest.param(np.float64, marks=slow),
]

# Between them, these reach every float32 kernel of the `cpu` back end at each vector width.
MAX_SHAPES = {
    "3x3-stride2-planes": problem((9, 37), 3, 2, 1, channels=7),
    "3x3-stride2-pixels": problem((7, 8), 3, 2, 1, channels=37, last=True, ceil_mode=True),
    "2x2-tiny-planes": problem((10, 10), 2, batch=8, channels=6),
    "3x3-stride1": problem((5, 21), 3, 1, 1, channels=20, clamp=(-1, 1)),
    "5x5-stride1": problem((4, 6), 5, 1, 2, channels=90, last=True),
    "few-channels": problem((14, 30), 6, 4, 1, channels=2, last=True, ceil_mode=True),
    "global-planes": problem((7, 7), 7, channels=21),
    "global-pixels": problem((2, 5, 7), (2, 5, 7), channels=70, last=True),
    "long-runs": problem((150,), 40, 35, 5),
    "past-255-cells": problem((17, 19), (16, 17), (1, 2), 1, batch=1, channels=2),
}
AVG_SHAPES = {
    "halve": problem((4, 6, 38), 2),
    "smooth": problem((3, 4, 5), 3, 1, 1, channels=19, last=True, count_include_pad=False),
    "downsample": problem((4, 6, 8), 3, 2, 1, channels=18, last=True, ceil_mode=True),
    "few-channels": problem((14, 30), 6, 4, 1, channels=2, last=True, ceil_mode=True),
    "global-planes": problem((4, 7, 7), (4, 7, 7), channels=21),
    "global-pixels": problem((4, 7, 7), (4, 7, 7), channels=70, last=True),
    "long-runs": problem((1400,), 600, 450, 5, batch=1),
    "wide-window": problem((90,), 70, 1, 3, batch=1, channels=2),
}


@pytest.mark.parametrize("seed", range(6))
def test_max_pooling_of_random_windows(backend, seed):
    rng = np.random.default_rng(seed)
    for i, data in enumerate(DATA):
        attrs = cases.random_problem(rng)
        x = data(rng, attrs["input_shape"]).astype(np.float32)
        check_max_pool(attrs, x, rng, [FORMS[(seed + i) % len(FORMS)]])


@pytest.mark.parametrize("seed", range(6))
def test_average_pooling_of_random_windows(backend, seed):
    rng = np.random.default_rng(100 + seed)
    for data in (cases.distinct, cases.few_non_finite) * 2:
        check_avg_pool(cases.random_problem(rng), np.float32, rng, data)


@pytest.mark.parametrize("name", MAX_SHAPES)
def test_max_pooling_variants(backend, name):
    rng, attrs = np.random.default_rng(0), MAX_SHAPES[name]
    for data in (cases.zeros, cases.minus_inf, cases.few_non_finite):
        x = data(rng, attrs["input_shape"]).astype(np.float32)
        check_max_pool(attrs, x, rng, ["offsets"], second_order=False)


@pytest.mark.parametrize("name", AVG_SHAPES)
def test_average_pooling_variants(backend, name):
    rng = np.random.default_rng(0)
    for data in (cases.distinct, cases.few_non_finite):
        check_avg_pool(AVG_SHAPES[name], np.float32, rng, data)


@pytest.mark.parametrize("dtype", OTHER_FLOATS)
@pytest.mark.parametrize("last", [False, True])
def test_other_floats(backend, dtype, last):
    rng = np.random.default_rng(1)
    attrs = problem((5, 19), (2, 3), (1, 2), 1, channels=9, last=last, clamp=(-0.1, 1.3))
    for data in (cases.distinct, cases.zeros, cases.non_finite):
        check_max_pool(attrs, data(rng, attrs["input_shape"]).astype(dtype), rng, ["offsets"])
        check_avg_pool(attrs, dtype, rng, data)


@pytest.mark.parametrize(
    "dtype",
    ["int8", *(pytest.param(name, marks=slow) for name in ("uint16", "uint32", "int64", "uint64"))],
)
def test_integers_keep_every_bit(backend, dtype):
    rng, limits = np.random.default_rng(2), np.iinfo(dtype)
    extremes = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype)
    for last, clamp in ((False, None), (True, None), (False, (1, 100))):
        attrs = problem((4, 19), (2, 3), 2, 1, channels=9, last=last, clamp=clamp)
        x = rng.choice(extremes, attrs["input_shape"], p=[0.7, 0.1, 0.1, 0.1])
        y, winners = oracle.max_pool(attrs, x)
        values, offsets = run("MaxPool", attrs, x, winners="offsets")
        cases.assert_same(values, y, attrs)
        cases.assert_same(offsets, winners["offsets"].astype(np.uint8), attrs)


@pytest.mark.parametrize("last", [False, True])
def test_int32_indices(backend, last):
    rng = np.random.default_rng(3)
    attrs = problem((3, 6, 7), 2, (1, 2, 2), 1, (1, 1, 2), last=last, index_dtype=ms.int32)
    x = cases.ties(rng, attrs["input_shape"]).astype(np.float32)
    assert run("MaxPool", attrs, x, winners="sample_index")[1].dtype == np.int32
    check_max_pool(attrs, x, rng, ["plane_index", "sample_index"])


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "pad", "output_size"),
    [
        ((14, 17), 6, 4, 1, (4, 5)),
        ((14, 17), 6, 4, 1, (3, 4)),
        ((45, 47), 2, 2, 1, (24, 25)),  # The last row and column of windows hold only padding.
        ((5, 5), 2, 3, 3, (4, 4)),  # So do the first.
    ],
)
@pytest.mark.parametrize("last", [False, True])
def test_output_size_taken_from_dy(backend, size, kernel, stride, pad, output_size, last):
    rng = np.random.default_rng(4)
    attrs = problem(size, kernel, stride, pad, channels=2, last=last, output_size=output_size)
    shape = attrs["input_shape"]
    x = cases.ties(rng, shape).astype(np.float32)
    routes = oracle.max_pool(attrs, x)[1]["plane_index"]
    dy = rng.integers(1, 9, routes.shape).astype(np.float32)
    dx = run("MaxPoolGrad", attrs, x, dy, winners="search")
    np.testing.assert_array_equal(dx, oracle.max_pool_grad(attrs, routes, dy, shape))


@pytest.mark.parametrize("name", ["3x3-stride2-planes", "3x3-stride1", "few-channels"])
def test_any_byte_is_a_safe_offset(backend, name):
    rng, attrs = np.random.default_rng(5), MAX_SHAPES[name]
    shape, last = attrs["input_shape"], attrs["data_format"].endswith("C")
    size = oracle.spatial(attrs, shape)
    offsets = rng.choice([*range(40), 128, 254, 255], oracle.output_shape(attrs, shape))
    routes = np.full(offsets.shape, -1)
    for place, cells, _ in oracle.windows(attrs, size):
        at = (slice(None), *place) if last else (..., *place)
        for offset, cell in cells:
            routes[at][offsets[at] == offset] = np.ravel_multi_index(cell, size)
    offsets = offsets.astype(np.uint8)
    dy, ddx = (rng.integers(1, 9, s).astype(np.float32) for s in (offsets.shape, shape))
    dx = run("MaxPoolGrad", attrs, offsets, dy, winners="offsets")
    np.testing.assert_array_equal(dx, oracle.max_pool_grad(attrs, routes, dy, shape))
    ddy = run("MaxPoolGradGrad", attrs, offsets, ddx, winners="offsets")
    np.testing.assert_array_equal(ddy, oracle.max_pool_grad_grad(attrs, routes, ddx))


@pytest.mark.parametrize("form", ["plane_index", "sample_index"])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", ["MaxPoolGrad", "MaxPoolGradGrad"])
def test_an_index_outside_its_window_is_an_error(backend, form, last, name):
    attrs = problem((6, 7), 2, 2, 0, (1, 2), last=last)
    x = np.zeros(attrs["input_shape"], np.float32)
    y, winners = oracle.max_pool(attrs, x)  # Each window's first cell wins.
    pixel = 3 if last and form == "sample_index" else 1
    wrong = [pixel, -pixel, 4 * pixel, 14 * pixel, -1000, 1000, 2**32, 2**62, -(2**63)]
    for step in wrong + ([1 if last else 42] if form == "sample_index" else []):
        indices = winners[form].copy()
        indices[1, 1, 1, 1] += step
        with pytest.raises(ValueError, match=f"For '{name}', the 'argmax' must be"):
            run(name, attrs, indices, y if name == "MaxPoolGrad" else x, winners=form)


@pytest.mark.parametrize("last", [False, True])
def test_empty_batch(backend, last):
    attrs = problem((6, 7), 3, 2, batch=0, last=last)
    x = np.zeros(attrs["input_shape"], np.float32)
    y, offsets = run("MaxPool", attrs, x, winners="offsets")
    assert y.shape == offsets.shape == oracle.output_shape(attrs, x.shape)
    assert run("MaxPoolGrad", attrs, offsets, y, winners="offsets").shape == x.shape
    assert run("MaxPoolGradGrad", attrs, x, x, winners="search").shape == y.shape
    assert run("AvgPool", attrs, x).shape == y.shape
    assert run("AvgPoolGrad", attrs, y).shape == x.shape


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("size", [(300, 300), (90000,)])
def test_long_sums_stay_accurate(backend, size, last):
    attrs = problem(size, size, batch=1, channels=2, last=last)
    y = run("AvgPool", attrs, np.full(attrs["input_shape"], 0.1, np.float32))
    np.testing.assert_allclose(y, 0.1, rtol=1e-6)


@pytest.mark.parametrize("last", [False, True])
def test_a_window_far_larger_than_the_input(backend, last):
    half = 2**30 - 1
    attrs = problem((4,), 2 * half + 1, 1, half, last=last, count_include_pad=False)
    x = np.arange(24, dtype=np.float32).reshape(attrs["input_shape"])
    ones, axis = np.ones_like(x), 1 if last else 2
    greatest = x.max(axis, keepdims=True)
    np.testing.assert_array_equal(run("AvgPool", attrs, x), x.mean(axis, keepdims=True) * ones)
    np.testing.assert_array_equal(run("AvgPoolGrad", attrs, ones), ones)
    np.testing.assert_array_equal(run("MaxPool", attrs, x, winners=None), greatest * ones)
    dx = run("MaxPoolGrad", attrs, x, ones, winners="search")
    np.testing.assert_array_equal(dx, 4 * (x == greatest))
