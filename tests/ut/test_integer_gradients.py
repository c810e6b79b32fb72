"""The expected values are MindSpore 2.10's."""

import numpy as np
import pytest

import msops as ms
from msops import Tensor, nn, ops


def ints(*values):
    return Tensor(values, ms.int32)


@pytest.mark.parametrize(
    ("function", "x", "seed", "expected"),
    [
        (nn.Pad(((2, 0),)), ints(1, 2), ints(3, 4, 8, 9), [8, 9]),
        (lambda x: x * x, ints(1, 2), ints(5, 6), [10, 24]),
        (lambda x: ops.gather(x, ints(1, 1), 0), ints(1, 2), ints(5, 6), [0, 11]),
        (lambda x: x.astype(ms.int32), Tensor([1.0, 2.0]), ints(5, 6), [5, 6]),
        (lambda x: x.astype(ms.float32), ints(1, 2), Tensor([1.5, 2.5]), [1, 2]),
        (lambda x: x.reshape(2), Tensor([True, False]), Tensor([False, True]), [False, True]),
        (lambda x: ops.argmax(x, 1), Tensor([[1.0, 2.0]]), Tensor([5]), [[0, 0]]),
    ],
)
def test_a_seed_passes_back(mode, function, x, seed, expected):
    gradient = ops.GradOperation(sens_param=True)(function)(x, seed)
    assert (gradient.tolist(), gradient.dtype) == (expected, x.dtype)


def test_the_default_seed_passes_back_to_an_integer_input(mode):
    assert ms.grad(lambda x: x.reshape(2, 1))(ints(1, 2)).tolist() == [1, 1]
    assert ms.grad(lambda x: x.astype(ms.float32) * 2.5)(ints(1, 2)).tolist() == [2, 2]


def test_indices_get_zeros_beside_an_integer_gradient(mode):
    gradients = ops.GradOperation(get_all=True, sens_param=True)(lambda x, i: ops.gather(x, i, 0))
    of_x, of_index = gradients(ints(1, 2), Tensor([1, 1]), ints(5, 6))
    assert (of_x.tolist(), of_index.tolist()) == ([0, 11], [0, 0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.gather_elements(x, 1, ints([2, 2, 0], [1, 0, 1])),
        lambda x: ops.cat([x, x[::-1, 1:]], 1).transpose(),
        lambda x: (x[0] + x - 3 * x).sum(0),
        lambda x: ops.where(x > 2, x, -x),
        lambda x: ops.pad(x, (1, 2))[:, ::2],
    ],
)
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integers_give_what_whole_floats_do(function, dtype):
    x = np.arange(6).reshape(2, 3)
    shape = function(Tensor(x)).shape
    seed, slope = (
        np.random.default_rng(0).integers(-5, 6, shape),
        ops.GradOperation(sens_param=True),
    )
    expected = slope(function)(Tensor(x, ms.float64), Tensor(seed, ms.float64))
    assert (
        slope(function)(Tensor(x.astype(dtype)), seed.astype(dtype)).tolist() == expected.tolist()
    )
