"""Element types, and the tables of them that all back ends share."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable
from typing import Any

import numpy as np

__all__ = [
    "Bool",
    "DType",
    "Float",
    "Int",
    "TensorType",
    "Type",
    "all_types",
    "bfloat16",
    "bool_",
    "byte",
    "cdouble",
    "cfloat",
    "complex64",
    "complex128",
    "complex_type",
    "double",
    "dtype_to_nptype",
    "float16",
    "float32",
    "float64",
    "float_",
    "float_type",
    "half",
    "int8",
    "int16",
    "int32",
    "int64",
    "int_",
    "int_type",
    "intc",
    "intp",
    "long",
    "number",
    "number_type",
    "pytype_to_dtype",
    "short",
    "single",
    "tensor_type",
    "ubyte",
    "uint",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "uint_type",
    "uintc",
    "uintp",
    "ushort",
]  # fmt: skip

_BY_NAME: dict[str, DType] = {}
_BY_NUMPY: dict[np.dtype[Any], DType] = {}


class DType:
    """An element type. There is one object for each, such as `msops.float32`."""

    def __init__(self, label: str, itemsize: int) -> None:
        self._label, self.name, self.itemsize = label, label.lower(), itemsize
        _BY_NAME[self.name] = self

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is bfloat16:
            # It teaches NumPy the name. That can take a second, so it waits until it is needed.
            importlib.import_module("ml_dtypes")
        return np.dtype(self.name)

    def element_type(self) -> DType:
        """Itself. MindSpore's rules of inference get a tensor's type, and ask it for this."""
        return self

    def __str__(self) -> str:
        return self._label

    def __repr__(self) -> str:
        return f"msops.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


bool_ = DType("Bool", 1)
int8 = DType("Int8", 1)
int16 = DType("Int16", 2)
int32 = DType("Int32", 4)
int64 = DType("Int64", 8)
uint8 = DType("UInt8", 1)
uint16 = DType("UInt16", 2)
uint32 = DType("UInt32", 4)
uint64 = DType("UInt64", 8)
float16 = half = DType("Float16", 2)
bfloat16 = DType("BFloat16", 2)
float32 = single = DType("Float32", 4)
float64 = double = DType("Float64", 8)
complex64 = DType("Complex64", 8)
complex128 = DType("Complex128", 16)

HALVES = frozenset({float16, bfloat16})
FLOATS = HALVES | {float32, float64}
INDICES = frozenset({int32, int64})
INTEGERS = INDICES | {int8, int16, uint8, uint16, uint32, uint64}
COMPLEXES = frozenset({complex64, complex128})
REALS = FLOATS | INTEGERS
ALL_DTYPES = REALS | COMPLEXES | {bool_}

# MindSpore's other names for them.
byte, short, intc, intp, long = int8, int16, int32, int64, int64
ubyte, ushort, uintc, uintp = uint8, uint16, uint32, uint64
cfloat, cdouble = complex64, complex128
int_type, uint_type = (int8, int16, int32, int64), (uint8, uint16, uint32, uint64)
float_type, complex_type = (float16, float32, float64, bfloat16), (complex64, complex128)
number_type = (*int_type, *uint_type, *float_type, *complex_type)
all_types = (bool_, *number_type)


class AbstractType:
    """A family of dtypes, such as `Int`: `isinstance(int8, Int)` holds, and `Int(8)` is int8."""

    def __init__(self, label: str, members: Iterable[DType]) -> None:
        self._label, self.members = label, frozenset(members)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, DType) and instance in self.members

    def __call__(self, bits: int | None = None) -> DType | AbstractType:
        fitting = [dtype for dtype in self.members if bits in (None, dtype.itemsize * 8)]
        if bits is not None and len(fitting) != 1:
            raise ValueError(
                f"For '{self}', the 'bits' must name one of its dtypes, but got {bits}."
            )
        return fitting[0] if len(fitting) == 1 else self

    def __repr__(self) -> str:
        return self._label


Type = DType
Bool = AbstractType("Bool", {bool_})
Int = int_ = AbstractType("Int", int_type)
uint = AbstractType("UInt", uint_type)
Float = float_ = AbstractType("Float", FLOATS - {bfloat16})
number = AbstractType("Number", ALL_DTYPES)
tensor_type = AbstractType("Tensor", ALL_DTYPES)


def TensorType(element_type: DType) -> DType:
    """The type of a tensor of this dtype, which in msops is the dtype itself."""
    return element_type


def as_dtype(value: Any) -> DType:
    """The DType for a DType, a NumPy dtype of either byte order, a scalar type or a name."""
    if isinstance(value, DType):
        return value
    if isinstance(value, np.dtype) and (found := _BY_NUMPY.get(value)):
        return found
    if isinstance(value, str) and value in _BY_NAME:
        return _BY_NAME[value]
    try:
        if value is not None:  # NumPy would read None as float64.
            given = np.dtype(value)
            return _BY_NUMPY.setdefault(given, _BY_NAME[given.name])
    except (TypeError, ValueError, KeyError):
        pass
    raise TypeError(f"The dtype must be one of {describe(ALL_DTYPES)}, but got {value!r}.")


def accumulator(dtype: DType) -> DType:
    """The type in which sums of `dtype` are kept: half types round once, at the end."""
    return float32 if dtype in HALVES else dtype


def describe(dtypes: frozenset[DType]) -> str:
    """Lists dtypes in a fixed order, for messages."""
    return ", ".join(str(dtype) for dtype in _BY_NAME.values() if dtype in dtypes)


def dtype_to_nptype(type_: DType) -> type:
    """The NumPy scalar type of an msops dtype."""
    scalar: type = as_dtype(type_).numpy.type
    return scalar


def pytype_to_dtype(obj: Any) -> DType:
    """The msops dtype of a Python or NumPy type."""
    return as_dtype(obj)
