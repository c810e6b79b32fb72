"""Times jobs against one another. Each library lives in a process of its own, and takes turns."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import signal
import statistics
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cpu.cases import Job

TOLERANCE = 5e-5  # Of the greatest value. Each side may be 2e-5 from the truth.


class BenchmarkError(Exception):
    """A job failed, or two of them disagree."""


class Entrant(NamedTuple):
    """The job that `<module>.<function>(*arguments)` makes, in the Track's package."""

    module: str
    function: str
    arguments: tuple[Any, ...] = ()


def _median_seconds(run: Callable[[], Any], budget: float) -> float:
    run()  # The other libraries have had the caches since its last turn.
    start = time.perf_counter()
    run()
    times = [time.perf_counter() - start]
    calls = max(1, int(1e-4 / times[0]))  # Very short calls are timed several at once.
    while len(times) < 3 or time.perf_counter() < start + budget:
        before = time.perf_counter()
        for _ in range(calls):
            run()
        times.append((time.perf_counter() - before) / calls)
    return statistics.median(times)


def _wait_until_idle() -> None:
    """Thread pools spin for a while after their work, and would slow whoever comes next."""
    deadline = time.perf_counter() + 2
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(0.012)  # Longer than a scheduler tick, at which running threads are charged.
        if time.process_time() - before < 0.001:
            return


class _Server:
    """What a library's process does for the benchmark."""

    def start(self, module: str) -> None:
        self.module = importlib.import_module(module)
        self.jobs: dict[int, Job] = {}

    def version(self) -> Any:
        return self.module.version()

    def load(self, slot: int, entrant: Entrant, with_results: bool) -> Any:
        self.jobs[slot] = getattr(self.module, entrant.function)(*entrant.arguments)
        return self.jobs[slot].results() if with_results else None

    def time(self, slot: int, budget: float) -> float:
        return _median_seconds(self.jobs[slot].run, budget)

    def clear(self) -> None:
        self.jobs.clear()


def _serve(module: str, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends it.
    server, method, arguments = _Server(), "start", [module]
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            try:
                reply = True, getattr(server, method)(*arguments)
            except Exception:
                reply = False, traceback.format_exc()
            if method == "time":
                _wait_until_idle()
            pipe.send(reply)
            method, *arguments = pipe.recv()


def disagreement(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The greatest difference, as a share of the greatest value of its array."""
    if [a.shape for a in actual] != [e.shape for e in expected]:
        return float("inf")
    errors = [abs(a - e).max() / abs(e).max() for a, e in zip(actual, expected, strict=True)]
    return float(np.max(errors))


class Track:
    """The processes, which start when first needed."""

    def __init__(
        self, threads: int, rounds: int, budget: float, package: str = "benchmarks.cpu"
    ) -> None:
        self._package = package
        self.threads, self.rounds, self.budget = threads, rounds, budget
        self._workers: dict[str, tuple[Any, Connection]] = {}
        os.environ["MSOPS_NUM_THREADS"] = str(threads)  # The peers' modules read it too.
        os.environ["MSOPS_BACKEND"] = "cpu"

    def start(self, *modules: str) -> None:
        """Starts the missing processes side by side, and waits until they have imported."""
        context = multiprocessing.get_context("spawn")
        missing = [module for module in modules if module not in self._workers]
        for module in missing:
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(f"{self._package}.{module}", theirs), daemon=True
            )
            process.start()
            theirs.close()
            self._workers[module] = process, ours
        for module in missing:
            self._reply(module)

    def ask(self, module: str, *request: Any) -> Any:
        self.start(module)
        self._workers[module][1].send(request)
        return self._reply(module)

    def _reply(self, module: str) -> Any:
        try:
            succeeded, reply = self._workers[module][1].recv()
        except EOFError:
            raise BenchmarkError(f"The process of {module} died.") from None
        if not succeeded:
            raise BenchmarkError(f"{module} failed:\n{reply}")
        return reply

    def race(
        self, name: str, *entrants: Entrant, checked: int = 0, tolerance: float = TOLERANCE
    ) -> list[float]:
        """Each one's best median over the rounds, in seconds.

        The first `checked` of them must give the same results before any is timed.
        """
        slots = list(enumerate(entrants))
        results = [self.ask(e.module, "load", slot, e, slot < checked) for slot, e in slots]
        for slot, entrant in slots[1:checked]:
            error = disagreement(results[0], results[slot])
            if not error <= tolerance:
                raise BenchmarkError(f"On {name}, msops is {error:.1e} from {entrant.module}.")
        rounds = [
            [self.ask(entrant.module, "time", slot, self.budget) for slot, entrant in slots]
            for _ in range(self.rounds)
        ]
        for module in {entrant.module for entrant in entrants}:
            self.ask(module, "clear")
        return [min(times) for times in zip(*rounds, strict=True)]

    def close(self) -> None:
        for process, pipe in self._workers.values():
            pipe.close()
            process.terminate()
            process.join()
