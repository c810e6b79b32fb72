"""The table behind every registry, and the loading of plugins into them."""

from __future__ import annotations

import contextlib
import enum
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, TypeVar

from msops.common.errors import is_in_package, warn

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
T = TypeVar("T")

ENTRY_POINT_GROUP = "msops.plugins"

# Called when an entry is replaced, so that nothing prepared from the old one is used again.
on_override: list[Callable[[], None]] = []


# Built-in operators that the first release lacked. A plugin may already have used such a name, so
# each part that msops registers for one gives way, and all go when a plugin defines the operator.
newcomers: set[str] = set()
ceded: set[str] = set()  # The newcomers that plugins have defined.
_FRONT_ENDS = ("msops.ops.", "msops.grad.", "msops.nn.", "msops.mint.", "msops.numpy")

_for_plugin: ContextVar[bool] = ContextVar("msops_for_plugin", default=False)
_registries: list[Registry[Any, Any]] = []


class _Claim(enum.IntEnum):
    """How firmly an entry holds its place. A firmer one replaces it with no `override`."""

    DEFAULT = enum.auto()
    NEWCOMER = enum.auto()
    FULL = enum.auto()


def _is_own_call() -> bool:
    """Whether the import of one of msops's modules, and no other code, leads to this call."""
    frame = sys._getframe(1)
    while is_in_package(frame.f_code.co_filename) and frame.f_back is not None:
        if frame.f_code.co_name == "<module>":
            return not _for_plugin.get()
        frame = frame.f_back
    return False


def is_front_end(module: str) -> bool:
    """Whether the operators that this module names are the built-in ones."""
    return module.startswith(_FRONT_ENDS) and module != "msops.ops.custom"


def is_ceded(name: str) -> bool:
    """Whether msops is registering a part of its own for a name that a plugin has taken."""
    return name in ceded and _is_own_call()


@contextlib.contextmanager
def deriving_for(name: str) -> Iterator[None]:
    """What msops registers in here follows from the operator's definition, whoever wrote that."""
    token = _for_plugin.set(name not in newcomers)
    try:
        yield
    finally:
        _for_plugin.reset(token)


def _name_in(key: Any) -> Any:
    return key[0] if isinstance(key, tuple) else key


class Registry(Generic[K, V]):
    """Maps operators to one kind of rule. A lookup that misses loads the plugins first."""

    def __init__(self, kind: str, *, defines_operator: bool = False) -> None:
        self._kind, self._defines_operator = kind, defines_operator
        self.entries: dict[K, V] = {}
        self._claims: dict[K, _Claim] = {}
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
        keys = [key for key in self.checked(keys) if not is_ceded(_name_in(key))]
        new = newcomers.intersection(map(_name_in, keys))
        is_own = bool(new) and _is_own_call()
        claims, replaces = {}, override
        for key in keys:
            claim = _Claim.NEWCOMER if is_own and _name_in(key) in new else _Claim.FULL
            claim = _Claim.DEFAULT if default else claim
            held = self._claims.get(key) if key in self.entries and not override else None
            if held is claim and not default:
                raise ValueError(
                    f"The {self._kind} of {key!r} is already registered. "
                    "Pass override=True to replace it."
                )
            if held is None or held <= claim:
                claims[key] = claim
                replaces |= held is not None and not default
        if self._defines_operator and not (is_own or default or override):
            for name in new:
                _cede(name)
        self.entries.update(dict.fromkeys(claims, value))
        self._claims.update(claims)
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


def _cede(name: str) -> None:
    newcomers.remove(name)
    ceded.add(name)
    for registry in _registries:
        for key, claim in list(registry._claims.items()):
            if claim is not _Claim.FULL and _name_in(key) == name:
                del registry._claims[key], registry.entries[key]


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
