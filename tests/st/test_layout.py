import numpy as np
import pytest

import msops as ms
from msops import ops
from tests.st.glue import assert_equal, case, floats, run, standard_tests
from tests.st.sliding import Net

X, MATRIX = floats(2, 3, 2), floats(2, 3)

TestLayout = standard_tests(
    [
        case("Reshape", lambda x: ops.Reshape()(x, (-1, 4)), lambda x: x.reshape(-1, 4), X),
        case("reshape by a size", lambda x: x.reshape(x.shape[0], -1), None, X),
        case(
            "Transpose", lambda x: ops.Transpose()(x, (1, -1, 0)), lambda x: x.transpose(1, 2, 0), X
        ),
        case("transposed and flat", lambda x: x.T.flatten(), None, X),
        case("swapaxes", lambda x: x.transpose(0, 1), lambda x: x.swapaxes(0, 1), X),
        case(
            "BroadcastTo",
            ops.BroadcastTo((2, -1, 3)),
            lambda x: np.broadcast_to(x, (2, 2, 3)),
            floats(2, 1),
        ),
        case("Flatten", ops.Flatten(), lambda x: x.reshape(2, 6), X),
        case("ExpandDims", lambda x: ops.ExpandDims()(x, -2), lambda x: x[:, None], MATRIX),
        case("Squeeze", ops.Squeeze((1, 2)), lambda x: x[:, 0], floats(2, 1, 3, 1)),
        case(
            "Concat",
            lambda x, y: ops.Concat()([x, y, x]),
            lambda x, y: np.concatenate([x, y, x]),
            MATRIX,
            floats(1, 3),
        ),
        case("Stack", lambda *x: ops.Stack(-1)(x), lambda *x: np.stack(x, -1), MATRIX, -MATRIX),
        case("TensorShape", ops.TensorShape(), np.shape, X),
        case("ones_like", lambda x: ops.ones_like(x) + x, lambda x: x + 1, MATRIX),
        case("full", lambda x: ops.full((2, 3), x), lambda x: np.full((2, 3), x), np.float32(2)),
        case("arange", lambda x: ops.arange(x.shape[0]), lambda x: np.arange(len(x)), X),
    ]
)


def test_creation(backend, mode):
    assert_equal(run(lambda: ops.zeros(2)), [0, 0], np.float32)
    assert_equal(run(lambda: ops.full((1, 2), 7)), [[7, 7]], np.int64)
    assert_equal(run(lambda: ops.Fill()(ms.float16, (), 0.5)), 0.5, np.float16)
    assert_equal(run(lambda: ops.arange(5, 0, -2)), [5, 3, 1], np.int64)
    assert_equal(run(lambda: ops.arange(0, 1, 0.25)), [0, 0.25, 0.5, 0.75], np.float32)


def test_an_empty_batch(backend, mode):
    x = np.zeros((0, 2, 3), np.float32)
    assert run(ops.Flatten(), x).shape == (0, 6)
    assert ms.vmap(lambda item: item.reshape(-1, 2))(ms.Tensor(x)).shape == (0, 3, 2)


def test_copies_own_their_memory():
    x = ms.Tensor(MATRIX)
    for copy in (x.copy(), x.astype(ms.float32), +x, ops.stop_gradient(x)):
        assert not np.shares_memory(copy.asnumpy(), x.asnumpy())


def test_a_tensor_may_give_a_shape():
    assert ops.reshape(X, ms.Tensor([4, 3])).shape == (4, 3)
    assert ops.zeros((ms.Tensor(2), np.int32(1))).shape == (2, 1)


def test_assign_is_repeated_at_each_call(backend, mode):
    total = ms.Parameter(ops.zeros(2))
    net = Net(lambda x: ops.depend(x, ops.assign(total, total + x)))
    for _ in range(3):
        net(ms.Tensor([1, 2]))
    assert_equal(total, [3, 6], np.float32)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: ops.reshape(X, (5, -1)), ValueError, "'Reshape'.*12 elements"),
        (lambda: ops.reshape(X, (-1, -1)), ValueError, "one -1"),
        (lambda: ops.reshape(X, (2.0, 6)), TypeError, "'shape'"),
        (lambda: ops.transpose(X, (0, 1)), ValueError, "3 axes"),
        (lambda: ops.transpose(X, (0, 1, -2)), ValueError, "repeated"),
        (lambda: ops.broadcast_to(MATRIX, (3, 3)), ValueError, "'BroadcastTo'"),
        (lambda: ops.broadcast_to(MATRIX, (-1, 2, 3)), ValueError, "'BroadcastTo'"),
        (lambda: ops.concat([MATRIX, MATRIX.T]), ValueError, r"tensors\[1\]"),
        (lambda: ops.concat([]), ValueError, "at least one"),
        (lambda: ops.stack([MATRIX, MATRIX > 0]), TypeError, "'Stack'"),
        (lambda: ops.zeros((2, -1)), ValueError, "negative"),
        (lambda: ops.zeros((1 << 30, 1 << 30)), MemoryError, "bytes"),
        (lambda: ops.arange(0, 3, 0), ValueError, "step"),
        (lambda: ops.assign(ms.Parameter(MATRIX), X), ValueError, "'Assign'"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
