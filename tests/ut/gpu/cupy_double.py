"""A stand-in for CuPy on a machine with two GPUs, whose RawKernels run in the simulator.

It offers only what msops uses, refuses what CuPy refuses or would silently get wrong, and logs
every event with its device and stream. test_cupy_layer.py checks it against the real package.
"""

import contextlib
import operator
import sys
import threading
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from msops.common import context, errors
from msops.kernels import backend, memory
from msops.kernels.gpu import driver, nvrtc, simulator

DEVICES = 2

# The NumPy functions and array methods that CuPy has too, and that msops may therefore use.
FUNCTIONS = {
    "arange", "argsort", "broadcast_to", "concatenate", "copyto", "flatnonzero",
    "may_share_memory", "unique", "where",
}  # fmt: skip
VIEWS = {"ravel", "reshape", "swapaxes", "transpose", "view"}
METHODS = {"all", "any", "argmax", "astype", "copy", "fill", "max", "min", "sum"}
READERS = {"item", "tobytes", "tolist", "__bool__", "__float__", "__int__"}
ATTRIBUTES = {"base", "dtype", "itemsize", "nbytes", "ndim", "shape", "size", "strides"}
UFUNC_OPTIONS = {"out", "dtype", "casting"}


# Where CuPy's arithmetic is not NumPy's: a ufunc and the kind of its inputs, with what CuPy does.
QUIRKS = {
    (np.floor_divide, "f"): lambda x, y: np.floor(x / y),
    (np.remainder, "f"): lambda x, y: x - np.floor(x / y) * y,
    (np.fmod, "i"): lambda x, y: np.nan_to_num(np.fmod(1.0 * x, 1.0 * y)).astype(x.dtype),
}


class Event(NamedTuple):
    """`kind` is "allocate", "compute", "launch", "upload", "read" or "synchronize"."""

    kind: str
    what: object
    device: int
    stream: int


class _Thread(threading.local):
    def __init__(self):
        self.device = 0
        self.streams = [[] for _ in range(DEVICES)]


state = _Thread()
log = []
sources = {}  # The file and the instantiation of each cubin.


def record(kind, what):
    log.append(Event(kind, what, state.device, get_current_stream().ptr))


class Device:
    def __init__(self, device=None):
        self.id = state.device if device is None else device

    def __enter__(self):
        assert 0 <= self.id < DEVICES, "invalid device ordinal"
        self.previous, state.device = state.device, self.id
        return self

    def __exit__(self, *args):
        state.device = self.previous


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr, self.device_id = (0, -1) if null else (id(self), state.device)

    @classmethod
    def from_external(cls, obj):
        version, handle = obj.__cuda_stream__()
        assert version == 0
        stream = cls(null=True)
        stream.ptr = handle
        return stream

    def __enter__(self):
        assert self.device_id in (-1, state.device), "the stream is on another device"
        state.streams[state.device].append(self)
        return self

    def __exit__(self, *args):
        assert state.streams[state.device].pop() is self

    def synchronize(self):
        log.append(Event("synchronize", None, state.device, self.ptr))


def get_current_stream(device_id=-1):
    streams = state.streams[state.device]
    return streams[-1] if streams else Stream(null=True)


def _unwrap(value):
    if isinstance(value, ndarray):
        assert value.device.id == state.device, "the array is not on the current device"
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value


def _compute(name, function, args, kwargs):
    record("compute", name)
    with np.errstate(all="ignore"):
        result = function(*_unwrap(args), **{key: _unwrap(v) for key, v in kwargs.items()})
    if isinstance(result, tuple):
        return tuple(map(ndarray, result))
    return ndarray(result) if isinstance(result, np.ndarray | np.generic) else result


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __hash__ = None

    def __init__(self, host, base=None):
        self._host, self.base = np.asarray(host), base
        self.device = Device() if base is None else base.device

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return getattr(self._host, name)
        if name in METHODS:
            return lambda *a, **k: _compute(name, getattr(np.ndarray, name), (self, *a), k)
        if name in VIEWS:
            return lambda *a, **k: self._view(getattr(self._host, name)(*a, **k))
        raise AttributeError(f"the double of cupy.ndarray has no {name!r}")

    def _view(self, host):
        if host.size and not np.may_share_memory(host, self._host):  # It took a copy.
            _unwrap(self)
            record("compute", "copy")
            return ndarray(host)
        return ndarray(host, self if self.base is None else self.base)

    @property
    def real(self):
        return self._view(self._host.real)

    @property
    def flags(self):
        flags = self._host.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def data(self):
        return SimpleNamespace(ptr=memory.address(self._host))

    def __len__(self):
        return len(self._host)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, ndarray | np.ndarray) for part in parts):
            return _compute("take", operator.getitem, (self, key), {})
        return self._view(self._host[parts if ... in parts else (*parts, ...)])

    def __setitem__(self, key, value):
        _compute("assign", operator.setitem, (self, key, value), {})

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        assert method in ("__call__", "at") and kwargs.keys() <= UFUNC_OPTIONS
        quirk = QUIRKS.get((ufunc, self.dtype.kind))
        result = _compute(
            ufunc.__name__, quirk or getattr(ufunc, method), inputs, {} if quirk else kwargs
        )
        if quirk and "out" in kwargs:
            kwargs["out"][0][...] = result
        return kwargs["out"][0] if "out" in kwargs else result

    def __array_function__(self, func, types, args, kwargs):
        assert func.__name__ in FUNCTIONS, f"add {func.__name__} to FUNCTIONS if CuPy has it"
        return _compute(func.__name__, func, args, kwargs)

    def get(self, stream=None, order="C", out=None, blocking=True):
        record("read", self.nbytes)
        return self._host.copy()

    def set(self, arr, stream=None):
        assert isinstance(arr, np.ndarray) and (arr.shape, arr.dtype) == (self.shape, self.dtype)
        assert self._host.flags.forc, "Cannot set to non-contiguous array"
        record("upload", arr.nbytes)
        self._host[...] = arr


