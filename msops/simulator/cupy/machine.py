"""The simulated GPUs, with their streams and events. All work has ended when its call returns."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from msops.kernels.gpu.launch import DEFAULT_SHARED_BYTES, MOST_BLOCK, MOST_GRID, MOST_THREADS
from msops.kernels.gpu.simulator import DEVICE
from msops.simulator.cupy.missing import Partial, refuse

Kind = Literal[
    "allocate", "compute", "launch", "upload", "borrow", "read", "synchronize", "record", "wait",
    "graph",
]  # fmt: skip


class Action(NamedTuple):
    """One thing that was asked of a device.

    `what` is the bytes to allocate, upload or read, the name of a function or a kernel, the number
    of a graph's kernels, or the event that is recorded or waited for. "borrow" comes before an
    upload from pinned memory that does not block: CuPy stages no copy of that, so the host may not
    reuse it at once.
    """

    kind: Kind
    what: object
    device: int
    stream: int


@dataclass
class Machine:
    devices: int = 1
    memory: int = 80 << 30
    logs: list[list[Action]] = field(default_factory=list)
    captures: dict[int, list[Callable[[], None]]] = field(default_factory=dict)  # By stream.


class _Thread(threading.local):
    def __init__(self) -> None:
        self.device = 0
        self.outer_devices: list[int] = []
        self.streams: dict[int, list[Stream]] = defaultdict(lambda: [Stream.null])


machine = Machine()
_thread = _Thread()
_handles = itertools.count(1 << 32, 16)


class CUDARuntimeError(RuntimeError):
    pass


def reset(devices: int, memory: int) -> None:
    global _thread
    machine.devices, machine.memory, _thread = devices, memory, _Thread()


@contextlib.contextmanager
def observed() -> Iterator[list[Action]]:
    """A list that gets each Action within the block."""
    log: list[Action] = []
    machine.logs.append(log)
    try:
        yield log
    finally:
        machine.logs = [other for other in machine.logs if other is not log]


def note(kind: Kind, what: object, stream: Stream | None = None) -> None:
    if kind != "allocate" and (stream or get_current_stream()).is_capturing():
        refuse(f"the capture of anything but raw kernels, such as this {kind} ({what})")
    for log in machine.logs:
        log.append(Action(kind, what, _thread.device, (stream or get_current_stream()).ptr))


def getDevice() -> int:
    return _thread.device


def getDeviceCount() -> int:
    return machine.devices


def setDevice(device: int) -> None:
    _thread.device = _existing(device)


def _existing(device: int) -> int:
    if not 0 <= device < machine.devices:
        raise CUDARuntimeError(
            f"cudaErrorInvalidDevice: there is no device {device}. `msops simulate --devices N` "
            "sets their number."
        )
    return device


def deviceSynchronize() -> None:
    note("synchronize", "device")


def getDeviceProperties(device: int) -> dict[str, Any]:
    _existing(device)
    return {
        "name": DEVICE.name.encode(), "major": DEVICE.arch // 10, "minor": DEVICE.arch % 10,
        "multiProcessorCount": DEVICE.multiprocessors, "totalGlobalMem": machine.memory,
        "sharedMemPerBlock": DEFAULT_SHARED_BYTES, "sharedMemPerBlockOptin": DEVICE.shared_bytes,
        "sharedMemPerMultiprocessor": DEVICE.shared_bytes + 1024, "totalConstMem": 1 << 16,
        "regsPerBlock": 1 << 16, "regsPerMultiprocessor": 1 << 16, "warpSize": 32,
        "maxThreadsPerBlock": MOST_THREADS, "maxThreadsPerMultiProcessor": 2 * MOST_THREADS,
        "maxThreadsDim": MOST_BLOCK, "maxGridSize": MOST_GRID, "l2CacheSize": 50 << 20,
    }  # fmt: skip


class Device(Partial):
    def __init__(self, device: Any = None) -> None:
        self.id = _thread.device if device is None else int(device)

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other.id == self.id

    def __hash__(self) -> int:
        return self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def __enter__(self) -> Device:
        _thread.outer_devices.append(_thread.device)
        return self.use()

    def __exit__(self, *error: object) -> None:
        setDevice(_thread.outer_devices.pop())

    def use(self) -> Device:
        setDevice(self.id)
        return self

    def synchronize(self) -> None:
        with self:
            deviceSynchronize()

    @property
    def compute_capability(self) -> str:
        _existing(self.id)
        return str(DEVICE.arch)

    @property
    def mem_info(self) -> tuple[int, int]:
        return machine.memory, machine.memory

    @property
    def attributes(self) -> dict[str, int]:
        known = getDeviceProperties(self.id)
        renamed = {
            "ComputeCapabilityMajor": "major", "ComputeCapabilityMinor": "minor",
            "MaxSharedMemoryPerBlock": "sharedMemPerBlock", "WarpSize": "warpSize",
            "MaxSharedMemoryPerBlockOptin": "sharedMemPerBlockOptin", "L2CacheSize": "l2CacheSize",
            "MaxSharedMemoryPerMultiprocessor": "sharedMemPerMultiprocessor",
            "MaxRegistersPerBlock": "regsPerBlock", "MaxThreadsPerBlock": "maxThreadsPerBlock",
            "MaxRegistersPerMultiprocessor": "regsPerMultiprocessor",
            "MaxThreadsPerMultiProcessor": "maxThreadsPerMultiProcessor",
            "MultiProcessorCount": "multiProcessorCount", "TotalConstantMemory": "totalConstMem",
        }  # fmt: skip
        found = {name: known[key] for name, key in renamed.items()}
        for axis, threads, blocks in zip("XYZ", MOST_BLOCK, MOST_GRID, strict=True):
            found |= {f"MaxBlockDim{axis}": threads, f"MaxGridDim{axis}": blocks}
        return found


class Stream(Partial):
    null: ClassVar[Stream]
    ptds: ClassVar[Stream]
    done = True

    def __init__(
        self,
        null: bool = False,
        non_blocking: bool = False,
        ptds: bool = False,
        priority: int | None = None,
    ) -> None:
        self.ptr = 0 if null else 2 if ptds else next(_handles)
        self.device_id = -1 if null or ptds else _thread.device
        self.is_non_blocking, self.priority = non_blocking, priority or 0

    @classmethod
    def from_external(cls, obj: Any) -> Stream:
        version, handle = obj.__cuda_stream__()
        if version != 0:
            raise TypeError(
                f"The version of the CUDA stream protocol must be 0, but got {version}."
            )
        return ExternalStream(handle)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.ptr == self.ptr

    def __hash__(self) -> int:
        return self.ptr

    def _stack(self) -> list[Stream]:
        if self.device_id not in (-1, _thread.device):
            raise RuntimeError(
                f"This stream is on device {self.device_id}, not the current one, {_thread.device}."
            )
        return _thread.streams[_thread.device]

    def __enter__(self) -> Stream:
        self._stack().append(self)
        return self

    def __exit__(self, *error: object) -> None:
        self._stack().pop()

    def use(self) -> Stream:
        self._stack()[-1] = self
        return self

    def synchronize(self) -> None:
        note("synchronize", None, self)

    def record(self, event: Event | None = None) -> Event:
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        note("wait", event, self)

    def launch_host_func(self, callback: Callable[[Any], object], arg: Any) -> None:
        callback(arg)

    def begin_capture(self, mode: int | None = None) -> None:
        if self.ptr == 0 or self.is_capturing():
            raise RuntimeError("cannot capture on the default (legacy) stream, or twice at once")
        machine.captures[self.ptr] = []

    def end_capture(self) -> Graph:
        if not self.is_capturing():
            raise CUDARuntimeError("cudaErrorIllegalState: the stream is not being captured.")
        return Graph(machine.captures.pop(self.ptr))

    def is_capturing(self) -> bool:
        return self.ptr in machine.captures


class Graph(Partial):
    """Captured kernels, with the memory that they were given."""

    def __init__(self, launches: list[Callable[[], None]]) -> None:
        self._launches = launches

    def launch(self, stream: Stream | None = None) -> None:
        note("graph", len(self._launches), stream)
        for launch in self._launches:
            launch()

    def upload(self, stream: Stream | None = None) -> None:
        pass


def enqueue(name: str, launch: Callable[[], None], stream: Stream | None) -> None:
    captured = machine.captures.get((stream or get_current_stream()).ptr)
    if captured is None:
        note("launch", name, stream)
        launch()
    else:
        captured.append(launch)


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


class ExternalStream(Stream):
    def __init__(self, ptr: int, device_id: int = -1) -> None:
        super().__init__()
        self.ptr, self.device_id = ptr, device_id


def get_current_stream(device_id: int = -1) -> Stream:
    return _thread.streams[_thread.device if device_id == -1 else device_id][-1]


class Event(Partial):
    done = True

    def __init__(
        self, block: bool = False, disable_timing: bool = False, interprocess: bool = False
    ) -> None:
        self._is_timed = not disable_timing
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        self._time = time.perf_counter() if self._is_timed else None
        note("record", self, stream)

    def synchronize(self) -> None:
        note("synchronize", self)


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    """The milliseconds that the simulation took, which say nothing of a GPU."""
    if start_event._time is None or end_event._time is None:
        raise CUDARuntimeError("cudaErrorInvalidResourceHandle: an event has no recorded time.")
    return 1000 * (end_event._time - start_event._time)
