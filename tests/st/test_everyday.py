"""The everyday functions, layers and Tensor methods beside PyTorch's and NumPy's."""

import copy
import pickle

import numpy as np
import pytest

import msops as ms
from msops import mint, nn, ops

torch = pytest.importorskip("torch")

RANDOM = np.random.default_rng(0)
X, Y = 3 * RANDOM.standard_normal((2, 3, 4, 6))
CORNERS = np.array([-700, -40, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 19, 40, 700], np.float64)

ACTIVATIONS = [
    *(f"F.{name}(x)" for name in (
        "celu", "elu", "gelu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu",
        "logsigmoid", "mish", "relu6", "selu", "silu", "softplus", "softshrink", "softsign",
    )),
    "F.gelu(x, approximate='tanh')", "F.celu(x, 2.5)", "F.elu(x, 0.3)", "F.softplus(x, 2, 5)",
    "F.hardtanh(x, -3, 0.5)", "F.threshold(x, 1, -7)",
]  # fmt: skip
# The same text runs on both libraries: `m` is mint or torch, and `F` its functional module.
EXPRESSIONS = [
    "F.prelu(x, y[0, :, 0])", "F.prelu(x[0, 0], y[0, 0, :1])", "F.glu(x, 1)", "F.softmin(x, 1)",
    "F.linear(x, y[0], y[1, :, 0])", "F.linear(x, y[0, 0])", "F.normalize(x, 3)",
    "F.relu(x * 2, inplace=True) + y", "F.one_hot(x.argmax(2), 7)",
    "F.mse_loss(x, y)", "F.l1_loss(x, y, reduction='sum')", "F.smooth_l1_loss(x, y, beta=2.0)",
    "F.huber_loss(x, y, delta=3.0)", "F.binary_cross_entropy(x.sigmoid(), y.sigmoid())",
    "F.binary_cross_entropy_with_logits(x, y.sigmoid(), pos_weight=m.ones_like(x) * 3)",
    "F.cross_entropy(x, y.argmax(1), ignore_index=1, label_smoothing=0.25)",
    "F.nll_loss(x, y.argmax(1), reduction='none')",
    "m.nn.LeakyReLU(0.3)(x)", "m.nn.Softmax(dim=1)(x)", "m.nn.GELU()(x)", "m.nn.L1Loss()(x, y)",
    "m.split(x, 4, 2)", "x.split([1, 0, 3], dim=1)", "x.chunk(4, -1)", "x.unbind(1)",
    "m.narrow(x, 2, -4, 3)", "x.repeat(2, 1, 2, 3)", "m.tile(x[:, :1], (5, 2))", "x.tile((0,))",
    "x.repeat_interleave(2, dim=1)", "m.repeat_interleave(x, m.arange(3), 0)",
    "m.roll(x, (1, -8, 2), (0, 2, 0))", "x.roll(5)", "x.flip((0, 2))", "m.movedim(x, 0, -1)",
    "x[:1].expand_as(y)", "x[0].t()", "x.tril(1)", "m.triu(x, -1)", "x.masked_fill(y > 0, 2)",
    "x.clip(-1, 2)", "m.cumsum(x, 1)", "m.cumsum(x > 0, -1)", "m.sort(x, dim=1, descending=True)",
    "m.sort(x.round(), descending=True, stable=True)", "m.topk(x, 2, 0, False)",
    "m.var(x, (0, 2))", "x.std(dim=1, keepdim=True)", "m.var_mean(x + 1e6, 2, correction=0)",
    "m.logsumexp(x * 400, 1)", "m.norm(x, 1, 2)", "(x > 0).any(1)", "m.all(x > -4, 0, True)",
    "m.max(x, 1)", "m.min(x, y)", "m.argmin(x, 2)", "m.add(x, y, alpha=3)", "m.trunc(x)",
    "m.expm1(x)", "m.log1p(x.abs())", "m.erfc(x)", "m.rsqrt(x.abs())", "m.isinf(1 / x.round())",
    "m.meshgrid(x[0, 0], y[0, :, 0], indexing='xy')", "m.eye(2, 3)", "m.linspace(-1, 2, 7)",
    "m.bmm(x, m.transpose(y, 1, 2))", "x.float()", "x.long()", "x.contiguous().clone()",
]  # fmt: skip


