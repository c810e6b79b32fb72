"""Reads the symbols of a 64-bit ELF file, which cubins and the simulator's libraries both are."""

from __future__ import annotations

import struct
from typing import NamedTuple

THREAD_LOCAL = 6
_OBJECT = 1
_SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 2, 4, 8
_WRITABLE, _LOADED = 1, 2


class Symbol(NamedTuple):
    name: str
    kind: int
    section: int
    value: int
    size: int

    @property
    def is_object(self) -> bool:
        return self.kind == _OBJECT and self.size > 0


class _Section(NamedTuple):
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Elf:
    def __init__(self, data: bytes) -> None:
        self._data = data
        start, stride, count = struct.unpack_from("<Q10xHH", data, 40)
        self._sections = [
            _Section(*struct.unpack_from("<4xIQQQQI", data, start + i * stride))
            for i in range(count)
        ]
        table = next(section for section in self._sections if section.kind == _SYMBOL_TABLE)
        names = self._sections[table.link].offset
        self.symbols: list[Symbol] = []
        for name, info, *rest in struct.iter_unpack("<IBxHQQ", data[table.offset :][: table.size]):
            text = data[names + name : data.index(0, names + name)].decode()
            self.symbols.append(Symbol(text, info & 15, *rest))

    @property
    def loaded_size(self) -> int:
        return max(part.address + part.size for part in self._sections if part.flags & _LOADED)

    def variables(self) -> list[Symbol]:
        """A library's writable variables, but for those that start with an address in them."""
        patched = [
            address
            for part in self._sections
            if part.kind == _RELOCATIONS
            for (address,) in struct.iter_unpack("<Q16x", self._data[part.offset :][: part.size])
        ]
        return [
            symbol
            for symbol in self.symbols
            if symbol.is_object
            and self._sections[symbol.section].flags & _WRITABLE
            and not any(0 <= address - symbol.value < symbol.size for address in patched)
        ]

    def contents(self, name: str) -> bytes:
        """The initial value of a variable."""
        symbol = next(symbol for symbol in self.symbols if symbol.name == name)
        section = self._sections[symbol.section]
        if section.kind == _ZEROS:
            return bytes(symbol.size)
        start = section.offset + symbol.value - section.address
        return self._data[start : start + symbol.size]
