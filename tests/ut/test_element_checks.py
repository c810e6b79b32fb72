"""The checker judges an elementwise operator element by element, however it was declared."""

import contextlib
import itertools
import math

import numpy as np
import pytest

import msops as ms
from msops import ops
from msops.kernels.cpu.elementwise import library
from msops.kernels.registry import find_kernel
from msops.testing import Sample, check_op
from msops.testing.compare import ulps_between

numbers = itertools.count()
X = np.float32([[1, -2, 3], [0.5, 0, -4]])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def failures(operator, *arguments, backends=(), dtypes=(ms.float32,)):
    report = check_op(
        operator, *arguments, backends=backends, dtypes=dtypes, raise_on_failure=False
    )
    return {(r.check, r.backend): r for r in report.failures if r.check != "docstring"}, report


def kernel_of(function):
    def launch(self, inputs, workspace, outputs):
        with np.errstate(all="ignore"):
            outputs[0][...] = function(*inputs)

    return type("Kernel", (ms.KernelMod,), {"launch": launch})


@contextlib.contextmanager
def overridden(name, backend, function, dtype=ms.float32):
    original = find_kernel(name, backend, dtype)
    register = ms.register_kernel(name, backend=backend, dtypes=[dtype], override=True)
    register(kernel_of(function))
    try:
        yield
    finally:
        register(original)


def test_ulps_count_in_the_binade_of_the_exact_value():
    eps, greatest = 2.0**-23, float(np.finfo(np.float32).max)
    got = [1 + eps, 1, 2.0**-149, np.inf, greatest, np.nan, np.nan, np.inf, greatest]
    exact = [1, 1 - eps, 0, 1e60, np.inf, np.nan, 1, -np.inf, 2.0**128]
    errors = ulps_between(np.float32(got), np.float64(exact))
    assert errors.tolist() == [1, 2, 1, 0, math.inf, 0, math.inf, math.inf, 1]


WRONG_BUILT_INS = {
    "saturates early": ("Sigmoid", lambda x: np.where(x < -4, 0, sigmoid(x))),
    "saturates late": ("Sigmoid", lambda x: np.where(x < -80, 0, sigmoid(x))),
    "mostly zero": ("Exp", lambda x: np.where(x < -3.5, 0, np.exp(x))),
    "a little off": ("Exp", lambda x: np.exp(x) * np.float32(1 + 2e-6)),
    "drops NaN": ("ReLU", lambda x: np.fmax(x, 0)),
    "flushes subnormals": ("Abs", lambda x: np.where(abs(x) < 2.0**-126, 0, abs(x))),
    "loses a zero's sign": ("Neg", lambda x: 0 - x),
    "NaN at infinity": ("Tanh", lambda x: np.tanh(x) + 0 * x),
}


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("bug", WRONG_BUILT_INS)
def test_a_wrong_kernel_for_a_built_in_fails(bug, backend):
    name, function = WRONG_BUILT_INS[bug]
    with overridden(name, backend, function):
        found, _ = failures(name, backends=[backend])
    assert "computes wrong values" in found["every element", backend].message


def test_integers_are_tried_at_their_extremes():
    with overridden("Add", "reference", lambda x, y: np.clip(x + y * 1.0, -128, 127), ms.int8):
        found, _ = failures("Add", dtypes=[ms.int8])
    assert "int8 elements" in found["every element", "reference"].message


def record(**parts):
    name = f"Recorded{next(numbers)}"
    sound = {
        "numpy": lambda x: np.exp(x),
        "expression": "exp(x)",
        "derivative": lambda x, out, dout: dout * out,
    }
    ms.register_elementwise(name, **(sound | parts))
    return name


def test_a_wrong_expression_fails_on_each_back_end_with_a_call_that_shows_it(capsys):
    name = record(expression="x < -20 ? 0 : exp(x)")
    found, _ = failures(name, backends=["cpu", "cuda-sim"])
    assert set(found) == {("every element", "cpu"), ("every element", "cuda-sim")}
    exec(found["every element", "cpu"].reproduce, {})
    assert capsys.readouterr().out == "[0.]\n"


def test_a_derivative_that_is_wrong_only_far_from_the_samples_fails():
    name = record(derivative=lambda x, out, dout: ops.select(x > 20, 0, dout * out))
    assert set(failures(name)[0]) == {("derivative", "")}