def on(library, text):
    return eval(f"lambda x, y: {text}", {"m": library, "F": library.nn.functional})


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def with_derivatives(function, grad):
    """The outputs, and the first and second derivatives of a number made from the first."""

    def total(x, y):
        return listed(function(x, y))[0].sin().sum() + (x * y).sum().square() * 1e-9

    def run(x, y):
        outputs = listed(function(x, y))
        if "float64" not in str(outputs[0].dtype).lower():
            return outputs
        second = grad(lambda x, y: grad(total, 0)(x, y).sum(), 0)
        return [*outputs, *grad(total, (0, 1))(x, y), second(x, y)]

    return run


def assert_same(text, x, y, mode=None):
    theirs = with_derivatives(on(torch, text), torch.func.grad) if mode is None else on(torch, text)
    ours = with_derivatives(on(mint, text), ms.grad) if mode is None else on(mint, text)
    with ms.use_backend("reference"):
        got = listed((mode(ours) if mode else ours)(ms.Tensor(x), ms.Tensor(y)))
    for actual, wanted in zip(got, listed(theirs(torch.tensor(x), torch.tensor(y))), strict=True):
        np.testing.assert_allclose(actual.asnumpy(), wanted.numpy(), 1e-7, 1e-9, strict=True)


@pytest.mark.parametrize("text", ACTIVATIONS)
def test_activations_at_their_corners_and_tails(text):
    x = np.concatenate([CORNERS, X[0, 0]])
    theirs = torch.tensor(x, requires_grad=True)
    wanted = on(torch, text)(theirs, None)
    wanted.sum().backward()
    with ms.use_backend("reference"):
        value, slope = ms.value_and_grad(on(mint, text))(ms.Tensor(x), None)
    np.testing.assert_allclose(value.asnumpy(), wanted.detach(), 1e-7, 1e-14)
    np.testing.assert_allclose(slope.asnumpy(), theirs.grad, 1e-7, 1e-14)


@pytest.mark.parametrize("name", ["gelu", "fast_gelu", "silu", "mish", "hardswish", "softplus"])
def test_activations_reach_their_limits(name):
    x = ms.Tensor([-np.inf, -3e38, 3e38, np.inf, np.nan])
    with ms.use_backend("reference"):
        value, slope = ms.value_and_grad(getattr(ops, name))(x)
    np.testing.assert_array_equal(value.asnumpy(), np.float32([0, 0, 3e38, np.inf, np.nan]))
    np.testing.assert_allclose(slope.asnumpy(), [0, 0, 1, 1, np.nan], 1e-6)


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_values_and_derivatives(text):
    assert_same(text, X, Y)


# PyTorch has no second derivative of hardsigmoid.
@pytest.mark.parametrize("text", [text for text in ACTIVATIONS if "hardsigmoid" not in text])
def test_second_derivatives_of_activations(text):
    assert_same(text, X, Y)


@pytest.mark.parametrize("text", [text for text in EXPRESSIONS if "m.arange" not in text])
def test_graphs(text):
    assert_same(text, X, Y, lambda f: ms.jit(f, fullgraph=True))


class Applying(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, x):
        return self.function(x, x)


@pytest.mark.parametrize(
    "text",
    [
        "m.roll(x, -7, 0)", "m.var(x, (0, 2))", "x.repeat(2, 1, 1)", "x.split(3, 2)", "x.tril()",
        "x.repeat_interleave(2, dim=0)", "m.cumsum(x, 0)", "F.linear(x, m.ones_like(y)[0])",
    ],
)  # fmt: skip
def test_dynamic_sizes(text):
    def dynamic(function):
        cell = Applying(function)
        cell.set_inputs(ms.Tensor(shape=[None, 4, 6], dtype=ms.float64))
        return lambda x, y: ms.jit(cell, fullgraph=True)(x)

    assert_same(text, X, X, dynamic)


@pytest.mark.parametrize(
    "text",
    [
        "np.split(x, 2, 1)", "np.split(x, [1, 5], 2)", "np.array_split(x, 4, 2)", "np.tile(x, 2)",
        "np.roll(x, 2, (1, 2))", "np.roll(x, (1, 2))", "np.tensordot(x, x, ([0, 2], [0, 2]))",
        "np.tensordot(x, x[0])", "np.repeat(x, 2)", "np.flip(x)", "np.std(x, 1)", "np.cumsum(x)",
        "np.concatenate([x, x], None)", "np.where(x > 0, x, 1)", "np.subtract(x, 1)",
        "np.arange(2, 9, 3)", "np.ones((2, 1))", "np.transpose(x)", "np.max(x, 1)",
    ],
)  # fmt: skip
def test_numpy(text):
    with ms.use_backend("reference"):
        got = listed(eval(text, {"np": ms.numpy, "x": ms.Tensor(X)}))
    for actual, wanted in zip(got, listed(eval(text, {"np": np, "x": X})), strict=True):
        assert actual.shape == wanted.shape
        np.testing.assert_allclose(actual.asnumpy(), wanted, 1e-12)


