"""Packed copies of frozen weights, which the kernels for all input shapes share."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable

import numpy as np

from msops.common.alignment import new_bytes
from msops.common.spec import Array


class Packing:
    """A weight, and its packed copy. A kernel keeps this for as long as it uses the copy."""

    def __init__(self, weight: Array, size: int, dtype: np.dtype[np.generic]) -> None:
        self.weight = weight  # Kept alive, so that no other array takes its id.
        # Not from the pool, which would hold on to it after the last kernel.
        self.packed = new_bytes(size * dtype.itemsize).view(dtype)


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
