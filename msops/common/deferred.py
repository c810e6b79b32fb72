"""The checks that replays on a GPU have left for the next read of a value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from msops.common.spec import Array

# Each waits for its device, removes itself, and raises what it finds.
unchecked: dict[object, Callable[[], None]] = {}


def raise_deferred() -> None:
    for check in unchecked.copy().values():
        check()


def read_from_device(array: Array) -> NDArray[Any]:
    raise_deferred()
    host: NDArray[Any] = array.get()
    return host
