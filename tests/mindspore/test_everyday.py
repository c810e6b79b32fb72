"""Activations, losses and the everyday functions of tensors beside MindSpore's."""

import numpy as np
import pytest

from tests.mindspore.harness import (
    assert_same_error,
    assert_same_gradients,
    assert_same_signature,
    assert_same_values,
    floats,
    libraries,
)

pytestmark = pytest.mark.mindspore

X = floats(2, 3, 4) * 3.7 + 0.01


def expression(text):
    def make(ms):
        return eval(f"lambda x: {text}", {"ms": ms, "ops": ms.ops, "nn": ms.nn, "np": ms.numpy})

    return make


SMOOTH = [
    *(f"nn.{name}()(x)" for name in (
        "CELU", "ELU", "FastGelu", "GELU", "GLU", "HShrink", "HSigmoid", "HSwish", "Hardtanh",
        "LeakyReLU", "LogSigmoid", "LogSoftmax", "ReLU6", "SiLU", "Sigmoid",
        "SoftShrink", "Softmax", "Softmin", "Softsign",
    )),
    "ops.gelu(x)", "ops.softplus(x, 2, 5)", "ops.Softplus()(x)", "ops.threshold(x, 1.0, 2.0)",
    "ops.prelu(x, x[0, :, 0])", "ops.split(x, 3, 2)", "ops.Split(2, 2)(x)", "ops.Unstack(1)(x)",
    "ops.Tile()(x, (2, 1, 3))", "ops.repeat_elements(x, 2, 1)",
    "x.repeat_interleave(2, 0)", "ops.Sort(1, True)(x)", "ops.topk(x, 2)", "x.cumsum(1)",
    "ops.CumSum(True, True)(x, 1)", "x.var((1, 2), keepdims=True)", "x.std(axis=-1)",
    "ops.var(x, 1, 1)", "np.roll(x, (1, -1), (1, 2))", "np.tensordot(x, x, ([1], [1]))",
    "ops.clip_by_value(x, -1, 2)", "x[:1].expand_as(x)", "x.sum(0).t()",
    "x.masked_fill(x > 0, 2.0)",
    "ops.reduce_sum(x, 1)", "ops.l1_loss(x, x * 0.5)", "ops.smooth_l1_loss(x, x * 0.5)",
    "ops.cross_entropy(x.sum(0), x.mean(0).argmax(1).astype(ms.int32))",
]  # fmt: skip
OTHERS = [
    "ops.mish(x)", "ops.selu(x)",  # Their gradients differ.
    "ops.eye(2, 3)", "np.arange(4)", "np.arange(3, dtype=ms.float32)", "np.ones((2, 1))",
    "np.split(x, 2, 2)", "(x > 0).cumsum(2, dtype=ms.float32)", "(x > 0).any(1)", "(x > 0).all()",
    "ops.argsort(x)", "ops.linspace(0, 1, 5)", "ops.Zeros()((2,), ms.int32)",
    "nn.OneHot(depth=5, dtype=ms.float16)(x.argmax(2))", "ops.one_hot(x.argmax(2), 3)",
    "ops.OneHot(0)(x.argmax(2), 4, ms.Tensor(2.0, ms.float32), ms.Tensor(1.0, ms.float32))",
    "ops.Dropout(1.0)(x)", "ops.Dropout2D(1.0)(x[None])", "x.round()", "x.int()",
]  # fmt: skip


@pytest.mark.parametrize("text", SMOOTH + OTHERS)
def test_values(text):
    assert_same_values(expression(text), X)


@pytest.mark.parametrize("text", SMOOTH)
def test_gradients(text):
    assert_same_gradients(expression(text), X)


@pytest.mark.parametrize(
    "text",
    [
        "nn.Dropout(p=1.0)", "nn.Dropout(1)", "nn.Dropout2d(1.5)", "nn.GELU('tanh')",
        "nn.PReLU(2, [0.5])", "nn.PReLU(0)", "ops.gelu(x, 'erf')", "ops.split(x, [1, 2])",
        "ops.Split(1, 2)(x)", "ops.unstack(x, 3)", "ops.prelu(x, x[0, 0])",
        "ops.repeat_elements(x, 0)", "ops.rand(2, dtype=ms.int32)", "ops.eye(-1)",
    ],
)  # fmt: skip
def test_errors(text):
    assert_same_error(expression(text), X)


@pytest.mark.parametrize(
    "path",
    [
        *(f"nn.{name}" for name in (
            "AdamWeightDecay", "BCELoss", "BCEWithLogitsLoss", "Dropout", "GELU", "LeakyReLU",
            "NLLLoss", "OneHot", "PReLU", "SmoothL1Loss",
        )),
        *(f"ops.{name}" for name in (
            "chunk", "clip_by_value", "constexpr", "cross_entropy", "cumsum", "dropout", "eye",
            "gelu", "leaky_relu", "one_hot", "repeat_elements", "sort", "split", "std", "tile",
            "topk", "unstack", "var",
        )),
    ],
)  # fmt: skip
def test_signatures(path):
    assert_same_signature(path)


@pytest.mark.parametrize("name, at, error", [("selu", -6.0, 0.5), ("mish", 4.0, 1e-4)])
def test_gradients_that_mindspore_gets_wrong(name, at, error):
    mindspore, msops = libraries()
    ends = getattr(msops.ops, name)(np.array([at - 1e-5, at + 1e-5])).asnumpy()
    slope = (ends[1] - ends[0]) / 2e-5
    theirs, ours = (
        ms.grad(getattr(ms.ops, name))(ms.Tensor(np.full(32, at, np.float32))).asnumpy()[0]
        for ms in (mindspore, msops)
    )
    assert abs(ours - slope) < 1e-6 and abs(theirs - slope) > error


def test_adam_weight_decay():
    def trained(ms):
        weight = ms.Parameter(ms.Tensor(X), name="w")
        optimizer = ms.nn.AdamWeightDecay([weight], 0.1, weight_decay=0.2)
        for scale in (1, -2, 3):
            optimizer((ms.Tensor(X[::-1] * scale),))
        return weight.asnumpy()

    theirs, ours = map(trained, libraries())
    np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5)
