"""The functions of `cupy`, `cupy.random` and `cupy.testing`. Most are NumPy's, on device arrays."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from msops.simulator.cupy import machine, names
from msops.simulator.cupy.array import Host, call_ufunc, compute, ndarray, to_device
from msops.simulator.cupy.machine import Stream
from msops.simulator.cupy.memory import alloc_pinned_memory, note_upload, pointer_at
from msops.simulator.cupy.missing import attribute, refuse


class ufunc:
    def __init__(self, original: np.ufunc) -> None:
        self._original, self.__name__ = original, original.__name__
        self.name, self.nin, self.nout = f"cupy_{original.__name__}", original.nin, original.nout
        for method in ("accumulate", "at", "outer", "reduce", "reduceat"):
            setattr(self, method, functools.partial(call_ufunc, original, method))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call_ufunc(self._original, "__call__", *args, **kwargs)


class _Indexed:
    """`mgrid` or `ogrid`."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        return compute("grid", self._original.__getitem__, (key,))


def from_numpy(module: str, name: str) -> Any:
    """What a module of CuPy has under one of NumPy's names."""
    if name.startswith("_") or (module == "cupy" and name in names.MISSING):
        return attribute(module, name)
    numpy = importlib.import_module("numpy" + module.removeprefix("cupy"))
    original = names.ALIASES.get(name, name)
    if name in names.NOT_IN_CUPY[module] or not hasattr(numpy, original):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    found = getattr(numpy, original)
    if isinstance(found, np.ufunc):
        return ufunc(found)
    if name in ("mgrid", "ogrid"):
        return _Indexed(found)
    if isinstance(found, type) or not callable(found):
        return found
    return functools.wraps(found)(lambda *args, **kwargs: compute(original, found, args, kwargs))


