"""One launch, which can be run in a worker any number of times before its results are kept."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msops.common.dtype import bfloat16
from msops.kernels import memory
from msops.kernels.gpu.arguments import Parameter, Signature
from msops.kernels.gpu.errors import LaunchError
from msops.kernels.gpu.launch import Dim3
from msops.kernels.gpu.simulator.allocations import DEVICE_ALIGNMENT, POISON, Extent, allocation_of
from msops.kernels.gpu.simulator.program import Program
from msops.kernels.gpu.simulator.watch import Watch
from msops.kernels.gpu.simulator.worker import (
    MOST_BUFFER_BYTES,
    SLOT_BYTES,
    SLOTS,
    TRACE_OFFSET,
    VARIABLES_OFFSET,
    Reply,
    Worker,
    borrow_worker,
)

_MOST_KEPT_BYTES = 1 << 25


class Options(NamedTuple):
    """How to run it.

    Attributes:
        timeout_ms: The processor time after which one block counts as an endless loop.
        tolerates_races: Whether a race is only a warning.
        traced_events: Blocks are traced until there are this many events.
        garbage: What an unwritten word reads as.
        garbage_key: The one finding whose reads get that, if not all do.
        watched: An address. A write to it ends the run with the fault "watched".
    """

    schedule: int
    timeout_ms: int
    tolerates_races: bool = False
    traced_events: int = 0
    garbage: int = POISON
    garbage_key: int = 0
    watched: int = 0


@dataclass
class Buffer:
    """Memory that one or more arguments point into."""

    extent: Extent
    positions: list[int]
    name: str = ""
    writable: bool = True
    fresh: bool = False  # Whether parts of it may be unwritten.
    # Whether a copy of unwritten memory may be stored in it, and so stay unwritten: the padding of
    # a struct, or a part of the workspace that nothing reads.
    takes_garbage: bool = False
    offset: int = 0  # In the memory shared with the worker.

    @property
    def size(self) -> int:
        return self.extent.high - self.extent.low


class Written(NamedTuple):
    """A buffer as a run has left it, with a mark for each byte that the run wrote."""

    buffer: Buffer
    data: NDArray[np.uint8]
    marks: NDArray[np.uint8]


class Outcome(NamedTuple):
    """Its arrays lie in the worker's memory."""

    worker: Worker
    reply: Reply
    written: list[Written]
    variables: NDArray[np.uint8]


class Job:
    def __init__(
        self,
        program: Program,
        signature: Signature,
        geometry: tuple[Dim3, Dim3, int],
        arguments: tuple[Any, ...],
        watch: Watch | None,
        alignment: int = DEVICE_ALIGNMENT,
    ) -> None:
        """Each copy is as far past a multiple of 256 as its array is past one of `alignment`."""
        self._program, self._geometry, self._arguments = program, geometry, arguments
        self._buffers = _buffers(signature, arguments, watch)
        for slot, buffer in enumerate(self._buffers):
            buffer.offset = slot * SLOT_BYTES + SLOT_BYTES // 2 + buffer.extent.low % alignment

    @contextlib.contextmanager
    def run(self, options: Options) -> Iterator[Outcome]:
        """Changes none of the arguments. The outcome is valid within the block."""
        with borrow_worker() as worker:
            values = [variable.data for variable in self._program.variables]
            variables = worker.bytes_at(VARIABLES_OFFSET, sum(data.size for data in values))
            if values:
                np.concatenate(values, out=variables)
            reply = worker.run(self._request(worker, options))
            written = [
                Written(
                    buffer,
                    worker.bytes_at(buffer.offset, buffer.size),
                    worker.bytes_at(buffer.offset - SLOT_BYTES // 2, buffer.size),
                )
                for slot, buffer in enumerate(self._buffers)
                if reply.written >> slot & 1
            ]
            yield Outcome(worker, reply, written, variables)
            for each in written:
                each.marks.fill(0)
            size = sum(buffer.size for buffer in self._buffers)
            if size > _MOST_KEPT_BYTES or reply.event_count:
                worker.release_memory()

    def keep(self, outcome: Outcome) -> None:
        """Copies what a run wrote to the arguments, and to the file's variables."""
        for buffer, data, _ in outcome.written:
            ctypes.memmove(buffer.extent.low, memory.address(data), buffer.size)
        rest = outcome.variables
        for _, _, data in self._program.variables:
            data[:], rest = rest[: data.size], rest[data.size :]

    def _request(self, worker: Worker, options: Options) -> list[int | bytes]:
        """Copies the buffers to the worker, and lists what `launch` in worker.cpp reads."""
        grid, block, shared = self._geometry
        request = [*self._program.request, *grid, *block, shared, len(self._buffers)]
        values = [np.uint64(0) if value is None else value for value in self._arguments]
        watched = 0
        for buffer in self._buffers:
            low, high = buffer.extent
            ctypes.memmove(worker.here + buffer.offset, low, buffer.size)
            start = worker.there + buffer.offset
            request += [start, buffer.size, buffer.writable, buffer.fresh, buffer.name.encode()]
            for position in buffer.positions:
                within = memory.address(self._arguments[position]) - low
                values[position] = np.uint64(start + within)
            if low <= options.watched < high:
                watched = start + options.watched - low
        request += [len(values), *(value.tobytes() for value in values)]
        request += [worker.there + VARIABLES_OFFSET, worker.there + TRACE_OFFSET]
        return [*request, *options._replace(watched=watched)]


def _buffers(signature: Signature, arguments: tuple[Any, ...], watch: Watch | None) -> list[Buffer]:
    """One for each array, except that arrays which overlap share one."""
    separate = []
    for position, parameter in enumerate(signature.parameters):
        if parameter.pointer and (array := arguments[position]) is not None:
            extent = Extent.of(array)
            whole = None if watch and watch.role(extent) else allocation_of(extent)
            padded = _may_hold_structs(array, parameter)
            separate.append(
                Buffer(whole or extent, [position], fresh=bool(whole), takes_garbage=padded)
            )
    buffers: list[Buffer] = []
    for buffer in sorted(separate, key=lambda buffer: buffer.extent):
        if buffers and buffer.size and (last := buffers[-1]).extent.overlaps(buffer.extent):
            last.extent = Extent(last.extent.low, max(last.extent.high, buffer.extent.high))
            last.positions += buffer.positions
            last.takes_garbage |= buffer.takes_garbage
        else:
            buffers.append(buffer)
    if len(buffers) > SLOTS or any(buffer.size > MOST_BUFFER_BYTES for buffer in buffers):
        raise LaunchError(
            f"For the kernel '{signature.kernel}', the simulator takes at most {SLOTS} "
            f"arrays of under 2 GB each, but got {[buffer.size for buffer in buffers]} bytes."
        )
    for buffer in buffers:
        role = (watch.role(buffer.extent) if watch else None) or ""
        is_input = role.startswith("input")
        buffer.name = f"argument {min(buffer.positions)}" + (f" ({role})" if role else "")
        buffer.writable = not is_input and any(
            arguments[p].flags.writeable for p in buffer.positions
        )
        buffer.fresh |= bool(role) and not is_input
        if role:
            buffer.takes_garbage = role == "workspace"
    return buffers


def _may_hold_structs(array: NDArray[Any], parameter: Parameter) -> bool:
    """Neither the array nor the pointer says that its elements are numbers."""
    return all(
        dtype == np.uint8 or (dtype.kind == "V" and dtype != bfloat16.numpy)
        for dtype in (array.dtype, parameter.dtype)
    )
