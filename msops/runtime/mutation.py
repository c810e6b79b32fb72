"""Writing to tensors in place without changing a value that a gradient still needs."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from msops.common.dim import is_static
from msops.common.errors import TraceError
from msops.common.interpreter import Abstract, current, is_tracing
from msops.common.interrupts import finish_all
from msops.common.parameter import Parameter
from msops.common.spec import Array
from msops.common.tensor import Tensor, is_device_array, is_tensor_like, to_host, wrap
from msops.common.validator import Validator
from msops.kernels import memory
from msops.runtime.dispatch import present


def _owner(array: Array) -> int | None:
    """A key that arrays share if they are views of one allocation, or None for foreign memory."""
    while isinstance(array.base, np.ndarray) or is_device_array(array.base):
        array = array.base
    if isinstance(array, np.ndarray):
        return id(array) if array.flags.owndata or memory.is_pooled(array) else None
    allocation = getattr(array.data, "mem", None)  # CuPy's `may_share_memory` goes by this too.
    return None if allocation is None else int(allocation.ptr)


class _Saved:
    """A tape's saved tensors, sorted by allocation so that a write need not look at them all."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._tensors, self._sorted = tensors, 0
        self._by_owner: dict[int | None, dict[int, Tensor]] = {}

    def _file(self, tensor: Tensor) -> None:
        if not isinstance(tensor._data, Abstract):
            self._by_owner.setdefault(_owner(tensor._data), {})[id(tensor)] = tensor

    def detach_from(self, array: Array) -> None:
        """Gives a copy of its own to each tensor that may share this array's memory."""
        start, end = self._sorted, len(self._tensors)
        for tensor in self._tensors[start:end]:
            self._file(tensor)
        self._sorted = end
        owner = _owner(array)
        for key in tuple(self._by_owner) if owner is None else (owner, None):
            group = self._by_owner.get(key, {})
            for tensor in tuple(group.values()):
                if may_overlap(tensor._data, array):
                    tensor._data = tensor._data.copy()
                    group.pop(id(tensor), None)
                    self._file(tensor)


_saved: dict[int, _Saved] = {}  # One for each live tape, of any thread.


@contextlib.contextmanager
def preserving(saved: list[Tensor]) -> Iterator[None]:
    """While this lasts, a tensor in `saved` gets its own copy before its memory is written."""
    try:
        _saved[id(saved)] = _Saved(saved)
        yield
    finally:
        _saved.pop(id(saved), None)


def may_overlap(first: Array, second: Array) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return bool(np.may_share_memory(first, second))
    if is_device_array(first) and is_device_array(second):
        return bool(sys.modules["cupy"].may_share_memory(first, second))
    return False


def writable(target: Tensor, operator: str) -> Array:
    """The target's array, safe to write. Only for use when no interpreter follows the target."""
    array = target._array()
    if (top := current.get()) is not None:
        top.check_write(array)
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        Validator(operator).fail("tensor", "writable", "one over read-only memory")
    for saved in tuple(_saved.values()):
        saved.detach_from(array)
    return array


def overwrite(target: Tensor, value: Array) -> None:
    copy_into(writable(target, "Assign"), value)


def overwrite_all(writes: Iterable[tuple[Tensor, Array]]) -> None:
    """Makes every write or, even after Ctrl-C, none. No value may share a target's memory."""
    finish_all(copy_into, [(writable(target, "Assign"), value) for target, value in writes])


def copy_into(array: Array, value: Array) -> None:
    """Copies between two arrays of one shape, each on the host or on a device."""
    if isinstance(array, np.ndarray):
        array[...] = to_host(value)
    elif isinstance(value, np.ndarray):
        from msops.kernels.gpu.driver import unpinned

        array.set(unpinned(np.asarray(value, array.dtype, order="C")))
    else:
        array[...] = value


class _Outdated(Abstract):
    """What a followed tensor holds once memory that it would have shared has been written."""

    __slots__ = ("dtype", "shape")

    def __init__(self, data: Abstract) -> None:
        self.shape, self.dtype = data.shape, data.dtype

    def concrete(self) -> NoReturn:
        _refuse_shared_write()

    successor = concrete


def _refuse_shared_write() -> NoReturn:
    if is_tracing():
        raise TraceError("the memory that a view shares with its base")
    raise RuntimeError(
        "Under 'grad' or 'vmap', a write cannot pass between a view and its base. Write to the "
        "base in one step, as in x[0, 1] = v, and copy() any view that is needed after a write."
    )


def assign(target: Tensor, value: Tensor) -> None:
    """Gives `target` a value of its own shape and dtype, in any mode. No gradient flows into a
    Parameter's new value; a graph makes the write each time it is replayed."""
    check, top = Validator("Assign"), current.get()
    check.check_same_dtype("value", value.dtype, "variable", target.dtype)
    if top is None or is_static(value.shape + target.shape):
        check.check_shape("value", value.shape, target.shape)
    if top is None:
        overwrite(target, value._array())
        return
    value, relatives = present(value), top.views.relatives(target)
    followed = [other for other in relatives if _is_followed(other)]
    if isinstance(target, Parameter):
        try:
            current.set(top.parent)
            top.assign(target, value)
        finally:
            current.set(top)
    elif top.builds_graph and not _is_followed(target):  # A replay could not repeat the write.
        raise TraceError("the value to write into a Tensor made outside the graph")
    elif not _is_followed(target) and not _is_followed(value):
        overwrite(target, value._data)
    elif len(followed) < len(relatives):  # Those hold real memory, which would miss the write.
        _refuse_shared_write()
    else:
        target._data = value._data if _is_followed(value) else value.copy()._data
    for other in followed:
        other._data = _Outdated(other._data)


def assign_all(writes: Sequence[tuple[Tensor, Tensor]]) -> None:
    """`assign` for each (target, value). Ctrl-C waits until the last of them is made."""
    finish_all(assign, writes)


def _is_followed(tensor: Tensor) -> bool:
    data = tensor._data
    if isinstance(data, _Outdated):
        return True
    return isinstance(data, Abstract) and isinstance(present(tensor)._data, Abstract)


def _set_data(self: Parameter, data: Any) -> Parameter:
    """Copies `data` into the Parameter, converted to its dtype. A number fills it."""
    if isinstance(data, int | float):
        data = np.full(self.shape, data)
    elif not is_tensor_like(data):
        allowed = "a Tensor, an array or a number"
        Validator("set_data").fail("data", allowed, type(data).__name__, TypeError)
    Validator("set_data").check_shape("data", tuple(data.shape), self.shape)
    same_dtype = isinstance(data, Tensor) and data.dtype is self.dtype
    assign(self, data if same_dtype else Tensor(data, self.dtype))
    return self


def _value(self: Parameter) -> Tensor:
    """A copy of the Parameter's present value."""
    return wrap(self._data.copy()) if current.get() is None else Tensor(self)


Parameter._write = _set_data
Parameter.value = _value  # type: ignore[assignment]
