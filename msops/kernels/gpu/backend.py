"""The two back ends that run CUDA kernels. They differ only in who runs the grid."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from msops.common import context
from msops.common.cache import BoundedCache
from msops.common.deferred import raise_deferred
from msops.common.errors import BackendError
from msops.common.spec import Array, Arrays, Shape
from msops.kernels import memory
from msops.kernels.backend import HOST, Backend
from msops.kernels.cpu.toolchain import get_toolchain
from msops.kernels.gpu import driver, nvrtc, simulator
from msops.kernels.gpu.launch import Device, Function
from msops.kernels.gpu.source import PLAIN, Setup
from msops.kernels.launches import Launch, Replay, one_by_one

if TYPE_CHECKING:
    from msops.kernels.gpu.replay.failures import Failures

__all__ = ["CudaBackend", "SimulatorBackend", "gpu_available"]

_WAYS_OUT = (
    "Use device_target='CPU'; or run the CUDA kernels in the simulator, with "
    "ms.use_backend('cuda-sim') or MSOPS_BACKEND=cuda-sim; or, on a machine with an NVIDIA GPU "
    "and its driver, run pip install 'cupy-cuda13x[ctk]' 'cuda-toolkit[crt]==13.*' (for CUDA 12, "
    "'cupy-cuda12x[ctk]' 'cuda-toolkit[nvcc]==12.*')."
)
_NOTHING = contextlib.nullcontext()
_PER_THREAD_STREAM = 2
_STREAMS_KEPT = _COPIERS_KEPT = 64


def gpu_available() -> bool:
    """Whether CuPy finds a GPU. Where there is no driver, it answers without importing CuPy."""
    return driver.why_no_gpu() is None


class KernelBackend(Backend):
    """What a CudaKernel asks of its back end."""

    def properties(self) -> Device:
        """Those of the current device."""
        raise NotImplementedError

    def load(self, path: Path, expression: str, setup: Setup = PLAIN) -> Function:
        """An instantiation of the file as it is now, for the current device."""
        raise NotImplementedError

    def address(self, array: Array) -> int:
        raise NotImplementedError

    def watch(
        self, inputs: Arrays, workspace: Array, outputs: Arrays
    ) -> AbstractContextManager[Any]:
        """Surrounds the launches of one operator. Its value, if any, has `finish`."""
        return _NOTHING


class CudaBackend(KernelBackend):
    """Buffers are CuPy arrays, from CuPy's pool, and all work goes to the current stream."""

    name = "cuda"
    on_device = True

    def require(self) -> None:
        if reason := driver.why_no_gpu():
            raise BackendError(f"The 'cuda' back end needs a GPU, but {reason}. {_WAYS_OUT}")
        self.cupy = driver.import_cupy()
        self.failures: BoundedCache[Hashable, Failures] = BoundedCache(_STREAMS_KEPT)
        self._copiers: BoundedCache[Hashable, Callable[..., None]] = BoundedCache(_COPIERS_KEPT)
        nvrtc.version()

    def device_of(self, arrays: Arrays) -> int:
        device = None
        for array in arrays:
            if not isinstance(array, np.ndarray):
                own: int = array.device.id
                if device is not None and own != device:
                    raise ValueError(
                        f"The tensors of one call must be on one GPU, but got some on device "
                        f"{device} and some on device {own}."
                    )
                device = own
        if device is None:
            device = context.settings.device_id
            if device is None:
                current: int = self.cupy.cuda.runtime.getDevice()
                return current
            if device >= (count := self.cupy.cuda.runtime.getDeviceCount()):
                raise ValueError(
                    f"For 'set_context', the 'device_id' must be below {count}, the number of "
                    f"GPUs, but got {device}."
                )
        return device

    def scope(self, device: int | None, stream: Any = None) -> AbstractContextManager[Any]:
        if stream is not None:
            return self._on_stream(device, stream)
        if device is None or device == self.cupy.cuda.runtime.getDevice():
            return _NOTHING
        scope: AbstractContextManager[Any] = self.cupy.cuda.Device(device)
        return scope

    @contextlib.contextmanager
    def _on_stream(self, device: int | None, stream: Any) -> Iterator[None]:
        # CuPy keeps a current stream for each device, so the device comes first.
        with self.scope(device), driver.as_stream(stream):
            yield

    def capacity(self) -> int:
        return driver.total_memory(self.cupy.cuda.runtime.getDevice())

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return self.cupy.empty(shape, dtype)

    def workspace(self, size: int) -> Array:
        return self.cupy.empty(size, np.uint8)

    def adopt(self, array: Array, strided: bool = False) -> Array:
        if isinstance(array, np.ndarray):
            return self.cupy.asarray(driver.unpinned(HOST.adopt(array)))
        return array if strided or array.flags.c_contiguous else array.copy()

    def replay_of(self, launches: Sequence[Launch], changing: Collection[int] | None) -> Replay:
        from msops.kernels.gpu.replay.replay import DeviceReplay

        return one_by_one(launches) if changing is None else DeviceReplay(launches, changing, self)

    def _copier(self, sizes: tuple[int, ...]) -> Callable[..., None]:
        key = self.cupy.cuda.runtime.getDevice(), sizes
        if (copier := self._copiers.get(key)) is None:
            from msops.kernels.gpu.replay.chores import Chores

            copier = self._copiers.put(key, Chores().copier(sizes))
        return copier

    def copy(self, array: Array) -> Array:
        copy = self.empty(array.shape, array.dtype)
        self._copier((array.nbytes,))((copy, array), None)
        return copy

    def write_all(self, arrays: Arrays) -> None:
        """Copies into contiguous arrays, each before its source, unless a check has failed."""
        failures = self.failures.get(self.stream())
        self._copier(tuple([x.nbytes for x in arrays[::2]]))(arrays, failures and failures.memory)

    def stream(self) -> Hashable:
        cuda = self.cupy.cuda
        stream = cuda.get_current_stream()  # The object, so that its handle is not used again.
        thread = threading.current_thread() if stream.ptr == _PER_THREAD_STREAM else None
        return cuda.runtime.getDevice(), stream, thread

    def is_capturing(self) -> bool:
        return bool(self.cupy.cuda.get_current_stream().is_capturing())

    def mark(self) -> Callable[[], None]:
        if self.is_capturing():  # No event crosses the edge of a capture.
            return super().mark()
        event, behind = self.cupy.cuda.get_current_stream().record(), [self.stream()] * 2

        def wait() -> None:
            if (stream := self.stream()) not in behind and not self.is_capturing():
                self.cupy.cuda.get_current_stream().wait_event(event)
                behind[1] = stream

        return wait

    def synchronize(self) -> None:
        with self.scope(context.settings.device_id):
            self.cupy.cuda.get_current_stream().synchronize()
        raise_deferred()

    def properties(self) -> Device:
        return driver.properties(self.cupy.cuda.runtime.getDevice())

    def load(self, path: Path, expression: str, setup: Setup = PLAIN) -> Function:
        return driver.load(path, expression, self.cupy.cuda.runtime.getDevice(), setup)

    def address(self, array: Array) -> int:
        pointer: int = array.data.ptr
        return pointer


class SimulatorBackend(KernelBackend):
    """Buffers are NumPy arrays, and a launch returns once the grid has run."""

    name = "cuda-sim"

    def require(self) -> None:
        if sys.platform != "linux":
            raise BackendError(
                "The 'cuda-sim' back end needs Linux. Use WSL on Windows, or a container on macOS."
            )
        get_toolchain()

    def properties(self) -> Device:
        return simulator.DEVICE

    def load(self, path: Path, expression: str, setup: Setup = PLAIN) -> Function:
        return simulator.load(path, expression, setup)

    def address(self, array: Array) -> int:
        return memory.address(array)

    def watch(
        self, inputs: Arrays, workspace: Array, outputs: Arrays
    ) -> AbstractContextManager[Any]:
        return simulator.Watch(inputs, workspace, outputs)
