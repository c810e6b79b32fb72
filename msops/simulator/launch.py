"""One launch of a raw kernel, with the checks that an operator gets from the checker."""

from __future__ import annotations

import contextlib
import ctypes
import io
import linecache
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msops.common.alignment import address
from msops.kernels.gpu import simulator
from msops.kernels.gpu.errors import KernelFault, KernelWarning
from msops.kernels.gpu.launch import Launch
from msops.kernels.gpu.simulator.allocations import DEVICE_ALIGNMENT, Extent
from msops.kernels.gpu.simulator.function import SimulatedFunction
from msops.simulator.arguments import warn

_REVERSED = 1


def run(function: SimulatedFunction, launch: Launch, arguments: tuple[Any, ...]) -> None:
    """Runs the grid. If that has atomics, through which alone order can tell, it runs in a second
    order too, and keeps the results of the first."""
    arrays = {
        f"argument {position}": arguments[position]
        for position, parameter in enumerate(function.signature.parameters)
        if parameter.pointer and arguments[position] is not None
    }
    owners = [*map(_owner, arrays.values()), *(each.data for each in function.variables)]
    memory = [owner for owner in owners if owner.flags.writeable]
    before = [array.copy() for array in memory]
    with _quoting_the_line(), simulator.schedule(0) as seen:
        function.run(launch.grid, launch.block, arguments, launch.shared_bytes)
    if not seen.atomics:
        return
    results, after = [a.copy() for a in arrays.values()], [array.copy() for array in memory]
    try:
        _restore(memory, before)
        note = " It shows when blocks and threads run in reverse order."
        with _quoting_the_line(note), _quiet(), simulator.schedule(_REVERSED):
            function.run(launch.grid, launch.block, arguments, launch.shared_bytes)
        pairs = zip(arrays.items(), results, strict=True)
        changed = [name for (name, array), result in pairs if array.tobytes() != result.tobytes()]
    finally:
        _restore(memory, after)
    if changed:
        warn(
            f"In the kernel '{function.signature.kernel}': the bits of {' and '.join(changed)} "
            "depend on the order in which blocks and threads are scheduled, so on a GPU they can "
            "change from run to run."
        )


@contextlib.contextmanager
def aligned_as_on_a_gpu(arguments: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """NumPy aligns its memory less than CUDA does, so the arrays go through copies that start
    where an allocation would. A view keeps its place within its array."""
    blocks: dict[Extent, NDArray[np.uint8]] = {}
    written: list[tuple[int, int, int]] = []

    def moved(array: NDArray[Any] | None) -> NDArray[Any] | None:
        if array is None or not array.size:
            return array
        whole, (low, high) = Extent.of(_owner(array)), Extent.of(array)
        if not whole.low <= low <= high <= whole.high:  # As `as_strided` can arrange.
            return array
        room = whole.high - whole.low + DEVICE_ALIGNMENT
        block = blocks.setdefault(whole, np.empty(room, np.uint8))
        shift = -address(block) % DEVICE_ALIGNMENT - whole.low
        ctypes.memmove(address(block) + low + shift, low, high - low)
        copy = np.ndarray(array.shape, array.dtype, block, address(array) + shift, array.strides)
        copy.flags.writeable = array.flags.writeable
        if array.flags.writeable:
            written.append((low, address(block) + low + shift, high - low))
        return copy

    yield tuple(map(moved, arguments))
    for target, source, size in written:
        ctypes.memmove(target, source, size)


def _owner(array: NDArray[Any]) -> NDArray[Any]:
    return array.base if isinstance(array.base, np.ndarray) else array


def _restore(arrays: list[NDArray[Any]], contents: list[NDArray[Any]]) -> None:
    for array, content in zip(arrays, contents, strict=True):
        array[...] = content


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The first run has printed and warned already."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore", KernelWarning)
        yield


@contextlib.contextmanager
def _quoting_the_line(note: str = "") -> Iterator[None]:
    """Code that was put together at run time is in no file that its author knows."""
    try:
        yield
    except KernelFault as fault:
        file, _, number = (fault.location or ":0").rpartition(":")
        line = linecache.getline(file, int(number)).strip()
        fault.args = (f"{fault}{note}" + (f"\n    {line}" if line else ""),)
        raise
