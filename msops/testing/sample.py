"""Sample calls: the one description of an operator that every check starts from."""

from __future__ import annotations

import doctest
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from msops import ops
from msops.common.modules import import_all
from msops.common.registry import Registry
from msops.common.validator import Validator
from msops.ops.primitive import Primitive

F = TypeVar("F", bound=Callable[..., Any])

_samples: Registry[str, Callable[[], Iterable[Sample]]] = Registry("list of samples")


class Sample:
    """One call of an operator. The checker repeats it in other dtypes, shapes and layouts.

    Args:
        op: The Primitive.
        args: Its arguments, with NumPy arrays for tensors. Small ones make clear reports.
        expected: The right output, or a tuple of them, worked out without the operator. A NumPy
            array also fixes the output's dtype; nested lists do not.
        raises: The exception type with which this call must be refused.
    """

    def __init__(
        self, op: Primitive, *args: Any, expected: Any = None, raises: type[Exception] | None = None
    ) -> None:
        self.op = Validator("Sample").check_value_type("op", op, Primitive)
        self.args, self.expected, self.raises = args, expected, raises


class StandIn(Primitive):
    """Calls the operator that has the name of a subclass, and no Primitive of its own."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__()
        for name, value in attributes.items():
            self.add_prim_attr(name, value)


def register_samples(*names: str, override: bool = False) -> Callable[[F], F]:
    """Registers a function that returns or yields the Samples of the Primitives of these names."""
    return _samples.decorator(names, override)


def samples_of(name: str) -> list[Sample]:
    import_all("msops.testing.samples")
    make = _samples.find(name)
    return [sample for sample in make() if _name_of(sample.op) == name] if make else []


def _name_of(op: Primitive) -> str:
    return op.name if type(op) is Primitive else type(op).__name__


def examples_of(kind: type[Primitive]) -> doctest.DocTest:
    scope = dict(vars(sys.modules[kind.__module__]))
    return doctest.DocTestParser().get_doctest(kind.__doc__ or "", scope, kind.__name__, None, None)


def primitives() -> dict[str, type[Primitive]]:
    """Every Primitive defined so far that can be called, by name."""

    def below(kind: type[Primitive]) -> Iterator[type[Primitive]]:
        for child in kind.__subclasses__():
            yield child
            yield from below(child)

    kinds = [kind for kind in below(Primitive) if not issubclass(kind, StandIn)]
    found = {kind.__name__: kind for kind in kinds if kind.__name__[0] != "_"}
    found = {name: kind for name, kind in found.items() if kind.__module__ != "msops.ops.custom"}
    return {
        name: kind
        for name, kind in sorted(found.items())
        if not is_built_in(kind) or vars(ops).get(name) is kind
    }


def is_built_in(kind: type[Primitive]) -> bool:
    return kind.__module__.startswith("msops.")
