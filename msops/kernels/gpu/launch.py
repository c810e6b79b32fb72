"""A compiled kernel with its launch geometry, checked against a device's limits."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from msops.kernels.gpu.arguments import Signature
from msops.kernels.gpu.errors import LaunchError
from msops.kernels.gpu.replay.recording import Place, recorder

Dim3: TypeAlias = tuple[int, int, int]

MOST_GRID = (2**31 - 1, 65535, 65535)
MOST_BLOCK = (1024, 1024, 64)
MOST_THREADS = 1024
DEFAULT_SHARED_BYTES = 48 * 1024  # More must be dynamic, and be asked for.


class Device(NamedTuple):
    """What a plan may depend on. `arch` is 90 for sm_90; `shared_bytes` is a block's most."""

    name: str
    arch: int
    multiprocessors: int
    shared_bytes: int


class Function(Protocol):
    """One instantiation, compiled for the GPU or for the simulator."""

    signature: Signature
    array_type: type
    static_shared_bytes: int

    def reserve_shared(self, size: int) -> None: ...

    def run(self, grid: Dim3, block: Dim3, arguments: tuple[Any, ...], shared: int) -> None: ...

    def bind(self, grid: Dim3, block: Dim3, shared: int) -> Callable[[tuple[Any, ...]], None]:
        return lambda arguments: self.run(grid, block, arguments, shared)


class Launch:
    """Call it with the kernel's arguments to enqueue the kernel on the current stream."""

    def __init__(
        self,
        function: Function,
        device: Device,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared_bytes: int = 0,
    ) -> None:
        self.function = function
        self._known: dict[int, tuple[Any, Any]] = {}
        self.grid = self._dim3("grid", grid, 0, MOST_GRID)
        self.block = self._dim3("block", block, 1, MOST_BLOCK)
        self.shared_bytes = operator.index(shared_bytes)
        if math.prod(self.block) > MOST_THREADS:
            raise self._error("block", f"at most {MOST_THREADS} threads", self.block)
        room = device.shared_bytes - function.static_shared_bytes
        if not 0 <= shared_bytes <= room:
            raise self._error("shared_bytes", f"from 0 to {room}", shared_bytes)
        function.reserve_shared(self.shared_bytes)

    def __call__(self, *arguments: Any) -> None:
        function, recording = self.function, recorder.get()
        arrays = function.array_type if recording is None else (function.array_type, Place)
        packed = function.signature.pack(arguments, arrays, self._known)
        if 0 in self.grid:  # CuPy would launch one block.
            return
        if recording is None:
            function.run(self.grid, self.block, packed, self.shared_bytes)
        else:
            recording.launch(self.bound(), packed)

    def pack(self, *arguments: Any) -> tuple[Any, ...]:
        return self.function.signature.pack(arguments, self.function.array_type, self._known)

    def bound(self) -> Callable[[tuple[Any, ...]], None]:
        """The same launch as a function of packed arguments, which checks nothing."""
        return self.function.bind(self.grid, self.block, self.shared_bytes)

    def _dim3(self, name: str, given: Any, least: int, most: Dim3) -> Dim3:
        rule = f"one to three ints, each at least {least} and at most {most}"
        try:
            sizes = [operator.index(n) for n in (given if isinstance(given, Sequence) else [given])]
        except TypeError:
            raise self._error(name, rule, given) from None
        x, y, z = [*sizes, 1, 1, 1][:3]
        if not 1 <= len(sizes) <= 3 or not all(
            least <= size <= limit for size, limit in zip((x, y, z), most, strict=True)
        ):
            raise self._error(name, rule, given)
        return x, y, z

    def _error(self, name: str, rule: str, given: object) -> LaunchError:
        kernel = self.function.signature.kernel
        return LaunchError(
            f"For the kernel '{kernel}', the '{name}' must be {rule}, but got {given}."
        )


def share_blocks(sizes: Sequence[int], per_block: int) -> tuple[tuple[int, ...], int]:
    """For one launch over several arrays: the first block of each, and the blocks in all."""
    *starts, blocks = itertools.accumulate((-(-size // per_block) for size in sizes), initial=0)
    return tuple(starts), blocks
