"""Host memory that starts on a cache line, so that no vector of it straddles two."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 64
_WORTH_ALIGNING = 1 << 15  # Bytes.


def address(array: NDArray[Any]) -> int:
    pointer: int = array.__array_interface__["data"][0]
    return pointer


def new_bytes(size: int) -> NDArray[np.uint8]:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -address(raw) % ALIGNMENT
    return raw[start : start + size]


def contiguous_copy(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    size = array.size * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return array.astype(dtype, order="C")
    copy = new_bytes(size).view(dtype).reshape(array.shape)
    copy[...] = array
    return copy
