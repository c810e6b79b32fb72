"""Cleanups and groups of writes that Ctrl-C can neither get lost in nor cut in half."""

from __future__ import annotations

import _thread
import sys
from collections.abc import Callable, Generator, Sequence
from typing import Any


class _InterruptAgain:
    """Raises KeyboardInterrupt in the first Python code to run after it is dropped."""

    __del__: Any = _thread.interrupt_main


def _wait_then_call(
    cleanup: Callable[[], object], is_exiting: Callable[[], bool] = sys.is_finalizing
) -> Generator[None, None, None]:
    try:
        try:
            yield
        except GeneratorExit:
            if not is_exiting():
                cleanup()
    except KeyboardInterrupt:
        _dropped_with_this_frame = _InterruptAgain()


def when_dropped(cleanup: Callable[[], object]) -> object:
    """An object that calls `cleanup` when the last reference to it goes.

    Python prints and forgets what `__del__` or a weakref callback raises, and a pending Ctrl-C is
    raised on entry to one, before any `try`. A generator is closed from inside its `try`, so it can
    catch the interrupt and pass it on.
    """
    waiting = _wait_then_call(cleanup)
    next(waiting)
    return waiting


def finish_all(step: Callable[..., object], arguments: Sequence[Sequence[Any]]) -> None:
    """Calls `step` with each set of arguments. Ctrl-C is held back until the last call is done.

    The call that it cut short is made again, so making one twice must do no harm.
    """
    done, interrupt = 0, None
    while done < len(arguments):
        try:
            while done < len(arguments):
                step(*arguments[done])
                done += 1
        except KeyboardInterrupt as error:
            interrupt = error
    if interrupt is not None:
        raise interrupt
