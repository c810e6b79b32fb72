"""DLPack exchange. NumPy does the work, except for bfloat16, which travels disguised as uint16."""

from __future__ import annotations

import ctypes
import importlib
from typing import Any

import numpy as np

from msops.common.dtype import bfloat16
from msops.common.spec import Array
from msops.common.validator import Validator

_CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged
_UINT, _BFLOAT = 1, 4
_TYPE_CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12  # In DLTensor: after data, device, ndim.
_VERSIONED_HEADER = 16 + 2 * ctypes.sizeof(ctypes.c_void_p)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    api = ctypes.pythonapi
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = get_pointer(("PyCapsule_GetPointer", api))(capsule, name)
    header = _VERSIONED_HEADER if name == b"dltensor_versioned" else 0
    return ctypes.c_uint8.from_address(pointer + header + _TYPE_CODE_OFFSET)


def export(array: Array, options: dict[str, Any]) -> Any:
    if not isinstance(array, np.ndarray) or array.dtype.name != bfloat16.name:
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _type_code(capsule).value = _BFLOAT
    return capsule


class _Disguise:
    def __init__(self, source: Any) -> None:
        self._source = source
        self.__dlpack_device__ = source.__dlpack_device__
        self.is_bfloat16 = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        code = _type_code(capsule)
        if code.value == _BFLOAT:
            code.value, self.is_bfloat16 = _UINT, True
        return capsule


def load(source: Any) -> Array:
    if not hasattr(source, "__dlpack__"):
        allowed = "an object with __dlpack__"
        Validator("from_dlpack").fail("source", allowed, type(source).__name__, TypeError)
    if source.__dlpack_device__()[0] in _CUDA_DEVICES:
        return importlib.import_module("cupy").from_dlpack(source)
    disguise: Any = _Disguise(source)
    array = np.from_dlpack(disguise)
    return array.view(bfloat16.numpy) if disguise.is_bfloat16 else array
