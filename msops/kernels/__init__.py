"""What a C++ or CUDA kernel is written with."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from msops.kernels.cpu.kernel import CpuKernel, Table
    from msops.kernels.gpu.backend import gpu_available
    from msops.kernels.gpu.errors import KernelFault, KernelWarning, LaunchError
    from msops.kernels.gpu.inspection import compile_kernel
    from msops.kernels.gpu.kernel import (
        CudaKernel,
        Divider,
        FirstError,
        Instantiation,
        bytes_type,
        cuda_type,
        divider,
        index_type,
        record,
    )
    from msops.kernels.gpu.nvrtc import has_wmma
    from msops.kernels.gpu.profiling.launches import LaunchProfile, profile_launches
    from msops.kernels.kernel_mod import replayable

__all__ = [
    "CpuKernel", "CudaKernel", "Divider", "FirstError", "Instantiation", "KernelFault",
    "KernelWarning", "LaunchError", "LaunchProfile", "Table", "bytes_type", "compile_kernel",
    "cuda_type", "divider", "gpu_available", "has_wmma", "index_type", "profile_launches", "record",
    "replayable",
]  # fmt: skip

_HOMES = dict.fromkeys(__all__, "gpu.kernel") | {
    "CpuKernel": "cpu.kernel",
    "Table": "cpu.kernel",
    "KernelFault": "gpu.errors",
    "KernelWarning": "gpu.errors",
    "LaunchError": "gpu.errors",
    "LaunchProfile": "gpu.profiling.launches",
    "compile_kernel": "gpu.inspection",
    "gpu_available": "gpu.backend",
    "has_wmma": "gpu.nvrtc",
    "profile_launches": "gpu.profiling.launches",
    "replayable": "kernel_mod",
}


def __getattr__(name: str) -> Any:
    """Loads a name when it is asked for: each brings a compiler's machinery."""
    if name not in _HOMES:
        raise AttributeError(f"module 'msops.kernels' has no attribute {name!r}")
    return getattr(importlib.import_module(f"msops.kernels.{_HOMES[name]}"), name)
