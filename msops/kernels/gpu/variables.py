"""Keeps one value for each `__device__` variable of a file, whose kernels are in several cubins."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from msops.kernels.gpu.elf import Elf
from msops.kernels.gpu.everyday import code_of

_DECLARATION = re.compile(r"(?:^|(?<=[;{}]))[^;{}()\n]*?\b__device__\b([^;(]*\(?)", re.MULTILINE)
_ALIGNMENT = re.compile(r"\b(?:__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)")


def source_name(symbol: str) -> str:
    """`a::b` for `_ZN1a1bE`, without the namespaces that the compiler made up."""
    parts, rest = [], re.sub(r"^_Z[NL]", "", symbol)
    while length := re.match(r"L?(\d+)", rest):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    named = [part for part in parts if not part.startswith(("_INTERNAL_", "_GLOBAL__N"))]
    return "::".join(named) or symbol


def _writable_names(text: str) -> set[str]:
    names = set()
    for match in _DECLARATION.finditer(_ALIGNMENT.sub("", code_of(text))):
        head = re.split(r"[=\[{,]", match[0])[0]
        constant = re.search(r"\b(const(expr)?\b[^*]*$|__shared__|__constant__|operator)", head)
        if "(" not in head and not constant:
            names.update(re.findall(r"(\w+)\s*(?:[=\[{,]|$)", match[1]))
    return names


class Borrowed(NamedTuple):
    """A variable of one cubin, and that of the first cubin to be loaded, which has the value."""

    own: Any
    first: Any
    size: int


class FileVariables:
    """Those of one file on one device."""

    def __init__(self, text: str) -> None:
        self._names = _writable_names(text)
        self._first: dict[str, Any] = {}

    def borrowed_by(self, module: Any, binary: Elf) -> list[Borrowed]:
        """What a launch from this CuPy module must copy in before it, and back after it."""
        borrowed = []
        for symbol in binary.symbols:
            name = source_name(symbol.name)
            if symbol.is_object and name.rpartition(":")[2] in self._names:
                own = module.get_global(symbol.name)
                # The module is kept, since its memory goes with it.
                _, first = self._first.setdefault(name, (module, own))
                if first is not own:
                    borrowed.append(Borrowed(own, first, symbol.size))
        return borrowed
