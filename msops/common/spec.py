"""What inference and kernels know of a tensor and of an operator."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from msops.common.cache import BoundedCache
from msops.common.dim import Dim
from msops.common.dtype import DType
from msops.common.registry import is_front_end

Shape: TypeAlias = tuple[int, ...]
Array: TypeAlias = Any  # A NumPy array, or a CuPy array on the `cuda` back end.
Arrays: TypeAlias = Sequence[Array]

UNKNOWN = -1  # A size that inference cannot know yet.


class TensorSpec(NamedTuple):
    """A tensor without its data.

    `value` holds the elements, flat, of an input registered as value-dependent once they are
    known. It is None otherwise.
    """

    shape: Shape
    dtype: DType
    value: tuple[Any, ...] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, or UNKNOWN."""
        return UNKNOWN if UNKNOWN in self.shape else math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        sizes = ", ".join("?" if size == UNKNOWN else str(size) for size in self.shape)
        return f"{self.dtype.name}[{sizes}]"


Specs: TypeAlias = Sequence[TensorSpec]


class OpSpec:
    """An operator's name and frozen attributes.

    `label` is what errors call it: the function or layer that the user called, or else the name.
    `is_built_in` says that one of msops's own operators is meant, whoever has the name by now.
    """

    __slots__ = ("_dims", "attrs", "is_built_in", "key", "label", "name")

    def __init__(self, name: str, attrs: Mapping[str, Any] | None = None, label: str = "") -> None:
        self.name = name
        self.label = label or name
        self.is_built_in = is_front_end(sys._getframe(1).f_globals.get("__name__", ""))
        frozen = {key: freeze(self.label, key, value) for key, value in (attrs or {}).items()}
        self.attrs: Mapping[str, Any] = MappingProxyType(frozen)
        # Text tells 1 from True and 1.0, and 0.0 from -0.0, and it remembers its hash.
        self.key = f"{name}{sorted(frozen.items())}"
        self._dims = list(_dims(tuple(frozen.values())))

    def derive(self, name: str | None = None, /, **changes: Any) -> OpSpec:
        """This operator with some attributes changed, or another one with its attributes."""
        key = (self.key, self.label, self.is_built_in, name, repr(changes))
        derived = _derived.get(key)
        if derived is None:
            derived = OpSpec(
                name or self.name, {**self.attrs, **changes}, "" if name else self.label
            )
            derived.is_built_in = self.is_built_in
            if not derived.dims():  # Those belong to one trace.
                _derived.put(key, derived)
        return derived

    def shape_attr(self, name: str) -> Shape:
        """A shape held in an attribute, with UNKNOWN for the sizes that are not known yet."""
        return tuple(UNKNOWN if size is None else size for size in self.attrs[name])

    def dims(self) -> list[Dim]:
        """The unknown sizes that stand in the attributes."""
        return self._dims

    def with_dims(self, number: Callable[[Dim], Any]) -> OpSpec:
        """This operator with `number(dim)` in place of each unknown size."""
        attrs = {key: _substitute(value, number) for key, value in self.attrs.items()}
        return OpSpec(self.name, attrs, self.label)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpSpec) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        return OpSpec, (self.name, dict(self.attrs), self.label)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.attrs.items())})"


# Every bprop derives its operators at every call, and freezing costs more than a small launch.
_derived: BoundedCache[tuple[Any, ...], OpSpec] = BoundedCache(512)


def freeze(operator: str, name: str, value: Any) -> Any:
    """The one immutable form of an attribute's value."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | complex | str | DType | Dim):
        return value
    if isinstance(value, tuple | list):
        return tuple(freeze(operator, name, item) for item in value)
    raise TypeError(
        f"For '{operator}', the '{name}' must be None, a number, a string, a dtype or a tuple of "
        f"those, but got {type(value).__name__}."
    )


def _dims(value: Any) -> Iterator[Dim]:
    if isinstance(value, Dim):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _dims(item)


def _substitute(value: Any, number: Callable[[Dim], Any]) -> Any:
    if isinstance(value, tuple):
        return tuple(_substitute(item, number) for item in value)
    return number(value) if isinstance(value, Dim) else value
