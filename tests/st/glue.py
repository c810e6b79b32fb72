"""The checks that every glue operator gets. A case pairs it with the same function in NumPy."""

import warnings
from typing import NamedTuple

import numpy as np
import pytest

import msops as ms
from tests.st.sliding import Net


class Case(NamedTuple):
    name: str
    function: object
    oracle: object
    inputs: tuple

    @property
    def floats(self):
        return tuple(i for i, x in enumerate(self.inputs) if x.dtype.kind == "f")


def case(name, function, oracle, *inputs):
    """Without an oracle, `function` itself runs on NumPy arrays."""
    return Case(name, function, oracle or function, tuple(map(np.asarray, inputs)))


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def floats(*shape, seed=0):
    """Distinct float32 values from -2 to 2 in a fixed order, none of them near 0."""
    size = int(np.prod(shape))
    steps = np.random.default_rng((seed, *shape)).permutation(size) + 0.3 + 0.05 * seed
    return ((steps - size // 2) * (3 / max(size, 1))).astype(np.float32).reshape(shape)


def positive(*shape, seed=0):
    return np.abs(floats(*shape, seed=seed)) + np.float32(0.5)


def compiled(function, *inputs):
    """Calls a Cell or a `grad` function. In graph mode it must not fall back to pynative."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", ms.MsopsWarning)
        warnings.filterwarnings("ignore", message=".*has no CUDA kernel")
        return function(*map(ms.Tensor, inputs))


def run(function, *inputs):
    return compiled(Net(function), *inputs)


def gradients(function, *inputs):
    return compiled(ms.grad(Net(function), tuple(range(len(inputs)))), *inputs)


def assert_equal(tensor, expected, dtype=None):
    actual, expected = tensor.asnumpy(), np.asarray(expected, dtype or tensor.asnumpy().dtype)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.dtype.name == "bfloat16":
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)


def assert_near(tensor, expected, tolerance=1e-5):
    assert tensor.shape == np.shape(expected)
    np.testing.assert_allclose(tensor.asnumpy(), expected, rtol=tolerance, atol=tolerance)


def _doubles(inputs):
    return [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs]


def _differences(function, inputs, which, step=1e-5):
    """The gradient of a scalar function by central differences."""
    result = np.zeros(inputs[which].shape)
    for position in np.ndindex(result.shape):
        for sign in (1, -1):
            moved = [x.copy() for x in inputs]
            moved[which][position] += sign * step
            result[position] += sign * function(*moved) / (2 * step)
    return result


def _check_against_oracle(case, net, inputs):
    doubles = _doubles(inputs)
    expected = np.asarray(case.oracle(*doubles))
    actual = compiled(net, *inputs)
    assert_near(actual, expected)
    assert actual.asnumpy().dtype.kind == expected.dtype.kind
    if expected.dtype.kind != "f" or not case.floats:
        return
    assert actual.dtype is ms.float32
    dy = floats(*expected.shape, seed=3)
    grad = ms.ops.GradOperation(get_all=True, sens_param=True)(net)
    grads = compiled(grad, *inputs, dy)
    for i in case.floats:
        assert_near(grads[i], _differences(lambda *x: (case.oracle(*x) * dy).sum(), doubles, i))


def check_value_and_gradient(case):
    _check_against_oracle(case, Net(case.function), case.inputs)


def check_behind_gather(case):
    """Each input comes from a Gather of unknown length, so its first size is unknown too."""
    count = len(case.inputs)

    def gathered(library_gather, function):
        def fed(*inputs):
            pairs = zip(inputs[:count], inputs[count:], strict=True)
            return function(*(library_gather(x, i, 0) if x.ndim else x for x, i in pairs))

        return fed

    indices = [np.arange(len(x) if x.ndim else 0)[::-1].copy() for x in case.inputs]
    sources = [x[::-1].copy() if x.ndim else x for x in case.inputs]
    net = Net(gathered(ms.ops.gather, case.function))
    net.set_inputs(*map(ms.Tensor, sources), *[ms.Tensor(shape=[None], dtype=ms.int64)] * count)
    fed_case = case._replace(oracle=gathered(np.take, case.oracle))
    _check_against_oracle(fed_case, net, [*sources, *indices])


def _batch(x):
    """Two different items. Indices are reordered, so that they stay in range."""
    return np.stack([x, x * np.float32(0.75) if x.dtype.kind == "f" else np.flip(x)])


def check_batching(case):
    """Maps each input alone and then all of them, for the value and for the gradients."""
    count = len(case.inputs)
    subsets = {(i,) for i in range(count)} | {tuple(range(count))}
    is_float = np.asarray(case.oracle(*case.inputs)).dtype.kind == "f"
    for mapped in sorted(subsets):
        inputs = [_batch(x) if i in mapped else x for i, x in enumerate(case.inputs)]
        axes = tuple(0 if i in mapped else None for i in range(count))
        items = [_doubles(x[n] if i in mapped else x for i, x in enumerate(inputs)) for n in (0, 1)]
        items = [[np.array(x) for x in item] for item in items]
        actual = ms.vmap(case.function, axes)(*map(ms.Tensor, inputs))
        assert_near(actual, np.stack([case.oracle(*item) for item in items]))
        for i in case.floats if is_float else ():
            grad = ms.grad(lambda *x: case.function(*x).square().sum(), i)
            expected = [_differences(lambda *x: (case.oracle(*x) ** 2).sum(), x, i) for x in items]
            assert_near(ms.vmap(grad, axes)(*map(ms.Tensor, inputs)), np.stack(expected), 1e-4)


def check_second_derivative(case):
    """The first derivative is checked above, so its differences are the oracle here."""
    first = ms.grad(lambda *x: case.function(*x).square().sum(), case.floats)

    def slope(*inputs):
        grads = first(*inputs)
        grads = grads if isinstance(grads, tuple) else (grads,)
        return sum((grad * ms.Tensor(floats(*grad.shape, seed=2))).sum() for grad in grads)

    doubles = _doubles(case.inputs)
    for i in case.floats:
        expected = _differences(lambda *x: slope(*map(ms.Tensor, x)).item(), doubles, i)
        assert_near(ms.grad(slope, i)(*map(ms.Tensor, doubles)), expected)


def standard_tests(cases, *, unbatched=(), static=()):
    """The tests for a list of cases, as a class for pytest to collect.

    `unbatched` names those whose items would differ in shape, and `static` those that need sizes.
    """
    differentiable = [
        c for c in cases if c.floats and np.asarray(c.oracle(*c.inputs)).dtype.kind == "f"
    ]

    class Tests:
        @each(cases)
        def test_value_and_gradient(self, case, backend, mode):
            check_value_and_gradient(case)

        @each([c for c in cases if c.name not in static])
        def test_behind_a_gather_of_unknown_length(self, case, mode):
            with ms.use_backend("reference"):
                check_behind_gather(case)

        @each([c for c in cases if c.name not in unbatched])
        def test_batching(self, case):
            with ms.use_backend("reference"):
                check_batching(case)

        @each(differentiable)
        def test_second_derivative(self, case):
            with ms.use_backend("reference"):
                check_second_derivative(case)

    return Tests
