"""Kernels, their registry and the back ends that run them."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from msops.kernels.cpu.kernel import CpuKernel
    from msops.kernels.gpu.kernel import CudaKernel

__all__ = ["CpuKernel", "CudaKernel"]


def __getattr__(name: str) -> Any:
    """Loads the base classes when they are asked for: they bring the compilers' machinery."""
    if name not in __all__:
        raise AttributeError(f"module 'msops.kernels' has no attribute {name!r}")
    folder = "cpu" if name == "CpuKernel" else "gpu"
    return getattr(importlib.import_module(f"msops.kernels.{folder}.kernel"), name)
