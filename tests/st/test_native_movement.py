"""The native kernels that only move bytes, against NumPy, on the shapes that reach each path."""

import math

import numpy as np
import pytest

import msops as ms
from msops.common.dtype import as_dtype, int64
from msops.infer.indexing import END
from msops.kernels.backend import use_backend
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.gpu.kernel import CudaKernel
from msops.kernels.gpu.movement import concat, layout
from tests.st.native_kernels import assert_identical, each_native_backend, launch, prepare, slow

pytestmark = each_native_backend
each_size = pytest.mark.parametrize(
    "dtype", ["uint8", "float32", *slow("bfloat16", "int64", "complex64", "complex128")]
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def noise(rng, shape, dtype):
    """Any bits, signalling NaNs among them."""
    dtype = as_dtype(dtype).numpy
    raw = rng.integers(0, 256, math.prod(shape) * dtype.itemsize, np.uint8)
    return raw.view(dtype).reshape(shape)


def small_shape(rng, sizes=(1, 2, 3, 4, 8, 9)):
    return tuple(rng.choice(sizes, rng.integers(1, 5)).tolist())


def check_concat(backend, rng, dtype, outer, lengths, inner):
    inputs = [noise(rng, (outer, length, inner), dtype) for length in lengths]
    assert_identical(launch(backend, "Concat", *inputs, axis=-2), np.concatenate(inputs, 1))


@each_size
def test_concat(backend, rng, dtype):
    for _ in range(30):
        lengths = rng.choice([0, 1, 2, 3, 5, 16, 33], rng.integers(1, 12))
        check_concat(backend, rng, dtype, rng.choice([0, 1, 2, 7]), lengths, rng.choice([1, 2, 4]))


def test_concat_of_many_inputs_and_of_many_tiles(backend, rng):
    check_concat(backend, rng, "float32", 3, rng.integers(0, 3, 300), 4)
    check_concat(backend, rng, "float32", 2, [0, 5000, 0, 0, 1, 4100, 130, 0], 4)
    check_concat(backend, rng, "float32", 2500, [3, 1, 8], 1)


@each_size
def test_transpose(backend, rng, dtype):
    cases = [((), ()), ((33, 70), (1, 0)), ((2, 17, 5, 9), (0, 2, 3, 1)), ((9, 2, 40), (2, 1, 0))]
    cases += [((2, 9, 10, 4), (0, 2, 1, 3)), ((2, 3, 8, 2, 9), (4, 1, 3, 0, 2))]
    cases += [((2, 3, 7, 11), (0, 2, 3, 1)), ((3, 2, 70), (2, 1, 0)), ((3, 1500), (1, 0))]
    cases += [((2, side, 19 + side), (0, 2, 1)) for side in (4, 5, 8, 15, 16, 17, 67)]
    for _ in range(25):
        shape = small_shape(rng)
        cases.append((shape, tuple(rng.permutation(len(shape)).tolist())))
    for shape, perm in cases:
        x = noise(rng, shape, dtype)
        assert_identical(launch(backend, "Transpose", x, perm=perm), x.transpose(perm))


def test_a_swap_of_the_inner_axes_goes_through_tiles(backend):
    x = np.zeros((2, 16, 5, 5), np.float32)
    assert "transpose" in prepare(backend, "Transpose", x, perm=(0, 2, 3, 1)).kernel.variant
    assert "copy" in prepare(backend, "Transpose", x, perm=(1, 0, 2, 3)).kernel.variant


@each_size
def test_broadcast_to(backend, rng, dtype):
    for _ in range(20):
        shape = small_shape(rng)
        kept = [size if rng.random() < 0.5 else 1 for size in shape]
        x = noise(rng, kept[rng.integers(2) :], dtype)
        assert_identical(launch(backend, "BroadcastTo", x, shape=shape), np.broadcast_to(x, shape))


def random_key(rng, shape):
    """As the operators take it, and as NumPy does."""
    key = []
    for size in shape:
        bounds = [END if rng.random() < 0.6 else int(rng.integers(-size, size + 1)) for _ in "ab"]
        part = (*bounds, int(rng.choice([1, 1, 1, 2, -1, -3])))
        key.append(int(rng.integers(-size, size)) if rng.random() < 0.15 else part)
    parts = [k if isinstance(k, int) else slice(*(None if b == END else b for b in k)) for k in key]
    return tuple(key), (*parts, ...)


@each_size
def test_slice_and_its_gradient(backend, rng, dtype):
    for _ in range(60):
        x = noise(rng, small_shape(rng), dtype)
        key, index = random_key(rng, x.shape)
        assert_identical(launch(backend, "Slice", x, key=key), x[index])
        dx = np.zeros_like(x)
        dx[index] = x[index]
        assert_identical(launch(backend, "SliceGrad", x[index], key=key, input_shape=x.shape), dx)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("bool", True), ("int8", -3), ("bfloat16", 1.5), ("float32", -0.0), ("int64", 2**62 + 1),
     ("complex64", 1 - 2j), ("complex128", 3j)],
)  # fmt: skip
def test_fill(backend, dtype, value):
    dtype = as_dtype(dtype)
    for shape in [(), (3,), (5, 13), (40001,)]:
        actual = launch(backend, "Fill", shape=shape, dtype=dtype, value=value)
        assert_identical(actual, np.full(shape, value, dtype.numpy))


def test_the_offsets_of_huge_tensors(backend, rng, monkeypatch):
    for module in (concat, layout):
        monkeypatch.setattr(module, "index_type", lambda *counts: int64)
    check_concat(backend, rng, "float32", 3, [1, 2, 5], 1)
    x = noise(rng, (4, 5), "float32")
    actual = launch(backend, "Slice", x, key=((END, END, -1), (1, END, 2)))
    assert_identical(actual, x[::-1, 1::2])


def test_pynative_mode_takes_views_and_compiles_no_copy(backend, monkeypatch):
    def refuse(*arguments, **options):
        raise AssertionError("A view needs no compiler.")

    prepare(backend, "Transpose", np.zeros(1), perm=(0,))
    with use_backend(backend):
        x = ms.Tensor(np.arange(11 * 13, dtype=np.float32).reshape(11, 13)) + 0
        with monkeypatch.context() as patch:
            patch.setattr(CpuKernel, "bind", refuse)
            patch.setattr(CudaKernel, "plan", refuse)
            views = [x.transpose(1, 0), x[2:, ::3], ms.ops.broadcast_to(x, (2, 11, 13))]
        assert all(np.may_share_memory(view._data, x._data) for view in views)
        # The same call can still be prepared to copy.
        copy = ms.prepare(ms.ops.Transpose(), x, (1, 0)).run()
    assert_identical(copy.asnumpy(), x.asnumpy().T)
