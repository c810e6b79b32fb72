"""Passes arguments as CuPy does, and objects where a GPU would silently read something else.

CuPy does not know a kernel's signature. It copies each argument's bytes, with 8 for a Python int or
float, and the kernel takes as many as its parameter has.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from msops.common.errors import user_frame
from msops.kernels.gpu.arguments import Signature
from msops.kernels.gpu.errors import KernelWarning, LaunchError

_PYTHON_TYPES = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


def warn(message: str) -> None:
    warnings.warn(message, KernelWarning, stacklevel=user_frame()[0])


def pack(signature: Signature, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """An array or None for each pointer, and the bytes of each other parameter."""
    count = len(signature.parameters)
    if len(arguments) != count:
        message = (
            f"The kernel '{signature.kernel}' takes {count} arguments, but got {len(arguments)}."
        )
        if len(arguments) < count:
            raise LaunchError(message)
        warn(message)
    return tuple(
        (_pointer if parameter.pointer else _value)(signature, position, arguments[position])
        for position, parameter in enumerate(signature.parameters)
    )


def _mismatch(signature: Signature, position: int, given: str) -> str:
    kernel, wanted = signature.kernel, signature.parameters[position]
    return f"For the kernel '{kernel}', argument {position} must be {wanted}, but got {given}."


def _refuse(signature: Signature, position: int, given: str) -> NoReturn:
    raise LaunchError(_mismatch(signature, position, given))


def _is_opaque(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and dtype.name != "bfloat16"


def _element(dtype: np.dtype[Any]) -> tuple[str, int]:
    """What kind of number it is made of, and that number's size."""
    if dtype.kind in "biu":
        return "integer", dtype.itemsize
    return "float", dtype.itemsize // (2 if dtype.kind == "c" else 1)


def _pointer(signature: Signature, position: int, value: Any) -> NDArray[Any] | None:
    if value is None or (isinstance(value, int | np.integer) and value == 0):
        return None
    if not isinstance(value, np.ndarray):
        _refuse(signature, position, repr(value))
    if value.dtype.hasobject or not value.dtype.isnative:
        _refuse(signature, position, f"an array of {value.dtype}, which no GPU has")
    given, wanted = value.dtype, signature.parameters[position].dtype
    if _is_opaque(given) or _is_opaque(wanted) or np.uint8 in (given, wanted):
        return value
    (kind, size), (wanted_kind, wanted_size) = _element(given), _element(wanted)
    are_other_halves = {given.name, wanted.name} == {"float16", "bfloat16"}
    if kind == wanted_kind == "float" and (size != wanted_size or are_other_halves):
        _refuse(signature, position, f"an array of {given}. CuPy does not convert it")
    if (kind, size) != (wanted_kind, wanted_size):  # Code that works on bits does this on purpose.
        warn(
            _mismatch(signature, position, f"an array of {given}, whose bytes it reads as they are")
        )
    return value


def _as_cupy_copies(value: Any) -> NDArray[Any] | None:
    if isinstance(value, np.generic | np.ndarray):
        return np.array(value).reshape(1) if value.size == 1 else None
    for python_type, dtype in _PYTHON_TYPES.items():
        if isinstance(value, python_type):
            return np.array([value], np.uint64 if dtype is np.int64 and value >= 2**63 else dtype)  # type: ignore[operator]
    return np.zeros(1, np.int64) if value is None else None


def _value(signature: Signature, position: int, value: Any) -> NDArray[Any]:
    wanted, given = signature.parameters[position].dtype, _as_cupy_copies(value)
    if given is None or given.dtype.kind in "OSU":
        is_array = isinstance(value, np.ndarray)
        _refuse(
            signature, position, f"an array of shape {value.shape}" if is_array else repr(value)
        )
    seen = np.frombuffer(given.tobytes()[: wanted.itemsize].ljust(wanted.itemsize, b"\0"), wanted)
    are_integers = given.dtype.kind in "biu" and wanted.kind in "biu"
    if _is_opaque(wanted) and given.dtype.kind in "biu" and wanted.itemsize <= 8:
        return seen  # An enum or a char.
    if _is_opaque(wanted) or _is_opaque(given.dtype):
        if given.itemsize != wanted.itemsize:
            _refuse(signature, position, f"{given.dtype}, which has {given.itemsize} bytes")
    elif given.dtype != wanted and seen.item() != given.item():
        # As in C, -1 may stand for every bit of an unsigned number, and the other way round.
        bits = 8 * wanted.itemsize
        fits = are_integers and -(1 << bits - 1) <= given.item() < 1 << bits
        if not fits or (seen.item() - given.item()) % (1 << bits):
            _refuse(
                signature,
                position,
                f"{given.item()!r} as {given.dtype}, which a GPU would read as {seen.item()!r}. "
                f"CuPy does not convert it: pass a NumPy {wanted} that holds the value",
            )
    return seen
