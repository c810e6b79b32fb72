"""What a kernel's machine code takes of a multiprocessor, and how many blocks then fit on one."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import NamedTuple

from msops.kernels.build import cache
from msops.kernels.gpu import nvrtc
from msops.kernels.gpu.launch import MOST_THREADS
from msops.kernels.gpu.source import PLAIN, Setup, program_text

ARCH = 90

# An H100's multiprocessor. Its registers are the same on every architecture from sm_75 on.
_WARP = 32
_QUARTERS = 4  # Each has its own registers, and a warp lives in one.
_REGISTERS_IN_A_QUARTER = 16384
_REGISTER_UNIT = 8
_MOST_WARPS = 64
_MOST_BLOCKS = 32
_SHARED_BYTES = 228 * 1024
_SHARED_UNIT = 128
_SHARED_RESERVED = 1024  # By the system, for each block.

_USAGE = re.compile(
    r"Function properties for (\S+)\s\D*(\d+) bytes stack frame, (\d+) bytes spill stores, "
    r"(\d+) bytes spill loads\s+ptxas info\s*: Used (\d+) registers(?:.*?(\d+) bytes smem)?"
)


class Occupancy(NamedTuple):
    """How full a multiprocessor can be.

    Attributes:
        blocks: Those that fit on it at once.
        fraction: Their warps, over the most that it can hold.
        limited_by: "warps", "blocks", "registers" or "shared memory".
    """

    blocks: int
    fraction: float
    limited_by: str


class Resources(NamedTuple):
    """Of one thread, but for `shared_bytes`, which is a block's static shared memory."""

    registers: int
    spilled_bytes: int
    local_bytes: int
    shared_bytes: int

    @property
    def most_threads(self) -> int:
        """The largest block that has registers enough."""
        return min(self._most_warps * _WARP, MOST_THREADS)

    @property
    def _most_warps(self) -> int:
        of_a_warp = _round_up(max(self.registers, 1), _REGISTER_UNIT) * _WARP
        return _REGISTERS_IN_A_QUARTER // of_a_warp * _QUARTERS

    def refusal(self, threads: int) -> str | None:
        """Why a GPU would not launch a block of this size, if it would not."""
        if threads <= self.most_threads:
            return None
        return (
            f"needs too many registers to launch: at {self.registers} registers a thread, a block "
            f"can have {self.most_threads} threads, but it has {threads}. Use a smaller block, or "
            f"declare the kernel with __launch_bounds__({threads})"
        )

    def occupancy(self, threads: int, dynamic_shared_bytes: int = 0) -> Occupancy:
        warps = -(-threads // _WARP)
        shared = _round_up(
            self.shared_bytes + dynamic_shared_bytes + _SHARED_RESERVED, _SHARED_UNIT
        )
        limits = {
            "warps": _MOST_WARPS // warps,
            "blocks": _MOST_BLOCKS,
            "registers": self._most_warps // warps,
            "shared memory": _SHARED_BYTES // shared,
        }
        limit = min(limits, key=limits.__getitem__)
        return Occupancy(limits[limit], limits[limit] * warps / _MOST_WARPS, limit)


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def verbose_options() -> list[str]:
    """With these, NVRTC's log has what `resources_in` reads."""
    # NVRTC prints nothing for a program that it finds in the driver's cache.
    return ["--ptxas-options=-v", *(["--no-cache"] if nvrtc.version() >= (12, 9) else [])]


def resources_in(log: str) -> dict[str, Resources]:
    """By each kernel's symbol."""
    return {
        symbol: Resources(int(used), max(int(stores), int(loads)), int(frame), int(shared or 0))
        for symbol, frame, stores, loads, used, shared in _USAGE.findall(log)
    }


def resources_of(path: Path, expression: str, setup: Setup = PLAIN) -> Resources:
    """As NVRTC compiles one instantiation for an H100. Raises BackendError without NVRTC."""
    text = program_text(path, expression, setup)

    def measure(file: Path) -> None:
        program = nvrtc.compile_text(text, path.name, [expression], ARCH, verbose_options())
        file.write_text(json.dumps(resources_in(program.log)[program.symbols[expression]]))

    counts = cache.fetch(f"{path.stem}-resources.json", [text, nvrtc.settings()], measure)
    return Resources(*json.loads(counts.read_text()))
