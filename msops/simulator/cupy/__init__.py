"""A CuPy whose arrays are NumPy's, and whose raw kernels run in the simulator."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType

from msops.common.deferred import unchecked
from msops.kernels import backend
from msops.kernels.gpu import driver
from msops.simulator.cupy import machine
from msops.simulator.cupy.machine import Machine, observed
from msops.simulator.cupy.memory import set_allocator
from msops.simulator.cupy.modules import Importer, is_cupys

__all__ = ["installed", "observed", "take_over"]


def _forget_the_gpu() -> None:
    """msops's own back ends keep what they have learnt of CuPy."""
    for cached in (driver.why_no_gpu, driver.properties, driver.total_memory, backend.get_backend):
        cached.cache_clear()
    backend._default_host_backend.cache_clear()
    driver._functions.clear()
    unchecked.clear()


def _remove_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if is_cupys(name)}


def _install(devices: int, memory: int) -> dict[str, ModuleType]:
    """Returns the modules whose place it takes."""
    machine.reset(devices, memory)
    set_allocator(None)
    _forget_the_gpu()
    sys.meta_path.insert(0, Importer())
    return _remove_modules()


def take_over(name: str) -> None:
    """For good, and from within the import of `name`, which then gives the simulated module."""
    _install(int(os.environ.get("MSOPS_SIMULATOR_DEVICES", Machine.devices)), Machine.memory)
    importlib.import_module(name)


@contextlib.contextmanager
def installed(devices: int = Machine.devices, memory: int = Machine.memory) -> Iterator[ModuleType]:
    """Within the block, `import cupy` gives the simulated one, with GPUs of `memory` bytes."""
    replaced = _install(devices, memory)
    importer = sys.meta_path[0]
    try:
        yield importlib.import_module("cupy")
    finally:
        sys.meta_path.remove(importer)
        _remove_modules()
        sys.modules.update(replaced)
        _forget_the_gpu()
