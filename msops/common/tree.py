"""Nested tuples, lists and dicts, as transformations take and return them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function` applied to each leaf in order."""
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([map_leaves(function, item) for item in tree])
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if isinstance(tree, tuple):
        items = [map_leaves(function, item) for item in tree]
        return kind(*items) if hasattr(tree, "_fields") else tuple(items)
    return function(tree)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple | dict) or type(tree) is list:
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(item)
    else:
        yield tree


def fingerprint(describe: Callable[[Any], Hashable], tree: Any) -> Hashable:
    """A key made of the nesting and of `describe(leaf)` for each leaf, in order."""
    if isinstance(tree, tuple) or type(tree) is list:
        return type(tree), *[fingerprint(describe, item) for item in tree]
    if isinstance(tree, dict):
        return dict, *[(key, fingerprint(describe, item)) for key, item in tree.items()]
    return describe(tree)
