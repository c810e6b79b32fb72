"""CuPy's raw kernels on NumPy arrays, run by the simulator."""

from msops.simulator.raw import RawKernel, RawModule

__all__ = ["RawKernel", "RawModule"]
