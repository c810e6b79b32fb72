"""The glue operators and Tensor's methods beside MindSpore's."""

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

X, MATRIX, ROW = floats(2, 3, 4), floats(3, 4), floats(4) + 0.1
POSITIVE = np.abs(MATRIX) + 0.5
INTS, CLASSES = np.array([7, -7, 3, 1], np.int32), np.array([3, 0, 1], np.int32)
ONE_HOT = np.eye(4, dtype=np.int32)[CLASSES]


def expression(text):
    """Python source over the inputs `x` and `y`, which may also use `ops`."""

    def make(library):
        return eval(f"lambda x, y=None: {text}", {"ops": library.ops})

    make.__name__ = text
    return make


DIFFERENTIABLE = [
    *((new(f"ops.{name}"), X, POSITIVE) for name in ("Add", "Sub", "Mul", "Div", "RealDiv")),
    *((function(name), MATRIX, ROW) for name in ("add", "sub", "mul", "div")),
    *((function(name), MATRIX, MATRIX[1]) for name in ("maximum", "minimum")),
    (function("pow"), POSITIVE, ROW),
    *((function(name), MATRIX) for name in ("neg", "square", "abs", "exp", "tanh", "sigmoid")),
    *((function(name), MATRIX) for name in ("relu", "softmax", "log_softmax")),
    *((function(name), POSITIVE) for name in ("sqrt", "log")),
    (function("clamp", -1.0, 1.0), MATRIX),
    (function("select"), MATRIX > 0, MATRIX, POSITIVE),
    (function("reshape", (4, -1)), X),
    (function("transpose", (2, 0, 1)), X),
    (function("broadcast_to", (2, -1, 4)), MATRIX),
    (function("flatten"), X),
    (new("ops.Flatten"), ROW),
    (function("expand_dims", -1), MATRIX),
    (new("ops.Squeeze"), floats(1, 3, 1)),
    (function("sum", (0, 2), True), X),
    (function("mean", -1), X),
    *((new(f"ops.Reduce{name}", True), X, (0, 1)) for name in ("Sum", "Mean", "Max", "Min")),
    (new("ops.MatMul", True), MATRIX, POSITIVE),
    (new("ops.BatchMatMul", False, True), X, floats(2, 5, 4)),
    (function("matmul"), X, ROW),
    (new("ops.BiasAdd"), floats(2, 3, 2, 2), floats(3)),
    # Integer labels leave out their own gradient, which MindSpore gives as zero.
    (expression("ops.SoftmaxCrossEntropyWithLogits()(x, y.astype(x.dtype))"), MATRIX, ONE_HOT),
    (expression("ops.concat([x, y], 1)"), MATRIX, POSITIVE),
    (expression("ops.stack([x, y], -1)"), MATRIX, POSITIVE),
    (expression("x[1, ::2, None, -3:]"), X),
    (expression("x[:, [2, 0, 2]]"), X),
    (expression("x.transpose(0, 1).T"), X),
    (expression("x.max(1)"), np.round(X)),
    (expression("x.sum(axis=1, keepdims=True) + x.mean(0)"), X),
]
OTHERS = [
    (new("ops.SparseSoftmaxCrossEntropyWithLogits"), MATRIX, CLASSES),
    (new("ops.SparseSoftmaxCrossEntropyWithLogits", True), MATRIX, CLASSES),
    (new("ops.Argmax"), X),
    (function("argmax", 1, True), X),
    (new("ops.TensorShape"), X),
    (function("sign"), MATRIX),
    (function("zeros_like"), INTS),
    (new("ops.RealDiv"), INTS, INTS[::-1].copy()),
    (expression("x + y"), INTS, ROW.astype(np.float16)),
    (expression("x + y"), INTS.astype(np.int8), INTS.astype(np.uint8)),
    (expression("(x * 1.5, x / 2, x // 2, x % 3, x.sum(), x.argmax())"), INTS),
    (expression("(x < y, x == y, x >= 1)"), INTS, ROW),
    (expression("x[x > 0]"), X),
    (expression("x.gather(y, 1)"), MATRIX, CLASSES),
    (expression("x.gather(0, y)"), ROW, CLASSES),
]
ERRORS = [
    (function("add"), MATRIX, floats(3)),
    (function("reshape", (5,)), X),
    (function("broadcast_to", (3,)), ROW),
    (function("sum", 3), X),
    (new("ops.ReduceSum"), X, (0, 0)),
    (new("ops.MatMul"), MATRIX, MATRIX),
    (new("ops.MatMul"), MATRIX, MATRIX.T.astype(np.float64)),
    (function("matmul"), MATRIX, MATRIX),
    (new("ops.BiasAdd"), MATRIX, floats(3)),
    (new("ops.SparseSoftmaxCrossEntropyWithLogits"), MATRIX, CLASSES + 2),
    (expression("ops.concat([x, y])"), MATRIX, floats(3, 2)),
    (expression("x[5]"), MATRIX),
    (expression("x[[0, 5]]"), MATRIX),
    (expression("x[0, 0, 0]"), MATRIX),
    (expression("x[y]"), MATRIX, CLASSES),
]
NAMES = {case[0].__name__ for case in DIFFERENTIABLE + OTHERS}


@each(DIFFERENTIABLE + OTHERS)
def test_values(case):
    assert_same_values(*case)


@each(DIFFERENTIABLE)
def test_gradients(case):
    assert_same_gradients(*case)


@each(ERRORS)
def test_exception_types(case):
    assert_same_error(*case)


@pytest.mark.parametrize("path", sorted(n for n in NAMES if n.startswith("ops.") and "(" not in n))
def test_signatures(path):
    assert_same_signature(path)
