"""Sizes that are unknown while a graph with dynamic shapes is traced."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NoReturn

import numpy as np

from msops.common.errors import TraceError
from msops.common.tree import leaves


class SizeDecides(TraceError):
    """A real size needs another graph than the one traced while the size was unknown."""


def _within(size: Any, low: int, high: int) -> Any:
    if not (isinstance(size, int) and low <= size <= high):
        raise SizeDecides(f"the dtype in which {size} meets an integer tensor")
    return size


def _arithmetic(function: Callable[[Any, Any], Any], *, swap: bool = False) -> Any:
    def method(self: Dim, other: object) -> Any:
        if not isinstance(other, Dim | int | float | np.integer | np.floating):
            return NotImplemented
        other = other.item() if isinstance(other, np.generic) else other
        return Dim(function, *((other, self) if swap else (self, other)))

    return method


class Dim:
    """A formula over the sizes of traced values: what `x.shape` holds for an unknown axis.

    It may stand in an operator's attributes. Inference at compile time sees None in its place;
    inference for a real input, and every kernel, sees the number. Anything that needs the
    number during the trace, a comparison or a dict's key included, raises TraceError.
    """

    __slots__ = ("_arguments", "_function")

    def __init__(self, function: Callable[..., Any] | None, *arguments: Any) -> None:
        """With no function, the arguments are a traced value and one of its axes."""
        self._function = function
        self._arguments = arguments

    def evaluate(self, shape_of: Callable[[Any], Sequence[int]]) -> Any:
        if self._function is None:
            source, axis = self._arguments
            return shape_of(source)[axis]
        return self._function(
            *(a.evaluate(shape_of) if isinstance(a, Dim) else a for a in self._arguments)
        )

    def is_float(self) -> bool:
        """Whether the formula gives a float rather than an int."""
        last = self._arguments[-1]
        is_reciprocal = self._function is operator.pow and isinstance(last, int) and last < 0
        if self._function is operator.truediv or is_reciprocal:
            return True
        return any(
            a.is_float() if isinstance(a, Dim) else isinstance(a, float) for a in self._arguments
        )

    def within(self, low: int, high: int) -> Dim:
        """This size, for a graph that is right only while it is an int in this range."""
        return Dim(_within, self, low, high)

    def sources(self) -> Iterator[Any]:
        """The traced values whose sizes this formula reads."""
        if self._function is None:
            yield self._arguments[0]
        for argument in self._arguments:
            if isinstance(argument, Dim):
                yield from argument.sources()

    def __repr__(self) -> str:
        if self._function is None:
            return "{!r}.shape[{}]".format(*self._arguments)
        return f"{self._function.__name__}({', '.join(map(repr, self._arguments))})"

    def _unknown(self, *_: object, **__: object) -> NoReturn:
        raise TraceError("the size of a dynamic axis")

    __bool__ = __int__ = __index__ = __float__ = __round__ = __abs__ = _unknown
    __array__ = __trunc__ = __invert__ = __divmod__ = __rdivmod__ = _unknown
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _unknown
    __hash__ = __str__ = __format__ = _unknown  # As a key it would miss the number's entry.

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, swap=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, swap=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, swap=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, swap=True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, swap=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, swap=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, swap=True)
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _unknown
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _unknown

    def __pos__(self) -> Dim:
        return self

    def __neg__(self) -> Dim:
        return Dim(operator.neg, self)


def is_static(shape: Sequence[object]) -> bool:
    """Whether a `Tensor.shape` holds only numbers."""
    return not any(isinstance(size, Dim) for size in shape)


def require_static(value: object) -> None:
    """Before refusing an argument: if it holds an unknown size, only the trace is at fault."""
    if any(isinstance(leaf, Dim) for leaf in leaves(value)):
        raise TraceError("the size of a dynamic axis")


def broadcast_sizes(*shapes: Sequence[Any]) -> list[Any]:
    """For each axis that these `Tensor.shape`s broadcast to, the size that it is sure to have, or
    None. An unknown size may turn out to be 1, and so to give way to another."""
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        others = {repr(size): size for size in sizes if isinstance(size, Dim) or size != 1}
        result.append(None if len(others) > 1 else next(iter(others.values()), 1))
    return result[::-1]


def surely_equal(first: Sequence[object], second: Sequence[object]) -> bool:
    """Whether two `Tensor.shape`s are equal whatever their unknown sizes turn out to be."""
    return repr(tuple(first)) == repr(tuple(second))
