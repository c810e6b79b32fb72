"""Work that runs at the machine's limits: its peak arithmetic, and a plain copy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from msops.common.dtype import float32
from msops.common.spec import OpSpec
from msops.kernels import memory
from msops.kernels.cpu.kernel import CpuKernel

PEAK_FLOPS = 3 << 29  # Those of one run of `peak`, in float32.
_CHUNKS, _CHAINS = 256, 12


class _Limits(CpuKernel):
    file = "limits.cpp"


def peak() -> Callable[[], None]:
    kernel = _Limits(OpSpec("Peak"))
    steps = PEAK_FLOPS // (2 * _CHAINS * _CHUNKS * kernel.lanes(float32))
    kernel.bind("multiply_add", (_CHUNKS, steps))
    factor, sums = np.full(16, 0.5, np.float32), np.empty(_CHUNKS, np.float32)
    return lambda: kernel.launch([factor], None, [sums])


def copy(traffic: int) -> Callable[[], None]:
    """Reads half of `traffic` bytes and writes the other half."""
    kernel, size = _Limits(OpSpec("Copy")), traffic // 128 * 16
    kernel.bind("copy", size)
    x, y = (memory.empty((size,), np.dtype(np.float32)) for _ in range(2))
    x[:] = 1
    return lambda: kernel.launch([x], None, [y])
