"""One instantiation in the simulator: copies its buffers to a worker, runs it and reports."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from msops.common.errors import CompileError
from msops.kernels import memory
from msops.kernels.gpu.arguments import Signature
from msops.kernels.gpu.elf import THREAD_LOCAL, Elf
from msops.kernels.gpu.errors import KernelFault, LaunchError
from msops.kernels.gpu.launch import DEFAULT_SHARED_BYTES, Device, Dim3
from msops.kernels.gpu.simulator import watch
from msops.kernels.gpu.simulator.build import HEADERS, build_kernel, source_line
from msops.kernels.gpu.simulator.watch import Extent
from msops.kernels.gpu.simulator.worker import (
    MOST_BUFFER_BYTES,
    SLOT_BYTES,
    SLOTS,
    Reply,
    Worker,
    borrow_worker,
)
from msops.kernels.gpu.source import PLAIN, Setup, read_source

DEVICE = Device("simulated H100", arch=90, multiprocessors=132, shared_bytes=227 * 1024)

_MOST_KEPT_BYTES = 1 << 25


@dataclass
class _Buffer:
    """Memory that one or more arguments point into."""

    extent: Extent
    positions: list[int]
    name: str = ""
    writable: bool = True
    offset: int = 0  # In the memory shared with the worker.

    @property
    def size(self) -> int:
        return self.extent.high - self.extent.low


class SimulatedFunction:
    array_type: type = np.ndarray

    def __init__(self, path: Path, expression: str, setup: Setup) -> None:
        self._library = build_kernel(path, expression, setup)
        binary = Elf(self._library.read_bytes())
        self.signature = Signature(expression, binary, setup.structs)
        variables = [s for s in binary.symbols if s.kind == THREAD_LOCAL and s.size]
        anchor = next(symbol for symbol in variables if "msops_sim_shared_anchor" in symbol.name)
        variables.remove(anchor)
        self.static_shared_bytes = sum(symbol.size for symbol in variables)
        if self.static_shared_bytes > DEFAULT_SHARED_BYTES:
            raise CompileError(
                f"The kernel '{expression}' of {path} declares {self.static_shared_bytes} bytes of "
                f"static shared memory, but a device allows {DEFAULT_SHARED_BYTES}. More must be "
                "dynamic: declare it `extern __shared__`."
            )
        self._module: list[int | bytes] = [bytes(self._library), binary.loaded_size, len(variables)]
        for symbol in variables:
            self._module += [symbol.value - anchor.value, symbol.size, _label(symbol.name).encode()]

    def reserve_shared(self, size: int) -> None:
        """The simulator always has it all."""

    def run(self, grid: Dim3, block: Dim3, arguments: tuple[Any, ...], shared: int) -> None:
        watcher = watch.current.get()
        buffers = self._buffers(arguments, watcher)
        geometry = [shared, *grid, *block, _timeout_ms()]
        with borrow_worker() as worker:
            reply = self._send(worker, geometry, buffers, arguments)
            _fetch(worker, reply, buffers, watcher)
        if reply.printed:
            sys.stdout.write(reply.printed)
        if reply.fault:
            raise self._fault(reply)
        if watcher:
            watcher.launches.append(functools.partial(self._writer, geometry, buffers, arguments))

    def _send(
        self,
        worker: Worker,
        geometry: list[int],
        buffers: list[_Buffer],
        arguments: tuple[Any, ...],
        watched: int = 0,
    ) -> Reply:
        request = [*self._module, *geometry, len(buffers)]
        values = [np.uint64(0) if value is None else value for value in arguments]
        watched_there = 0
        for buffer in buffers:
            low, high = buffer.extent
            ctypes.memmove(worker.here + buffer.offset, low, buffer.size)
            start = worker.there + buffer.offset
            request += [start, buffer.size, buffer.writable, buffer.name.encode()]
            for position in buffer.positions:
                values[position] = np.uint64(start + memory.address(arguments[position]) - low)
            if low <= watched < high:
                watched_there = start + watched - low
        return worker.run([*request, len(values), *(v.tobytes() for v in values), watched_there])

    def _writer(
        self, geometry: list[int], buffers: list[_Buffer], arguments: tuple[Any, ...], address: int
    ) -> KernelFault | None:
        """Repeats a launch, and keeps none of its results, to see which thread writes a byte."""
        with borrow_worker() as worker:
            reply = self._send(worker, geometry, buffers, arguments, address)
            worker.close()  # Its memory holds the marks of this run.
        return self._fault(reply) if reply.fault == "watched" else None

    def _buffers(self, arguments: tuple[Any, ...], watcher: watch.Watch | None) -> list[_Buffer]:
        """One for each array, except that arrays which overlap share one."""
        buffers: list[_Buffer] = []
        for extent, position in sorted(
            (Extent.of(arguments[position]), position)
            for position, parameter in enumerate(self.signature.parameters)
            if parameter.pointer and arguments[position] is not None
        ):
            if buffers and extent.low < extent.high and buffers[-1].extent.overlaps(extent):
                last = buffers[-1]
                last.extent = Extent(last.extent.low, max(last.extent.high, extent.high))
                last.positions.append(position)
            else:
                buffers.append(_Buffer(extent, [position]))
        if len(buffers) > SLOTS or any(buffer.size > MOST_BUFFER_BYTES for buffer in buffers):
            raise LaunchError(
                f"For the kernel '{self.signature.kernel}', the simulator takes at most {SLOTS} "
                f"arrays of under 2 GB each, but got {[buffer.size for buffer in buffers]} bytes."
            )
        for slot, buffer in enumerate(buffers):
            role = watcher.role(buffer.extent) if watcher else None
            buffer.name = f"argument {min(buffer.positions)}" + (f" ({role})" if role else "")
            buffer.writable = not (role or "").startswith("input") and any(
                arguments[position].flags.writeable for position in buffer.positions
            )
            # The copy is aligned no better and no worse than the array itself.
            buffer.offset = slot * SLOT_BYTES + SLOT_BYTES // 2 + buffer.extent.low % 256
        return buffers

    def _fault(self, reply: Reply) -> KernelFault:
        other = source_line(self._library, [reply.other])
        location = source_line(self._library, reply.frames) or other
        cause = reply.fault.replace("{other}", f" at {other}" if other else "")
        place = f", block {reply.block}, thread {reply.thread}" if reply.block else ""
        place += f", at {location}" if location else ""
        fault = KernelFault(f"In the kernel '{self.signature.kernel}'{place}: {cause}.")
        fault.kernel, fault.location = self.signature.kernel, location
        fault.block, fault.thread = reply.block, reply.thread
        return fault


def _fetch(
    worker: Worker, reply: Reply, buffers: list[_Buffer], watcher: watch.Watch | None
) -> None:
    """Copies back the buffers that were written, and leaves the worker's memory ready for reuse."""
    for slot, buffer in enumerate(buffers):
        if reply.written >> slot & 1 and not reply.fault:
            data = worker.here + buffer.offset
            ctypes.memmove(buffer.extent.low, data, buffer.size)
            marks = worker.bytes_at(buffer.offset - SLOT_BYTES // 2, buffer.size)
            if watcher:
                watcher.record(buffer.extent, marks)
            marks.fill(0)
    if sum(buffer.size for buffer in buffers) > _MOST_KEPT_BYTES:
        worker.release_memory()


def _label(symbol: str) -> str:
    """The variable's own name, which ends a mangled one after its length."""
    symbol = re.sub(r"(_\d)?(\.\d+)?$", "", symbol) if symbol.startswith("_ZZ") else symbol
    for match in re.finditer(r"(?=([1-9]\d?)([A-Za-z_]\w*)$)", symbol):
        if int(match[1]) == len(match[2]):
            return f"the shared variable '{match[2]}'"
    return "a shared variable" if symbol.startswith("_Z") else f"the shared variable '{symbol}'"


def _timeout_ms() -> int:
    """The processor time after which one block counts as an endless loop."""
    given = os.environ.get("MSOPS_SIMULATOR_TIMEOUT") or "10"
    try:
        if float(given) > 0:
            return math.ceil(min(float(given), 1e9) * 1000)
    except ValueError:
        pass
    raise ValueError(
        "For 'msops', the 'MSOPS_SIMULATOR_TIMEOUT' must be a positive number of seconds, but got "
        f"{given!r}."
    )


_functions: dict[tuple[str, str, Setup], SimulatedFunction] = {}


def load(path: Path, expression: str, setup: Setup = PLAIN) -> SimulatedFunction:
    key = (read_source(path, HEADERS).text, expression, setup)
    return _functions.get(key) or _functions.setdefault(
        key, SimulatedFunction(path, expression, setup)
    )
