"""The processes in which kernels run, so that a faulty one can only end its own."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import mmap
import os
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from msops.common.errors import BackendError
from msops.kernels.gpu.simulator.build import build_runtime

SLOTS = 32
SLOT_BYTES = 1 << 32
MOST_BUFFER_BYTES = SLOT_BYTES // 2 - 4096

_FRAMES = 16
_DEFINES = {"SLOTS": SLOTS, "SLOT_BITS": SLOT_BYTES.bit_length() - 1, "FRAMES": _FRAMES}
_REPLY = struct.Struct(f"3Q6IQ{_FRAMES}Q")  # `Reply` in runtime/report.h.
_SERVE = (
    "import ctypes, sys; "
    "ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL).msops_sim_serve(*map(int, sys.argv[2:]))"
)


class Reply(NamedTuple):
    fault: str
    printed: str
    written: int = 0
    block: tuple[int, ...] | None = None
    thread: tuple[int, ...] | None = None
    other: int = 0
    frames: tuple[int, ...] = ()


class Worker:
    """A process, and the memory that it shares with this one.

    Attributes:
        here: The address of that memory in this process.
        there: Its address in the worker.
    """

    def __init__(self) -> None:
        runtime = build_runtime(_DEFINES)
        self.alive = True
        with contextlib.ExitStack() as theirs:
            try:
                memory = os.memfd_create("msops-simulator")
                theirs.callback(os.close, memory)
                os.ftruncate(memory, SLOTS * SLOT_BYTES)  # Only the pages touched cost memory.
                self._memory = mmap.mmap(memory, SLOTS * SLOT_BYTES)
            except OSError as error:
                raise BackendError(
                    f"The CUDA simulator could not reserve its address space ({error.strerror}). "
                    "Lift any limit set with ulimit -v or -f."
                ) from None
            self.here = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
            requests, self._requests = os.pipe()
            self._replies, replies = os.pipe()
            theirs.callback(os.close, requests)
            theirs.callback(os.close, replies)
            files = (requests, replies, memory)
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _SERVE, runtime, *map(str, files)],
                stdin=subprocess.DEVNULL,
                pass_fds=files,
                env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
            )
        _workers.add(self)
        try:
            self.there = int.from_bytes(self._receive(8), sys.byteorder)
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError):
                raise BackendError("The CUDA simulator's process failed to start.") from None
            raise

    def run(self, request: Sequence[int | bytes]) -> Reply:
        """Sends the fields that `launch` in runtime/worker.cpp reads, and waits for the grid."""
        parts = []
        for field in request:
            if isinstance(field, bytes):  # The 0 at the end lets it be read as text too.
                parts += [_number(len(field) + 1), field, bytes(16 - len(field) % 16)]
            else:
                parts.append(_number(field))
        body = b"".join(parts)
        try:
            unsent = _number(len(body)) + body
            while unsent:
                unsent = unsent[os.write(self._requests, unsent) :]
            fault_size, printed_size, written, *rest = _REPLY.unpack(self._receive(_REPLY.size))
            fault = self._receive(fault_size).decode(errors="replace")
            printed = self._receive(printed_size).decode(errors="replace")
        except (EOFError, BrokenPipeError):
            self.close()
            return Reply(f"the simulator's process ended with status {self._process.wait()}", "")
        if fault:
            self.close()
        block, thread, frames = tuple(rest[:3]), tuple(rest[3:6]), tuple(rest[7:])
        return Reply(fault, printed, written, block, thread, rest[6], frames)

    def bytes_at(self, offset: int, size: int) -> NDArray[np.uint8]:
        return np.frombuffer(self._memory, np.uint8, size, offset)

    def release_memory(self) -> None:
        self._memory.madvise(mmap.MADV_REMOVE)

    def close(self, owned: bool = True) -> None:
        if self.alive:
            self.alive = False
            _workers.discard(self)
            os.close(self._requests)
            os.close(self._replies)
            if owned:
                self._process.kill()
                self._process.wait()
            else:
                self._process.returncode = 0

    def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := os.read(self._replies, size - len(data))):
                raise EOFError
            data += part
        return data


def _number(value: int) -> bytes:
    return (value % (1 << 64)).to_bytes(16, "little")


# Only single atomic operations touch these, so threads need no lock and a fork inherits none.
_workers: set[Worker] = set()
_idle: list[Worker] = []


@contextlib.contextmanager
def borrow_worker() -> Iterator[Worker]:
    """A worker that no other thread is using. If Ctrl-C ends the block, the worker ends too."""
    try:
        worker = _idle.pop()
    except IndexError:
        worker = Worker()
    try:
        yield worker
    except BaseException:
        worker.close()
        raise
    if worker.alive:
        _idle.append(worker)


def _close_all(owned: bool) -> None:
    _idle.clear()
    for worker in list(_workers):
        worker.close(owned)


atexit.register(_close_all, owned=True)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _close_all(owned=False))
