"""A digest of what a function computes, which is the same in every process that defines it alike.

It covers the user's code, the values that this code names, and the rules and kernels of the plugin
operators among them. msops's own functions, and those of other libraries, count by name.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import hashlib
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from msops import ops
from msops.common.dtype import DType
from msops.common.errors import CompileError
from msops.common.registry import load_plugins
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.common.traits import traits
from msops.grad.registry import bprops, forward_rules
from msops.infer.elementwise.record import records
from msops.infer.registry import composites, shape_rules, type_rules, value_dependent
from msops.kernels.build.sources import Source
from msops.kernels.registry import kernels
from msops.runtime.graph.usage import APPEND, UPDATE, Uses, is_users, package_of, usage_of

_RULES = (
    type_rules, shape_rules, value_dependent, traits, records, composites, bprops, forward_rules,
)  # fmt: skip
_CONSTANTS = (
    type(None), type(...), Number, str, bytes, range, slice, enum.Enum, np.generic, np.dtype, DType,
    PurePath,
)  # fmt: skip
_PARTS: dict[type, tuple[str, ...]] = {
    CodeType: ("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_argcount"),
    MethodType: ("__func__", "__self__"),
    OpSpec: ("name", "key"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    type(functools.cache(len)): ("__wrapped__",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_DEEPEST = 100  # So that a long chain of objects does not exhaust Python's stack.


class Fingerprint(NamedTuple):
    """Two functions with equal fingerprints compute the same, and will go on doing so.

    Attributes:
        digest: Of what the function computes now.
        variables: The `id` of each thing that it reads and that can change.
    """

    digest: str
    variables: tuple[int, ...]


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def fingerprint(function: Any) -> Fingerprint:
    # Not for the bridge's own, which it wraps as it is imported: a plugin may import it in turn.
    if not (isinstance(function, FunctionType) and _is_ours(function)):
        load_plugins()
    # An attribute counts if some code names it, and that code may be found after its object.
    named: set[str] = set()
    while True:
        walk = _Walk(named)
        digest = walk.digest(function)
        if walk.named == named:
            return Fingerprint(digest, tuple(walk.variables))
        named = walk.named


_ANY_ATTRIBUTE = "*"  # Stands among the names once some code uses `getattr` or `vars`.


class _Walk:
    def __init__(self, named: set[str]) -> None:
        self.named, self.variables = set(named), list[int]()
        self._digests: dict[int, tuple[Any, str]] = {}  # With the value, to keep its id taken.
        self._operators: dict[str, str] = {}
        self._depth = 0

    def digest(self, value: Any) -> str:
        if isinstance(value, _CONSTANTS):
            return repr(value) + (self._operator(value) if type(value) is str else "")
        if id(value) not in self._digests:
            self._digests[id(value)] = value, f"cycle to {self._depth}"
            self._depth += 1
            parts = self._parts(value) if self._depth < _DEEPEST else ()
            self._digests[id(value)] = value, digest_of(*map(self.digest, parts))
            self._depth -= 1
        return self._digests[id(value)][1]

    def _operator(self, name: str) -> str:
        """Any string may name an operator. What a plugin has registered for it then counts."""
        if name not in self._operators and name in type_rules.entries:
            self._operators[name] = ""
            rules: list[Any] = [registry.entries.get(name) for registry in _RULES]
            if name in ops.__all__:
                rules = [rule for rule in rules if callable(rule) and not _is_ours(rule)]
            keys = sorted((key for key in kernels.entries if key[0] == name), key=repr)
            rules += [kernels.entries[key] for key in keys if not _is_ours(kernels.entries[key])]
            count = len(self.variables)  # Every function finds the same rules.
            self._operators[name] = self.digest(rules)
            del self.variables[count:]
        return self._operators.get(name, "")

    def _parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if kind in _PARTS:
            yield from (getattr(value, name) for name in _PARTS[kind])
        elif kind is FunctionType:
            yield from self._function(value)
        elif isinstance(value, type):
            self.variables.append(id(value))
            yield from _class(value)
        elif isinstance(value, ModuleType):
            self.variables.append(id(value))
            yield from self._fields(value) if is_users(vars(value)) else [value.__name__]
        else:
            if not isinstance(value, tuple | frozenset) and not _is_frozen(value):
                self.variables.append(id(value))
            yield kind
            yield from self._contents(value)
            yield from self._fields(value)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        code, scope = function.__code__, function.__globals__
        usage = usage_of(code)
        read = _read(usage.variables)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self.variables.append(id(cell))
            with contextlib.suppress(ValueError):  # It has no value yet.
                yield cell.cell_contents if name in read else None
        yield from (function.__defaults__, *(function.__kwdefaults__ or {}).items())
        if not is_users(scope):
            yield from (function.__module__, function.__qualname__)
            return
        self.variables.append(id(scope))
        self.named.update(_read(usage.attributes), [_ANY_ATTRIBUTE] * usage.reflects)
        yield code
        yield from self._fields(function)
        yield from ((name, scope[name]) for name in sorted(read & scope.keys()))

    def _contents(self, value: Any) -> list[Any]:
        if isinstance(value, Tensor | np.ndarray):
            array = value.asnumpy() if isinstance(value, Tensor) else value
            if array.dtype.hasobject:
                return [array.shape, *array.flat]
            return [array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()]
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if isinstance(value, Mapping):
            return list(value.items())
        return list(value) if isinstance(value, tuple | list | deque | bytearray) else []

    def _fields(self, value: Any) -> Iterator[tuple[str, Any]]:
        kind = type(value)
        # msops's code reads the attributes of its own objects, and is not searched for names.
        is_whole = any(map(_is_ours, kind.__mro__))
        is_whole |= _ANY_ATTRIBUTE in self.named and kind is not ModuleType
        in_spec = set()
        if isinstance(value, ops.Primitive):
            in_spec = {*value.attrs, "attrs", "_spec", "_arguments"}
            yield "spec", value.spec
        elif isinstance(value, Tensor):
            return
        elif kind is not ModuleType and isinstance(getattr(value, "__name__", None), str):
            yield "__name__", value.__name__
        # Not `vars`, which lacks slots, and the layers of a torch.nn.Module.
        own = set(getattr(value, "__dict__", ()))
        with contextlib.suppress(AttributeError):  # A Module that is still being unpickled.
            own.update(name for name in dir(value) if _is_field(kind, name))
        for name in sorted(own if is_whole else own & self.named):
            if not name.startswith("__") and name not in in_spec:
                yield name, getattr(value, name, None)


def _read(uses: Uses) -> set[str]:
    """The names whose values the code computes with. A count of calls is not among them."""
    return {name for name, use in uses.items() if use - {UPDATE, APPEND}}


def _is_ours(code: Any) -> bool:
    return package_of(getattr(code, "__module__", None)) == "msops"


def _is_frozen(value: Any) -> bool:
    """Whether this is a Primitive with no state but its attributes, which cannot change."""
    return isinstance(value, ops.Primitive) and not any(
        name.startswith("_") for name in vars(value).keys() - vars(ops.Primitive).keys()
    )


def _is_field(kind: type, name: str) -> bool:
    return not hasattr(kind, name) or isinstance(getattr(kind, name), MemberDescriptorType)


def _class(kind: type) -> Iterator[Any]:
    module = sys.modules.get(kind.__module__)
    yield kind.__name__
    if module is not None and not is_users(vars(module)):
        return
    yield kind.__bases__
    members = vars(kind)
    for name, member in members.items():
        is_note = name.startswith("__") and not callable(member)
        if not is_note and name != "_folder":  # Moving a plugin does not change it.
            yield name, member
    if "_folder" in members:  # A kernel in C++ or CUDA.
        with contextlib.suppress(CompileError):  # Its launch will say that the file is missing.
            yield from Source(members["_folder"] / members["file"], ()).contents.values()
