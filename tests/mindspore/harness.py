"""Runs one case on MindSpore and on msops, and compares what the two do.

A case is a function of the library's top module, so the same text runs on both. MindSpore is
imported only when a case runs. It runs in pynative mode, and msops both that way and as a graph.
"""

import contextlib
import functools
import inspect
import warnings

import numpy as np
import pytest

import msops


@functools.cache
def libraries():
    mindspore = pytest.importorskip("mindspore")
    mindspore.set_device("CPU")
    with contextlib.suppress(SystemError):  # Under NumPy 2, its first parse of a tuple fails.
        mindspore.ops.reshape(mindspore.Tensor([1.0]), (1,))
    return mindspore, msops


def find(library, path):
    """The object at a dotted path, such as "ops.operations._grad_ops.MaxPoolGrad"."""
    return functools.reduce(getattr, path.split("."), library)


def floats(*shape):
    """Distinct float32 values in a fixed shuffled order, so that no maximum is tied."""
    size = int(np.prod(shape))
    values = np.random.default_rng(shape).permutation(size) / size * 4 - 2
    return values.astype(np.float32).reshape(shape)


def new(path, *arguments, **options):
    """A Primitive or a layer."""

    def make(library):
        given = {
            k: library.Tensor(v) if isinstance(v, np.ndarray) else v for k, v in options.items()
        }
        return find(library, path)(*arguments, **given)

    make.__name__ = path
    return make


def function(name, *arguments, **options):
    """A function, with the arguments that follow its tensors."""

    def make(library):
        return lambda *inputs: getattr(library.ops, name)(*inputs, *arguments, **options)

    make.__name__ = f"ops.{name}"
    return make


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case[0].__name__)


def _tensors(library, inputs):
    return [library.Tensor(x) if isinstance(x, np.ndarray) else x for x in inputs]


def _arrays(result):
    return [y.asnumpy() for y in (result if isinstance(result, tuple | list) else [result])]


def _eagerly(fn):
    return fn


def _as_graph(fn):
    def run(*inputs):
        with warnings.catch_warnings():  # An axis or a shape given as a Tensor cannot be traced.
            warnings.filterwarnings("ignore", ".* needs the value of a tensor")
            return msops.jit(fn)(*inputs)

    return run


def _outputs(library, make, inputs, mode=_eagerly):
    return _arrays(mode(make(library))(*_tensors(library, inputs)))


def _gradients(library, make, inputs, mode=_eagerly):
    operator, tensors = make(library), _tensors(library, inputs)
    chosen = [i for i, x in enumerate(inputs) if isinstance(x, np.ndarray) and x.dtype.kind == "f"]

    def loss(*values):
        given = dict(zip(chosen, values, strict=True))
        y = operator(*(given.get(i, x) for i, x in enumerate(tensors)))
        y = y[0] if isinstance(y, tuple) else y
        return (y * library.Tensor(floats(*y.shape))).sum()

    gradient = mode(library.grad(loss, tuple(range(len(chosen)))))
    return _arrays(gradient(*(tensors[i] for i in chosen)))


def _assert_same(run, make, inputs):
    theirs = run(libraries()[0], make, inputs)
    for mode in (_eagerly, _as_graph):
        ours = run(msops, make, inputs, mode)
        assert [(y.shape, y.dtype) for y in ours] == [(y.shape, y.dtype) for y in theirs]
        for actual, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-5)


def assert_same_values(make, *inputs):
    """`make(library)` gives the operator. NumPy arrays among the inputs become Tensors."""
    _assert_same(_outputs, make, inputs)


def assert_same_gradients(make, *inputs):
    """Compares the first output's gradients with respect to every float input."""
    _assert_same(_gradients, make, inputs)


def assert_same_error(make, *inputs):
    """An `except` clause for MindSpore's exception must catch ours."""
    mindspore, _ = libraries()
    with pytest.raises((TypeError, ValueError, RuntimeError, IndexError)) as theirs:
        _outputs(mindspore, make, inputs)
    for mode in (_eagerly, _as_graph):
        with pytest.raises(theirs.type, match="For '"):
            _outputs(msops, make, inputs, mode)


def assert_same_signature(path):
    """MindSpore's parameters come first, in order, with their defaults. Any others are optional."""

    def parameters(library):
        found = find(library, path)
        signature = inspect.signature(found.__init__ if inspect.isclass(found) else found)
        return list(signature.parameters.values())

    def described(parameter):
        return parameter.name, str(parameter.default)  # The two libraries' dtypes print alike.

    theirs, ours = map(parameters, libraries())
    assert list(map(described, ours[: len(theirs)])) == list(map(described, theirs))
    for mine, other in zip(ours, theirs, strict=False):
        assert mine.kind in (other.kind, mine.POSITIONAL_OR_KEYWORD)
    assert all(extra.default is not extra.empty for extra in ours[len(theirs) :])
