"""Seeded random programs and their gradients agree with the passes on and off."""

import random

import numpy as np
import pytest

import msops as ms
from msops import Tensor, ops
from msops.common.tree import leaves
from msops.runtime.graph.passes.driver import without_passes
from msops.testing.compare import require_close

UNARY = [
    ops.neg, ops.abs, ops.square, ops.tanh, ops.sigmoid, ops.relu, ops.sin, ops.cos, ops.erf,
    lambda x: (-x.abs()).exp(), lambda x: (x.abs() + 0.5).log(), lambda x: (x.square() + 1).sqrt(),
    lambda x: x**3, lambda x: 0.3 * x + 0.1, lambda x: ops.clamp(x, -0.5, 0.75),
]  # fmt: skip
BINARY = [
    ops.add, ops.sub, ops.mul, ops.maximum, ops.minimum, lambda x, y: x / (y.abs() + 1),
    lambda x, y: ops.select(x > y, x, 2 * y), lambda x, y: x * y + x,
]  # fmt: skip
# These jump, so they are compared only where the bits are the same.
ABRUPT = [
    lambda x, y: x % (y.abs() + 1),
    lambda x, y: x + (y * 3).astype(ms.int32).astype(x.dtype),
    lambda x, y: x.astype(ms.float16).astype(x.dtype) * y,
    lambda x, y: x * ((x < 0) | ~(y >= 0.2)),
]
SMOOTH = [ops.tanh, ops.sigmoid, ops.sin, lambda x: x * x.sigmoid(), lambda x: 0.5 * x + 0.1]
IMAGE = (2, 8, 5, 6)


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, slow))]


def tensors(seed, dtype, *shapes):
    rng = np.random.default_rng(seed)
    return [Tensor(rng.standard_normal(shape), dtype) for shape in shapes]


def chain(seed):
    def fn(*inputs):
        pick, values = random.Random(seed), list(inputs)
        for _ in range(12):
            first, second = pick.choice(values[-3:]), pick.choice(values)
            rule = pick.choice(UNARY + BINARY + ABRUPT)
            values.append(rule(first) if rule in UNARY else rule(first, second))
        return values[-1] + inputs[0], pick.choice(values)

    return fn


def network(seed):
    def fn(x, weight, filters, vector, matrix):
        pick, values = random.Random(seed), [x]
        layers = [
            lambda y, _: ops.conv2d(y, weight * 0.1, pad_mode="same"),
            lambda y, _: ops.conv2d(y, weight[:, :, :1, :1] * 0.3, vector),
            lambda y, _: ops.conv2d(y, filters * 0.3, pad_mode="same", groups=8),
            lambda y, _: ops.conv_transpose2d(y, weight * 0.1, padding=1),
            lambda y, _: pick.choice(SMOOTH)(y),
            lambda y, z: y + z,
            lambda y, z: y * z.mean((2, 3), True).sigmoid(),
            lambda y, z: y - z.mean(1, True) + vector.reshape(8, 1, 1),
            lambda y, z: ops.concat([y, z], 1)[:, 3:11],
            lambda y, _: ops.avg_pool2d(ops.pad(y, (1, 0, 0, 1)), 2, 1),
            lambda y, _: ops.softmax(y, pick.randrange(4)),
            lambda y, _: (y @ matrix.T * 0.3).tanh(),
            lambda y, _: y.transpose(0, 2, 3, 1).sin().transpose(0, 3, 1, 2),
        ]
        for _ in range(9):
            layer = pick.choice(layers[:4] if pick.random() < 0.25 else layers)
            values.append(layer(values[-1], pick.choice(values)))
        return values[-1], values[-3].sum((2, 3))

    return fn


def on_and_off(fn, inputs):
    def with_gradients(*inputs):
        return fn(*inputs), ms.grad(fn, tuple(range(len(inputs))))(*inputs)

    def run():
        return [y.asnumpy() for y in leaves(ms.jit(with_gradients, fullgraph=True)(*inputs))]

    with without_passes():
        plain = run()
    return run(), plain


@pytest.mark.parametrize("seed", seeds(3, 24))
@pytest.mark.parametrize("backend", ["cpu", "cuda-sim"])
def test_elementwise_chains_give_the_same_bits(backend, seed):
    dtype = ms.float64 if seed % 3 == 2 else ms.float32
    inputs = tensors(seed, dtype, (3, 5, 19), (3, 5, 19), (5, 1), (19,), ())
    with ms.use_backend(backend):
        for fused, plain in zip(*on_and_off(chain(seed), inputs), strict=True):
            assert fused.tobytes() == plain.tobytes()


@pytest.mark.parametrize(
    ("backend", "seed"),
    [
        *(("cpu", seed) for seed in range(4)),
        *(pytest.param("cpu", seed, marks=pytest.mark.slow) for seed in range(4, 30)),
        *(pytest.param("cuda-sim", seed, marks=pytest.mark.slow) for seed in range(3)),
    ],
)
def test_networks_agree_within_the_checkers_tolerance(backend, seed):
    inputs = tensors(seed, ms.float32, IMAGE, (8, 8, 3, 3), (8, 1, 3, 3), (8,), (6, 6))
    with ms.use_backend("reference"):
        exact = on_and_off(network(seed), [x.astype(ms.float64) for x in inputs])[1]
    with ms.use_backend(backend):
        results = on_and_off(network(seed), inputs)
    greatest = max(np.abs(y).max() for y in exact)
    for ours, plain, true in zip(*results, exact, strict=True):
        if np.abs(true).max() < 1e-15 * greatest:  # It cancels, so both are only rounding.
            assert np.abs(ours).max() < np.finfo(np.float32).eps * greatest
        else:
            require_close([ours], [plain], "The passes change it", "no pass")


@pytest.mark.parametrize("dtype", [ms.float16, ms.bfloat16])
@pytest.mark.parametrize("backend", ["cpu", "cuda-sim"])
def test_a_half_chain_rounds_once_but_a_cast_always_does(backend, dtype):
    x, y = tensors(0, dtype, (100,), (100,))
    wide_x, wide_y = (each.asnumpy().astype(np.float32) for each in (x, y))

    def rounded(array):
        return array.astype(dtype.numpy).astype(np.float32)

    @ms.jit
    def fn(x, y):
        wide = x.astype(ms.float32) * y.astype(ms.float32)
        return (x * y + x) * y, wide.astype(dtype).astype(ms.float32) - wide

    with ms.use_backend(backend):
        once, error = fn(x, y)
    assert once.astype(ms.float32).tolist() == rounded((wide_x * wide_y + wide_x) * wide_y).tolist()
    assert error.tolist() == (rounded(wide_x * wide_y) - wide_x * wide_y).tolist()
