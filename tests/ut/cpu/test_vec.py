"""The vector header against NumPy, for each target that this machine can run."""

import platform
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from msops.kernels.cpu import library, toolchain

PROBE = Path(__file__).with_name("vec_probe.cpp")
COMPILERS = [
    pytest.param(None, id="default"),
    pytest.param("clang++", marks=pytest.mark.slow),
]


def make_toolchain(compiler, target):
    if compiler and not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    command = (compiler,) if compiler else toolchain.find_compiler()
    native = toolchain.make_toolchain(command, "native")
    if target in ("avx2", "avx512") and not native.has(target):
        pytest.skip(f"this processor lacks {target}")
    return toolchain.make_toolchain(command, target)


@pytest.fixture(scope="module", params=COMPILERS)
def compiler(request):
    return request.param


@pytest.fixture(scope="module", params=toolchain.TARGETS)
def probe(request, compiler):
    tools = make_toolchain(compiler, request.param)
    library._runtime()  # The pool is shared, so it keeps the process's own target.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "get_toolchain", lambda: tools)
        loaded = library.Library(PROBE, {}, ())

    def run(name, x, *outputs):
        launch = loaded.launcher(name, np.int64(x.size).tobytes())
        assert launch([x], None, outputs, None) == 0

    return run, tools.vector_bytes


def check_copy(run, x, dtype):
    outputs = [np.zeros(x.size, dtype) for _ in range(3)]
    run(f"{x.dtype.name}_to_{np.dtype(dtype).name}", x, *outputs)
    with np.errstate(all="ignore"):
        expected = x.astype(dtype)
        numbers = expected == expected
        for output in outputs:
            assert output[numbers].tobytes() == expected[numbers].tobytes()
            assert (output != output)[~numbers].all()


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_every_half_widens_exactly(probe, half):
    check_copy(probe[0], np.arange(1 << 16, dtype=np.uint16).view(half), np.float32)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_narrowing_rounds_to_nearest_even(probe, half):
    # Every tie of either type, with its two neighbours.
    ties = np.arange(1 << 20, dtype=np.uint32) << 12
    check_copy(probe[0], np.concatenate([ties - 1, ties, ties + 1]).view(np.float32), half)


@pytest.mark.parametrize("dtype", [np.float64, np.int8])
def test_partial_loads_and_stores(probe, dtype):
    check_copy(probe[0], (np.arange(4096) % 100 + 10).astype(dtype), dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lane_operations(probe, dtype):
    run, vector_bytes = probe
    n = vector_bytes // np.dtype(dtype).itemsize
    x = np.random.default_rng(0).permutation(n * n).reshape(n, n).astype(dtype)
    transposed, results = np.empty_like(x), np.empty((9, n), dtype)
    run(f"lanes_{x.dtype.name}", x, transposed, results)
    a, b, both, zipped = x[0], x[1], x[:2].ravel(), x[:2].T.ravel()
    expected = [
        both[1::2], both[1 : n + 1], zipped[:n], zipped[n:], a * b + a, np.sqrt(a),
        [b.sum()] * n, [b.max()] * n, [a[0]] + [-5] * (n - 1),
    ]  # fmt: skip
    np.testing.assert_array_equal(transposed, x.T)
    np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize(
    ("compiler_name", "target", "instructions"),
    [("g++", "avx512", "AVX-512"), ("clang++", "avx512", "AVX-512"),
     ("aarch64-linux-gnu-g++", "portable", "NEON")],
)  # fmt: skip
def test_the_header_compiles_for_other_processors(compiler_name, target, instructions):
    if not shutil.which(compiler_name) or platform.machine() != "x86_64":
        pytest.skip(f"needs {compiler_name} on x86-64")
    tools = toolchain.make_toolchain((compiler_name,), target)
    assert tools.instructions == instructions
    assert b"msops_kernel_lanes_float32" in tools.build(PROBE).read_bytes()
