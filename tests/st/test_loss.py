import numpy as np
import pytest

import msops as ms
from msops import ops
from tests.st.glue import assert_near, case, floats, positive, run, standard_tests

LOGITS, CLASSES = floats(3, 4), np.array([3, 0, 1], np.int32)
WEIGHTS = positive(3, 4, seed=1) / 4  # Rows that do not sum to 1.
DENSE, Sparse = ops.SoftmaxCrossEntropyWithLogits(), ops.SparseSoftmaxCrossEntropyWithLogits


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


TestLoss = standard_tests(
    [
        case(
            "dense loss",
            lambda x, y: DENSE(x, y)[0],
            lambda x, y: -(y * np.log(softmax(x))).sum(1),
            LOGITS,
            WEIGHTS,
        ),
        case("dlogits", lambda x, y: DENSE(x, y)[1], lambda x, y: softmax(x) - y, LOGITS, WEIGHTS),
        case(
            "sparse loss",
            Sparse(),
            lambda x, y: -np.log(softmax(x))[[0, 1, 2], y].mean(),
            LOGITS,
            CLASSES,
        ),
        case(
            "is_grad", Sparse(True), lambda x, y: (softmax(x) - np.eye(4)[y]) / 3, LOGITS, CLASSES
        ),
    ]
)


def test_large_and_masked_logits(backend, mode):
    logits = np.array([[1000, 0, -np.inf]], np.float32)
    loss, dlogits = run(DENSE, logits, np.array([[0, 1, 0]], np.float32))
    assert_near(loss, [1000])
    assert_near(dlogits, [[1, -1, 0]])
    assert_near(run(Sparse(), logits, np.array([1])), 1000)


@pytest.mark.parametrize("label", [-1, 4])
def test_a_label_out_of_range(label, backend, mode):
    labels = np.array([0, label, 1], np.int32)
    with pytest.raises(RuntimeError, match=rf"'labels' must be in the range \[0, 4\).* {label}"):
        run(Sparse(), LOGITS, labels).asnumpy()
    for is_grad in (False, True):
        with pytest.raises(RuntimeError, match="in the range"):
            ms.vmap(Sparse(is_grad))(ms.Tensor(LOGITS[None]), ms.Tensor(labels[None])).asnumpy()


def test_bad_input():
    with pytest.raises(ValueError, match="'labels'"):
        DENSE(LOGITS, WEIGHTS[:2])
    with pytest.raises(TypeError, match="'labels'"):
        Sparse()(LOGITS, WEIGHTS[:, 0])
    with pytest.raises(ValueError, match="rank 2"):
        Sparse()(LOGITS[0], CLASSES)
