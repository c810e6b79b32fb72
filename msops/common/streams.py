"""The state behind random operators: for each stream, a seed and a count of its draws."""

from __future__ import annotations

import os
import threading
import zlib
from typing import Any

import numpy as np

from msops.common.parameter import Parameter


class HostWord(Parameter):
    """A graph reads a Parameter at each replay. This one stays on the host, since one that had
    moved to a GPU would send every later graph there."""

    def __init__(self, name: str) -> None:
        self._word = np.zeros((), np.uint32)
        self.name, self.requires_grad = name, False

    @property
    def _data(self) -> Any:
        return self._word

    @_data.setter
    def _data(self, moved: Any) -> None:
        pass

    def advance(self, steps: int) -> None:
        self._word[...] = (int(self._word) + steps) % 2**32


class Stream:
    """The pair (seed, count) is the key of the next draw."""

    def __init__(self, own_seed: int | None) -> None:
        self._own_seed, self._lock = own_seed, threading.Lock()
        self.seed, self.count = HostWord("random seed"), HostWord("random count")
        self.restart()

    def restart(self) -> None:
        if self._own_seed is not None:
            seed, count = zlib.crc32(str(self._own_seed).encode()), 0
            seed ^= _global_seed or 0
        elif _global_seed is not None:
            seed, count = _global_seed, 0
        else:
            seed, count = np.frombuffer(os.urandom(8), np.uint32)
        self.seed._data[...], self.count._data[...] = seed, count

    def take(self) -> tuple[Any, Any]:
        """The next key, outside a graph."""
        with self._lock:
            key = self.seed._data.copy(), self.count._data.copy()
            self.count.advance(1)
        return key


_global_seed: int | None = None
_streams: dict[int | None, Stream] = {}


def stream_of(seed: int | None) -> Stream:
    """The stream of the operators that were given this `seed`, or the shared one."""
    return _streams.get(seed) or _streams.setdefault(seed, Stream(seed))


def restart_streams(seed: int) -> None:
    global _global_seed
    _global_seed = seed
    for stream in tuple(_streams.values()):
        stream.restart()
