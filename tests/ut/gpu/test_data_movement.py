"""Pad, Gather and the windows on the shapes that reach each path of their CUDA kernels."""

import itertools

import numpy as np
import pytest

import msops as ms
from msops.common import dtype as mstype
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.kernels.backend import use_backend
from msops.kernels.gpu.movement import gather, pad
from msops.runtime import dispatch

SIZES = ["bool", "bfloat16", "float32", "int64", "complex128"]


@pytest.fixture(params=["int32", "int64"])
def call(request, cuda, monkeypatch):
    """Runs an operator with 32-bit offsets, and with the 64-bit ones that huge tensors get."""
    if request.param == "int64":
        for module in (gather, pad):
            monkeypatch.setattr(module, "index_type", lambda *counts: mstype.int64)

    def call(name, *arrays, **attrs):
        op = OpSpec(name, {**attrs, "offsets": request.param})  # Apart in the cache of kernels.
        with use_backend(cuda):
            return dispatch.call(op, *map(Tensor, arrays)).asnumpy()

    return call


def random(rng, shape, dtype):
    values = rng.integers(-4, 5, shape) + 1j * rng.integers(-4, 5, shape)
    return np.asarray(values if "complex" in dtype else values.real.astype(int)).astype(dtype)


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", SIZES)
def test_pad(call, dtype):
    rng = np.random.default_rng(0)
    for _ in range(25):
        shape = tuple(rng.choice([0, 1, 2, 3, 4, 8], rng.integers(1, 5)).tolist())
        paddings = rng.choice([0, 0, 0, 1, 2, 4], (len(shape), 2)).tolist()
        x = random(rng, shape, dtype)
        expected = np.full([n + sum(pair) for n, pair in zip(shape, paddings, strict=True)], 7)
        expected = expected.astype(dtype)
        expected[tuple(slice(a, a + n) for n, (a, _) in zip(shape, paddings, strict=True))] = x
        assert_same(call("Pad", x, paddings=paddings, value=7), expected)
    assert_same(call("Pad", np.ones((), dtype), paddings=()), np.ones((), dtype))


@pytest.mark.parametrize("dtype", [*SIZES, "int8", "complex64"])
def test_gather_and_its_gradient(call, dtype):
    rng = np.random.default_rng(1)
    for _ in range(12):
        batch, outer, size, inner = rng.choice([1, 2, 3, 4], 4).tolist()
        picks = int(rng.integers(0, 7))
        x = random(rng, (batch, outer, size, inner), dtype)
        dy = random(rng, (batch, outer, picks, inner), dtype)
        indices = rng.integers(-size, size, (batch, picks), np.int32)
        y, dx = np.empty_like(dy), np.zeros_like(x)
        for b, j in np.ndindex(indices.shape):
            y[b, :, j] = x[b, :, indices[b, j]]
            dx[b, :, indices[b, j]] += dy[b, :, j]
        assert_same(call("Gather", x, indices, axis=2, batch_dims=1), y)
        if dtype != "bool":
            attrs = {"axis": 2, "batch_dims": 1, "input_shape": x.shape}
            assert_same(call("GatherGrad", dy, indices, **attrs), dx)


@pytest.mark.parametrize("dtype", ["float16", "complex128"])
def test_gather_d_and_its_gradient(call, dtype):
    rng = np.random.default_rng(2)
    for rank, _ in itertools.product([1, 2, 4], range(4)):
        shape, dim = rng.integers(1, 5, rank), int(rng.integers(rank))
        picked = [rng.integers(7) if i == dim else rng.integers(n) + 1 for i, n in enumerate(shape)]
        x, dy = random(rng, shape, dtype), random(rng, picked, dtype)
        index = rng.integers(-shape[dim], shape[dim], picked)
        y, dx = np.empty_like(dy), np.zeros_like(x)
        for at in np.ndindex(index.shape):
            source = (*at[:dim], index[at], *at[dim + 1 :])
            y[at] = x[source]
            dx[source] += dy[at]
        assert_same(call("GatherD", x, index, dim=dim), y)
        assert_same(call("GatherDGradV2", dy, index, dim=dim, input_shape=x.shape), dx)


@pytest.mark.parametrize("count", [511, 512, 513, 1024, 2600])
def test_repeated_indices_add_in_the_order_given(call, count):
    rng = np.random.default_rng(count)
    indices = rng.integers(-11, 11, count)
    dy = rng.standard_normal(count) * 10.0 ** rng.integers(-8, 8, count)
    dx = np.zeros(11)
    for index, value in zip(indices, dy, strict=True):
        dx[index] += value
    assert_same(call("GatherGrad", dy, indices, axis=0, batch_dims=0, input_shape=(11,)), dx)


@pytest.mark.parametrize("bad", [5, -6, 2**32 + 1, -(2**63)])
def test_the_first_bad_index_is_named(call, bad):
    indices = np.zeros(700, np.int64)
    indices[[300, 600]] = bad, 99
    x, dy, shape = np.ones(5, np.float32), np.ones(700, np.float32), {"input_shape": (5,)}
    for name, data, attrs in [
        ("Gather", x, {"axis": 0, "batch_dims": 0}),
        ("GatherGrad", dy, {"axis": 0, "batch_dims": 0, **shape}),
        ("GatherD", x, {"dim": 0}),
        ("GatherDGradV2", dy, {"dim": 0, **shape}),
    ]:
        with pytest.raises(RuntimeError, match=rf"in the range \[-5, 5\), but got {bad}\."):
            call(name, data, indices, **attrs)


@pytest.mark.parametrize("length", [1, 2, 9, 300])
def test_windows(cuda, length):
    for name, expected in [
        ("BartlettWindow", np.bartlett(length)),
        ("BlackmanWindow", np.blackman(length)),
        ("HammingWindow", np.hamming(length)),
    ]:
        attrs = {"periodic": False, "max_length": 999, "alpha": 0.54, "beta": 0.46}
        with use_backend(cuda):
            y = dispatch.call(OpSpec(name, {**attrs, "dtype": ms.float64}), Tensor(length))
        np.testing.assert_allclose(y.asnumpy(), expected, rtol=0, atol=1e-15)
