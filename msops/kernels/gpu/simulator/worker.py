"""The processes in which kernels run, so that a faulty one can only end its own."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import enum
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
from msops.kernels.gpu.simulator.allocations import PARTLY_WRITTEN, POISON
from msops.kernels.gpu.simulator.build import build_runtime

SLOTS = 64
SLOT_BYTES = 1 << 32
MOST_BUFFER_BYTES = SLOT_BYTES // 2 - 4096

# Two more slots follow those of the buffers.
VARIABLES_OFFSET, TRACE_OFFSET = SLOTS * SLOT_BYTES, (SLOTS + 1) * SLOT_BYTES
FRAMES = 16

_MAPPED_BYTES = (SLOTS + 2) * SLOT_BYTES
DEFINES = {
    "SLOTS": SLOTS,
    "SLOT_BITS": SLOT_BYTES.bit_length() - 1,
    "MAPPED_BYTES": _MAPPED_BYTES,
    "FRAMES": FRAMES,
    "POISON": POISON,
    "PARTLY_WRITTEN": PARTLY_WRITTEN,
}
# As in runtime/report.h.
_REPLY = struct.Struct("8Q")
_FINDING = struct.Struct(f"QI6I{2 * FRAMES}I484s")
_SERVE = (
    "import ctypes, sys; "
    "ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL).msops_sim_serve(*map(int, sys.argv[2:]))"
)


class Severity(enum.IntEnum):
    FAULT = 0
    WARNING = 1
    OVERFLOW = 2
    UNWRITTEN_READ = 3


class Finding(NamedTuple):
    """`calls` and `other` are offsets into the kernel's library, innermost first. The message has
    "{other}" where the second place belongs, and `key` identifies the first."""

    message: str
    severity: Severity = Severity.FAULT
    key: int = 0
    block: tuple[int, ...] | None = None
    thread: tuple[int, ...] | None = None
    calls: tuple[int, ...] = ()
    other: tuple[int, ...] = ()

    @staticmethod
    def unpack(data: bytes) -> Finding:
        key, severity, *numbers, text = _FINDING.unpack(data)
        parts = numbers[:3], numbers[3:6], numbers[6:-FRAMES], numbers[-FRAMES:]
        block, thread, calls, other = map(tuple, parts)
        message = text.partition(b"\0")[0].decode(errors="replace")
        return Finding(message, Severity(severity), key, block, thread, calls, other)


class Reply(NamedTuple):
    findings: list[Finding]
    printed: str = ""
    written: int = 0
    used_atomics: int = 0
    longest_block_ms: int = 0
    traced_blocks: int = 0
    event_count: int = 0
    step_count: int = 0

    def found(self, *severities: Severity) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity in severities]

    @property
    def fault(self) -> Finding | None:
        return next(iter(self.found(Severity.FAULT)), None)


class Worker:
    """A process, and the memory that it shares with this one.

    Attributes:
        here: The address of that memory in this process.
        there: Its address in the worker.
    """

    def __init__(self) -> None:
        runtime = build_runtime(DEFINES)
        self.alive = True
        with contextlib.ExitStack() as theirs:
            try:
                memory = _anonymous_file()
                theirs.callback(os.close, memory)
                os.ftruncate(memory, _MAPPED_BYTES)  # Only the pages touched cost memory.
                self._memory = mmap.mmap(memory, _MAPPED_BYTES)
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
            finding_count, printed_size, *counts = _REPLY.unpack(self._receive(_REPLY.size))
            findings = [Finding.unpack(self._receive(_FINDING.size)) for _ in range(finding_count)]
            reply = Reply(findings, self._receive(printed_size).decode(errors="replace"), *counts)
        except (EOFError, BrokenPipeError):
            self.close()
            status = self._process.wait()
            return Reply([Finding(f"the simulator's process ended with status {status}")])
        if reply.fault:
            self.close()
        return reply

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


def _anonymous_file() -> int:
    """As `os.memfd_create`, which a Python that was built for an old C library lacks."""
    close_on_exec = 1
    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"msops-simulator", close_on_exec)
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return file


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
