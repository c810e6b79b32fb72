"""Keeps a failed index check on the device, until a value is read."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from msops.common.deferred import unchecked
from msops.kernels.gpu.backend import CudaBackend
from msops.kernels.gpu.replay.chores import Chores
from msops.kernels.gpu.replay.recording import Fail


class Failures:
    """Those of one stream. `memory` is a `Failure` of chores.cu."""

    def __init__(self, backend: CudaBackend) -> None:
        self._backend = backend
        self.memory = backend.empty((2,), np.dtype(np.int64))
        self._fails: dict[int, Fail] = {}
        self._done: Any = None  # An event after the last replay.
        self._is_in_users_graph = False
        self._lock = threading.Lock()
        Chores().fill(self.memory, b"\0")

    def expect(self, fails: Mapping[int, Fail]) -> None:
        """Call it after launching these checks."""
        stream = self._backend.cupy.cuda.get_current_stream()
        with self._lock:
            self._fails.update(fails)
            if stream.is_capturing():  # It will be launched again, with no word to us.
                self._is_in_users_graph = True
            else:
                self._done = stream.record()
            unchecked[self] = self._check

    def _check(self) -> None:
        done = self._done
        with self._backend.scope(self.memory.device.id):
            if done is not None:
                done.synchronize()
            check, value = self.memory.get().tolist()
            if fail := self._fails.get(check):  # Or another thread is about to call `expect`.
                Chores().fill(self.memory, b"\0")
                self._backend.cupy.cuda.get_current_stream().synchronize()
                fail(value)
        with self._lock:
            if self._done is done and not self._is_in_users_graph:
                self._fails.clear()
                unchecked.pop(self, None)


def failures_of(backend: CudaBackend) -> Failures:
    """Those of the current stream."""
    stream = backend.stream()
    return backend.failures.get(stream) or backend.failures.put(stream, Failures(backend))
