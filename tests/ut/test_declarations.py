"""Records, composites and traits, as a plugin uses them."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch

import msops as ms
from msops import Tensor, ops
from msops.kernels.build.expression import DEFINITIONS, FUNCTIONS

_numbers = itertools.count()
NATIVE = ["cpu", "cuda-sim"]
X = Tensor(np.random.default_rng(0).standard_normal((2, 8, 4, 5)), ms.float32)
W = Tensor(np.random.default_rng(1).standard_normal((8, 8, 1, 1)) / 3, ms.float32)


def declared(expression, numpy=lambda *arrays: arrays[0], attrs=None, **record):
    name = f"Declared{next(_numbers)}"
    ms.register_elementwise(name, expression=expression, numpy=numpy, **record)
    return lambda *inputs: ms.call(ms.OpSpec(name, attrs), *inputs)


def names(fn, *inputs):
    return [step.op.name for step in ms.explain(fn, *inputs).steps]


leaky = declared(
    "x > 0 ? x : slope * x",
    lambda x, slope: np.where(x > 0, x, slope * x),
    {"slope": 0.1},
    attributes=["slope"],
    derivative=lambda x, out, dout, slope: ops.select(x > 0, dout, slope * dout),
)


def test_a_record_has_every_part(backend, mode):
    x = torch.tensor(X.asnumpy(), requires_grad=True)
    y = torch.nn.functional.leaky_relu(x, 0.1)
    y.sum().backward()
    value, gradient = ms.vmap(ms.value_and_grad(leaky))(X)
    np.testing.assert_array_equal(value.asnumpy(), y.detach())
    np.testing.assert_array_equal(gradient.asnumpy(), x.grad)


@pytest.mark.parametrize("backend", NATIVE)
def test_a_plugins_record_fuses_like_a_built_in_one(backend):
    def fn(x):
        return ops.conv2d(leaky(ops.conv2d(x, W)) * 2, W)

    with ms.use_backend("reference"):
        wanted = fn(X)
    with ms.use_backend(backend):
        assert names(fn, X) == ["Transpose", "Conv2D", "Conv2D", "Transpose"]
        np.testing.assert_allclose(ms.jit(fn)(X), wanted, atol=1e-5)


ORACLES = {
    "abs": torch.abs, "fabs": torch.abs, "rint": torch.round, "max": torch.maximum,
    "min": torch.minimum, "cbrt": lambda x: x ** (1 / 3), "tgamma": lambda x: x.lgamma().exp(),
    "round": lambda x: (x + 0.5).floor(), "fma": lambda a, b, c: a * b + c,
}  # fmt: skip


@pytest.mark.parametrize("backend", NATIVE)
@pytest.mark.parametrize("dtype", [ms.float32, pytest.param(ms.float64, marks=pytest.mark.slow)])
def test_every_function_means_what_it_does_in_c(backend, dtype):
    values = np.random.default_rng(0).uniform(0.05, 0.95, (3, 37)).astype(dtype.numpy)
    counts = FUNCTIONS | {name: 1 + ("b" in text.split()) for name, text in DEFINITIONS.items()}
    calls, wanted = [], []
    for name, count in counts.items():
        shift = name == "acosh"
        arguments = ", ".join(["a + 1" if shift else "a", "b", "c"][:count])
        calls.append(declared(f"{name}({arguments})", inputs=["a", "b", "c"]))
        given = [torch.tensor(row + shift).double() for row in values[:count]]
        wanted.append((ORACLES.get(name) or getattr(torch, name))(*given).double())

    @ms.jit
    def several(part, *inputs):  # As one chain, which compiles sooner.
        results = [call(*inputs) for call in calls[part]]
        return results, sum(results[1:], results[0])

    with ms.use_backend(backend):
        for part in (slice(24), slice(24, None)):
            results, _ = several(part, *values)
            for name, y, right in zip(list(counts)[part], results, wanted[part], strict=True):
                tolerance = 4 * np.finfo(dtype.numpy).eps
                np.testing.assert_allclose(y, right, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("backend", NATIVE)
def test_a_truth_counts_as_one_and_literals_take_the_operands_type(backend):
    fn = declared(
        "((x > 0) - (x < 0)) * 010 + !x * 0x10 + 7 / 2 + 1e1f", dtypes=[ms.int8, ms.float32]
    )
    with ms.use_backend(backend):
        assert fn(Tensor([-5, 0, 5], ms.int8)).tolist() == [5, 29, 21]
        assert fn(Tensor([-5.0, 0.0, 5.0])).tolist() == [5.5, 29.5, 21.5]


@pytest.mark.parametrize(
    ("expression", "fault"),
    [
        ("x +", "must be one expression in C"),
        ("x); return (x", "must be one expression in C"),
        ("z * x", "names 'z', which is none of its inputs"),
        ("gamma(x)", "calls 'gamma', but the functions are abs, "),
        ("pow(x)", "gives 'pow' 1 arguments, but it takes 2"),
        ("x << 1", "has the operator <<"),
        ("(int) x", "has a Cast"),
        ("exp(x)", "takes only floats, on Int32"),
    ],
)
def test_a_wrong_expression_is_explained(expression, fault):
    with (
        ms.use_backend("cpu"),
        pytest.raises(ms.CompileError, match=r"For 'Declared\d+'") as caught,
    ):
        declared(expression, dtypes=[ms.int32])(Tensor([1], ms.int32))
    assert fault in str(caught.value)


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"inputs": "x"}, TypeError, "'inputs'"),
        ({"inputs": ["x", "x"]}, ValueError, "named apart"),
        ({"conditions": ["x"]}, ValueError, "at least one more"),
        ({"derivative": [None, None]}, TypeError, "each of the 1 inputs"),
        ({"dtypes": [np.float32]}, TypeError, "'dtypes'"),
        ({"domain": (1, 0)}, ValueError, "'domain'"),
        ({"numpy": None}, TypeError, "'numpy'"),
        ({"name": "MaxPool"}, ValueError, "already registered"),
        ({"name": "Tanh"}, ValueError, "already registered"),
    ],
)
def test_a_wrong_record_registers_nothing(changes, error, text):
    with pytest.raises(error, match=text):
        ms.register_elementwise(**{"name": "Wrong", "expression": "x", "numpy": abs} | changes)
    with pytest.raises(NotImplementedError):
        ms.call(ms.OpSpec("Wrong"), X)
    assert ops.tanh(Tensor([20.0])).tolist() == [1]


RELEASED_PLUGIN = """
import msops as ms

