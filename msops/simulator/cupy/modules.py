"""The modules of `cupy` and `cupyx`, and the importer that makes them."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from msops.common.errors import CompileError
from msops.simulator.cupy import cublas, functions, kernels, machine, memory, names
from msops.simulator.cupy.array import ndarray
from msops.simulator.cupy.elementwise import ElementwiseKernel
from msops.simulator.cupy.missing import attribute, missing
from msops.simulator.program import CUDADriverError

_CUPY_VERSION = "14.2.0"  # The one that it follows.
_CUDA_VERSION = (13, 0)


def _named(*members: Any, **others: Any) -> dict[str, Any]:
    return {member.__name__: member for member in members} | others


def _nothing(*args: object, **kwargs: object) -> None:
    """For what changes only speed, or what a profiler shows."""


def _cuda_version() -> int:
    return 1000 * _CUDA_VERSION[0] + 10 * _CUDA_VERSION[1]


_DEVICE = _named(machine.Device, cublas.get_cublas_handle, get_device_id=machine.getDevice)
_STREAM = _named(
    machine.Event, machine.ExternalStream, machine.Stream, machine.get_current_stream,
    machine.get_elapsed_time,
)  # fmt: skip
_MEMORY = _named(
    memory.Memory, memory.MemoryPointer, memory.MemoryPool, memory.UnownedMemory, memory.alloc,
    memory.get_allocator, memory.set_allocator,
    BaseMemory=memory.Memory, malloc_managed=memory.malloc,
)  # fmt: skip
_PINNED = _named(
    memory.PinnedMemoryPointer, memory.PinnedMemoryPool, memory.alloc_pinned_memory,
    set_pinned_memory_allocator=_nothing,
)  # fmt: skip

MEMBERS: dict[str, dict[str, Any]] = {
    "cupy": _named(
        ndarray, kernels.RawKernel, kernels.RawModule, functions.array, functions.asarray,
        functions.asnumpy, functions.empty, functions.empty_like, functions.fuse,
        functions.get_array_module, functions.memoize, functions.ufunc, ElementwiseKernel,
        __version__=_CUPY_VERSION,
        asanyarray=functions.asarray,
        # A module that defines one can still be imported, and use its other kernels.
        ReductionKernel=lambda *args, **kwargs: missing("cupy.ReductionKernel"),
        get_default_memory_pool=lambda: memory.MemoryPool(),
        get_default_pinned_memory_pool=lambda: memory.PinnedMemoryPool(),
        is_available=lambda: True,
    ),
    "cupy.cuda": _DEVICE | _STREAM | _MEMORY | _PINNED | _named(
        machine.Graph, memory.using_allocator, is_available=lambda: True
    ),
    "cupy.cuda.compiler": {"CompileException": CompileError},
    "cupy.cuda.cublas": cublas.CONSTANTS | {"gemmStridedBatchedEx": cublas.gemmStridedBatchedEx},
    "cupy.cuda.device": _DEVICE | {
        "get_compute_capability": lambda: machine.Device().compute_capability,
    },
    "cupy.cuda.driver": _named(CUDADriverError),
    "cupy.cuda.memory": _MEMORY | _named(memory.OutOfMemoryError),
    "cupy.cuda.nvrtc": {"getVersion": lambda: _CUDA_VERSION},
    "cupy.cuda.nvtx": dict.fromkeys(["Mark", "RangePop", "RangePush"], _nothing),
    "cupy.cuda.pinned_memory": _PINNED | _named(memory.is_memory_pinned),
    "cupy.cuda.profiler": dict.fromkeys(["start", "stop"], _nothing),
    "cupy.cuda.runtime": _named(
        machine.CUDARuntimeError, machine.deviceSynchronize, machine.getDevice,
        machine.getDeviceCount, machine.getDeviceProperties, machine.setDevice,
        driverGetVersion=_cuda_version,
        runtimeGetVersion=_cuda_version,
        memGetInfo=lambda: machine.Device().mem_info,
        is_hip=False,
        **cublas.TYPES,
    ),
    "cupy.cuda.stream": _STREAM,
    "cupy.exceptions": _named(np.exceptions.AxisError, np.exceptions.ComplexWarning),
    "cupy.fft": {},
    "cupy.lib": {},
    "cupy.lib.stride_tricks": {},
    "cupy.linalg": {},
    "cupy.random": _named(
        functions.Generator, functions.RandomState, functions.default_rng,
        functions.get_random_state,
    ),
    "cupy.testing": _named(functions.shaped_arange, functions.shaped_random),
    "cupy.typing": {"ArrayLike": Any, "DTypeLike": Any, "NDArray": np.typing.NDArray},
    "cupyx": _named(
        functions.empty_like_pinned, functions.empty_pinned,
        zeros_like_pinned=functions.empty_like_pinned,  # Pinned memory starts as zeros here.
        zeros_pinned=functions.empty_pinned,
        scatter_add=vars(functions.ufunc(np.add))["at"],
    ),
    "cupyx.profiler": {"time_range": contextlib.contextmanager(lambda *a, **k: iter([None]))},
}  # fmt: skip

# Where a module finds the names that it does not list.
_OTHERS: dict[str, Callable[[str, str], Any]] = {
    **dict.fromkeys(names.NOT_IN_CUPY, functions.from_numpy),
    "cupy.random": functions.from_random,
    "cupy.testing": functions.from_testing,
}


def is_cupys(module: str) -> bool:
    return module.partition(".")[0] in ("cupy", "cupyx")


class Importer(MetaPathFinder, Loader):
    """Any module below these packages can be imported, so that a project's imports succeed."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        parent, _, last = fullname.rpartition(".")
        is_unknown = parent in names.NOT_IN_CUPY and fullname not in MEMBERS and last[0] != "_"
        if not is_cupys(fullname) or (is_unknown and last not in names.MISSING):
            return None
        return ModuleSpec(fullname, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        path = module.__name__

        def find(name: str) -> Any:
            if f"{path}.{name}" in MEMBERS:
                return importlib.import_module(f"{path}.{name}")
            return vars(module).setdefault(name, _OTHERS.get(path, attribute)(path, name))

        vars(module).update(MEMBERS.get(path, {}), __getattr__=find)
