"""A CuPy that does nothing, so that a time is all msops's own. Its arrays have no elements."""

from __future__ import annotations

import copy
import math
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from msops.kernels.gpu.simulator import DEVICE


def _nothing(*args: object, **kwargs: object) -> None:
    pass


class _Pointer:
    __slots__ = ("mem", "ptr")

    def __init__(self) -> None:
        self.mem, self.ptr = self, id(self) << 8

    def __add__(self, offset: int) -> _Pointer:
        return self


class ndarray:
    __slots__ = ("data", "dtype", "nbytes", "shape", "size")
    flags, device, base = SimpleNamespace(c_contiguous=True), SimpleNamespace(id=0), None
    strides = ()
    fill = set = __setitem__ = __array_ufunc__ = _nothing

    def __init__(self, shape: Any, dtype: Any, data: _Pointer | None = None) -> None:
        self.shape = shape if isinstance(shape, tuple) else (shape,)
        self.dtype, self.data, self.size = (
            np.dtype(dtype),
            data or _Pointer(),
            math.prod(self.shape),
        )
        self.nbytes = self.size * self.dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def reshape(self, shape: Any, *more: int) -> ndarray:
        return ndarray(self.size if shape == -1 else shape, self.dtype, self.data)

    def view(self, dtype: Any) -> ndarray:
        return ndarray(self.nbytes // np.dtype(dtype).itemsize, dtype, self.data)

    def __getitem__(self, key: Any) -> ndarray:
        size = len(range(self.size)[key]) if isinstance(key, slice) else ()
        return ndarray(size, self.dtype, self.data)

    def swapaxes(self, first: int, second: int) -> ndarray:
        return ndarray(self.shape[::-1], self.dtype, self.data)

    def astype(self, dtype: Any, **options: Any) -> ndarray:
        return ndarray(self.shape, dtype)

    def copy(self) -> ndarray:
        return copy.copy(self)

    def __int__(self) -> int:
        return -1  # No index was out of range.

    def get(self) -> np.ndarray:
        return np.zeros(self.shape, self.dtype)


class _Kernel:
    shared_size_bytes = 0
    __call__ = _nothing


class _Stream:
    ptr = 0
    synchronize = wait_event = is_capturing = _nothing

    def record(self) -> _Stream:
        return self


def install() -> ModuleType:
    properties = {
        "name": b"idle", "major": DEVICE.arch // 10, "minor": DEVICE.arch % 10,
        "multiProcessorCount": DEVICE.multiprocessors, "totalGlobalMem": 80 << 30,
        "sharedMemPerBlockOptin": DEVICE.shared_bytes,
    }  # fmt: skip
    stream, cupy = _Stream(), ModuleType("cupy")
    vars(cupy).update(
        ndarray=ndarray,
        empty=ndarray,
        asarray=lambda host: ndarray(host.shape, host.dtype),
        may_share_memory=lambda first, second: first.data is second.data,
        RawModule=lambda path: SimpleNamespace(get_function=lambda name: _Kernel()),
        cuda=SimpleNamespace(
            get_current_stream=lambda: stream,
            nvrtc=SimpleNamespace(getVersion=_nothing),
            pinned_memory=SimpleNamespace(is_memory_pinned=_nothing),
            runtime=SimpleNamespace(
                getDevice=int, getDeviceCount=lambda: 1, getDeviceProperties=lambda _: properties
            ),
        ),
    )
    sys.modules["cupy"] = cupy
    return cupy
