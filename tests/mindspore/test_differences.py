"""Each result that docs/mindspore.md lists as different: MindSpore's, then ours."""

import numpy as np
import pytest

from tests.mindspore.harness import floats, libraries

pytestmark = pytest.mark.mindspore


def both(case):
    return [case(library).asnumpy().ravel().tolist() for library in libraries()]


def pooled(*values):
    return both(lambda ms: ms.ops.MaxPool((1, 2), 2)(ms.Tensor([[[values]]], ms.float32)))


def test_nan_wins_from_any_position():
    np.testing.assert_equal(pooled(np.nan, 1, 1, np.nan), [[1, np.nan], [np.nan, np.nan]])


def test_minus_infinity_is_kept():
    assert pooled(-np.inf, -np.inf) == [[np.finfo(np.float32).min], [-np.inf]]


def test_max_pool_with_argmax_has_the_windows_of_max_pool():
    x = floats(1, 1, 5, 5)
    expected, _ = both(lambda ms: ms.ops.MaxPool(3, 2, "same")(ms.Tensor(x)))
    theirs, ours = both(lambda ms: ms.ops.MaxPoolWithArgmax(3, 2, "same")(ms.Tensor(x))[0])
    assert theirs != ours == expected


def test_same_mode_holds_on_a_short_row():
    x = np.array([[[0, 1, 2, 3]]], np.float32)
    assert both(lambda ms: ms.nn.AvgPool1d(3, 2, "same")(ms.Tensor(x))) == [[1], [1, 2.5]]


def test_a_negative_index_has_a_gradient():
    def gradient(ms):
        return ms.grad(lambda x: ms.ops.gather(x, ms.Tensor([-1]), 0))(ms.Tensor(floats(3)))

    assert both(gradient) == [[0, 0, 0], [0, 0, 1]]


def test_full_keeps_a_fraction():
    assert both(lambda ms: ms.ops.full((1,), 1.5)) == [[1], [1.5]]


def test_labels_have_a_gradient():
    def gradient(ms):
        loss, logits = ms.ops.SoftmaxCrossEntropyWithLogits(), ms.Tensor([[0.0, 0.0]])
        return ms.grad(lambda labels: loss(logits, labels)[0])(ms.Tensor([[1.0, 0.0]]))

    np.testing.assert_allclose(both(gradient), [[0, 0], [np.log(2)] * 2], rtol=1e-6)
