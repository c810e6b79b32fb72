"""Optimizers against plain loops of their formulas in float64."""

import numpy as np
import pytest

import msops as ms
from msops import nn

RANDOM = np.random.default_rng(0)
START = RANDOM.normal(size=(3, 7))
GRADIENTS = RANDOM.normal(size=(4, 3, 7))
RATES = [0.5, 0.25, 0.125, 0.375]


def descent(rates, momentum=0.0, dampening=0.0, nesterov=False, decay=0.0, scale=1.0):
    w, v = START, None
    for rate, g in zip(rates, GRADIENTS, strict=True):
        g = g / scale + decay * w
        v = g if v is None else momentum * v + (1 - dampening) * g
        w = w - rate * (g + momentum * v if nesterov else v)
    return w


def adam(rates, beta1=0.9, beta2=0.999, eps=1e-8, nesterov=False, decay=0.0):
    w, m, v = START, 0, 0
    for t, (rate, g) in enumerate(zip(rates, GRADIENTS, strict=True), 1):
        g = g + decay * w
        m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
        ahead = beta1 * m + (1 - beta1) * g if nesterov else m
        w = w - rate * np.sqrt(1 - beta2**t) / (1 - beta1**t) * ahead / (np.sqrt(v) + eps)
    return w


CASES = {
    "sgd": (lambda p: nn.SGD(p, 0.5, weight_decay=0.1), descent([0.5] * 4, decay=0.1)),
    "dampened": (lambda p: nn.SGD(p, RATES, 0.75, 0.25), descent(RATES, 0.75, 0.25)),
    "momentum": (
        lambda p: nn.Momentum(p, 0.5, 0.75, 0.1, loss_scale=8.0, use_nesterov=True),
        descent([0.5] * 4, 0.75, nesterov=True, decay=0.1, scale=8),
    ),
    "adam": (lambda p: nn.Adam(p, RATES), adam(RATES)),
    "nadam": (
        lambda p: nn.Adam(p, 0.5, 0.8, 0.9, 0.01, use_nesterov=True, weight_decay=0.1),
        adam([0.5] * 4, 0.8, 0.9, 0.01, nesterov=True, decay=0.1),
    ),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(ms.float32, 2e-6), (ms.float64, 1e-13)])
@pytest.mark.parametrize("case", CASES)
def test_steps(backend, mode, case, dtype, tolerance):
    make, expected = CASES[case]
    w = ms.Parameter(ms.Tensor(START, dtype), name="w")
    optimizer = make([w])
    for g in GRADIENTS:
        optimizer((ms.Tensor(g, dtype),))
    np.testing.assert_allclose(w.asnumpy(), expected, atol=tolerance, rtol=0)
    assert optimizer.global_step.item() == 4


def test_adam_remembers_gradients_whose_squares_underflow_in_float16(backend):
    w = ms.Parameter(ms.Tensor([0.0], ms.float16), name="w")
    optimizer = nn.Adam([w], 2**-4, eps=1e-12)
    for _ in range(8):
        optimizer((ms.Tensor([1e-4], ms.float16),))
    assert w.item() == -0.5


def test_groups_and_a_changed_rate(mode):
    a, b, gamma = (ms.Parameter([1.0], name=name) for name in ("a", "b", "bn.gamma"))
    grouped = nn.SGD([{"params": [a], "lr": 0.25, "weight_decay": 1.0}, {"params": [b]}], 0.5)
    ones = (ms.Tensor([1.0]),) * 2
    grouped(ones)
    grouped.learning_rate.set_data(2.0)
    grouped(ones)
    assert (a.item(), b.item()) == (0.125, -1.5)
    nn.SGD([gamma], 0.5, weight_decay=1.0)(ones[:1])
    assert gamma.item() == 0.5


def test_a_refused_gradient_changes_nothing(mode):
    a, b = ms.Parameter([1.0], name="a"), ms.Parameter([1.0], name="b")
    optimizer = nn.Adam([a, b])
    with pytest.raises(ValueError, match=r"'Adam', the 'gradient' must be of shape \(1,\)"):
        optimizer((ms.Tensor([1.0]), ms.Tensor([1.0, 2.0])))
    with pytest.raises(ValueError, match="one for each of the 2 Parameters"):
        optimizer((ms.Tensor([1.0]),))
    assert (a.item(), optimizer.global_step.item()) == (1.0, 0)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda p: nn.SGD([]), ValueError, "one or more Parameters"),
        (lambda p: nn.SGD(p * 2), ValueError, "each listed once"),
        (lambda p: nn.SGD([ms.Tensor([1.0])]), TypeError, "'params'"),
        (lambda p: nn.SGD(p, -0.1), ValueError, "'learning_rate'"),
        (lambda p: nn.SGD(p, nesterov=True), ValueError, "'nesterov'"),
        (lambda p: nn.SGD([{"params": p, "rate": 1}]), KeyError, "rate"),
        (lambda p: nn.Momentum(p, 0.1, "0.9"), TypeError, "'momentum'"),
        (lambda p: nn.Adam(p, beta1=1.0), ValueError, "'beta1'"),
        (lambda p: nn.Adam(p, eps=0.0), ValueError, "'eps'"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make([ms.Parameter([1.0], name="w")])
