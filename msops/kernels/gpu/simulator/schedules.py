"""The order in which the simulator runs blocks and threads. A GPU promises none."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from msops.common.validator import Validator


@dataclass
class Schedule:
    """`atomics` says whether a launch has used an atomic or a volatile flag. If none has, and none
    has a race, then every schedule gives the same results."""

    number: int
    atomics: bool = False


current: ContextVar[Schedule | None] = ContextVar("msops_simulator_schedule", default=None)


@contextlib.contextmanager
def schedule(number: int) -> Iterator[Schedule]:
    """Launches run their blocks and threads in ascending order under schedule 0, which is the
    usual one, in descending order under 1, and in a fixed scattered order under each other."""
    Validator("schedule").check_int("number", number, 0, 2**31 - 1)
    chosen = Schedule(number)
    token = current.set(chosen)
    try:
        yield chosen
    finally:
        current.reset(token)
