"""`x[key]` and `x[key] = value`, by NumPy's rules, in terms of Slice, Reshape and Gather."""

from __future__ import annotations

import math
import operator
from typing import Any, NoReturn

import numpy as np

from msops.common import dtype as types
from msops.common.dim import Dim, surely_equal
from msops.common.interpreter import current
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor, is_tensor_like, wrap
from msops.common.validator import Validator, is_int
from msops.infer.indexing import END, WHOLE, array_key
from msops.ops.arguments import apply
from msops.ops.creation import arange
from msops.ops.elementwise.operands import select
from msops.ops.elementwise.promotion import cast
from msops.ops.gather import gather
from msops.ops.layout.joining import concat
from msops.ops.layout.reshaping import is_size, reshape, transpose
from msops.runtime import mutation

_LABEL = "Tensor index"
_check = Validator(_LABEL)

SLICE = OpSpec("Slice", label=_LABEL)
_RAVEL = OpSpec("RavelIndex", label=_LABEL)
_MASK = OpSpec("MaskPositions", label=_LABEL)
_SOURCES = OpSpec("ScatterSources", label=_LABEL)
_FIT = OpSpec("BroadcastTo", label=_LABEL)


class _Listed(Tensor):
    """An index given as a list. Out of range it is an IndexError, where a tensor's is Gather's."""

    __slots__ = ()


def _refuse(given: object) -> NoReturn:
    allowed = "an int, a slice, None, ..., or a tensor or list of ints or bools"
    _check.fail("index", allowed, given, IndexError)


def _bound(value: Any, default: Any) -> Any:
    if value is None:
        return default
    if not (isinstance(value, Dim) or hasattr(value, "__index__")):
        _check.fail("slice", "made of ints or None", repr(value), TypeError)
    return value if isinstance(value, Dim) else operator.index(value)


def _item(item: Any) -> Any:
    """One part of a key as None, ..., an int or a Dim, (start, stop, step), or a Tensor."""
    if item is None or item is ... or isinstance(item, Dim):
        return item
    if is_int(item):
        return int(item)
    if isinstance(item, slice):
        return _bound(item.start, END), _bound(item.stop, END), _bound(item.step, 1)
    if isinstance(item, bool | np.bool_ | list | tuple | range):
        try:
            item = np.array(item, None if np.size(item) else np.int64)
        except ValueError:
            _refuse("nested lists of different lengths")
        if item.dtype.kind not in "biu":
            _refuse(f"a list of {item.dtype}")
        return _Listed(item)
    if not is_tensor_like(item):
        _refuse(repr(item))
    index = as_tensor(item, _LABEL, "index")
    if index.dtype in types.INDICES or index.dtype is types.bool_:
        return index
    if index.dtype not in types.INTEGERS:
        _refuse(f"a tensor of {index.dtype}")
    return cast(index, types.int64)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype is types.bool_


def _axes_used(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _items(key: Any, rank: int) -> list[Any]:
    """The key's parts, with a whole slice for each axis that it leaves out."""
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    gaps = [place for place, item in enumerate(items) if item is ...]
    used = sum(map(_axes_used, items))
    if len(gaps) > 1:
        _check.fail("index", "free of a second ellipsis", f"{len(gaps)} of them", IndexError)
    if used > rank:
        _check.fail("index", f"for at most the tensor's {rank} axes", f"one for {used}", IndexError)
    place = gaps[0] if gaps else len(items)
    return [*items[:place], *[WHOLE] * (rank - used), *items[place:]]


def _slice_op(items: list[Any]) -> OpSpec:
    """The part of the key that a view can do. Axes that tensors index stay whole."""
    key: list[Any] = []
    for item in items:
        key += [WHOLE if isinstance(item, Tensor) else item] * _axes_used(item)
    return SLICE.derive(key=tuple(key))


def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`."""
    return _picked(x, _items(key, x.ndim))


def _picked(x: Tensor, items: list[Any]) -> Tensor:
    has_tensors = any(isinstance(item, Tensor) for item in items)
    if not has_tensors or not all(i is WHOLE or isinstance(i, Tensor) for i in items):
        x = apply(_slice_op(items), x)
    # Give each None an axis, and merge the axes under each mask into one.
    sizes = list(x.shape)
    shape: list[int] = []
    indices: dict[int, Tensor] = {}
    for item in items:
        if item is None or isinstance(item, tuple | Tensor):
            covered = tuple(sizes.pop(0) for _ in range(_axes_used(item)))
            if isinstance(item, Tensor):
                is_mask = _is_mask(item)
                indices[len(shape)] = apply(_MASK.derive(shape=covered), item) if is_mask else item
            shape.append(covered[0] if len(covered) == 1 else math.prod(covered))
    if not surely_equal(shape, x.shape):
        x = reshape(x, shape)
    if not has_tensors:
        return x
    # As in NumPy, the indexed axes move to the front unless their indices stand side by side.
    places = [place for place, item in enumerate(items) if isinstance(item, int | Dim | Tensor)]
    first, count = min(indices), len(indices)
    if places[-1] - places[0] >= len(places):
        x, first = transpose(x, [*indices, *(a for a in range(x.ndim) if a not in indices)]), 0
    if count == 1 and not any(isinstance(item, _Listed) for item in items):
        return gather(x, indices.popitem()[1], first)
    indexed = x.shape[first : first + count]
    positions = apply(_RAVEL.derive(shape=indexed), *indices.values())
    if count > 1:
        x = reshape(x, (*x.shape[:first], math.prod(indexed), *x.shape[first + count :]))
    return gather(x, positions, first)


def _fitted(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    while value.ndim > len(shape) and is_size(value.shape[0], 1):
        value = reshape(value, value.shape[1:])
    return apply(_FIT.derive(shape=shape), value)


def _updated(x: Tensor, items: list[Any], value: Tensor) -> Tensor:
    """A copy of x with the value written in. Of entries that share a position, the last wins."""
    mask = items[0] if len(items) == 1 and _is_mask(items[0]) else None
    if mask is not None and value.ndim == 0 and surely_equal(mask.shape, x.shape):
        return select(mask, value, x)
    positions = _picked(reshape(arange(x.size), x.shape), items)
    value = reshape(_fitted(value, positions.shape), (positions.size,))
    sources = apply(_SOURCES.derive(size=x.size), positions)
    return reshape(gather(concat([reshape(x, (x.size,)), value]), sources, 0), x.shape)


def setitem(x: Tensor, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    items = _items(key, x.ndim)
    new = Tensor(value, x.dtype) if isinstance(value, list | tuple) else cast(value, x.dtype)
    is_view = not any(isinstance(item, Tensor) for item in items)
    if is_view and current.get() is None and isinstance(x._data, np.ndarray):
        new = _fitted(new, _picked(x, items).shape)
        target = x._data[array_key(_slice_op(items))]
        mutation.overwrite(wrap(target), new._array().reshape(target.shape))
    else:
        mutation.assign(x, _updated(x, items, new))
