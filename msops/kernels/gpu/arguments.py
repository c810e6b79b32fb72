"""Kernel arguments: the types to build them from, and their check against the signature."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from msops.common.dtype import DType, bfloat16, int32, int64
from msops.kernels.build.structs import Layout, is_struct, layout_size
from msops.kernels.gpu.elf import Elf
from msops.kernels.gpu.errors import LaunchError

__all__ = ["Divider", "bytes_type", "cuda_type", "divider", "index_type", "record"]

_CUDA_TYPES = {
    "bool": "bool", "int8": "signed char", "int16": "short", "int32": "int", "int64": "long long",
    "uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned",
    "uint64": "unsigned long long", "float16": "__half", "bfloat16": "__nv_bfloat16",
    "float32": "float", "float64": "double", "complex64": "float2", "complex128": "double2",
}  # fmt: skip

UNIT_SIZES = (1, 2, 4, 8, 16)  # What one load can move.

_MOST_PARAMETER_BYTES = 4096
_BYTE = np.dtype(np.uint8)


def cuda_type(dtype: DType) -> str:
    """The CUDA type of one element."""
    return _CUDA_TYPES[dtype.name]


def bytes_type(size: int) -> str:
    """The CUDA type that moves `size` bytes (1, 2, 4, 8 or 16) whatever they hold."""
    return f"msops::Bytes<{size}>"


def index_type(*counts: int) -> DType:
    """int32 if it holds these element counts and one more step of a grid, and otherwise int64."""
    return int32 if max(counts) < 2**31 - 2**28 else int64


def record(*fields: Any) -> np.void:
    """The value of a C struct, from its fields in order, with C's padding.

    Each field is a NumPy scalar, a NumPy array, another record, or a list of equal ones.

    Examples:
        >>> record(np.int32(3), np.float64([1, 2])).nbytes
        24
    """
    for field in fields:
        items = field if isinstance(field, list | tuple) else [field]
        if not all(isinstance(item, np.generic | np.ndarray) for item in items):
            raise TypeError(
                "For 'record', each field must have a NumPy type, such as np.int32(3), so that "
                f"its size is known, but got {field!r}."
            )
    values = [
        np.array(field, field[0].dtype) if isinstance(field, list | tuple) else np.asarray(field)
        for field in fields
    ]
    layout = [(f"f{i}", value.dtype, value.shape) for i, value in enumerate(values)]
    result = np.zeros(1, np.dtype(layout, align=True))
    for i, value in enumerate(values):
        result[f"f{i}"][0] = value
    result.flags.writeable = False
    scalar: np.void = result[0]
    return scalar


class Divider(NamedTuple):
    """A `msops::Divider`, as a field of a named struct. Make it with `Divider.of`."""

    divisor: np.generic
    multiplier: np.generic
    shift: np.generic

    @classmethod
    def of(cls, divisor: int, index: DType) -> Divider:
        """For int32 or int64. A divisor of 0, from an empty axis, counts as 1."""
        divisor, bits = max(divisor, 1), 8 * index.itemsize
        shift = (divisor - 1).bit_length()
        multiplier = (((1 << shift) - divisor) << bits) // divisor + 1
        return cls(*np.array([divisor, multiplier, shift], f"u{index.itemsize}").view(index.numpy))


def divider(divisor: int, index: DType) -> np.void:
    """`Divider.of(divisor, index)` as a `record`, to pass alone or within another record."""
    return record(*Divider.of(divisor, index))


class Parameter(NamedTuple):
    """`dtype` is that of the value, or of what it points to. A struct is raw bytes."""

    pointer: bool
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        opaque = self.dtype.kind == "V" and self.dtype != bfloat16.numpy
        if self.pointer:
            return "an array" if opaque else f"an array of {self.dtype}"
        return f"a struct of {self.dtype.itemsize} bytes" if opaque else f"a scalar {self.dtype}"


class Signature:
    """A compiled kernel's parameters, as its compiler saw them."""

    def __init__(self, kernel: str, binary: Elf, structs: tuple[type, ...] = ()) -> None:
        self.kernel = kernel
        self._structs = structs
        self._layout_words = binary.contents("msops_layouts") if structs else b""
        self._layouts: dict[int, Layout] = {}
        self.parameters: list[Parameter] = []
        for pointer, kind, size in struct.iter_unpack(
            "<?cH", binary.contents("msops_signature")[4:]
        ):
            dtype = bfloat16.numpy if kind == b"E" else np.dtype(f"{kind.decode()}{size}")
            self.parameters.append(Parameter(pointer, dtype))
        size = sum(8 if pointer else dtype.itemsize for pointer, dtype in self.parameters)
        if size > _MOST_PARAMETER_BYTES:
            raise LaunchError(
                f"The parameters of the kernel '{kernel}' must take at most "
                f"{_MOST_PARAMETER_BYTES} bytes, but take {size}."
            )

    def pack(
        self,
        arguments: Sequence[Any],
        array_type: type[Any] | tuple[type[Any], ...],
        known: dict[int, tuple[Any, Any]],
    ) -> tuple[Any, ...]:
        """The arguments as CuPy passes them unchanged: device arrays and None for pointers, NumPy
        scalars for numbers, and NumPy arrays of one element for structs.

        `known` keeps each position's last constant with its packed form. A plan passes the same
        ones at every launch, and converting them would cost as much as the launch itself.
        """
        if len(arguments) != len(self.parameters):
            raise LaunchError(
                f"The arguments do not match the signature of the kernel '{self.kernel}': it "
                f"takes {len(self.parameters)}, but got {len(arguments)}."
            )
        packed = list(arguments)
        for position, (pointer, dtype) in enumerate(self.parameters):
            value = packed[position]
            if pointer:
                if value is not None and not (
                    isinstance(value, array_type)
                    and (value.dtype is dtype or _fits(value.dtype, dtype))
                ):
                    raise self._mismatch(position, value)
            elif (last := known.get(position)) and last[0] is value:
                packed[position] = last[1]
            elif is_struct(value, self._structs):
                packed[position] = np.frombuffer(self._pack_struct(position, value), dtype)
                if isinstance(value, tuple) or value.__dataclass_params__.frozen:
                    known[position] = value, packed[position]
            else:
                packed[position] = _by_value(value, dtype)
                if packed[position] is None:
                    raise self._mismatch(position, value)
                if _is_constant(value):
                    known[position] = value, packed[position]
        return tuple(packed)

    def _pack_struct(self, position: int, value: object) -> bytes:
        if type(value) not in self._structs:
            raise LaunchError(
                f"For the kernel '{self.kernel}', the 'structs' of its class must list "
                f"{type(value).__name__}, which is the type of argument {position}."
            )
        if position not in self._layouts:
            size = layout_size(self._structs)
            words = self._layout_words[position * size : (position + 1) * size]
            self._layouts[position] = Layout(self.kernel, self._structs, words)
        return self._layouts[position].pack(value)

    def _mismatch(self, position: int, value: Any) -> LaunchError:
        if isinstance(value, np.void | ctypes.Structure | bytes):
            given = f"a struct of {len(_struct_bytes(value))} bytes"
        elif isinstance(value, np.generic):
            given = f"a scalar {value.dtype} ({value.itemsize} bytes)"
        elif hasattr(value, "dtype"):
            given = f"a {type(value).__module__} array of {value.dtype}"
        else:
            given = repr(value)
        return LaunchError(
            f"The arguments do not match the signature of the kernel '{self.kernel}': argument "
            f"{position} must be {self.parameters[position]}, but got {given}."
        )


