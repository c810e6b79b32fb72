"""A bounded cache whose hits cost one dict lookup."""

from __future__ import annotations

import contextlib
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(dict[K, V]):
    """Drops its oldest entries past `limit`. It takes no lock, so it survives threads and forks."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def put(self, key: K, value: V) -> V:
        self[key] = value
        while len(self) > self._limit:
            with contextlib.suppress(KeyError, RuntimeError, StopIteration):  # Another thread won.
                del self[next(iter(self))]
        return value
