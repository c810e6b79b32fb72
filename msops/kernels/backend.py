"""Back ends: where buffers live, and which one a call runs on."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np

from msops.common import context
from msops.common.deferred import read_from_device
from msops.common.errors import BackendError, warn_once
from msops.common.spec import Array, Arrays, Shape
from msops.common.validator import Validator
from msops.infer.elementwise.chain import Chain
from msops.kernels import memory
from msops.kernels.launches import Launch, Replay, one_by_one

BACKENDS = ("reference", "cpu", "cuda", "cuda-sim")

_NDARRAY = np.ndarray  # A lookup in NumPy's module is slow enough to show in a small call.

_CLASSES = {
    "cpu": ("msops.kernels.cpu.backend", "CpuBackend"),
    "cuda": ("msops.kernels.gpu.backend", "CudaBackend"),
    "cuda-sim": ("msops.kernels.gpu.backend", "SimulatorBackend"),
}


class Backend:
    """A back end whose buffers are NumPy arrays. One with a device overrides the methods."""

    name = "reference"
    on_device = False

    def require(self) -> None:
        """Raises BackendError, with the ways out, if this machine cannot run the back end."""

    def device_of(self, arrays: Arrays) -> int | None:
        """The device that a call on these arrays runs on. Mixed devices raise."""
        return None

    def scope(self, device: int | None, stream: Any = None) -> AbstractContextManager[Any]:
        """Makes the device, and the stream if one is given, current for the methods below."""
        return contextlib.nullcontext()

    def capacity(self) -> int:
        """The bytes of memory that there are in all."""
        return memory.capacity()

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return memory.empty(shape, dtype)

    def workspace(self, size: int) -> Array:
        """At least `size` bytes as uint8, aligned to 64."""
        return memory.aligned_bytes(size)

    def adopt(self, array: Array, strided: bool = False) -> Array:
        """`array` as a kernel may read it, copied only if it must be: in this back end's memory,
        aligned, in native byte order and, unless `strided`, C-contiguous."""
        if not isinstance(array, _NDARRAY):
            array = read_from_device(array)
        flags = array.flags
        if (strided or flags.c_contiguous) and flags.aligned and array.dtype.isnative:
            return array
        copy = self.empty(array.shape, array.dtype.newbyteorder("="))
        copy[...] = array
        return copy

    def compile_chains(self, chains: Iterable[Chain]) -> None:
        """Offers the elementwise chains of a whole graph, if they are quicker built together."""

    def replay_of(self, launches: Sequence[Launch], changing: Collection[int] | None) -> Replay:
        """The function that makes these launches on a frame.

        For a plan that keeps an arena on a device, `changing` has the slots that get other memory
        at each replay. Such a replay may leave an index check for the next read of a value.
        """
        return one_by_one(launches)

    def copy(self, array: Array) -> Array:
        """Of a contiguous array."""
        return array.copy()

    def stream(self) -> Hashable:
        """What the current launches are in order with."""
        return None

    def mark(self) -> Callable[[], None]:
        """A function after which the current stream is behind all that this one has so far."""
        return lambda: None

    def synchronize(self) -> None:
        """Waits for the launches made so far."""


HOST = Backend()


@functools.cache
def get_backend(name: str) -> Backend:
    """The back end of this name, once it is known to run here."""
    Validator("use_backend").check_choice("name", name, BACKENDS)
    if name == HOST.name:
        return HOST
    module, attribute = _CLASSES[name]
    backend: Backend = getattr(importlib.import_module(module), attribute)()
    backend.require()
    return backend


# The back end asked for by name, if any. The environment is read once, at import.
requested: ContextVar[str | None] = ContextVar(
    "msops_backend", default=os.environ.get("MSOPS_BACKEND") or None
)


@contextlib.contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Runs the operators called in this block, by this thread, on one back end.

    The back end runs or raises BackendError: it is never swapped for another.

    Args:
        name: "reference", "cpu", "cuda" or "cuda-sim".

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> with ms.use_backend("reference"):
        ...     print(ms.ops.max_pool2d(np.arange(4.0).reshape(1, 1, 2, 2), 2))
        [[[[3.]]]]
    """
    get_backend(Validator("use_backend").check_choice("name", name, BACKENDS))
    token = requested.set(name)
    try:
        yield
    finally:
        requested.reset(token)


def select_backend(arrays: Arrays) -> Backend:
    """The back end for a call on these arrays."""
    name = requested.get()
    if name is not None:
        if name not in BACKENDS:
            Validator("msops").check_choice("MSOPS_BACKEND", name, BACKENDS)
        return get_backend(name)
    if context.settings.device_target == "GPU":
        return get_backend("cuda")
    for array in arrays:
        if not isinstance(array, _NDARRAY):
            return get_backend("cuda")
    return _default_host_backend()


@functools.cache
def _default_host_backend() -> Backend:
    try:
        return get_backend("cpu")
    except BackendError as error:
        warn_once("no compiler", f"msops is using its slow NumPy kernels. {error}")
        return HOST


def _require_gpu() -> None:
    if requested.get() != "cuda-sim":  # The simulator stands in for the GPU that is asked for.
        get_backend("cuda")


context.gpu_requirements.append(_require_gpu)
