"""Registers an msops operator with PyTorch."""

from __future__ import annotations

import copy
import functools
import inspect
import io
import itertools
import pickle
import re
import threading
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch

from msops.bridges.torch.fingerprint import Fingerprint, fingerprint
from msops.bridges.torch.interpreter import run_front_end
from msops.bridges.torch.launch import library
from msops.bridges.tracing import check_operator
from msops.ops.primitive import Primitive

_MOST_ARGUMENTS = 16
_LEFT_OUT = "(default)"  # The dispatcher fills in every argument, and None may mean something else.

_operators: dict[tuple[str, Fingerprint], Any] = {}
_primitives: dict[int, Callable[..., Any]] = {}  # By the operator's id.
_names: set[str] = set()
_lock = threading.Lock()


def _argument_names(primitive: Callable[..., Any]) -> list[str]:
    """The names by which the operator takes arguments, or numbered ones if it does not say."""
    binds = isinstance(primitive, Primitive)
    try:
        parameters = inspect.signature(primitive.bind if binds else primitive).parameters.values()  # type: ignore[attr-defined]
    except ValueError:  # What `ms.grad` returns has no signature.
        return []
    if all(p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters):
        return [p.name for p in parameters]
    names = list(getattr(primitive, "_input_names", ()))
    return names if all(name.isidentifier() for name in names) else []


def wrap(primitive: Callable[..., Any]) -> Any:
    """Registers an msops operator with PyTorch, gradient included.

    Args:
        primitive: A Primitive, built in or from a plugin, or a function that calls some, such as
            `msops.ops.max_pool2d`. Its first argument must be a tensor.

    Returns:
        An operator of `torch.ops.msops` that takes the same arguments, with PyTorch's tensors in
        place of msops's. Several outputs come as a list. Its name follows from what it computes,
        and its registration lasts as long as the process.

    Examples:
        >>> import torch
        >>> from msops import ops
        >>> from msops.bridges.torch import wrap
        >>> pool = wrap(ops.MaxPool(kernel_size=2, strides=2))
        >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]], requires_grad=True)
        >>> pool(x).sum().backward()
        >>> x.grad.tolist()
        [[[[0.0, 1.0], [0.0, 0.0]]]]
    """
    label = check_operator(primitive)
    found = fingerprint(primitive)
    with _lock:
        known = _operators.get((label, found))
        if known is None or fingerprint(_primitives[id(known)]) != found:  # It may have changed.
            _operators[label, found] = _register(primitive, label, _new_name(label, found.digest))
        return _operators[label, found]


def _new_name(label: str, digest: str) -> str:
    """Functions that are alike for now, but read different variables, get a number too."""
    stem = re.sub(r"[^A-Za-z0-9_]", "", label).lstrip("_0123456789") or "operator"
    numbered = (f"{stem}_{digest}_{number}" for number in itertools.count(2))
    name = next(n for n in itertools.chain([f"{stem}_{digest}"], numbered) if n not in _names)
    _names.add(name)
    return name


def _register(primitive: Callable[..., Any], label: str, name: str) -> Any:
    names = _argument_names(primitive)
    names += [f"arg{index}" for index in range(len(names), _MOST_ARGUMENTS)]

    def call(*given: Any) -> Any:
        passed = {
            name: value
            for name, value in zip(names, given, strict=False)
            if not (isinstance(value, str) and value == _LEFT_OUT)
        }
        args = [passed.pop(name) for name in list(itertools.takewhile(passed.__contains__, names))]
        return primitive(*args, **passed)

    def kernel(*given: Any) -> Any:
        return run_front_end(call, label, given)

    first, *rest = names
    arguments = ", ".join(
        [f"Tensor {first}", *(f'Any? {argument}="{_LEFT_OUT}"' for argument in rest)]
    )
    library.define(f"{name}({arguments}) -> Any", tags=torch.Tag.pt2_compliant_tag)
    # It stands for the launches that it makes, both to autograd and, ahead of that, to torch.func.
    library.impl(name, kernel, "CompositeImplicitAutograd")
    library.impl(name, kernel, "FuncTorchDynamicLayerFrontMode")
    operator = getattr(torch.ops.msops, name).default
    _primitives[id(operator)] = primitive
    # Both `pickle` and `copy` look on the instance.
    operator.__reduce_ex__ = lambda protocol: _reduce(primitive)
    if isinstance(primitive, MethodType):  # As in Python, the copy is bound to its object's copy.
        operator.__deepcopy__ = lambda memo: wrap(copy.deepcopy(primitive, memo))
    return operator


def _reduce(primitive: Callable[..., Any]) -> tuple[Any, ...]:
    """What pickle keeps of an operator: the function to wrap again."""
    is_nameless = "<" in getattr(primitive, "__qualname__", "")  # A lambda, or a local function.
    if not is_nameless and not isinstance(primitive, functools.partial):
        return wrap, (primitive,)
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            # The function may lead back to its operator, through the module that holds both.
            if id(value) in _primitives:
                return wrap, (_primitives[id(value)],)
            return super().reducer_override(value)

    Pickler(file := io.BytesIO()).dump(primitive)
    return wrap_pickled, (file.getvalue(),)


def wrap_pickled(data: bytes) -> Any:
    """Pickles name this function, so it must stay here."""
    return wrap(pickle.loads(data))
