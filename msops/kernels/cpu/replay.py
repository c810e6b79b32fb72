"""Makes many launches of C++ kernels in one native call, so that the pool stays awake."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from msops.kernels import memory
from msops.kernels.cpu import cores
from msops.kernels.cpu.convolution.settings import winograd_allowed
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.cpu.library import replayer
from msops.kernels.launches import Frame, Launch, Replay, getter, one_by_one


class _Batch:
    """Launches that each do no more than call one C++ function."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self._launches = launches
        self._kernels = [cast("CpuKernel", launch.kernel) for launch in launches]
        # By whether Winograd is allowed: the native function, and what it points into.
        self._tables: dict[bool, tuple[Any, object]] = {}

    def _table(self) -> tuple[Any, object]:
        """The words that `replay` in launcher.cpp reads."""
        bound = [np.frombuffer(k.sole_launcher().__self__, np.uint8) for k in self._kernels]  # type: ignore[union-attr]
        slots = [(x.workspace, *x.inputs, *x.outputs) for x in self._launches]
        starts = itertools.accumulate(map(len, slots), initial=0)
        words = [len(slots), sum(map(len, slots))]
        for launch, each, start in zip(self._launches, bound, starts, strict=False):
            words += [memory.address(each), start, len(launch.inputs)]
        words += itertools.chain(*slots)
        return replayer(np.array(words, np.int64).tobytes()), bound

    def __call__(self, frame: Frame) -> None:
        allowed = winograd_allowed()
        replay, _ = self._tables.get(allowed) or self._tables.setdefault(allowed, self._table())
        done = 0
        while done < len(self._launches):
            status, done = divmod(replay(frame, done, cores.selected.get()), 1 << 32)
            if status:
                *_, inputs, workspace, outputs = self._launches[done - 1]
                buffers = getter(inputs)(frame), frame[workspace], getter(outputs)(frame)
                self._kernels[done - 1].handle_status(status, *buffers)


def _is_native(launch: Launch) -> bool:
    return isinstance(launch.kernel, CpuKernel) and launch.kernel.sole_launcher() is not None


def in_batches(launches: Sequence[Launch]) -> Replay:
    parts = [
        _Batch(list(run)) if is_native else one_by_one(list(run))
        for is_native, run in itertools.groupby(launches, _is_native)
    ]

    def replay(frame: Frame) -> Any:
        result = None
        for part in parts:
            result = part(frame)
        return result

    return replay
