"""Pad, Gather, GatherD, Unique and the windows beside MindSpore's."""

import numpy as np
import pytest

from tests.mindspore.harness import (
    assert_same_error,
    assert_same_gradients,
    assert_same_signature,
    assert_same_values,
    each,
    floats,
    function,
    new,
)

pytestmark = pytest.mark.mindspore

X = floats(2, 3, 4)
INDICES = np.array([[2, 0, 2], [1, 1, 0]], np.int32)
PICKS = np.arange(16).reshape(2, 2, 4) % 3


def length(value):
    return np.array(value, np.int32)


DIFFERENTIABLE = [
    (new("ops.Pad", ((0, 1), (2, 0), (1, 1))), X),
    (function("pad", (1, 2)), X),
    (function("pad", (1, 0, 0, 2), "constant", 1.5), X),
    (new("ops.Gather"), X, INDICES, 1),
    (new("ops.Gather"), X, INDICES.astype(np.int64), -1),
    (new("ops.Gather", 1), X, INDICES, 2),
    (function("gather", 1, 1), X, INDICES),
    (new("ops.GatherD"), X, 1, PICKS),
]
OTHERS = [
    (new("ops.Gather"), X, -INDICES, 1),
    (new("ops.Unique"), np.array([5, 1, 5, 2, 1], np.int32)),
    (function("unique"), np.array([5.0, 1, 5, 2, 1], np.float32)),
    *(
        (make(name, periodic), length(n))
        for make, name in [
            (new, "ops.BartlettWindow"),
            (new, "ops.BlackmanWindow"),
            (function, "bartlett_window"),
            (function, "blackman_window"),
        ]
        for periodic, n in [(True, 6), (False, 7), (True, 1)]
    ),
    (new("ops.HammingWindow"), length([6])),
    (new("ops.HammingWindow"), length([1])),
    (new("ops.HammingWindow", False, 0.6, 0.3), length([5])),
    (function("hamming_window", False, 0.6, 0.3), 5),
    (function("hann_window"), 6),
]
ERRORS = [
    (new("ops.Pad", 1), X),
    (new("ops.Pad", ((1, 1),)), X),
    (new("ops.Pad", ((0, 0), (0, 0), (1, 1, 1))), X),
    (new("ops.Pad", ((0, 0), (0, 0), (-1, 1))), X),
    (function("pad", (1, 2, 3)), X),
    (new("ops.Gather"), X, INDICES, 0),
    (new("ops.Gather"), X, INDICES, 3),
    (new("ops.Gather"), X, INDICES.astype(np.float32), 1),
    (new("ops.GatherD"), X, 1, INDICES),
    (new("ops.GatherD"), X, 1, PICKS + 3),
    (new("ops.BartlettWindow", 1), length(4)),
    (new("ops.BartlettWindow"), length(-1)),
    (new("ops.BlackmanWindow"), np.array(4, np.float32)),
    (new("ops.HammingWindow", True, "0.5"), length([4])),
    (function("hann_window"), -1),
]


@each(DIFFERENTIABLE + OTHERS)
def test_values(case):
    assert_same_values(*case)


@each(DIFFERENTIABLE)
def test_gradients(case):
    assert_same_gradients(*case)


@each(ERRORS)
def test_exception_types(case):
    assert_same_error(*case)


@pytest.mark.parametrize("path", sorted({case[0].__name__ for case in DIFFERENTIABLE + OTHERS}))
def test_signatures(path):
    assert_same_signature(path)
