"""The thin layer over CuPy: finds a GPU, loads cubins and launches them as RawKernels."""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msops.kernels.gpu import nvrtc
from msops.kernels.gpu.arguments import Signature
from msops.kernels.gpu.elf import Elf
from msops.kernels.gpu.launch import DEFAULT_SHARED_BYTES, Device, Dim3, Function
from msops.kernels.gpu.source import PLAIN, Setup, read_source
from msops.kernels.gpu.variables import FileVariables


def import_cupy() -> Any:
    import cupy

    return cupy


@functools.cache
def why_no_gpu() -> str | None:
    """None if there is one. CuPy imports on any machine, so only a device count tells."""
    if "cupy" not in sys.modules:  # Importing it takes most of a second.
        try:
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError:
            return "no NVIDIA driver is installed"
    try:
        cupy = import_cupy()
    except ImportError:
        return "CuPy cannot be imported"
    try:
        return None if cupy.cuda.runtime.getDeviceCount() else "CuPy finds none"
    except RuntimeError as error:
        return f"CuPy finds none ({error})"


@functools.cache
def properties(device: int) -> Device:
    found = import_cupy().cuda.runtime.getDeviceProperties(device)
    return Device(
        found["name"].decode(),
        10 * found["major"] + found["minor"],
        found["multiProcessorCount"],
        found["sharedMemPerBlockOptin"],
    )


@functools.cache
def total_memory(device: int) -> int:
    size: int = import_cupy().cuda.runtime.getDeviceProperties(device)["totalGlobalMem"]
    return size


def unpinned(host: Any) -> Any:
    """An array that may be written as soon as its upload has been asked for.

    CuPy copies other memory before it returns, but leaves pinned memory for the device to read.
    """
    is_pinned = import_cupy().cuda.pinned_memory.is_memory_pinned
    return host.copy() if host.size and is_pinned(host.ctypes.data) else host


class _StreamHandle:
    """Gives a bare cudaStream_t the CUDA stream protocol."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


def as_stream(stream: Any) -> Any:
    """A CuPy stream of the current device, from one of any library or from its handle."""
    cuda = import_cupy().cuda
    if isinstance(stream, int) and not isinstance(stream, bool):
        stream = _StreamHandle(stream)
    if not isinstance(stream, cuda.Stream):
        if not hasattr(stream, "__cuda_stream__"):
            raise TypeError(
                "The 'stream' must be a CuPy stream, an object with __cuda_stream__ or the handle "
                f"of a stream as an int, but got {type(stream).__name__}."
            )
        return cuda.Stream.from_external(stream)
    if stream.device_id not in (-1, cuda.runtime.getDevice()):
        raise ValueError(
            f"The 'stream' must be on the tensors' device, {cuda.runtime.getDevice()}, but it is "
            f"on device {stream.device_id}."
        )
    return stream


# What each cubin was built from. A simulated CuPy runs that in its place.
sources: dict[str, tuple[Path, str, Setup]] = {}


class DeviceFunction(Function):
    """One instantiation, loaded on the current device."""

    def __init__(self, path: Path, expression: str, device: int, setup: Setup) -> None:
        cupy = import_cupy()
        cubin, symbol = nvrtc.build(path, expression, properties(device).arch, setup)
        sources[str(cubin)] = path, expression, setup
        binary, module = Elf(cubin.read_bytes()), cupy.RawModule(path=str(cubin))
        self.signature = Signature(expression, binary, setup.structs)
        self.array_type: type = cupy.ndarray
        self._kernel = module.get_function(symbol)
        self.file: tuple[str, str, int] = (read_source(path).text, setup.macros, device)
        siblings = (each.variables for each in list(_functions.values()) if each.file == self.file)
        self.variables: FileVariables = next(siblings, None) or FileVariables(self.file[0])
        self._borrowed = self.variables.borrowed_by(module, binary)
        self.static_shared_bytes: int = self._kernel.shared_size_bytes
        self._reserved = DEFAULT_SHARED_BYTES - self.static_shared_bytes
        self._lock = threading.Lock()

    def reserve_shared(self, size: int) -> None:
        with self._lock:  # The limit only grows, since other plans share this kernel.
            if size > self._reserved:
                self._kernel.max_dynamic_shared_size_bytes = self._reserved = size

    def run(self, grid: Dim3, block: Dim3, arguments: tuple[Any, ...], shared: int) -> None:
        for own, first, size in self._borrowed:
            own.copy_from_device_async(first, size)
        self._kernel(grid, block, arguments, shared_mem=shared)
        for own, first, size in self._borrowed:
            first.copy_from_device_async(own, size)

    def bind(self, grid: Dim3, block: Dim3, shared: int) -> Callable[[tuple[Any, ...]], None]:
        if self._borrowed:
            return super().bind(grid, block, shared)
        return functools.partial(self._kernel, grid, block, shared_mem=shared)


_functions: dict[tuple[str, str, int, Setup], DeviceFunction] = {}


def load(path: Path, expression: str, device: int, setup: Setup = PLAIN) -> DeviceFunction:
    key = (read_source(path).text, expression, device, setup)
    return _functions.get(key) or _functions.setdefault(
        key, DeviceFunction(path, expression, device, setup)
    )
