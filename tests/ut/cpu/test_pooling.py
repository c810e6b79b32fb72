"""The C++ pooling kernels over many tiles, against the reference kernels, and their plans."""

import math

import ml_dtypes
import numpy as np
import pytest

import msops as ms
from msops.common.spec import OpSpec
from msops.infer.pooling import pool_window
from msops.kernels.cpu.pooling import plan as pooling_plan
from tests.st import pooling_cases as cases
from tests.st.pooling_cases import check_avg_pool, check_max_pool, problem, run
from tests.st.test_pooling_properties import AVG_SHAPES, MAX_SHAPES

slow = pytest.mark.slow


class Reference:
    """The oracle's interface on the reference kernels, which are held to it on small inputs."""

    @staticmethod
    @ms.use_backend("reference")
    def max_pool(attrs, x):
        y, offsets = run("MaxPool", attrs, x, winners="offsets")
        plane = run("MaxPool", attrs, x, winners="plane_index")[1]
        live = offsets != np.array(-1).astype(offsets.dtype)
        return y, {"offsets": offsets, "plane_index": plane, "live": live}

    @staticmethod
    @ms.use_backend("reference")
    def max_pool_grad(attrs, routes, dy, shape):
        plane = run("MaxPool", attrs, np.zeros(shape, np.float32), winners="plane_index")[1]
        plane, dy = np.where(routes < 0, plane, routes), np.where(routes < 0, 0, dy)
        return run("MaxPoolGrad", attrs, plane, dy, winners="plane_index")

    @staticmethod
    @ms.use_backend("reference")
    def avg_pool(attrs, x):
        return run("AvgPool", attrs, x)

    @staticmethod
    @ms.use_backend("reference")
    def avg_pool_grad(attrs, dy, shape):
        return run("AvgPoolGrad", attrs, dy)


@pytest.fixture(autouse=True)
def _on_cpu():
    with ms.use_backend("cpu"):
        yield


def check_max(attrs, dtype=np.float32, forms=("offsets",)):
    rng = np.random.default_rng(0)
    for data in (cases.ties, cases.zeros, cases.few_non_finite):
        x = data(rng, attrs["input_shape"]).astype(dtype)
        check_max_pool(attrs, x, rng, forms, second_order=False, oracle=Reference)


def check_avg(attrs, dtype=np.float32):
    check_avg_pool(attrs, dtype, np.random.default_rng(0), cases.few_non_finite, Reference)


LARGE_MAX = [
    problem((131, 77), 3, 2, 1, batch=1, channels=5),
    problem((41, 30), 6, 4, 1, batch=5, channels=7, ceil_mode=True, clamp=(-1, 1)),
    *(
        pytest.param(attrs, marks=slow)
        for attrs in (
            problem((21, 45), 3, 2, 1, batch=1, channels=70, last=True),
            problem((5, 5), 3, 1, 1, batch=8, channels=40),
            problem((37, 33), 3, 2, (0, 1), channels=7, last=True),
            problem((9001,), 3, 2, 1),
            problem((19, 40), (2, 4), (3, 3), (1, 2), channels=25, last=True),
            problem((9, 21, 23), (2, 3, 3), (1, 2, 3), 1, (2, 1, 1), channels=5, last=True),
        )
    ),
]
LARGE_AVG = [
    problem((9, 40, 47), 3, 2, 1, batch=1, ceil_mode=True),
    *(
        pytest.param(attrs, marks=slow)
        for attrs in (
            problem(
                (11, 13, 15), 3, 1, 1, batch=1, channels=33, last=True, count_include_pad=False
            ),
            problem((50, 61), 2, channels=17, last=True),
            problem((300, 45), (5, 4), (3, 4), 2, last=True),
        )
    ),
]


@pytest.mark.parametrize("attrs", LARGE_MAX)
def test_max_pooling_over_many_tiles(attrs):
    check_max(attrs, forms=("offsets", "plane_index"))


@pytest.mark.parametrize("attrs", LARGE_AVG)
def test_average_pooling_over_many_tiles(attrs):
    check_avg(attrs)


@slow
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_floats_over_many_tiles(dtype):
    check_max(LARGE_MAX[0], dtype)
    check_avg(LARGE_AVG[0], dtype)


@slow
def test_gradients_written_past_the_cache(monkeypatch):
    monkeypatch.setattr(pooling_plan, "STREAMED_FROM", 0)
    strips, scatter = problem((130, 80), 3, 2, 1), problem((130, 80), 6, 4, 1)
    for attrs in (strips, scatter):
        _, max_grad, _, avg_grad = plans_of(attrs, 32)
        assert max_grad.defines["STREAM"] and avg_grad.defines["STREAM"]
        check_max(attrs)
    check_avg(strips)


def test_random_windows_over_many_tiles(monkeypatch):
    monkeypatch.setattr(pooling_plan, "SPECIAL_FROM", math.inf)  # Or each window costs a compile.
    monkeypatch.setattr(pooling_plan, "COMMON_FROM", math.inf)
    rng = np.random.default_rng(0)
    for _ in range(12):
        attrs = cases.random_problem(rng, (1500, 70, 16), (1, 3, 17), (12, 6, 3))
        check_max(attrs)
        check_avg(attrs)


