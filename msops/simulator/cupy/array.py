"""`cupy.ndarray`: NumPy computes, but host and device arrays mix no more than they do in CuPy."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from msops.common.alignment import address
from msops.simulator.arguments import warn
from msops.simulator.cupy import machine, names
from msops.simulator.cupy.machine import Device, Stream
from msops.simulator.cupy.memory import Memory, MemoryPointer, alloc, get_allocator, note_upload
from msops.simulator.cupy.missing import attribute

Host: TypeAlias = NDArray[Any]

_UFUNC_OPTIONS = {"out", "dtype", "casting", "axis", "keepdims"}

# Where CuPy's arithmetic is not NumPy's: a ufunc and the kind of its inputs, with what CuPy does.
_QUIRKS: dict[tuple[np.ufunc, str], Callable[[Any, Any], Any]] = {
    (np.floor_divide, "f"): lambda x, y: np.floor(x / y),
    (np.remainder, "f"): lambda x, y: x - np.floor(x / y) * y,
    (np.fmod, "i"): lambda x, y: np.nan_to_num(np.fmod(1.0 * x, 1.0 * y)),
}


def _checked(dtype: DTypeLike) -> np.dtype[Any]:
    found = np.dtype(dtype)
    if found.hasobject or found.kind in "SUMmT" or found.char in "gG":
        raise ValueError(f"Unsupported dtype {found}")
    return found.newbyteorder("=")


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 100

    def __init__(
        self,
        shape: Any,
        dtype: DTypeLike = float,
        memptr: MemoryPointer | None = None,
        strides: Sequence[int] | None = None,
        order: Any = "C",
    ) -> None:
        sizes = shape if isinstance(shape, Sequence) else np.ravel(_on_host(shape))
        shape, dtype = tuple(operator.index(_on_host(size)) for size in sizes), _checked(dtype)
        memptr = memptr or alloc(max(math.prod(shape), 0) * dtype.itemsize)
        self._memory, self.base = memptr.mem, None
        offset = memptr.ptr - memptr.mem.ptr
        self._host: Host = np.ndarray(shape, dtype, memptr.mem.bytes, offset, strides, order)

    def _view(self, host: Host) -> ndarray:
        view = ndarray.__new__(ndarray)
        view._host, view._memory = host, self._memory
        view.base = self if self.base is None else self.base  # type: ignore[assignment]
        return view

    def _holds(self, host: Host) -> bool:
        return bool(np.may_share_memory(host, self._memory.bytes)) or (
            not host.size and host.base is not None and host.base is self._host.base
        )

    def _note_read(self) -> None:
        """Warns if the last kernel that got these elements left some of them unwritten."""
        memory, host = self._memory, self._host
        if memory.given_to is None or not host.size:
            return
        marks = np.append(memory.unwritten_words().repeat(4), [False] * 4)
        unwritten = np.ndarray(host.shape, bool, marks, self.data.ptr - memory.ptr, host.strides)
        if unwritten.any():
            first = tuple(map(int, np.argwhere(unwritten)[0]))
            warn(
                f"After the kernel '{memory.given_to}': {unwritten.sum()} of the {host.size} "
                f"elements that are read here were never written, the first of them at {first}."
            )

    def __getattr__(self, name: str) -> Any:
        if name in names.ARRAY_ATTRIBUTES:
            return getattr(self._host, name)
        if name in names.ARRAY_VIEWS:
            return compute(name, operator.attrgetter(name), (self,))
        if name in names.ARRAY_METHODS:
            return lambda *args, **kwargs: compute(name, _method(name), (self, *args), kwargs)
        if name in names.MISSING_ARRAY_ATTRIBUTES:
            return attribute("cupy.ndarray", name)
        raise AttributeError(f"'ndarray' object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "shape":
            if not self._holds(reshaped := self._host.reshape(value)):
                raise AttributeError("incompatible shape for a non-contiguous array")
            self._host = reshaped
        elif name in ("real", "imag"):
            getattr(self, name)[...] = value
        else:
            super().__setattr__(name, value)

    @property
    def data(self) -> MemoryPointer:
        return MemoryPointer(self._memory, address(self._host) - self._memory.ptr)

    @property
    def device(self) -> Device:
        return self._memory.device

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return dict(self._host.__array_interface__)

    def __len__(self) -> int:
        return len(self._host)

    def __iter__(self) -> Iterator[ndarray]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if not any(part is ... for part in parts):  # One element is a view too.
            parts = (*parts, ...)
        return compute("take", operator.getitem, (self, parts))

    def __setitem__(self, key: Any, value: Any) -> None:
        compute("assign", operator.setitem, (self, _on_host(key), value), host_at=1)

    def __array__(self, dtype: object = None, copy: object = None) -> Host:
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. Use `.get()` to make one."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return call_ufunc(ufunc, method, *inputs, **kwargs)

    def __array_function__(
        self, function: Any, types: object, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        module = "cupy" + function.__module__.removeprefix("numpy")
        if function.__name__ in names.NOT_IN_CUPY.get(module, [function.__name__]):
            return NotImplemented
        return compute(function.__name__, function, args, kwargs)

    def get(
        self,
        stream: Stream | None = None,
        order: Any = "C",
        out: Host | None = None,
        blocking: bool = True,
    ) -> Host:
        self._note_read()
        machine.note("read", self._host.nbytes, stream)
        if out is None:
            return self._host.copy(order)
        self._require_like("out", out)
        out[...] = self._host
        return out

    def set(self, arr: Host, stream: Stream | None = None) -> None:
        self._require_like("arr", arr)
        if not self._host.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        note_upload(arr, stream)
        self._host[...] = arr

    def _require_like(self, name: str, host: Host) -> None:
        if not isinstance(host, np.ndarray) or host.dtype != self.dtype:
            raise TypeError(f"The '{name}' must be a NumPy array of {self.dtype}.")
        if host.shape != self.shape:
            raise ValueError(f"The '{name}' must have shape {self.shape}, but has {host.shape}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.get(order="A"),)

    def __copy__(self) -> Any:
        return self.copy()


def _reader(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self.get(), name)(*args, **kwargs)


for _name in names.ARRAY_READERS:
    setattr(ndarray, _name, _reader(_name))


def _method(name: str) -> Any:
    return getattr(np.ndarray, name, None) or getattr(np, name)


def to_device(host: Host, keep_layout: bool = True) -> ndarray:
    """A copy in an allocation of its own."""
    dtype, strides = _checked(host.dtype), None
    if keep_layout and not host.flags.c_contiguous:
        strides = np.empty_like(host).strides
    array = ndarray(host.shape, dtype, get_allocator()(host.nbytes), strides)
    array._host[...] = host
    return array


def _map(change: Callable[[Any], Any], value: Any) -> Any:
    """Applies `change` throughout an argument or a result."""
    if isinstance(value, tuple | list):
        items = [_map(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, slice):
        return slice(*_map(change, (value.start, value.stop, value.step)))
    return change(value)


def _on_host(value: Any) -> Any:
    return _map(lambda item: item._host if isinstance(item, ndarray) else item, value)


def require_current(memory: Memory) -> None:
    if memory.device_id != machine.getDevice():
        raise ValueError(
            f"The array is on device {memory.device_id}, but device {machine.getDevice()} is "
            "current."
        )


def compute(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    host_at: int | None = None,
) -> Any:
    """Calls a NumPy function on device arrays. The argument at `host_at` may hold NumPy's."""
    kwargs = kwargs or {}
    arrays: list[ndarray] = []

    def unwrap(value: Any) -> Any:
        if isinstance(value, ndarray):
            arrays.append(value)
            return value._host
        if isinstance(value, np.ndarray):
            if name not in names.TAKE_HOST_ARRAYS:
                raise TypeError(f"Unsupported type {type(value)}")
            note_upload(value)
        return value

    given = [arg if i == host_at else _map(unwrap, arg) for i, arg in enumerate(args)]
    named = {key: _map(unwrap, value) for key, value in kwargs.items() if key != "out"}
    if name not in names.MOVE_ELEMENTS:
        for array in arrays:
            array._note_read()
    if "out" in kwargs:
        named["out"] = _map(unwrap, kwargs["out"])
    with np.errstate(all="ignore"):
        result = function(*given, **named)
    is_work = result is None or "out" in kwargs

    def wrap(value: Any) -> Any:
        nonlocal is_work
        if not isinstance(value, np.ndarray | np.generic) and name not in names.COMPARE_WHOLE:
            return value
        for array in arrays:
            if value is array._host:
                return array
        if source := [array for array in arrays if array._holds(np.asarray(value))]:
            return source[0]._view(np.asarray(value))
        is_work = True
        return to_device(np.asarray(value), name in names.KEEP_LAYOUT or "order" in kwargs)

    result = _map(wrap, result)
    if is_work:
        for array in arrays:
            require_current(array._memory)
        machine.note("compute", name)
    return result