def _reader(name):
    return lambda self: getattr(self.get(), name)()


for _name in READERS:
    setattr(ndarray, _name, _reader(_name))


def empty(shape, dtype=float, order="C"):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    record("allocate", size)
    block = np.full(size + 512, 0xFF, np.uint8)
    return ndarray(np.ndarray(shape, dtype, block, -memory.address(block) % 512))


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    assert isinstance(a, np.ndarray) and a.flags.c_contiguous and not blocking
    array = empty(a.shape, a.dtype)
    array.set(a)
    return array


def may_share_memory(a, b, max_work=None):
    return np.may_share_memory(a._host, b._host)


class RawKernel:
    def __init__(self, function):
        self._function, self._device = function, state.device
        self.shared_size_bytes = function.static_shared_bytes
        self.max_dynamic_shared_size_bytes = 48 * 1024 - self.shared_size_bytes

    def __call__(self, grid, block, args, *, shared_mem=0):
        assert all(isinstance(part, tuple) for part in (grid, block, args))
        assert 0 not in grid, "CuPy would launch one block"
        assert self._device == state.device, "its shared memory was set on another device"
        assert shared_mem <= self.max_dynamic_shared_size_bytes, "CUDA_ERROR_INVALID_VALUE"
        signature = self._function.signature
        for value, (pointer, dtype) in zip(args, signature.parameters, strict=True):
            if pointer:
                assert value is None or isinstance(value, ndarray)
            else:  # A Python number would pass as 8 bytes, and a struct must be an array.
                assert isinstance(value, np.number | np.bool_ | np.ndarray) and value.size == 1
                assert value.nbytes == dtype.itemsize
        record("launch", signature.kernel)
        values = tuple(_unwrap(value) if isinstance(value, ndarray) else value for value in args)
        self._function.run(grid, block, values, shared_mem)


class RawModule:
    def __init__(self, *, code=None, path=None):
        assert code is None, "CuPy would compile it with -ftz=true"
        assert isinstance(path, str)
        self._path = path

    def get_function(self, name):
        with open(self._path, "rb") as cubin:
            assert f"\0{name}\0".encode() in cubin.read()
        return RawKernel(simulator.load(*sources[self._path]))


def getDevice():
    return state.device


def getDeviceCount():
    return DEVICES


def getDeviceProperties(device):
    return {
        "name": b"double", "major": 9, "minor": 0, "multiProcessorCount": 132,
        "sharedMemPerBlockOptin": 227 * 1024, "totalGlobalMem": 1 << 30,
    }  # fmt: skip


def getVersion():
    return 13, 0


API = {
    "": [empty, asarray, may_share_memory, ndarray, RawKernel, RawModule],
    "cuda": [Device, Stream, get_current_stream],
    "cuda.runtime": [getDevice, getDeviceCount, getDeviceProperties],
    "cuda.nvrtc": [getVersion],
}


def _forget():
    for cached in (driver.why_no_gpu, driver.properties, driver.total_memory, backend.get_backend):
        cached.cache_clear()
    backend._default_host_backend.cache_clear()
    driver._functions.clear()


@contextlib.contextmanager
def installed():
    """Puts the double in CuPy's place. NVRTC still compiles every kernel for real."""
    cupy = ModuleType("cupy")
    for path, members in API.items():
        *parents, last = ["cupy", *filter(None, path.split("."))]
        space = SimpleNamespace() if parents else cupy
        if parents:
            setattr(cupy.cuda if parents[1:] else cupy, last, space)
        vars(space).update({member.__name__: member for member in members})
    real_build = nvrtc.build

    def build(path, expression, arch, setup):
        cubin, symbol = real_build(path, expression, arch, setup)
        sources[str(cubin)] = path, expression, setup
        return cubin, symbol

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        patch.setattr(nvrtc, "build", build)
        patch.setattr(errors, "_warned", {})
        for name in ("mode", "device_target", "device_id"):
            patch.setattr(context.settings, name, getattr(context.settings, name))
        _forget()
        log.clear()
        try:
            yield cupy
        finally:
            _forget()
