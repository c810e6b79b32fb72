"""Runs CUDA kernels on the host, checking every access and every barrier."""

from msops.kernels.gpu.simulator.allocations import allocate
from msops.kernels.gpu.simulator.function import DEVICE, load
from msops.kernels.gpu.simulator.schedules import schedule
from msops.kernels.gpu.simulator.watch import Watch

__all__ = ["DEVICE", "Watch", "allocate", "load", "schedule"]