def call_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if unknown := kwargs.keys() - _UFUNC_OPTIONS:
        raise TypeError(f"CuPy's {ufunc.__name__} has no argument {', '.join(unknown)}.")
    function = getattr(ufunc, method)
    if method == "__call__":
        if outputs := inputs[ufunc.nin :]:
            inputs, kwargs["out"] = inputs[: ufunc.nin], outputs
        if sequences := [x for x in inputs if isinstance(x, list | tuple)]:
            raise TypeError(f"Unsupported type {type(sequences[0])}")
        function = functools.partial(_as_cupy_computes, ufunc)
    if method == "at":
        return compute("at", function, (inputs[0], _on_host(inputs[1]), *inputs[2:]), host_at=1)
    return compute(ufunc.__name__, function, inputs, kwargs)


def _as_cupy_computes(ufunc: np.ufunc, *inputs: Any, **kwargs: Any) -> Any:
    if not any(ufunc is quirky for quirky, _ in _QUIRKS):
        return ufunc(*inputs, **kwargs)
    quirk = _QUIRKS.get((ufunc, np.result_type(*inputs).kind))
    values = quirk(*inputs) if quirk else None  # First, since `out` may be an input.
    result = np.asarray(ufunc(*inputs, **kwargs))
    if quirk:
        result[...] = values
    return result
