"""The back end that runs C++ kernels on NumPy arrays."""

from __future__ import annotations

from msops.kernels.backend import Backend
from msops.kernels.cpu.toolchain import get_toolchain


class CpuBackend(Backend):
    name = "cpu"

    def require(self) -> None:
        get_toolchain()