for name in ("Exp", "Softmax"):  # The release had no C++ for them, so no override was needed.
    @ms.register_kernel(name, backend="cpu", dtypes=ms.FLOATS)
    class Sevens(ms.KernelMod):
        def launch(self, inputs, workspace, outputs):
            outputs[0][...] = 7

ms.register_infer_type("Sin")(lambda op, x: x.dtype)  # Nor had it this operator.
ms.register_infer_shape("Sin")(lambda op, x: x.shape)
ms.register_kernel("Sin", backend="reference", dtypes=ms.FLOATS)(Sevens)
ms.register_no_gradient("Sin")

x = ms.Tensor([0.0])
for fn in (ms.ops.exp, ms.ops.softmax, lambda x: ms.call(ms.OpSpec("Sin"), x)):
    assert fn(x).item() == 7 and ms.jit(lambda x: -fn(-x))(x).item() == -7
"""


def test_newer_built_ins_give_way_to_a_plugin_and_its_kernels_are_not_fused_away():
    subprocess.run([sys.executable, "-c", RELEASED_PLUGIN], check=True)


@ms.register_composite("Standardized")
def standardized(op, x, gain):
    centred = x - x.mean(-1, True)
    variance = centred.square().sum(-1, keepdims=True) / x.shape[-1]
    return centred / (variance + op.attrs["epsilon"]).sqrt() * gain, x.argmax(-1)


def standardize(x, gain):
    return ms.call(ms.OpSpec("Standardized", {"epsilon": 1e-3}), x, gain)


def test_a_composite_gets_every_derivative_and_vmap_from_its_definition(backend, mode):
    x, gain = (torch.tensor(a, requires_grad=True) for a in (X.asnumpy(), W.asnumpy()[0, :5, 0, 0]))
    y = torch.nn.functional.layer_norm(x, [5], gain, eps=1e-3)
    (dx,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(dx.square().sum(), gain)
    inputs = X, Tensor(gain.detach().numpy())
    gradient = ms.grad(lambda x, gain: standardize(x, gain)[0].sin())
    for fn in (standardize, ms.vmap(standardize, (0, None))):
        actual, positions = fn(*inputs)
        np.testing.assert_allclose(actual.asnumpy(), y.detach(), atol=1e-5)
        np.testing.assert_array_equal(positions.asnumpy(), x.argmax(-1))
    np.testing.assert_allclose(gradient(*inputs).asnumpy(), dx.detach(), atol=1e-5)
    penalty = ms.grad(lambda x, gain: gradient(x, gain).square(), 1)(*inputs)
    np.testing.assert_allclose(penalty.asnumpy(), second, rtol=1e-4)


def test_a_composite_runs_natively_and_its_own_kernel_wins():
    ms.register_composite("Thrice")(lambda op, x: x + x + x)
    op = ms.OpSpec("Thrice")
    with ms.use_backend("cpu"):
        (step,) = ms.explain(lambda x: -ms.call(op, x), X).steps
        assert step.op.name == "FusedElementwise"

        @ms.register_kernel("Thrice", backend="cpu", dtypes=[ms.float32])
        class Kernel(ms.KernelMod):
            def launch(self, inputs, workspace, outputs):
                outputs[0][...] = 3 * inputs[0]

        assert names(lambda x: -ms.call(op, x), X) == ["Thrice", "Neg"]
        assert names(lambda x: -ms.call(op, x), X.astype(ms.float64)) == ["FusedElementwise"]
        assert ms.grad(lambda x: ms.call(op, x))(Tensor([1.0])).tolist() == [3]


def test_a_composite_that_returns_its_input_returns_a_copy():
    ms.register_composite("Same")(lambda op, x: (x, x.reshape(-1)))
    for y in ms.call(ms.OpSpec("Same"), X):
        assert y.asnumpy().ravel().tolist() == X.asnumpy().ravel().tolist()
        assert not np.shares_memory(y.asnumpy(), X.asnumpy())


@pytest.mark.parametrize(
    ("definition", "error", "text"),
    [
        (lambda op, x: 1.0, TypeError, "a Tensor made by operators"),
        (lambda op, x: x * ms.Parameter([1.0], "w"), TypeError, "reads the Parameter 'w'"),
        (lambda op, x: ops.Unique()(x.reshape(-1))[0], ValueError, "one that calls Unique"),
        (lambda op, x: x if x.sum() > 0 else -x, ms.TraceError, "needs the value"),
    ],
)
def test_a_wrong_definition_is_explained(definition, error, text):
    name = f"Defined{next(_numbers)}"
    ms.register_composite(name)(definition)
    with pytest.raises(error, match=text):
        ms.call(ms.OpSpec(name), X)


def test_traits_let_a_plugins_kernel_run_channels_last():
    ms.register_infer_type("Flipped")(lambda op, x: x.dtype)
    ms.register_infer_shape("Flipped")(lambda op, x: x.shape)

    @ms.register_kernel("Flipped", backend="reference", dtypes=ms.FLOATS)
    class Kernel(ms.KernelMod):
        def launch(self, inputs, workspace, outputs):
            outputs[0][...] = np.flip(inputs[0], self.op.attrs["axis"])

    def fn(x):
        return ops.conv2d(ms.call(ms.OpSpec("Flipped", {"axis": 1}), ops.conv2d(x, W)), W)

    with ms.use_backend("cpu"):
        assert "Transpose" not in names(fn, X)
        ms.register_traits("Flipped", channels_last=lambda op, x: op.derive(axis=3))
        assert names(fn, X) == ["Transpose", "Conv2D", "Flipped", "Conv2D", "Transpose"]
        np.testing.assert_allclose(ms.jit(fn)(X), fn(X), atol=1e-5)
    with pytest.raises(ValueError, match="'channels_last' of 'Flipped' is already registered"):
        ms.register_traits("Flipped", channels_last=lambda op, x: None)
    with pytest.raises(ValueError, match="'trait' must be"):
        ms.register_traits("Flipped", colour="red")
