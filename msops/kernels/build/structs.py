"""Parameter structs with named fields, checked against the C++ or CUDA struct that they fill.

Declare the struct as a frozen dataclass, with the C++ struct's field names in their order::

    @dataclass(frozen=True)
    class Scale:                    # struct Scale {
        size: int                   #   int64_t size;
        factor: float               #   double factor;
        axes: tuple[Axis, ...]      #   Axis axes[3];
        strides: Table              #   const int64_t* strides;
                                    # };

    class OnCpu(CpuKernel):
        def resize(self, inputs, outputs):
            self.bind("scale", Scale(size=..., factor=..., axes=..., strides=...))

    class OnGpu(CudaKernel):
        structs = (Scale,)  # Each type that a launch is given. Nested ones are found from these.

        def resize(self, inputs, outputs):
            self.params = Scale(...)  # Packed at the first launch, and kept.
            self.scale = self.plan("scale", grid=...)

        def launch(self, inputs, workspace, outputs):
            self.scale(inputs[0], outputs[0], self.params)

The C++ needs no marking, and may have methods and template parameters. The compile that builds
the kernel also records each field's offset, size and kind, and values are packed by that record.
A field that is missing on either side, out of order, of another kind or too narrow for its value
is a TypeError. A CpuKernel lists `structs` only if its file's functions take several types, so
that one compile serves them all.

| Annotation | C++ field |
|---|---|
| `int`, `bool`, an IntEnum | Any integer type, bool or enum that holds the value |
| `float` | `float` or `double` |
| `np.generic`, `np.int32`, ... | Exactly the type of the NumPy scalar given |
| A dataclass or NamedTuple | A struct with those fields |
| `tuple[X, ...]`, `Sequence[X]` | An array of X, of exactly the length given |
| `Table`, `NDArray[...]` | A pointer to the array's elements, or null for None. Not in CUDA |
| `bytes`, `np.void` | Anything of exactly that size |
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import numbers
import operator
import struct
import types
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from msops.kernels import memory

__all__ = ["Table"]

Table: TypeAlias = NDArray[Any] | None

_HEADER = Path(__file__).with_name("structs.h")
_ROW = struct.Struct("<6I")
_KIND_NAMES = {
    "b": "a bool", "i": "an integer", "u": "an unsigned integer", "f": "a float",
    "p": "a pointer", "V": "a struct",
}  # fmt: skip
_INTEGER_CODES = {("i" if c.islower() else "u", struct.calcsize(c)): c for c in "bhiqBHIQ"}
# The C++ kinds that each kind of annotation may fill.
_FILLS = {
    "int": "biu", "float": "f", "scalar": "biufV", "pointer": "p", "struct": "V", "bytes": "biufV",
}  # fmt: skip


class _Declared(NamedTuple):
    """A field as Python declares it. `kind` is a key of _FILLS."""

    name: str
    kind: str
    is_array: bool = False
    type: Any = None
    fields: tuple[_Declared, ...] = ()


class _Found(NamedTuple):
    """A field as the compiler laid it out. `offset` counts from the struct that holds it."""

    offset: int
    size: int
    item_size: int
    kind: int
    pointee: int
    has_more_fields: int


class _Field(NamedTuple):
    path: str
    declared: _Declared
    found: _Found
    fields: tuple[_Field, ...]
    packer: struct.Struct | None  # For a struct of integers alone, which most nested ones are.


def _integer_packer(fields: Sequence[_Field], size: int) -> struct.Struct | None:
    codes, end = "<", 0
    for _, declared, found, *_ in fields:
        code = _INTEGER_CODES.get((chr(found.kind), found.size))
        if declared.kind != "int" or declared.is_array or not code or found.offset < end:
            return None
        codes, end = f"{codes}{found.offset - end}x{code}", found.offset + found.size
    return struct.Struct(f"{codes}{size - end}x") if fields else None


def is_struct(value: object, listed: Sequence[type] = ()) -> bool:
    """A NamedTuple that is not listed stays a tuple of fields in order."""
    return dataclasses.is_dataclass(type(value)) or type(value) in listed


def _declare(name: str, hint: Any) -> _Declared:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is NDArray:  # From NumPy 2.5 it is an alias that keeps its own name.
        origin = np.ndarray
    if origin in (typing.Union, types.UnionType):
        options = {_declare(name, each) for each in arguments if each is not types.NoneType}
        if options == {_Declared(name, "pointer")}:
            return options.pop()
    elif origin in (tuple, list, Sequence):
        items = {_declare(name, each) for each in arguments if each is not Ellipsis}
        if len(items) == 1 and not (item := items.pop()).is_array:
            return item._replace(is_array=True)
    elif isinstance(cls := origin or hint, type):
        if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
            hints = typing.get_type_hints(cls)
            names = getattr(cls, "_fields", None) or [f.name for f in dataclasses.fields(cls)]
            return _Declared(
                name, "struct", False, cls, tuple(_declare(n, hints[n]) for n in names)
            )
        for base, kind in (
            (np.ndarray, "pointer"), (bytes | np.void, "bytes"), (np.generic, "scalar"),
            (int, "int"), (float, "float"),
        ):  # fmt: skip
            if issubclass(cls, base):
                return _Declared(name, kind, False, cls if kind == "scalar" else None)
    raise TypeError(
        f"In a parameter struct, '{name}' must be declared as an int, a float, a NumPy scalar, a "
        f"Table, bytes, a dataclass, a NamedTuple or a tuple of one of those, but got {hint}."
    )


@functools.cache
def _declaration(cls: type) -> _Declared:
    return _declare(cls.__name__, cls)


def _walk(declared: _Declared, field: str) -> Iterator[tuple[_Declared, str]]:
    """A field and all within it, each with the C++ type that describes it."""
    yield declared, field
    for inner in declared.fields:
        yield from _walk(inner, f"field_{inner.name}<typename {field}::Item>")


@functools.cache
def describing_text(structs: tuple[type, ...]) -> str:
    """C++ that defines `msops_layout::Layout<T>`, whose bytes `Layout` reads."""
    names: set[str] = set()
    counts, rows = set(), []
    for cls in structs:
        for declared, field in _walk(_declaration(cls), "Whole<T>"):
            exceeds = "0"
            if declared.kind == "struct":
                names.update(inner.name for inner in declared.fields)
                counts.add(len(declared.fields))
                exceeds = f"exceeds_{len(declared.fields)}<typename {field}::Item>"
            rows.append(f"MSOPS_LAYOUT_ROW({field}, {exceeds}),")
    lines = [
        _HEADER.read_text(encoding="utf-8"),
        "namespace msops_layout {",
        *(f"MSOPS_LAYOUT_NAME({name})" for name in sorted(names)),
        *(f"MSOPS_LAYOUT_COUNT({n}, {', '.join(['{}'] * (n + 1))})" for n in sorted(counts)),
        "template <class T> using Whole = Field<T, 0>;",
        f"template <class T> struct Layout {{ unsigned words[{6 * len(rows)}] = {{",
        *rows,
        "}; };",
        "}",
    ]
    return "\n".join(lines) + "\n"


def layout_size(structs: tuple[type, ...]) -> int:
    """The bytes of one `msops_layout::Layout`."""
    return _ROW.size * sum(1 for cls in structs for _ in _walk(_declaration(cls), ""))


class Layout:
    """One parameter of a compiled function, as seen through each of the structs it may take."""

    def __init__(self, kernel: str, structs: tuple[type, ...], words: bytes) -> None:
        self._kernel = kernel
        rows = map(_Found._make, _ROW.iter_unpack(words))

        def read(declared: _Declared, path: str) -> _Field:
            found = next(rows)
            fields = tuple(read(inner, f"{path}.{inner.name}") for inner in declared.fields)
            return _Field(path, declared, found, fields, _integer_packer(fields, found.item_size))

        self._roots = {cls: read(_declaration(cls), cls.__name__) for cls in structs}
        self._checked: set[type] = set()

    def pack(self, value: object, tables: list[NDArray[Any]] | None = None) -> bytes:
        """The struct's bytes. The arrays that it points to are added to `tables`."""
        root = self._roots[type(value)]
        if type(value) not in self._checked:
            self._check(root)
            self._checked.add(type(value))
        return self._pack(root, value, tables)

    def _error(self, field: _Field, fault: str) -> TypeError:
        return TypeError(f"For the kernel '{self._kernel}', the parameter '{field.path}' {fault}.")

    def _check(self, field: _Field) -> None:
        _, declared, found, fields, _ = field
        if not found.kind:
            raise self._error(field, "must be a field of the C++ struct, but it has no such name")
        if chr(found.kind) not in _FILLS[declared.kind]:
            actual = _KIND_NAMES[chr(found.kind)]
            raise self._error(field, f"is {actual} in C++, but is declared as {declared.kind}")
        if found.size != found.item_size and not declared.is_array and declared.kind != "bytes":
            raise self._error(field, "is an array in C++, but is not declared as a tuple")
        for inner in fields:
            self._check(inner)
        for before, after in itertools.pairwise(fields):
            if after.found.offset < before.found.offset:
                raise self._error(after, f"must come before '{before.declared.name}', as in C++")
        if found.has_more_fields:
            raise self._error(
                field,
                "must declare every field of the C++ struct, which must inherit none, but has "
                f"only {', '.join(inner.declared.name for inner in fields)}",
            )

    def _pack(self, field: _Field, value: Any, tables: list[NDArray[Any]] | None) -> bytes:
        found = field.found
        if not field.declared.is_array:
            return self._pack_item(field, value, found.size, tables)
        count = found.size // found.item_size
        if not isinstance(value, Sequence | np.ndarray) or len(value) != count:
            raise self._error(field, f"must hold {count} items, but got {value!r}")
        return b"".join([self._pack_item(field, item, found.item_size, tables) for item in value])

    def _pack_item(
        self, field: _Field, value: Any, size: int, tables: list[NDArray[Any]] | None
    ) -> bytes:
        declared, kind = field.declared, chr(field.found.kind)
        if declared.kind == "int":
            try:
                number = operator.index(bool(value) if isinstance(value, np.bool_) else value)
                if kind != "b" or number in (0, 1):
                    return number.to_bytes(size, "little", signed=kind == "i")
            except (TypeError, OverflowError):
                pass
        elif declared.kind == "struct":
            if isinstance(value, declared.type):
                if field.packer:
                    try:
                        return field.packer.pack(*[getattr(value, f.name) for f in declared.fields])
                    except (struct.error, TypeError):
                        pass  # The loop names the field.
                data = bytearray(size)
                for inner in field.fields:
                    part = self._pack(inner, getattr(value, inner.declared.name), tables)
                    data[inner.found.offset : inner.found.offset + len(part)] = part
                return bytes(data)
            raise self._error(field, f"must be a {declared.type.__name__}, but got {value!r}")
        elif declared.kind == "float":
            if isinstance(value, numbers.Real):
                return np.array(value, f"f{size}").tobytes()
        elif declared.kind == "pointer":
            return struct.pack("P", 0 if value is None else self._address(field, value, tables))
        elif declared.kind == "scalar":
            # To C++, a half or a complex number is a struct.
            if isinstance(value, declared.type) and value.itemsize == size:
                is_plain = value.dtype.kind in "biu" or value.dtype in (np.float32, np.float64)
                if kind == (value.dtype.kind if is_plain else "V"):
                    return bytes(value.tobytes())
        elif isinstance(value, bytes | np.void):
            raw = value if isinstance(value, bytes) else value.tobytes()
            if len(raw) == size:
                return raw
        raise self._error(field, f"must be {_KIND_NAMES[kind]} of {size} bytes, but got {value!r}")

    def _address(self, field: _Field, value: Any, tables: list[NDArray[Any]] | None) -> int:
        if tables is None:
            raise self._error(field, "must be None: pass a CUDA kernel its arrays as arguments")
        if not isinstance(value, np.ndarray):
            raise self._error(field, f"must be a NumPy array or None, but got {value!r}")
        kind, size = divmod(field.found.pointee, 256)
        wanted = np.dtype(f"{chr(kind)}{size}") if chr(kind) in "biuf" else value.dtype
        if value.dtype not in (wanted, np.uint8):  # Bytes have no element type, as in a workspace.
            raise self._error(field, f"must be an array of {wanted}, but got {value.dtype}")
        tables.append(np.ascontiguousarray(value))
        return memory.address(tables[-1])
