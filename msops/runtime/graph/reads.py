"""Finds the Python state that a trace can read, and states it as facts for a Guard.

The search starts from the function and its arguments. A function leads to the globals and closed
variables that its code names, and an object to those of its attributes, and of its classes', that
any function found so far names. Methods and properties are such attributes, and name more.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import gc
import operator
import sys
import threading
import weakref
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from numbers import Number
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from msops.common.errors import TraceError
from msops.common.tensor import Abstract, Tensor, is_device_array
from msops.common.watched import Watched
from msops.runtime.graph.contents import CONTAINERS, SCALARS, contents, elements, hides_state
from msops.runtime.graph.guard import NEVER, Fact, Guard, Read
from msops.runtime.graph.usage import UPDATE, WHOLE, Use, Uses, is_users, package_of, usage_of
from msops.runtime.mutation import may_overlap

_MOST_FACTS = 200_000
_ALWAYS_COMPARED = 1 << 20  # The bytes of an array. A larger one counts if an operator takes it.
_IMMUTABLE = (Number, str, bytes, range, slice, enum.Enum, np.generic, np.dtype, np.ufunc)
_NEVER_FOLLOWED = {"_io", "_thread", "io", "logging", "mindspore", "threading", "torch"}
_BOOKKEEPING = frozenset({"_compiled_methods", "_path_parent", "_path_prefix", "_unplaced_name"})
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
# Python calls the other special methods without their being named.
_NOT_IMPLIED = {
    *_CONSTRUCTORS, "__copy__", "__deepcopy__", "__del__", "__delattr__", "__getstate__",
    "__init_subclass__", "__reduce__", "__reduce_ex__", "__repr__", "__setattr__", "__setstate__",
}  # fmt: skip
# The wrappers that are written in C, or that hold what they wrap under a name that no code says.
_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_CACHED_FUNCTION = type(functools.cache(len))


class Reach(enum.IntEnum):
    """How a value was come to, which decides how closely it is followed."""

    VARIABLE = 0  # An array's elements are constants, and so is what a generator gives.
    GUESS = 1  # An attribute that only `getattr` or `vars` could read.
    ATTRIBUTE = 2  # If it hides its state, there can be no graph.
    ARGUMENT = 3  # Nor can there if the function sets one of its attributes.


class _Namespace(NamedTuple):
    """The attributes of one object, class or module: `read(holder, name)`."""

    owner: Any
    read: Read
    holder: Any
    reach: Reach
    facts: list[Fact] | None  # Where those about it go. None for a library's class.


class Reads:
    """What one trace can read. `add` must see each object before the trace changes it."""

    def __init__(self, *, compares_arrays: bool = True) -> None:
        self._compares_arrays = compares_arrays
        self._watched: list[Fact] = []
        self._polled: list[Fact] = []
        self._pending: list[tuple[Any, Reach, Use]] = []
        self._seen: dict[tuple[int, Use], tuple[Any, Reach]] = {}
        self._stated: set[tuple[int, Any]] = set()
        self._uses: Uses = {"training": {WHOLE}, "requires_grad": {WHOLE}}
        self._holders: dict[str, list[_Namespace]] = {}
        self._dicts: list[tuple[_Namespace, set[str]]] = []  # Each with the names that it had.
        self._fields: list[tuple[_Namespace, Fact]] = []  # Of all but Cells and Parameters.
        self._consumed: list[
            Fact
        ] = []  # The variables and items that the user's code computes with.
        self._consumed_names: set[str] = set()  # And the attributes.
        self._large_arrays: list[Any] = []
        self._older_fields: list[tuple[_Namespace, Fact]] = []
        self._older_consumed: list[Fact] = []
        self._reflects = False
        self._users_modules: dict[int, bool] = {}

    def add(self, value: Any, reach: Reach = Reach.VARIABLE) -> None:
        """Follows `value`, and all that can be read through it."""
        self._push(value, reach)
        self._search()

    def _push(self, value: Any, reach: Reach, use: Use = WHOLE) -> None:
        if type(value) not in SCALARS:
            key = id(value), use if issubclass(type(value), CONTAINERS) else WHOLE
            if key not in self._seen or self._seen[key][1] < reach:
                self._seen[key] = value, reach
                self._pending.append((value, reach, use))

    def _search(self) -> None:
        while self._pending:
            self._visit(*self._pending.pop())
            if len(self._polled) + len(self._pending) > _MOST_FACTS:
                raise TraceError(f"the state of more than {_MOST_FACTS:,} Python values")

    def _visit(self, value: Any, reach: Reach, use: Use) -> None:
        kind = type(value)  # Not isinstance, which runs a proxy's code.
        if kind in _PARTS:
            for name in _PARTS[kind]:
                self._push(getattr(value, name), reach)
        elif kind is FunctionType:
            self._function(value)
        elif issubclass(kind, type):
            self._class(value)
            for base in filter(self._is_users_class, value.__mro__):
                for name in _CONSTRUCTORS:
                    self._push(vars(base).get(name), Reach.VARIABLE)
        elif issubclass(kind, ModuleType):
            if self._is_users(vars(value)):
                self._dict(value, vars(value), Reach.VARIABLE, self._polled)
        elif issubclass(kind, Watched):
            self._cell_or_parameter(value)
        elif issubclass(kind, Tensor | np.ndarray):
            self._array(value._data if issubclass(kind, Tensor) else value, reach)
        elif issubclass(kind, CONTAINERS):
            self._container(value, reach, use, self._polled)
            if kind not in CONTAINERS:
                self._object(value, reach)
        elif not issubclass(kind, _IMMUTABLE) and not is_device_array(value):
            self._other(value, reach)

    def _other(self, value: Any, reach: Reach) -> None:
        kind = type(value)
        if kind is _CACHED_FUNCTION:
            for part in gc.get_referents(value):  # The function, and the results that it keeps.
                for item in tuple(part.values()) if type(part) is dict else (part,):
                    self._push(item, Reach.VARIABLE)
        elif issubclass(kind, weakref.ref):
            self._push(value(), reach)
        elif kind is ContextVar:
            self._state(Fact(ContextVar.get, value, None, value.get(None)), reach, WHOLE)
        elif issubclass(kind, threading.local):
            self._offer(_Namespace(value, getattr, value, reach, self._polled), vars(value))
        elif package_of(kind.__module__) == "msops":
            self._ours(value, reach)
        elif reach >= Reach.ATTRIBUTE and hides_state(value):
            raise TraceError(f"the state of the {kind.__name__} that it reads")
        elif package_of(kind.__module__) not in _NEVER_FOLLOWED:
            self._object(value, reach)

    def _ours(self, value: Any, reach: Reach) -> None:
        """An object of msops lists in `_graph_reads` the attributes that can change a trace."""
        for name in getattr(type(value), "_graph_reads", ()):
            self._state(Fact(getattr, value, name, getattr(value, name)), reach, WHOLE)

    def _state(self, fact: Fact, reach: Reach, use: Use) -> None:
        self._polled.append(fact)
        self._push(fact.value, reach, use)

    def _is_users(self, namespace: Mapping[str, Any]) -> bool:
        if id(namespace) not in self._users_modules:
            self._users_modules[id(namespace)] = is_users(namespace)
        return self._users_modules[id(namespace)]

    def _is_users_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is None or self._is_users(vars(module))

    def _function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        usage, is_own = usage_of(code), self._is_users(scope)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, uses in usage.variables.items():
            if name in cells:
                read, holder, key = getattr, cells[name], "cell_contents"
            elif is_own and name in scope:
                read, holder, key = operator.getitem, scope, name  # type: ignore[assignment]
            else:
                continue
            facts = self._polled if is_own else None
            self._follow(_Namespace(None, read, holder, Reach.VARIABLE, facts), key, uses)
            if is_own and uses != {UPDATE}:
                with contextlib.suppress(ValueError):  # A closed variable with no value yet.
                    self._consumed.append(Fact(read, holder, key, read(holder, key)))
        for name, uses in usage.attributes.items():
            self._name(name, uses)
        if not is_own:
            return
        self._consumed_names.update(n for n, uses in usage.attributes.items() if uses != {UPDATE})
        self._push((function.__defaults__, function.__kwdefaults__), Reach.VARIABLE)
        for name in usage.imports:
            self._push(sys.modules.get(name), Reach.VARIABLE)
        if vars(function):
            self._dict(function, vars(function), Reach.VARIABLE, self._polled)
        if usage.reflects and not self._reflects:
            self._reflects = True
            for name, holders in tuple(self._holders.items()):
                for namespace in holders:
                    self._guess(namespace, name)

    def _name(self, name: str, uses: set[Use]) -> None:
        """Notes that some code reads an attribute of this name."""
        new = uses - self._uses.get(name, set())
        if new and name not in _CONSTRUCTORS:
            self._uses.setdefault(name, set()).update(new)
            for namespace in self._holders.get(name, ()):
                self._follow(namespace, name, new)

    def _offer(self, namespace: _Namespace, names: Iterable[str]) -> None:
        """Follows the attributes that are named already, and keeps the rest in case they are."""
        for name in tuple(names):
            if name not in _BOOKKEEPING:
                self._holders.setdefault(name, []).append(namespace)
                if name in self._uses:
                    self._follow(namespace, name, self._uses[name])
                if self._reflects:
                    self._guess(namespace, name)

    def _guess(self, namespace: _Namespace, name: str) -> None:
        is_special = str(name).startswith("__") and name.endswith("__")
        if namespace.facts is not None and namespace.reach > Reach.VARIABLE and not is_special:
            self._follow(namespace._replace(reach=Reach.GUESS), name, [WHOLE])

    def _follow(self, namespace: _Namespace, name: str, uses: Iterable[Use]) -> None:
        owner, read, holder, reach, facts = namespace
        try:
            value = read(holder, name)
        except (AttributeError, KeyError, ValueError):  # An empty slot or closed variable.
            return
        if facts is not None and (id(holder), name) not in self._stated:
            self._stated.add((id(holder), name))
            facts.append(Fact(read, holder, name, value))
            if facts is self._polled and owner is not None:
                self._fields.append((namespace, facts[-1]))
        for use in uses:
            if facts is self._watched and name in owner._registries:
                self._container(value, reach, WHOLE, facts)
            else:
                self._push(value, reach, use)

    def _dict(self, owner: Any, names: Any, reach: Reach, facts: list[Fact]) -> _Namespace:
        namespace = _Namespace(owner, operator.getitem, names, reach, facts)
        self._dicts.append((namespace, set(names)))
        self._offer(namespace, names)
        return namespace

    def _class(self, kind: type) -> None:
        for base in kind.__mro__[:-1]:
            if (id(base), Reads) in self._seen:
                continue
            self._seen[id(base), Reads] = base, Reach.VARIABLE
            members = vars(base)
            if self._is_users_class(base):
                namespace = self._dict(base, members, Reach.ATTRIBUTE, self._polled)
            elif issubclass(base, Tensor) or package_of(base.__module__) in _NEVER_FOLLOWED:
                continue
            else:
                namespace = _Namespace(base, operator.getitem, members, Reach.VARIABLE, None)
                self._offer(namespace, members)
            for name, member in tuple(members.items()):
                if name.startswith("__") and name not in _NOT_IMPLIED and callable(member):
                    self._follow(namespace, name, [WHOLE])

    def _object(self, value: Any, reach: Reach) -> None:
        kind = type(value)
        self._class(kind)
        is_data = self._is_users_class(kind) or kind.__module__ in ("argparse", "types")
        if is_data and reach is Reach.VARIABLE:
            reach = Reach.ATTRIBUTE
        if kind.__dictoffset__:
            self._dict(value, object.__getattribute__(value, "__dict__"), reach, self._polled)
        slots = [
            name
            for base in kind.__mro__
            if "__slots__" in vars(base)
            for name, member in vars(base).items()
            if isinstance(member, MemberDescriptorType)
        ]
        self._offer(_Namespace(value, getattr, value, reach, self._polled), slots)

    def _cell_or_parameter(self, value: Watched) -> None:
        if (id(value), Watched) in self._seen:
            return
        self._seen[id(value), Watched] = value, Reach.VARIABLE
        self._class(type(value))
        namespace = self._dict(value, vars(value), Reach.ATTRIBUTE, self._watched)
        bases = type(value).__mro__
        ours = [base for base in bases if package_of(base.__module__) == "msops"]
        is_layer = not isinstance(value, Tensor) and Watched not in ours[0].__bases__
        for name, item in tuple(vars(value).items()):
            if name in value._registries:
                self._follow(namespace, name, [WHOLE])
            elif is_layer and name not in _BOOKKEEPING:  # It may hand itself to any of our code.
                self._follow(namespace, name, [WHOLE] if isinstance(item, Watched) else [])

    def _container(self, container: Any, reach: Reach, use: Use, facts: list[Fact]) -> None:
        found, items = contents(container, use)
        facts += found
        if isinstance(use, str | int) and len(found) == 1:
            self._consumed += found
        for item in items:
            self._push(item, reach)

    def _array(self, array: Any, reach: Reach) -> None:
        if self._compares_arrays and reach > Reach.VARIABLE and isinstance(array, np.ndarray):
            if array.nbytes > _ALWAYS_COMPARED or reach is Reach.GUESS:
                self._large_arrays.append(array)
            else:
                self._polled.append(elements(array))

    def start(self) -> None:
        """Marks the start of the trace. What is found later may be its own temporaries."""
        self._older_fields, self._older_consumed = list(self._fields), list(self._consumed)

    def undo_writes(self) -> None:
        """Raises, with the fields as they were, if the trace has set one that each call must."""
        changed = [
            (namespace, fact)
            for namespace, fact in self._older_fields
            if namespace.reach > Reach.VARIABLE
            and not isinstance(namespace.owner, type)
            and not fact.holds()
        ]
        for namespace, fact in changed:
            now = fact.present_value()
            is_traced = isinstance(now, Tensor) and isinstance(now._data, Abstract)
            if is_traced or namespace.reach is Reach.ARGUMENT:
                for _, (read, holder, name, value) in changed:
                    (setattr if read is getattr else operator.setitem)(holder, name, value)
                raise TraceError(f"the value to keep in the attribute '{fact.key}' at each call")

    def _changed_its_own_input(self) -> bool:
        """Whether the trace has changed a number that it also computes with, such as a step."""
        fields = [fact for _, fact in self._older_fields if fact.key in self._consumed_names]
        return any(
            not fact.holds() and isinstance(fact.present_value(), Number | str | np.generic)
            for fact in (*self._older_consumed, *fields)
        )

    def guard(self, constants: Iterable[Any]) -> Guard:
        """The guard of a finished trace, whose operators took the arrays in `constants`."""
        if self._changed_its_own_input():
            return NEVER
        for namespace, names in tuple(self._dicts):  # A cached property, for one.
            self._offer(namespace, namespace.holder.keys() - names)
        self._search()
        for array in constants:
            if any(may_overlap(array, held) for held in self._large_arrays):
                self._polled.append(elements(array))
        named = frozenset(self._uses) - _BOOKKEEPING
        for (owner, _, holder, _, facts), _ in self._dicts:  # A new attribute may hide another.
            assert facts is not None
            if self._reflects and not isinstance(owner, type | ModuleType):
                facts.append(Fact(frozenset.issuperset, _BOOKKEEPING.union(holder), holder, True))
            else:
                facts.append(Fact(frozenset.isdisjoint, named.difference(holder), holder, True))
        # What the trace itself has changed is its side effect, such as a count of calls.
        return Guard(self._watched, filter(Fact.holds, self._polled))