@pytest.mark.parametrize("last", [False, True])
def test_a_wrong_index_is_found_in_any_lane(last):
    attrs = problem((5, 37), 3, 2, 1, channels=18, last=last)
    x = np.zeros(attrs["input_shape"], np.float32)
    y, right = run("MaxPool", attrs, x, winners="plane_index")  # Each window's first real cell.
    rng = np.random.default_rng(0)
    for step in (-1, 3, -37, 3 * 37, 2**22, 2**32, -(2**63)):
        for place in (0, right.size - 1, *rng.integers(right.size, size=20)):
            indices = right.copy()
            indices.flat[place] += step
            with pytest.raises(ValueError, match="argmax"):
                run("MaxPoolGrad", attrs, indices, y, winners="plane_index")


def test_results_do_not_depend_on_the_cores():
    rng, (maximum, *_), (average, *_) = np.random.default_rng(0), LARGE_MAX, LARGE_AVG
    x, volume = (rng.standard_normal(a["input_shape"], np.float32) for a in (maximum, average))

    def results(mask):
        with ms.use_cores(mask):
            y, offsets = run("MaxPool", maximum, x, winners="offsets")
            means = run("AvgPool", average, volume)
            dx = run("MaxPoolGrad", maximum, offsets, y, winners="offsets")
            return [
                a.tobytes() for a in (y, offsets, dx, means, run("AvgPoolGrad", average, means))
            ]

    assert results(1) == results(2**64 - 1) == results(2**64 - 1)


def plans_of(attrs, vector_bytes, kinds=("max", "avg")):
    window = pool_window(OpSpec("MaxPool", attrs), attrs["input_shape"])
    planner = pooling_plan.Planner(window, ms.float32, vector_bytes)
    if "max" in kinds:
        yield from (planner.forward(average=False), planner.max_grad())
    if "avg" in kinds:
        yield from (planner.forward(average=True), planner.avg_grad())


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_the_property_tests_reach_every_variant(vector_bytes):
    reached = {
        plan.variant.partition("_strips")[0] + "_strips" * ("_strips" in plan.variant)
        for kind, shapes in (("max", MAX_SHAPES), ("avg", AVG_SHAPES))
        for attrs in shapes.values()
        for plan in plans_of(attrs, vector_bytes, [kind])
    }
    assert reached == {
        *(f"max_pool_{name}" for name in ("strips", "rows", "pixels", "runs")),
        *(f"max_pool_grad_{name}" for name in ("strips", "scatter", "scatter_checked")),
        *(f"avg_pool_{name}" for name in ("rows", "pixels", "runs")),
        *(f"avg_pool_grad_{name}" for name in ("rows", "blocks", "cells")),
    }


@pytest.mark.parametrize("vector_bytes", [32, 64])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("channels", "size", "kernel", "stride", "pad"),
    [
        (64, (112, 112), 3, 2, 1),
        (256, (28, 28), 3, 1, 1),
        (2, (512, 512), 6, 4, 1),
        (1, (1001, 999), 2, 2, 0),
        (32, (16, 32, 32), 3, 1, 1),
        (2048, (4, 7, 7), (4, 7, 7), 1, 0),
        (3, (200_000,), 5, 3, 2),
    ],
)
def test_one_sample_has_work_for_64_cores(channels, size, kernel, stride, pad, last, vector_bytes):
    attrs = problem(size, kernel, stride, pad, batch=1, channels=channels, last=last)
    for plan in plans_of(attrs, vector_bytes):
        assert plan.chunks >= 64, plan


@pytest.mark.parametrize("last", [False, True])
def test_scratch_is_bounded_however_large_the_problem(last):
    rng = np.random.default_rng(0)
    for _ in range(300):
        size = tuple(int(2 ** rng.uniform(0, 30 / rank)) for rank in [rng.integers(1, 4)] * 3)
        size = size[: rng.integers(1, 4)] if math.prod(size) < 2**31 else size[:1]
        kernel, stride = (tuple(int(n ** rng.random()) for n in size) for _ in range(2))
        channels, batch = int(2 ** rng.uniform(0, 20)), int(2 ** rng.uniform(0, 12))
        pad = tuple(k // 2 for k in kernel)
        attrs = problem(size, kernel, stride, pad, batch=batch, channels=channels, last=last)
        for plan in plans_of(attrs, 64):
            assert plan.scratch <= pooling_plan.MOST_SCRATCH, plan


def test_kernels_are_not_compiled_by_shape():
    def sources(batch, channels, size):
        attrs = problem(size, 3, 2, 1, batch=batch, channels=channels)
        return [(plan.file, plan.defines) for plan in plans_of(attrs, 32)]

    assert sources(2, 64, (112, 112)) == sources(3, 17, (61, 47)) == sources(1, 1, (999, 300))
