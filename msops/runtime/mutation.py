"""Writing to tensors in place without changing a value that a gradient still needs."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from msops.common.dim import is_static
from msops.common.errors import TraceError
from msops.common.interpreter import Abstract, current, is_tracing
from msops.common.parameter import Parameter
from msops.common.spec import Array
from msops.common.tensor import Tensor, is_device_array, is_tensor_like, to_host, wrap
from msops.common.validator import Validator
from msops.runtime.dispatch import present

# The tensors that each live tape, of any thread, has saved.
_saved: dict[int, list[Tensor]] = {}


@contextlib.contextmanager
def preserving(saved: list[Tensor]) -> Iterator[None]:
    """While this lasts, a tensor in `saved` gets its own copy before its memory is written."""
    _saved[id(saved)] = saved
    try:
        yield
    finally:
        del _saved[id(saved)]


def may_overlap(first: Array, second: Array) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return bool(np.may_share_memory(first, second))
    if is_device_array(first) and is_device_array(second):
        return bool(sys.modules["cupy"].may_share_memory(first, second))
    return False


def writable(target: Tensor, operator: str) -> Array:
    """The target's array, safe to write. Only for use when no interpreter follows the target."""
    array = target._array()
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        Validator(operator).fail("tensor", "writable", "one over read-only memory")
    for saved in tuple(_saved.values()):
        for tensor in tuple(saved):
            if may_overlap(tensor._data, array):
                tensor._data = tensor._data.copy()
    return array


def overwrite(target: Tensor, value: Array) -> None:
    copy_into(writable(target, "Assign"), value)


def copy_into(array: Array, value: Array) -> None:
    """Copies between two arrays of one shape, each on the host or on a device."""
    if isinstance(array, np.ndarray):
        array[...] = to_host(value)
    elif isinstance(value, np.ndarray):
        array.set(np.asarray(value, array.dtype, order="C"))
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
        token = current.set(top.parent)
        try:
            top.assign(target, value)
        finally:
            current.reset(token)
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


Parameter.set_data = _set_data
Parameter.value = _value  # type: ignore[assignment]