@pytest.mark.parametrize("text", ["x.tile((1,))", "x.roll(0, 0)", "x.flip((0,))", "x.clone()"])
def test_a_new_tensor_shares_no_memory(text):
    x = ms.Tensor(X)
    with ms.use_backend("reference"):
        assert not np.shares_memory(on(mint, text)(x, x).asnumpy(), x.asnumpy())


def test_a_long_running_sum_does_not_stall():
    assert ops.cumsum(ms.Tensor(np.float32([2**24, 1, 1, 1, 1])), 0).tolist()[-1] == 2**24 + 4


def test_adam_weight_decay_follows_its_formula():
    weight, beta = ms.Parameter(X, "w"), ms.Parameter(Y, "beta")
    optimizer = nn.AdamWeightDecay([weight, beta], 0.5, 0.75, 0.875, 0.125, 0.25)
    wanted, mean, square = np.array([X, Y]), 0, 0
    for gradient in (Y, -2 * X, Y):
        with ms.use_backend("reference"):
            optimizer((ms.Tensor(gradient),) * 2)
        mean, square = 0.75 * mean + 0.25 * gradient, 0.875 * square + 0.125 * gradient**2
        decay = np.reshape([0.25, 0], (2, 1, 1, 1)) * wanted
        wanted = wanted - 0.5 * (mean / (np.sqrt(square) + 0.125) + decay)
    np.testing.assert_allclose([weight.asnumpy(), beta.asnumpy()], wanted, 1e-12)
    with pytest.raises(ValueError, match="gradient"):
        optimizer((ms.Tensor(X[0]),) * 2)


@pytest.mark.parametrize(
    "layer, setting", [(nn.LeakyReLU, "alpha"), (mint.nn.LeakyReLU, "negative_slope")]
)
def test_a_changed_setting_reaches_a_graph_and_a_copy(layer, setting):
    layer, x = layer(0.5), ms.Tensor([-4.0])
    compiled = ms.jit(layer, fullgraph=True)
    with ms.use_backend("reference"):
        assert compiled(x).item() == -2
        setattr(layer, setting, 0.25)
        for each in (compiled, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            assert each(x).item() == -1


def test_mints_dropout_follows_training_in_a_graph():
    layer = mint.nn.Dropout(0.75)
    compiled = ms.jit(layer, fullgraph=True)
    with ms.use_backend("reference"):
        assert set(compiled(ops.ones(200)).tolist()) == {1}
        layer.set_train()
        assert set(compiled(ops.ones(200)).tolist()) == {0, 4}


@pytest.mark.parametrize("path", ["mint", "mint.nn", "mint.nn.functional", "numpy"])
def test_a_missing_name_says_so(path):
    with pytest.raises(AttributeError, match=f"does not support 'msops.{path}.missing'"):
        eval(f"ms.{path}.missing")


def test_no_two_families_define_one_name():
    for module in (ops, nn):
        assert len(module.__all__) == len(set(module.__all__))


@pytest.mark.parametrize(
    "text",
    [
        "x.split([1, 1])", "x.split(0)", "x.chunk(0)", "x.repeat(2)", "x.tile((-1,))", "x.t()",
        "x.roll((1, 2), 0)", "x.narrow(0, 2, 2)", "x.topk(7)", "x.var(3)", "F.glu(x, 0)",
        "x.repeat_interleave([1, 2], 0)", "F.celu(x, 0)", "F.softshrink(x, -1)",
        "F.hardtanh(x, 1, 0)", "F.gelu(x, 'erf')", "F.mse_loss(x, y, 'all')",
        "F.binary_cross_entropy(x, y[0])", "F.prelu(x, y[0, 0])",
    ],
)  # fmt: skip
def test_bad_input(text):
    with pytest.raises(ValueError, match="For '"):
        on(mint, text)(ms.Tensor(X), ms.Tensor(Y))