def test_the_domain_and_the_tolerance_are_the_records():
    cancels = {"numpy": lambda x: np.exp(x) - 1, "derivative": lambda x, out, dout: dout * x.exp()}
    assert (
        "narrow the record's"
        in failures(record(**cancels))[0]["every element", "reference"].message
    )
    assert not failures(record(**cancels, domain=(1, 50), ulps=6))[0]
    assert failures(record(**cancels, domain=(1, 50), ulps=0.5))[0]


def plugin(reference, cpu=None, **traits):
    """An operator with no record."""
    name = f"Released{next(numbers)}"
    ms.register_infer_shape(name)(lambda op, x: x.shape)
    ms.register_infer_type(name)(lambda op, x: x.dtype)
    ms.register_kernel(name, backend="reference", dtypes=ms.FLOATS)(kernel_of(reference))
    if cpu:
        ms.register_kernel(name, backend="cpu", dtypes=ms.FLOATS)(kernel_of(cpu))
    if traits:
        ms.register_traits(name, **traits)
    kind = type(name, (ops.Primitive,), {})
    return kind, [Sample(kind(), X)]


def in_float64(function):
    return lambda x: function(x.astype(np.float64))


def in_float32(function):
    return lambda x: function(x if x.dtype == np.float64 else x.astype(np.float32))


@pytest.mark.parametrize("traits", [{}, {"elementwise": True}])
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (sigmoid, lambda x: np.where(x < -4, 0, sigmoid(x))),
        (np.exp, lambda x: np.where((x < -4) | ((x > 4) & (x < 70)), 0, np.exp(x))),
        (lambda x: np.maximum(x, 0), lambda x: np.fmax(x, 0)),
    ],
)
def test_a_plugin_with_no_record_is_checked_element_by_element(right, wrong, traits):
    found, _ = failures(*plugin(in_float64(right), wrong, **traits), backends=["cpu"])
    assert set(found) == {("every element", "cpu")}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 3 * x * x,
        lambda x: x / (1 + abs(x)),
        lambda x: np.where(x > 0, x, 1.67 * (np.exp(x) - 1)),
        lambda x: 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))),
        lambda x: np.sin(30 * x),
        lambda x: np.floor(x * 0.3),
        lambda x: x * sigmoid(x),
    ],
)
def test_the_ordinary_roundings_of_such_a_plugin_pass(function):
    kind, samples = plugin(in_float64(function), in_float32(function))
    _, report = failures(kind, samples, backends=["cpu"], dtypes=None)
    assert [r.status for r in report if r.check == "every element"] == ["passed"] * 2


def test_an_operator_that_is_not_elementwise_is_not_taken_for_one():
    def centred(x):
        return x - x.mean(-1, keepdims=True)

    assert "every element" not in {r.check for r in failures(*plugin(centred))[1]}
    found, _ = failures(*plugin(centred, elementwise=True))
    assert "other elements" in found["traits", ""].message


@pytest.mark.parametrize(
    ("traits", "check", "text"),
    [
        ({"view": True}, ("traits", ""), "not a view"),
        ({"kept_axes": lambda op, x: (x.shape[1],)}, ("traits", ""), "promises a size of 3"),
        ({"channels_last": lambda op, x: op}, ("channels last", "reference"), "other values"),
    ],
)
def test_a_false_trait_fails(traits, check, text):
    kind, _ = plugin(lambda x: x[..., ::-1], **traits)
    found, _ = failures(kind, [Sample(kind(), np.arange(24.0).reshape(2, 3, 4))])
    assert set(found) == {check}
    assert text in found[check].message


def normalized(x):
    return x / np.sqrt((x * x).sum(-1, keepdims=True))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(("power", "is_right"), [(1, True), (1.01, False)])
def test_a_composites_kernel_is_held_to_its_definition(backend, power, is_right):
    name = f"Composed{next(numbers)}"
    ms.register_composite(name)(lambda op, x: x / (x * x).sum(-1, True).sqrt())
    kernel = kernel_of(in_float64(lambda x: normalized(x) ** power))
    ms.register_kernel(name, backend=backend, dtypes=ms.FLOATS)(kernel)
    found, _ = failures(name, backends=[backend], dtypes=None)
    assert set(found) == (set() if is_right else {("kernel", backend)})
    assert all("where the definition gives" in result.message for result in found.values())


def test_a_chain_that_differs_from_its_parts_fails(monkeypatch):
    render = library.render

    def rendered_wrongly(chain, *rest):
        text = render(chain, *rest)
        return text.replace("exp(", "expm1(") if len(chain.steps) > 1 else text

    monkeypatch.setattr(library, "render", rendered_wrongly)
    found, _ = failures(record(derivative=None), backends=["cpu"])
    assert "Fusing changes its result" in found["fusion", "cpu"].message
