"""The facts that a trace relied on, in a form that is quick to check before each replay."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from msops.common.spec import OpSpec
from msops.common.watched import changes

Read = Callable[[Any, Any], Any]
_GONE = (LookupError, AttributeError, ValueError, TypeError, RuntimeError)


class Fact(NamedTuple):
    """That `read(holder, key)` gives `value`."""

    read: Read
    holder: Any
    key: Any
    value: Any

    def present_value(self) -> Any:
        try:
            return self.read(self.holder, self.key)
        except _GONE as error:
            return error

    def holds(self) -> bool:
        return is_same(self.present_value(), self.value)


def is_same(first: Any, second: Any) -> bool:
    """Whether a trace could not tell the two apart. It can tell 1 from 1.0, and 0.0 from -0.0."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if type(first) is tuple:
        return len(first) == len(second) and all(map(is_same, first, second))
    if isinstance(first, float | complex):
        return repr(first) == repr(second)
    if isinstance(first, np.generic):
        return bool(first.tobytes() == second.tobytes())
    return isinstance(first, int | str | bytes | range | OpSpec | MethodType) and first == second


class _Table:
    """Facts in columns, so that checking those that hold runs no Python code."""

    def __init__(self, facts: Iterable[Fact]) -> None:
        by_read: dict[Read, list[Fact]] = {}
        for fact in facts:
            by_read.setdefault(fact.read, []).append(fact)
        self._columns: list[tuple[Any, ...]] = [
            (read, *[*zip(*rows, strict=True)][1:]) for read, rows in by_read.items()
        ]

    def holds(self) -> bool:
        try:
            for read, holders, keys, values in self._columns:
                if not all(map(operator.is_, map(read, holders, keys), values)) and not all(
                    map(is_same, map(read, holders, keys), values)
                ):
                    return False
        except _GONE:
            return False
        return True


class Guard:
    """Says whether all its facts still hold.

    Those about Cells and Parameters are `watched`: they are looked at only after one has changed.
    """

    def __init__(self, watched: Iterable[Fact] = (), polled: Iterable[Fact] = ()) -> None:
        self._watched, self._polled = _Table(watched), _Table(polled)
        self._verdict: tuple[object, bool] = None, False

    def holds(self) -> bool:
        latest, (seen, held) = changes.latest, self._verdict
        if seen is not latest:
            held = self._watched.holds()
            self._verdict = latest, held
        return held and self._polled.holds()

    def holds_outside_cells(self) -> bool:
        return self._polled.holds()


NEVER = Guard(polled=[Fact(operator.is_, None, None, False)])  # For a graph that runs only once.
