"""Facts about what containers and arrays hold, and the objects about which none can be stated."""

from __future__ import annotations

import io
import operator
import random
from collections import deque
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msops.runtime.graph.guard import Fact
from msops.runtime.graph.usage import APPEND, Use

CONTAINERS = (dict, MappingProxyType, list, deque, tuple, set, frozenset)
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_ONE_BY_ONE = 256  # A longer container of scalars is compared with a copy, which is much faster.
_RANDOM = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)


def contents(container: Any, use: Use) -> tuple[list[Fact], list[Any]]:
    """The facts that this use of a container relies on, and the items that it reaches."""
    if isinstance(container, tuple | frozenset):
        return [], list(container)
    if isinstance(container, set):
        return [Fact(operator.eq, container, frozenset(container), True)], list(container)
    if use is APPEND and type(container) in (list, deque):
        return [], []
    if isinstance(container, dict | MappingProxyType):
        return _of_mapping(container, use)
    items = list(container)
    if type(container) is list and isinstance(use, int) and -len(items) <= use < len(items):
        return [Fact(operator.getitem, container, use, items[use])], [items[use]]
    if type(container) is list and _is_long_and_flat(items):
        return [Fact(operator.eq, container, items, True)], []
    facts = [Fact(operator.getitem, container, index, item) for index, item in enumerate(items)]
    return [Fact(_has_length, container, len(items), True), *facts], items


def _of_mapping(mapping: Any, use: Use) -> tuple[list[Fact], list[Any]]:
    # Not `mapping[key]`, which a subclass may redefine, and which adds a key to a defaultdict.
    kind: Any = dict if isinstance(mapping, dict) else MappingProxyType
    if type(mapping) is dict and isinstance(use, str | int) and mapping.get(use) is not None:
        return [Fact(kind.get, mapping, use, mapping[use])], [mapping[use]]
    items = dict(kind.items(mapping))
    if type(mapping) is dict and _is_long_and_flat(list(items.values())):
        return [Fact(operator.eq, mapping, items, True)], []
    facts = [Fact(kind.get, mapping, key, item) for key, item in items.items()]
    return [Fact(_has_keys, mapping, list(mapping), True), *facts], [*items, *items.values()]


def _is_long_and_flat(items: list[Any]) -> bool:
    return len(items) > _ONE_BY_ONE and SCALARS.issuperset(map(type, items))


def _has_length(container: Any, length: int) -> bool:
    return len(container) == length


def _has_keys(mapping: Mapping[Any, Any], keys: list[Any]) -> bool:
    return list(mapping) == keys


def elements(array: NDArray[Any]) -> Fact:
    """That the array has the shape and the bytes that it has now."""
    return Fact(_has_elements, array, (array.shape, bytearray(array.tobytes())), True)


def _has_elements(array: NDArray[Any], known: tuple[Any, bytearray]) -> bool:
    shape, content = known
    if array.shape != shape:
        return False
    if len(content) < 1 << 14 or not array.flags.c_contiguous or array.dtype.hasobject:
        return content == array.tobytes()
    return content == np.asarray(array).reshape(-1).view(np.uint8).data  # Without a copy.


def hides_state(value: Any) -> bool:
    """Whether the object can give other numbers with no change to any attribute that shows."""
    kind = type(value)
    if issubclass(kind, _RANDOM) or hasattr(kind, "__array__"):
        return True
    if issubclass(kind, Iterator) and not issubclass(kind, io.IOBase):
        return True
    is_native = not kind.__dictoffset__ and not hasattr(kind, "__slots__")
    # A native object with items, such as a bytearray or a view of a dict.
    return is_native and hasattr(kind, "__len__")
