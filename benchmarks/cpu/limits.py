"""Jobs that run at the machine's limits."""

from __future__ import annotations

import msops as ms
from benchmarks.cpu.cases import Job
from msops.kernels.cpu import limits


def peak(mask: int = 2**256 - 1) -> Job:
    return Job(ms.use_cores(mask)(limits.peak()))


def copy(traffic: int) -> Job:
    return Job(limits.copy(traffic))
