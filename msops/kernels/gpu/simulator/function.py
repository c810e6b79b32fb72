"""One instantiation in the simulator: runs it in a worker, and reports what was found."""

from __future__ import annotations

import functools
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from msops.common.errors import CompileError, user_frame
from msops.common.validator import Validator
from msops.kernels.gpu.arguments import Signature
from msops.kernels.gpu.errors import KernelFault, KernelWarning
from msops.kernels.gpu.launch import DEFAULT_SHARED_BYTES, Device, Dim3, Function
from msops.kernels.gpu.simulator import schedules, trace, watch
from msops.kernels.gpu.simulator.job import Job, Options
from msops.kernels.gpu.simulator.program import Program
from msops.kernels.gpu.simulator.unwritten import harmful_read
from msops.kernels.gpu.simulator.worker import Finding, Reply, Severity
from msops.kernels.gpu.source import PLAIN, Setup, read_source

DEVICE = Device("simulated H100", arch=90, multiprocessors=132, shared_bytes=227 * 1024)


class SimulatedFunction(Function):
    array_type: type = np.ndarray

    def __init__(self, path: Path, expression: str, setup: Setup) -> None:
        self._program = Program(path, expression, setup)
        self.signature = Signature(expression, self._program.binary, setup.structs)
        self.variables = self._program.variables
        self.static_shared_bytes = self._program.static_shared_bytes
        if self.static_shared_bytes > DEFAULT_SHARED_BYTES:
            raise CompileError(
                f"The kernel '{expression}' of {path} declares {self.static_shared_bytes} bytes of "
                f"static shared memory, but a device allows {DEFAULT_SHARED_BYTES}. More must be "
                "dynamic: declare it `extern __shared__`."
            )

    def reserve_shared(self, size: int) -> None:
        """The simulator always has it all."""

    def run(self, grid: Dim3, block: Dim3, arguments: tuple[Any, ...], shared: int) -> None:
        watcher, schedule = watch.current.get(), schedules.current.get()
        geometry = (grid, block, shared)
        job = Job(self._program, self.signature, geometry, arguments, watcher)
        options = Options(schedule.number if schedule else 0, _timeout_ms(), _tolerates_races())
        with job.run(options) as outcome:
            reply = outcome.reply
            fault = harmful_read(job, options, outcome) or reply.fault
            if not fault:
                self._trace(geometry, arguments, options)
                job.keep(outcome)
                if watcher:
                    for buffer, _, marks in outcome.written:
                        watcher.record(buffer.extent, marks)
        self._report(reply, fault)
        if schedule:
            schedule.atomics |= bool(reply.used_atomics)
        if watcher:
            watcher.launches.append(functools.partial(self._writer, job, options))

    def _report(self, reply: Reply, fault: Finding | None) -> None:
        if reply.printed:
            sys.stdout.write(reply.printed)
        if fault:
            raise self._program.fault(fault, reply.found(Severity.OVERFLOW)[:3])
        for finding in reply.found(Severity.WARNING, Severity.OVERFLOW):
            warnings.warn(self._program.describe(finding), KernelWarning, user_frame()[0])

    def _writer(self, job: Job, options: Options, address: int) -> KernelFault | None:
        """Repeats a launch to see which thread writes a byte."""
        with job.run(options._replace(watched=address)) as outcome:
            fault = outcome.reply.fault
        return self._program.fault(fault) if fault and fault.message == "watched" else None

    @functools.cached_property
    def _traced(self) -> Program:
        program = self._program
        return Program(program.path, program.expression, program.setup, traced=True)

    def _trace(
        self, geometry: tuple[Dim3, Dim3, int], arguments: tuple[Any, ...], options: Options
    ) -> None:
        listener = trace.listener.get()
        if not listener or options.schedule:  # Another schedule only repeats a launch.
            return
        # What NumPy aligns to 16 bytes would start a sector on a device.
        job = Job(self._traced, self.signature, geometry, arguments, watch.current.get(), 16)
        slower = options._replace(timeout_ms=10 * options.timeout_ms)
        with job.run(slower._replace(traced_events=trace.WANTED_EVENTS)) as outcome:
            if outcome.reply.fault:
                raise self._traced.fault(outcome.reply.fault)
            listener(trace.Trace.of(self._traced, geometry, outcome))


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


def _tolerates_races() -> bool:
    given = os.environ.get("MSOPS_SIMULATOR_RACES") or "fail"
    if given not in ("fail", "warn"):
        Validator("msops").fail("MSOPS_SIMULATOR_RACES", "'fail' or 'warn'", repr(given))
    return given == "warn"


_functions: dict[tuple[str, str, Setup], SimulatedFunction] = {}


def load(path: Path, expression: str, setup: Setup = PLAIN) -> SimulatedFunction:
    key = (read_source(path).text, expression, setup)
    return _functions.get(key) or _functions.setdefault(
        key, SimulatedFunction(path, expression, setup)
    )
