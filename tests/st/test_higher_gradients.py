"""Gradients of gradients, and of mapped functions, against PyTorch."""

import numpy as np
import pytest

import msops as ms
from msops import nn, ops

torch = pytest.importorskip("torch")


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize("name", ["max", "min", "sum", "mean"])
def test_the_gradient_of_a_mapped_reduction_of_a_scalar(name, mode):
    x = normal(0, 4, 2)
    slope = ms.grad(ms.vmap(lambda row: getattr(row.square().sum(), name)()))(x)
    np.testing.assert_allclose(slope, 2 * x)


def test_the_gradient_of_a_sum_over_no_axis():
    x = normal(0, 3)
    slope = ms.grad(lambda x: ops.ReduceSum(skip_mode=True)(x, ()).square())(x)
    np.testing.assert_allclose(slope, 2 * x)


def penalties(function, gradient):
    """Each order's loss holds the gradients of the one before, for x, scale and bias."""
    for _ in range(3):
        yield (slopes := gradient(function))
        function = lambda *args, slopes=slopes: sum((g**2).sum() for g in slopes(*args))  # noqa: E731


@pytest.mark.parametrize(
    ("shape", "data_format"), [((5, 2), "NCHW"), ((2, 3, 2, 2), "NCHW"), ((2, 2, 3, 2), "NHWC")]
)
def test_three_derivatives_of_training_batch_norm(shape, data_format, mode):
    axis = 1 if data_format == "NCHW" else -1
    arguments = normal(0, *shape), normal(1, shape[axis]), normal(2, shape[axis])
    seed, zeros = normal(3, *shape), np.zeros(shape[axis])

    def ours(x, scale, bias):
        y = ops.batch_norm(x, zeros, zeros, scale, bias, True, data_format=data_format)
        return (y.tanh() * seed).sum()

    def theirs(x, scale, bias):
        # The definition, so that every order is plain autograd.
        x = x.movedim(axis, -1)
        variance, mean = torch.var_mean(x, tuple(range(x.ndim - 1)), correction=0)
        y = (x - mean) / (variance + 1e-5).sqrt() * scale + bias
        return (y.movedim(-1, axis).tanh() * torch.tensor(seed)).sum()

    with ms.use_backend("reference"):
        for got, wanted in zip(
            penalties(ours, lambda f: ms.grad(f, (0, 1, 2))),
            penalties(theirs, lambda f: torch.func.grad(f, (0, 1, 2))),
            strict=True,
        ):
            for a, b in zip(got(*arguments), wanted(*map(torch.tensor, arguments)), strict=True):
                np.testing.assert_allclose(a, b, 1e-8, 1e-9 * b.abs().max().item())


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float16, 2e-2)])
def test_a_gradient_penalty_trains_a_batch_norm_layer(dtype, tolerance, mode):
    x, seed = (normal(i, 4, 3, 2, 2).astype(dtype) for i in range(2))
    layer, oracle = nn.BatchNorm2d(3).set_train(), torch.nn.BatchNorm2d(3).double()
    exact = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    score = (oracle(exact) * torch.tensor(seed)).sum()
    torch.autograd.grad(score, exact, create_graph=True)[0].square().sum().backward()

    slope = ms.grad(lambda x: (layer(x) * seed).sum())
    dx, (dgamma,) = ms.grad(lambda x: slope(x).square().sum(), 0, [layer.gamma])(x)
    for got, wanted in ((dx, exact.grad), (dgamma, oracle.weight.grad)):
        np.testing.assert_allclose(got, wanted, 0, tolerance * wanted.abs().max().item())
    np.testing.assert_allclose(layer.moving_mean, oracle.running_mean, 0, tolerance)