def _fits(given: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    """A workspace has no element type, and nor has a pointer to bytes or to structs."""
    return wanted.type is np.void or given == wanted or _BYTE in (given, wanted)


def _is_constant(value: Any) -> bool:
    if isinstance(value, np.void):  # It is a view of its array.
        return isinstance(value.base, np.ndarray) and not value.base.flags.writeable
    return isinstance(value, int | float | bytes | np.generic)


def _struct_bytes(value: Any) -> bytes:
    return value.tobytes() if isinstance(value, np.void) else bytes(value)


def _by_value(value: Any, dtype: np.dtype[Any]) -> Any:
    """None if it does not fit. A Python number takes the parameter's type; others must have it."""
    if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
        value = value.reshape(1)[0]
    if dtype.type is np.void:
        if not isinstance(value, np.void | ctypes.Structure | bytes):
            return None
        data = _struct_bytes(value)
        return np.frombuffer(data, dtype) if len(data) == dtype.itemsize else None
    if isinstance(value, np.generic):
        if value.dtype != dtype:
            return None
    elif dtype.kind in "biu":
        bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
        low = -(1 << bits - 1) if dtype.kind == "i" else 0
        if not isinstance(value, int) or not low <= value < low + (1 << bits):
            return None
    elif not isinstance(value, int | float):
        return None
    return np.array([value], dtype).view("V2") if dtype.kind == "V" else dtype.type(value)
