import math

import numpy as np
import pytest

import msops as ms
from msops.common import initializer as init
from msops.common.errors import UnsupportedError

SHAPE = (200, 50, 3, 3)  # fan_in 450, fan_out 1800


@pytest.mark.parametrize(
    ("given", "sigma", "is_uniform"),
    [
        ("normal", 0.01, False),
        ("uniform", 0.07 / math.sqrt(3), True),
        ("TruncatedNormal", 0.01, False),
        ("xavier_uniform", math.sqrt(2 / 2250), True),
        (init.XavierNormal(gain=3), 3 * math.sqrt(2 / 2250), False),
        ("he_normal", math.sqrt(2 / 450), False),
        (init.HeNormal(mode="fan_out", nonlinearity="tanh"), 5 / 3 / math.sqrt(1800), False),
        (init.HeUniform(math.sqrt(5)), 1 / math.sqrt(3 * 450), True),
    ],
)
def test_distributions(given, sigma, is_uniform):
    ms.set_seed(0)
    values = init.initializer(given, SHAPE).asnumpy()
    assert values.std() == pytest.approx(sigma, rel=0.01)
    assert abs(values.mean()) < 0.02 * sigma
    assert (abs(values).max() < 1.74 * sigma) == is_uniform


def test_truncated_normal_fills_an_interval_in_a_tail():
    ms.set_seed(0)
    values = init.initializer(init.TruncatedNormal(1.0, a=3.0, b=4.0), 20_000).asnumpy()
    grid = np.linspace(3, 4, 10_001)
    assert 3 <= values.min() <= values.max() <= 4
    assert values.mean() == pytest.approx(
        np.average(grid, weights=np.exp(-(grid**2) / 2)), abs=5e-3
    )


def test_a_seed_repeats_the_whole_sequence():
    def two():
        ms.set_seed(3)
        return [init.initializer("normal", 4).tolist() for _ in range(2)]

    first, second = two()
    assert first != second
    assert two() == [first, second]


def test_constants_and_tensors():
    assert init.initializer(2.5, [2], ms.bfloat16).tolist() == [2.5, 2.5]
    assert init.initializer("identity", (2, 3)).tolist() == [[1, 0, 0], [0, 1, 0]]
    assert init.initializer(init.One(), (), ms.int32).item() == 1
    x = ms.Tensor([1.0])
    assert init.initializer(x, 1) is x


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("nothing", 2), ValueError, "'init' must be one of"),
        (("orthogonal", 2), UnsupportedError, "orthogonal"),
        (([1.0], 1), TypeError, "an Initializer"),
        (("ones", (2, 0)), ValueError, "'shape' must be a positive int"),
        (("he_normal", 4), ValueError, "rank 2 or more"),
        ((ms.Tensor([1.0]), 2), ValueError, r"shape \(2,\)"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        init.initializer(*arguments)
