"""The table behind every registry, and the loading of plugins into them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from msops.common.errors import warn

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
T = TypeVar("T")

ENTRY_POINT_GROUP = "msops.plugins"

# Called when an entry is replaced, so that nothing prepared from the old one is used again.
on_override: list[Callable[[], None]] = []


# Built-in operators that the first release lacked. A plugin may already have used such a name, so
# their parts are all defaults, and go when a plugin defines the operator.
newcomers: set[str] = set()

_registries: list[Registry[Any, Any]] = []


def _name_in(key: Any) -> Any:
    return key[0] if isinstance(key, tuple) else key


class Registry(Generic[K, V]):
    """Maps operators to one kind of rule. A lookup that misses loads the plugins first."""

    def __init__(self, kind: str, *, defines_operator: bool = False) -> None:
        self._kind, self._defines_operator = kind, defines_operator
        self.entries: dict[K, V] = {}
        self._defaults: set[K] = set()
        _registries.append(self)

    def checked(self, keys: Iterable[K]) -> list[K]:
        """A key is an operator's name, or a tuple of one and what else chooses a kernel."""
        keys = list(keys)
        names = list(map(_name_in, keys)) if self._kind == "kernel" else keys
        if not names or not all(isinstance(name, str) and name for name in names):
            raise TypeError(
                f"To register the {self._kind} of an operator, give its name as a string, as in "
                f'register_...("MaxPool"), but got {tuple(keys)}.'
            )
        return keys

    def add(
        self, keys: Iterable[K], value: V, *, override: bool = False, default: bool = False
    ) -> None:
        """A `default` takes no other entry's place, and gives up its own with no `override`."""
        keys = self.checked(keys)
        taken = [key for key in keys if key in self.entries and key not in self._defaults]
        if default and not override:
            keys = [key for key in keys if key not in taken]
        elif taken and not override:
            raise ValueError(
                f"The {self._kind} of {taken[0]!r} is already registered. "
                "Pass override=True to replace it."
            )
        replaces = override or (not default and not self._defaults.isdisjoint(keys))
        if self._defines_operator and not (default or override):
            for name in newcomers.intersection(keys):
                _withdraw(name)
        self.entries.update(dict.fromkeys(keys, value))
        (self._defaults.update if default else self._defaults.difference_update)(keys)
        if replaces:
            for forget in on_override:
                forget()

    def find(self, key: K) -> V | None:
        if key not in self.entries:
            load_plugins()
        return self.entries.get(key)

    def decorator(self, keys: Iterable[K], override: bool) -> Callable[[T], T]:
        keys = self.checked(keys)  # Now, since a decorator with no brackets is never applied.

        def register(value: T) -> T:
            self.add(keys, value, override=override)  # type: ignore[arg-type]
            return value

        return register


def _withdraw(name: str) -> None:
    newcomers.remove(name)
    for registry in _registries:
        for key in [key for key in registry._defaults if _name_in(key) == name]:
            registry._defaults.remove(key)
            del registry.entries[key]


class Plugin(NamedTuple):
    """An installed plugin, with the error that stopped it from loading if there was one."""

    name: str
    package: str
    error: str | None


_plugins: list[Plugin] | None = None
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def load_plugins() -> list[Plugin]:
    """Imports every installed plugin, once. A broken one gives a warning and is passed over."""
    global _plugins
    with _lock:
        if _plugins is None:
            from importlib.metadata import entry_points

            _plugins = []
            for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda e: e.name):
                error = None
                try:
                    entry.load()
                except (Exception, SystemExit) as cause:
                    error = f"{type(cause).__name__}: {cause}"
                    warn(f"The msops plugin '{entry.name}' failed to load: {error}")
                _plugins.append(Plugin(entry.name, entry.module.partition(".")[0], error))
        return _plugins
