"""Packed copies of frozen weights, which the kernels for all input shapes share."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable

import numpy as np

from msops.common.spec import Array
from msops.kernels import memory

_HUGE_PAGE = 2 << 20
_SLAB = 8 << 20  # NumPy asks Linux for huge pages from 4 MiB on.

_filling = threading.local()  # This thread's newest slab, weakly, and where its free part starts.


def _from_slab(size: int) -> Array:
    """Weights stream through once in each run, so on small pages each would miss the TLB. They
    share slabs instead, and a slab is freed with the last of them."""
    slab = _filling.slab() if hasattr(_filling, "slab") else None
    if slab is None or _filling.free + size > slab.size:
        slab = np.empty(max(size, _SLAB) + _HUGE_PAGE, np.uint8)
        _filling.slab, _filling.free = weakref.ref(slab), -memory.address(slab) % _HUGE_PAGE
    start, _filling.free = _filling.free, _filling.free + memory.align(size)
    return slab[start : start + size]


class Packing:
    """A weight, and its packed copy. A kernel keeps this for as long as it uses the copy."""

    def __init__(self, weight: Array, size: int, dtype: np.dtype[np.generic]) -> None:
        self.weight = weight  # Kept alive, so that no other array takes its id.
        self.packed = _from_slab(size * dtype.itemsize).view(dtype)


_packings: weakref.WeakValueDictionary[Hashable, Packing] = weakref.WeakValueDictionary()


def shared_packing(
    weight: Array,
    layout: Hashable,
    size: int,
    dtype: np.dtype[np.generic],
    fill: Callable[[Array], bool],
) -> Packing | None:
    """The packing of this very array in this layout, made only if no live kernel has it.

    `fill` writes the `size` packed elements. If it returns False there is no such packing.
    """
    key = (id(weight), layout, size)
    if (packing := _packings.get(key)) is not None:
        return packing
    packing = Packing(weight, size, dtype)
    return _packings.setdefault(key, packing) if fill(packing.packed) else None
