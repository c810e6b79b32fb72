"""Which cores, and how many threads, the C++ kernels use."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from contextvars import ContextVar, Token

from msops.common.validator import Validator

MOST_THREADS = 256

# What a launch is kept to. Two bytes give its most threads, or 0. The rest is a bit set of the
# operating system's numbers of its cores, or empty. Both are little-endian.
selected: ContextVar[bytes | None] = ContextVar("msops_cores", default=None)
_ANY = bytes(2)


def allowed_cores() -> list[int]:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@contextlib.contextmanager
def use_cores(mask: int) -> Iterator[None]:
    """Runs the CPU kernels called in this block, by this thread, on the chosen cores.

    Several cores share the work, and a single one does it alone. Results are the same to the bit.

    Args:
        mask: Bit i selects the i-th core that this process may run on. Bits past the last core
            are ignored.

    Raises:
        TypeError: If `mask` is not an int.
        ValueError: If it is negative or selects no core.

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> with ms.use_cores(0x0F):
        ...     print(ms.ops.max_pool2d(np.arange(4.0).reshape(1, 1, 2, 2), 2))
        [[[[3.]]]]
    """
    mask = Validator("use_cores").check_int("mask", mask)
    allowed = allowed_cores()
    cores = [core for bit, core in enumerate(allowed) if mask >> bit & 1]
    if mask < 0 or not cores:
        raise ValueError(
            f"For 'use_cores', the 'mask' must be positive and select at least one of the "
            f"{len(allowed)} cores that this process may run on "
            f"({(1 << len(allowed)) - 1:#x}), but got {mask:#x}."
        )
    bits = sum(1 << core for core in cores).to_bytes(cores[-1] // 8 + 1, "little")
    token = selected.set((selected.get() or _ANY)[:2] + bits)
    try:
        yield
    finally:
        selected.reset(token)


def select_threads(count: int) -> Token[bytes | None]:
    """Keeps this thread's launches to `count` threads, until `selected` is reset to the token."""
    threads = min(count, MOST_THREADS).to_bytes(2, "little")
    return selected.set(threads + (selected.get() or _ANY)[2:])


@functools.cache
def thread_count() -> int:
    """The most threads that share one launch, the caller included. It is fixed at first use."""
    if given := os.environ.get("MSOPS_NUM_THREADS", "").strip():
        if not given.isdecimal() or int(given) < 1:
            raise ValueError(
                f"For 'msops', the 'MSOPS_NUM_THREADS' must be a positive int, but got {given!r}."
            )
        return min(int(given), MOST_THREADS)
    if limit := _openmp_threads():
        # It is a default, as in OpenMP: `torchrun` sets 1, and a script may then ask for more.
        asked = int.from_bytes((selected.get() or _ANY)[:2], "little")
        return min(max(limit, asked), MOST_THREADS)
    return math.ceil(min(len(allowed_cores()), cpu_quota(), MOST_THREADS))


def _openmp_threads() -> int:
    """The outermost level of OMP_NUM_THREADS, or 0. Like OpenMP, this passes over a bad value."""
    try:
        return max(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]), 0)
    except ValueError:
        return 0


def cpu_quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> float:
    """The cores' worth of time that the tightest enclosing control group grants."""
    quota = math.inf
    for line in _read(membership).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        parts = group.strip("/").split("/")
        for depth in range(len(parts) + 1):
            folder = os.path.join(root, controllers, *parts[:depth])
            words = " ".join(_read(os.path.join(folder, file)) for file in files).split()
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
