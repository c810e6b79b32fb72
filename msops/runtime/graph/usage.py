"""The variables and attributes that a function's code names, and whose code it is."""

from __future__ import annotations

import dis
import functools
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

from msops.common.errors import is_in_package

# What the code does with a value: takes the item with a constant key, or one of these.
Use: TypeAlias = object
WHOLE: Use = object()
APPEND: Use = object()
UPDATE: Use = object()  # Only sets it, perhaps from its old value, as `calls += 1` does.
Uses: TypeAlias = dict[str, set[Use]]

_ATTRIBUTE_OPCODES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM", "STORE_ATTR"}
_VARIABLE_OPCODES = {
    "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF",
    "LOAD_FROM_DICT_OR_GLOBALS",
}  # fmt: skip
# These reach attributes that the code does not name.
_REFLECTIVE = {
    "__dict__", "__getattribute__", "asdict", "astuple", "attrgetter", "dir", "getattr", "hasattr",
    "methodcaller", "vars",
}  # fmt: skip
# The opcodes after `getattr` in `getattr(a.b, "name")` and `getattr(a.b, "name", default)`.
_CONSTANT_NAME = re.compile(
    r"(?P<before>(?:PUSH_NULL )?LOAD_\w+ (?:LOAD_ATTR )*)LOAD_CONST (?:LOAD_CONST )?(?:PRE)?CALL"
)
_ARITHMETIC = ("LOAD_", "BINARY_", "INPLACE_", "COPY", "SWAP", "DUP_", "ROT_")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@dataclass
class Usage:
    variables: Uses = field(default_factory=dict)  # Global or closed over.
    attributes: Uses = field(default_factory=dict)  # Of any object.
    imports: set[str] = field(default_factory=set)
    reflects: bool = False  # Whether it may read any attribute at all.


@functools.lru_cache(maxsize=2048)
def usage_of(code: CodeType) -> Usage:
    """What this code, and the functions and comprehensions inside it, may read."""
    usage, pending = Usage(), [code]
    while pending:
        code = pending.pop()
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            _note(usage, step, steps[index + 1 : index + 12])
    return usage


def _note(usage: Usage, step: dis.Instruction, following: Sequence[dis.Instruction]) -> None:
    if step.opname == "IMPORT_NAME":
        usage.imports.update((step.argval, step.argval.partition(".")[0]))
    if step.opname == "MATCH_CLASS":
        usage.reflects = True
    if step.opname not in _ATTRIBUTE_OPCODES and step.opname not in _VARIABLE_OPCODES:
        return
    uses = usage.attributes if step.opname in _ATTRIBUTE_OPCODES else usage.variables
    use = UPDATE if step.opname == "STORE_ATTR" else _use(step.argval, following)
    uses.setdefault(step.argval, set()).add(use)
    if step.argval in _REFLECTIVE:
        match = _CONSTANT_NAME.match(" ".join(later.opname for later in following))
        if match and step.argval in ("getattr", "hasattr"):
            name = following[len(match["before"].split())].argval
            usage.attributes.setdefault(name, set()).add(WHOLE)
        else:
            usage.reflects = True


def _is_stored_back(name: str, following: Sequence[dis.Instruction]) -> bool:
    """Whether the value only goes, through arithmetic, back to where it came from."""
    for step in following:
        if step.opname.startswith("STORE_"):
            return step.argval == name or step.opname == "STORE_SUBSCR"
        if not step.opname.startswith(_ARITHMETIC):
            break
    return False


def _use(name: str, following: Sequence[dis.Instruction]) -> Use:
    if _is_stored_back(name, following):
        return UPDATE
    if len(following) < 2:
        return WHOLE
    first, second = following[:2]
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD") and first.argval in ("append", "extend"):
        return APPEND
    is_constant = first.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
    is_subscript = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
    if is_constant and is_subscript and type(first.argval) in (str, int):
        key: Use = first.argval
        return key
    return WHOLE


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of the user's code, or of an installed package built on msops.

    The globals and classes of msops itself, and of other libraries, are taken not to change.
    """
    name, file = namespace.get("__name__"), namespace.get("__file__")
    if not isinstance(file, str):
        return name not in sys.stdlib_module_names
    if is_in_package(file):
        return False
    if "site-packages" in file or "dist-packages" in file:
        return any(map(_is_from_msops, tuple(namespace.values())))
    return not file.startswith(_STANDARD_LIBRARY)


def _is_from_msops(value: Any) -> bool:
    if type(value) is ModuleType:
        return package_of(value.__name__) == "msops"
    return issubclass(type(value), type | FunctionType) and package_of(value.__module__) == "msops"


def package_of(module_name: object) -> str:
    return str(module_name).partition(".")[0]