def empty(shape: Any, dtype: DTypeLike = float, order: str = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def empty_like(
    prototype: Any,
    dtype: DTypeLike | None = None,
    order: Any = "K",
    subok: None = None,
    shape: Any = None,
) -> ndarray:
    host = prototype._host if isinstance(prototype, ndarray) else prototype
    model = np.empty_like(host, dtype, order, shape=shape)
    return ndarray(model.shape, model.dtype, strides=model.strides)


def _shared(obj: Any) -> Any:
    """An array over another library's device memory, or else the object itself."""
    if isinstance(obj, ndarray) or not hasattr(obj, "__cuda_array_interface__"):
        return obj
    face = obj.__cuda_array_interface__
    pointer = pointer_at(face["data"][0])
    if not pointer and math.prod(face["shape"]):
        refuse("memory that it did not allocate itself")
    return ndarray(face["shape"], face["typestr"], pointer, face.get("strides"))


def _gathered(obj: Any) -> Any:
    """The values of nested lists that may hold device arrays."""
    if isinstance(obj, list | tuple):
        return [_gathered(item) for item in obj]
    return obj._host if isinstance(obj, ndarray) else obj


def array(
    obj: Any,
    dtype: DTypeLike | None = None,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    *,
    blocking: bool = False,
) -> ndarray:
    obj = _shared(obj)
    source = obj if dtype and np.dtype(dtype).names else _gathered(obj)  # Tuples are then records.
    host = np.asarray(source, dtype, order or "K")
    host = host.reshape((1,) * (ndmin - host.ndim) + host.shape) if ndmin > host.ndim else host
    if isinstance(obj, ndarray):
        if not copy and obj._holds(host) and obj.device.id == machine.getDevice():
            return obj if host is obj._host else obj._view(host)
        machine.note("compute", "copy")
    else:
        machine.note("allocate", host.nbytes)
        note_upload(host, blocking=blocking)
    # What comes from the host is in C order or in Fortran's, and never in another.
    return to_device(host, keep_layout=isinstance(obj, ndarray) or host.flags.f_contiguous)


def asarray(
    a: Any,
    dtype: DTypeLike | None = None,
    order: Any = None,
    *,
    copy: bool | None = None,
    blocking: bool = False,
) -> ndarray:
    return array(a, dtype, copy, order, blocking=blocking)


def asnumpy(
    a: Any,
    stream: Stream | None = None,
    order: Any = "C",
    out: Host | None = None,
    *,
    blocking: bool = True,
) -> Host:
    a = _shared(a)
    return a.get(stream, order, out) if isinstance(a, ndarray) else np.asarray(a, order=order)


def get_array_module(*args: Any) -> ModuleType:
    return importlib.import_module("cupy") if any(isinstance(a, ndarray) for a in args) else np


def fuse(*args: Any, **kwargs: Any) -> Any:
    """The function gives the same values unfused."""
    return args[0] if args and callable(args[0]) else lambda function: function


def memoize(for_each_device: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        cached = functools.cache(lambda device, *args, **kwargs: function(*args, **kwargs))
        return functools.wraps(function)(
            lambda *args, **kwargs: cached(for_each_device and machine.getDevice(), *args, **kwargs)
        )

    return decorate


def empty_pinned(shape: Any, dtype: DTypeLike = float, order: Any = "C") -> Host:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, alloc_pinned_memory(size), order=order)


def empty_like_pinned(
    a: Any, dtype: DTypeLike | None = None, order: Any = "K", subok: None = None, shape: Any = None
) -> Host:
    is_fortran = order == "F" or (order != "C" and a.flags.f_contiguous)
    return empty_pinned(a.shape if shape is None else shape, dtype or a.dtype, "CF"[is_fortran])


class _Random:
    """NumPy's numbers, so not those that CuPy draws from the same seed."""

    _source: Any
    _absent: frozenset[str]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self._absent or not hasattr(self._source, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return lambda *args, **kwargs: compute(
            name, functools.partial(self._draw, name), args, kwargs
        )

    def _draw(self, name: str, *args: Any, **kwargs: Any) -> Any:
        drawn = getattr(self._source, name)(*args, **kwargs)
        return None if drawn is None else np.asarray(drawn)


class RandomState(_Random):
    _absent = names.NOT_IN_RANDOM

    def __init__(self, seed: Any = None, method: Any = None) -> None:
        self._source = np.random.RandomState(None if seed is None else int(seed) % 2**32)

    def seed(self, seed: Any = None) -> None:
        self._source = RandomState(seed)._source

    def _draw(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """CuPy's functions also take a dtype, last."""
        dtype = kwargs.pop("dtype", None)
        if args and isinstance(args[-1], type | np.dtype | str):
            args, dtype = args[:-1], args[-1]
        if name == "randint":
            return super()._draw(name, *args, **kwargs, dtype=dtype or int)
        drawn = super()._draw(name, *args, **kwargs)
        if dtype and name in ("rand", "random", "random_sample"):  # Rounding must not reach 1.
            drawn = np.minimum(drawn, 1 - np.finfo(dtype).epsneg)
        return np.asarray(drawn, dtype) if dtype else drawn


class Generator(_Random):
    _absent = names.NOT_IN_GENERATOR

    def __init__(self, bit_generator: Any) -> None:
        self._source = np.random.default_rng(bit_generator)


def default_rng(seed: Any = None) -> Generator:
    return seed if isinstance(seed, Generator) else Generator(seed)


_random_state = RandomState()


def get_random_state() -> RandomState:
    return _random_state


def from_random(module: str, name: str) -> Any:
    return getattr(_random_state, name, None) or attribute(module, name)


def from_testing(module: str, name: str) -> Any:
    if not name.startswith(("assert_array_", "assert_allclose")) or not hasattr(np.testing, name):
        return attribute(module, name)

    def check(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        hosts = [asnumpy(arg) if isinstance(arg, ndarray) else arg for arg in args]
        getattr(np.testing, name)(*hosts, **kwargs)

    return check


def shaped_arange(
    shape: Sequence[int], xp: Any = None, dtype: DTypeLike = np.float32, order: str = "C"
) -> Any:
    counts, kind = np.arange(1, math.prod(shape) + 1).reshape(shape), np.dtype(dtype).kind
    values = counts % 2 == 0 if kind == "b" else counts * (1 + 1j) if kind == "c" else counts
    return (xp.array if xp else array)(values.astype(dtype), order=order)


def shaped_random(
    shape: Sequence[int],
    xp: Any = None,
    dtype: DTypeLike = np.float32,
    scale: float = 10,
    seed: int = 0,
    order: str = "C",
) -> Any:
    (real, imaginary), kind = np.random.default_rng(seed).random((2, *shape)), np.dtype(dtype).kind
    values = real < 0.5 if kind == "b" else scale * (real + 1j * imaginary if kind == "c" else real)
    return (xp.array if xp else array)(np.asarray(values).astype(dtype), order=order)
