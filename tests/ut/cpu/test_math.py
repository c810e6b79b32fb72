"""<msops/math.h> against wider arithmetic, for each target that this machine can run."""

import functools
import math
import platform
import shutil
from pathlib import Path

import mpmath
import numpy as np
import pytest

from benchmarks import fit_math
from msops.kernels.cpu import library, toolchain

PROBE = Path(__file__).with_name("math_probe.cpp")
ULPS = {
    "exp": 1.5, "expm1": 2.5, "log": 1, "log1p": 1.5, "tanh": 3, "erf": 1.5, "sin": 2, "cos": 2,
    "pow": 1.5, "abs": 0, "floor": 0, "ceil": 0, "trunc": 0, "rint": 0, "copysign": 0,
}  # fmt: skip
EXPONENTS = [2, 3, 1, 0.5, -0.5, -1, 0, -2, 4, -3, 1.5, 1 / 3]
both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def targets():
    """The host's, then one that has no fused multiply-add on x86, then the others."""
    native = toolchain.make_toolchain(toolchain.find_compiler(), "native")
    others = ["wide", *(["avx2"] if native.has("avx2") else [])]
    return ["native", "portable", *(pytest.param(name, marks=pytest.mark.slow) for name in others)]


@pytest.fixture(scope="module", params=targets())
def run(request):
    tools = toolchain.make_toolchain(toolchain.find_compiler(), request.param)
    library._runtime()  # The pool is shared, so it keeps the process's own target.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "get_toolchain", lambda: tools)
        loaded = library.Library(PROBE, {}, ("-Wall", "-Werror"))

    def call(name, x, y):
        """The function's values, which must not depend on the vector's width."""
        size = -(-x.size // 16) * 16
        inputs, outputs = [np.resize(x, size), np.resize(y, size)], np.empty((2, size), x.dtype)
        launch = loaded.launcher(f"{name}_{x.dtype.name}", np.int64(size).tobytes())
        assert launch(inputs, None, list(outputs), None) == 0
        assert_same(*outputs)
        return outputs[0, : x.size]

    return call


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    numbers = expected == expected
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1, 1.5, 2, 2.5, 3, 1 / info.eps]
    sizes = np.array([*sizes, 1 / info.eps + 1, 2 / info.eps, info.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


@functools.cache
def sweep(dtype, count):
    """Any bits, every scale near 1, and the neighbours of each place where a method changes."""
    rng, info = np.random.default_rng(count), np.finfo(dtype)
    quarters = np.concatenate([np.arange(1, 40), rng.integers(1, 1 << 20, count // 20)])
    logs = [math.log(size) for size in (info.max, info.tiny, info.smallest_subnormal)]
    # The last two lie nearest to a multiple of pi / 2 among the doubles of their size.
    edges = [*logs, 1, 4, 6, 20, 40, 0.5**0.5, 2**0.5, 2**19, 45.553093477052, 321307.9594422229]
    edges = np.concatenate([edges, quarters * (np.pi / 2), np.arange(1, 40) * (math.log(2) / 4)])
    edges = edges.astype(dtype)
    parts = [
        rng.integers(0, 256, count * info.bits // 8, np.uint8).view(dtype),
        *(rng.uniform(-reach, reach, count) for reach in (1, 7, -1.05 * logs[2])),
        rng.choice([-1, 1], count) * 2 ** rng.uniform(-62, 24, count),
        rng.uniform(-2, 2, count // 20) * float(info.tiny),
        *(sign * (edges + step * np.spacing(edges)) for sign in (1, -1) for step in (-1, 0, 1)),
        specials(dtype),
    ]
    return rng.permutation(np.concatenate([part.astype(dtype) for part in parts]))


def exact(name, *inputs):
    """The function in a type with at least 11 more bits."""
    single = inputs[0].dtype == np.float32
    if name == "erf" and single:
        return np.array([math.erf(x) for x in inputs[0].tolist()])
    if not single and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("needs a long double that is wider than double")
    with np.errstate(all="ignore"):
        if name == "erf":
            return np.array([long_erf(x) for x in inputs[0].tolist()])
        wide = [x.astype(np.float64 if single else np.longdouble) for x in inputs]
        return getattr(np, "power" if name == "pow" else name)(*wide)


def long_erf(x):
    if not 0 < abs(x) < 7:
        return np.longdouble(math.erf(x))
    with mpmath.workprec(80):
        return np.longdouble(str(mpmath.erf(x)))


def worst_error(actual, expected):
    """In units in the last place. NaN, infinities and signs must be right."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        rounded = expected.astype(actual.dtype)
    finite = np.isfinite(rounded)
    assert_same(actual[~finite], rounded[~finite])
    actual, expected = actual[finite], expected[finite]
    assert_same(np.signbit(actual), np.signbit(expected))
    assert not actual[expected == 0].any()
    exponent = np.frexp(np.maximum(abs(expected), info.tiny))[1] - 1 - info.nmant
    return np.ldexp(abs(actual - expected), -exponent).max()


@both_floats
@pytest.mark.parametrize("name", [name for name in ULPS if name not in ("pow", "copysign")])
@pytest.mark.parametrize("count", [10_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_errors_are_within_their_bounds(run, name, dtype, count):
    x = sweep(dtype, count // 10 if (name, dtype) == ("erf", np.float64) else count)
    assert worst_error(run(name, x, x), exact(name, x)) <= ULPS[name]


@both_floats
@pytest.mark.parametrize("name", ["pow", "copysign"])
def test_every_pair_of_special_values(run, name, dtype):
    x, y = (grid.ravel() for grid in np.meshgrid(specials(dtype), specials(dtype)))
    assert worst_error(run(name, x, y), exact(name, x, y)) <= ULPS[name]


@both_floats
def test_powers_over_the_range_of_results(run, dtype):
    x = sweep(dtype, 10_000)
    with np.errstate(all="ignore"):
        reach = 1.05 * math.log(np.finfo(dtype).smallest_subnormal) / np.log(abs(x))
        y = (np.random.default_rng(0).uniform(-1, 1, x.size) * reach).astype(dtype)
    y[::2] = np.rint(y[::2])
    assert worst_error(run("pow", x, y), exact("pow", x, y)) <= ULPS["pow"]


@both_floats
def test_a_power_does_not_depend_on_the_exponents_beside_it(run, dtype):
    x, y = np.meshgrid(sweep(dtype, 1000), np.array(EXPONENTS, dtype))
    alike = run("pow", x.ravel(), y.ravel())
    mixed = run("pow", x.T.ravel(), y.T.ravel())
    assert_same(mixed, alike.reshape(x.shape).T.ravel())
    assert worst_error(alike, exact("pow", x.ravel(), y.ravel())) <= ULPS["pow"]


@both_floats
def test_results_that_the_type_holds_are_exact(run, dtype):
    cases = [(b, e, b**e) for b in range(-300, 300) for e in range(25) if abs(b**e) <= 1 << 24]
    cases += [(2, e, 2.0**e) for e in range(-149, 128)] + [(b * b, 1.5, b**3) for b in range(200)]
    x, y, expected = np.array(cases, dtype).T
    assert_same(run("pow", x, y), expected)
    for name, x, expected in [
        ("exp", 0, 1), ("cos", 0, 1), ("sin", np.pi / 2, 1), ("tanh", 30, 1), ("tanh", np.inf, 1),
        ("erf", 6, 1), ("erf", -np.inf, -1), ("expm1", -np.inf, -1),
    ]:  # fmt: skip
        assert run(name, *np.full((2, 1), x, dtype)) == expected, name


@pytest.mark.slow
def test_the_coefficients_are_those_that_the_script_fits():
    assert fit_math.HEADER.read_text() == fit_math.header()


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["clang++", "aarch64-linux-gnu-g++"])
def test_the_header_compiles_with_other_compilers(compiler):
    if not shutil.which(compiler) or platform.machine() != "x86_64":
        pytest.skip(f"needs {compiler} on x86-64")
    tools = toolchain.make_toolchain((compiler,), "portable")
    assert b"msops_kernel_tanh_float32" in tools.build(PROBE).read_bytes()
