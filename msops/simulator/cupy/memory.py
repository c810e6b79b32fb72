"""Device memory and pinned memory, and pointers into them."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from msops.common.alignment import address
from msops.kernels.gpu import simulator
from msops.kernels.gpu.simulator.allocations import POISON
from msops.simulator.cupy import machine
from msops.simulator.cupy.machine import Device, Stream
from msops.simulator.cupy.missing import Partial

_GRAIN = 512  # To which CuPy's pool rounds each size.

# By id. Copying one is a single operation, so another thread may add to it meanwhile.
_live: weakref.WeakValueDictionary[int, Memory] = weakref.WeakValueDictionary()
_pinned: weakref.WeakValueDictionary[int, PinnedMemoryPointer] = weakref.WeakValueDictionary()


class OutOfMemoryError(MemoryError):
    pass


class Memory:
    """One allocation. A kernel may reach all of it through a pointer to any part.

    Attributes:
        given_to: The last kernel that got it and left some of it unwritten.
    """

    given_to: str | None = None

    def __init__(self, size: int) -> None:
        if size > machine.machine.memory:
            raise OutOfMemoryError(
                f"Out of memory allocating {size:,} bytes of {machine.machine.memory:,}."
            )
        self._hold(simulator.allocate(int(size)))

    def _hold(self, data: NDArray[np.uint8]) -> None:
        self.bytes, self.ptr, self.size = data, address(data), data.size
        self.device_id = machine.getDevice()
        _live[id(self)] = self

    @classmethod
    def over(cls, data: NDArray[np.uint8]) -> Memory:
        """Bytes that something else allocated, such as a `__device__` variable."""
        memory = cls.__new__(cls)
        memory._hold(data)
        return memory

    @property
    def device(self) -> Device:
        return Device(self.device_id)

    def unwritten_words(self) -> NDArray[np.bool_]:
        words = self.bytes[: self.size // 4 * 4].view(np.uint32)
        return np.asarray(words == POISON)


def pointer_at(ptr: int) -> MemoryPointer | None:
    """The device memory that an address is in."""
    for memory in filter(None, (reference() for reference in _live.valuerefs())):
        if memory.ptr <= ptr < memory.ptr + memory.size:
            return MemoryPointer(memory, ptr - memory.ptr)
    return None


class UnownedMemory(Memory):
    """Part of an allocation, or else host memory, which then counts as the device's."""

    def __init__(self, ptr: int, size: int, owner: object, device_id: int = -1) -> None:
        pointer, self._owner = pointer_at(int(ptr)), owner
        self._hold(pointer.bytes[: size or None] if pointer else _host_bytes(ptr, size))


def _host_bytes(mem: Any, size: int) -> NDArray[np.uint8]:
    start = mem.value if isinstance(mem, ctypes.c_void_p) else int(mem)
    return np.frombuffer(memoryview((ctypes.c_char * int(size)).from_address(start or 0)), np.uint8)


