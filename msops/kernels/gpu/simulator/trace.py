"""Collects, for the profile, the path and the addresses of each thread of each launch."""

from __future__ import annotations

import enum
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from msops.kernels.gpu.launch import Dim3
from msops.kernels.gpu.simulator.job import Outcome
from msops.kernels.gpu.simulator.program import Program
from msops.kernels.gpu.simulator.worker import FRAMES, TRACE_OFFSET

WANTED_EVENTS = 1 << 21  # Blocks are traced until there are this many.

# As in runtime/trace.h.
_EVENT = np.dtype([("address", "u8"), ("thread", "u4"), ("step", "u4")])
_STEP = np.dtype([("calls", "u4", FRAMES), ("action", "u4"), ("size", "u4")])


class Action(enum.IntEnum):
    CONTROL = 0
    GLOBAL_LOAD = 1
    GLOBAL_STORE = 2
    GLOBAL_ATOMIC = 3
    SHARED_LOAD = 4
    SHARED_STORE = 5
    SHARED_ATOMIC = 6


class Trace(NamedTuple):
    """The first `blocks` blocks of one launch.

    Attributes:
        events: In the order that they ran. Threads are numbered with 1,024 to a block.
        steps: The instructions, which events name by position.
    """

    program: Program
    geometry: tuple[Dim3, Dim3, int]
    blocks: int
    events: NDArray[Any]
    steps: NDArray[Any]

    @staticmethod
    def of(program: Program, geometry: tuple[Dim3, Dim3, int], outcome: Outcome) -> Trace:
        reply, worker = outcome.reply, outcome.worker
        events = worker.bytes_at(TRACE_OFFSET, reply.event_count * _EVENT.itemsize)
        steps = worker.bytes_at(TRACE_OFFSET + events.size, reply.step_count * _STEP.itemsize)
        arrays = events.copy().view(_EVENT), steps.copy().view(_STEP)
        return Trace(program, geometry, reply.traced_blocks, *arrays)


listener: ContextVar[Callable[[Trace], None] | None] = ContextVar("msops_tracing", default=None)
