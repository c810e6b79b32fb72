"""NumPy's functions and operators on Tensors give NumPy's answers and keep gradients."""

import operator

import numpy as np
import pytest

import msops as ms
from msops import Tensor

torch = pytest.importorskip("torch")

X = np.random.default_rng(0).uniform(0.5, 2, (3, 4)).astype(np.float32)
Y = np.random.default_rng(1).uniform(0.5, 2, (3, 4)).astype(np.float32)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def reference():
    with ms.use_backend("reference"):
        yield


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"])
def test_an_augmented_assignment_writes_the_array(name):
    update, base = getattr(operator, f"i{name}"), X.copy()
    row = base[1]
    assert update(row, Tensor(Y[0])) is row
    np.testing.assert_array_equal(base[1], update(X[1].copy(), Y[0]))


def test_a_hand_written_training_loop_learns():
    weights = [np.zeros(2, np.float32)]
    slope = ms.grad(lambda w: (w - Tensor([1.0, 2.0])).square().sum())
    for _ in range(30):
        for weight in weights:
            weight -= 0.25 * slope(weight)
    np.testing.assert_allclose(weights[0], [1, 2], rtol=1e-6)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "lt", "ge", "eq", "ne"])
@pytest.mark.parametrize("left", [X, np.float32(1.5), np.float64(1.5)])
def test_an_array_on_the_left_of_an_operator_still_gives_a_tensor(name, left):
    result = getattr(operator, name)(left, Tensor(Y))
    assert isinstance(result, Tensor)
    assert result.dtype in (ms.float32, ms.bool_)
    np.testing.assert_allclose(result.asnumpy(), getattr(operator, name)(left, Y), rtol=1e-6)


def test_a_numpy_scalar_compares_as_a_number():
    assert np.float64(0.1) == Tensor(0.1)


@pytest.mark.parametrize(
    "name", ["sum", "mean", "max", "min", "amax", "std", "var", "prod", "any", "all", "ptp"]
)
@pytest.mark.parametrize("options", [{}, {"axis": 1}, {"axis": (0, 1), "keepdims": True}])
@pytest.mark.parametrize("array", [X, (X * 100).astype(np.uint8), X > 9])
def test_reductions_give_numpys_answer(name, options, array):
    if (name, array.dtype) == ("ptp", bool):
        array = array.astype(np.int8)
    got, wanted = (getattr(np, name)(x, **options) for x in (Tensor(array), array))
    assert type(got) is type(wanted)
    np.testing.assert_array_equal(got, wanted, strict=True)


def test_other_functions_still_give_arrays():
    for function in (np.exp, np.isfinite, np.argmax, np.cumsum, np.linalg.norm, np.median):
        np.testing.assert_array_equal(function(Tensor(X)), function(X), strict=True)
    assert type(np.concatenate([Tensor(X), Y])) is np.ndarray


PAIRS = {
    "sum": (lambda x: np.sum(x, axis=0), lambda x: x.sum(0)),
    "sum of no axis": (lambda x: np.sum(x, axis=()), lambda x: x),
    "mean": (np.mean, torch.mean),
    "max": (lambda x: np.max(x, 1, keepdims=True), lambda x: x.amax(1, keepdim=True)),
    "min": (np.min, torch.min),
    "var": (lambda x: np.var(x, 0, ddof=1), lambda x: x.var(0)),
    "std": (np.std, lambda x: x.std(correction=0)),
    "exp": (np.exp, torch.exp),
    "maximum": (lambda x: np.maximum(x, 1), lambda x: x.clamp(min=1)),
    "multiply": (lambda x: np.multiply(x, Y), lambda x: x * torch.tensor(Y)),
    "matmul": (lambda x: Y @ np.transpose(x), lambda x: torch.tensor(Y) @ x.T),
    "where": (lambda x: np.where(x > 1, x, 0), lambda x: x * (x > 1)),
    "join": (lambda x: np.concatenate([x, x * x], 1), lambda x: torch.cat([x, x * x], 1)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_gradient_passes_through_numpys_functions(name, mode):
    ours, theirs = PAIRS[name]
    x = torch.tensor(X, requires_grad=True)
    theirs(x).square().sum().backward()
    np.testing.assert_allclose(ms.grad(lambda x: ours(x).square().sum())(X), x.grad, 1e-4, 1e-6)


def test_a_gradient_passes_through_an_augmented_assignment():
    total = Y.copy()

    def function(x):
        product = total
        product *= x
        return product.sum()

    np.testing.assert_array_equal(ms.grad(function)(X), Y)
    np.testing.assert_array_equal(total, X * Y)


@pytest.mark.parametrize("function", [np.prod, np.arctan, np.linalg.norm, np.add.reduce])
def test_a_function_that_cuts_the_gradient_says_so(function):
    with pytest.warns(ms.MsopsWarning, match="no gradient passes"):
        ms.grad(lambda x: (x + function(x)).sum())(X)


def test_a_question_about_a_followed_tensor_needs_no_warning():
    def function(x):
        assert np.isfinite(x).all() and np.shape(x) == (3, 4) and np.argmax(x) == X.argmax()
        return (x + np.zeros_like(x)).sum()

    np.testing.assert_array_equal(ms.grad(function)(X), np.ones_like(X))