class MemoryPointer(Partial):
    def __init__(self, mem: Memory, offset: int) -> None:
        self.mem, self.ptr, self.device_id = mem, mem.ptr + int(offset), mem.device_id

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> MemoryPointer:
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + int(offset))

    def __sub__(self, offset: int) -> MemoryPointer:
        return self + -int(offset)

    __radd__ = __add__

    @property
    def device(self) -> Device:
        return self.mem.device

    @property
    def bytes(self) -> NDArray[np.uint8]:
        """From here to the end of the allocation."""
        return self.mem.bytes[self.ptr - self.mem.ptr :]

    def _first(self, size: int) -> NDArray[np.uint8]:
        if not self.mem.ptr <= self.ptr <= self.mem.ptr + self.mem.size - int(size):
            raise machine.CUDARuntimeError(
                f"cudaErrorInvalidValue: {size} bytes at byte {self.ptr - self.mem.ptr} do not lie "
                f"within the allocation, which has {self.mem.size}."
            )
        return self.bytes[:size]

    def memset_async(self, value: int, size: int, stream: Stream | None = None) -> None:
        machine.note("compute", "memset", stream)
        self._first(size).fill(value % 256)

    def copy_from_device_async(
        self, src: MemoryPointer, size: int, stream: Stream | None = None
    ) -> None:
        machine.note("compute", "copy", stream)
        self._first(size)[...] = src._first(size)

    def copy_from_host_async(self, mem: Any, size: int, stream: Stream | None = None) -> None:
        source = _host_bytes(mem, size)
        note_upload(source, stream)
        self._first(size)[...] = source

    def copy_to_host_async(self, mem: Any, size: int, stream: Stream | None = None) -> None:
        machine.note("read", size, stream)
        _host_bytes(mem, size)[...] = self._first(size)

    def copy_from_async(self, mem: Any, size: int, stream: Stream | None = None) -> None:
        is_on_device = isinstance(mem, MemoryPointer)
        (self.copy_from_device_async if is_on_device else self.copy_from_host_async)(
            mem, size, stream
        )

    def copy_from(self, mem: Any, size: int) -> None:
        self.copy_from_async(mem, size)

    def memset(self, value: int, size: int) -> None:
        self.memset_async(value, size)

    def copy_from_device(self, src: MemoryPointer, size: int) -> None:
        self.copy_from_device_async(src, size)

    def copy_from_host(self, mem: Any, size: int) -> None:
        self.copy_from_host_async(mem, size)

    def copy_to_host(self, mem: Any, size: int) -> None:
        self.copy_to_host_async(mem, size)


Allocator: TypeAlias = Callable[[int], MemoryPointer]


def malloc(size: int) -> MemoryPointer:
    return MemoryPointer(Memory(size), 0)


_allocator: ContextVar[Allocator] = ContextVar("msops_cupy_allocator", default=malloc)


def get_allocator() -> Allocator:
    return _allocator.get()


def set_allocator(allocator: Allocator | None = None) -> None:
    _allocator.set(allocator or malloc)


@contextlib.contextmanager
def using_allocator(allocator: Allocator | None = None) -> Iterator[None]:
    token = _allocator.set(allocator or malloc)
    try:
        yield
    finally:
        _allocator.reset(token)


def alloc(size: int) -> MemoryPointer:
    machine.note("allocate", size)
    return get_allocator()(size)


class MemoryPool(Partial):
    """It keeps no free blocks, so that each array has exact bounds and starts unwritten."""

    def __init__(self, allocator: Callable[[int], object] | None = None) -> None:
        pass

    def malloc(self, size: int) -> MemoryPointer:
        return malloc(size)

    def used_bytes(self) -> int:
        memories = filter(None, (reference() for reference in _live.valuerefs()))
        own = (m for m in memories if type(m) is Memory and m.device_id == machine.getDevice())
        return sum(-(-memory.size // _GRAIN) * _GRAIN for memory in own)

    def total_bytes(self) -> int:
        return self.used_bytes()

    def free_bytes(self) -> int:
        return 0

    def n_free_blocks(self) -> int:
        return 0

    def free_all_blocks(self, stream: Stream | None = None) -> None:
        pass


class PinnedMemoryPointer(bytearray):
    """NumPy takes it as a buffer."""

    @property
    def ptr(self) -> int:
        return address(np.frombuffer(self, np.uint8))

    def size(self) -> int:
        return len(self)


def alloc_pinned_memory(size: int) -> PinnedMemoryPointer:
    pointer = PinnedMemoryPointer(size)
    _pinned[id(pointer)] = pointer
    return pointer


class PinnedMemoryPool(Partial):
    def __init__(self, allocator: Callable[[int], object] | None = None) -> None:
        pass

    def malloc(self, size: int) -> PinnedMemoryPointer:
        return alloc_pinned_memory(size)

    def n_free_blocks(self) -> int:
        return 0

    def free_all_blocks(self) -> None:
        pass


def is_memory_pinned(data: int) -> bool:
    pointers = filter(None, (reference() for reference in _pinned.valuerefs()))
    return any(0 <= data - pointer.ptr < len(pointer) for pointer in pointers)


def note_upload(host: NDArray[Any], stream: Stream | None = None, blocking: bool = False) -> None:
    if not blocking and is_memory_pinned(address(host)):
        machine.note("borrow", host.nbytes, stream)
    machine.note("upload", host.nbytes, stream)
    if blocking:
        machine.note("synchronize", None, stream)
