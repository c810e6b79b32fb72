"""Replays launches whose arguments were checked and packed once.

All the arguments lie in one list: the frame, the stream's Failure, the packed constants, and
pointers into the middle of buffers. So a launch is one `itemgetter` and one call into CuPy.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from msops.common import context
from msops.common.cache import BoundedCache
from msops.kernels.gpu.backend import CudaBackend
from msops.kernels.gpu.kernel import CudaKernel
from msops.kernels.gpu.replay.chores import Chores
from msops.kernels.gpu.replay.failures import failures_of
from msops.kernels.gpu.replay.recording import Fail, Place, recorder
from msops.kernels.kernel_mod import is_replayable
from msops.kernels.launches import Frame, Launch, getter, one_by_one

_ALIGNMENT = CudaKernel.alignment
_LEAST_CAPTURED = 3  # Launching a CUDA graph costs about as much as launching two kernels.
_GRAPHS_KEPT = 4

_check_numbers = itertools.count(1)


class _Step(NamedTuple):
    """`call(pick(arguments))` makes it. `slots` are those that it uses, if it may be captured."""

    call: Callable[[Any], Any]
    pick: Callable[[Frame], Any]
    slots: frozenset[int] | None


class _Recording:
    def __init__(self, launches: Sequence[Launch], frame: Frame) -> None:
        self.steps: list[_Step] = []
        self.constants: list[Any] = []
        self.inner: list[tuple[int, int, int]] = []  # Each pointer's index, slot and offset.
        self.fails: dict[int, Fail] = {}
        self._failure = Place(len(frame), 0, (2,), np.dtype(np.int64))
        self._chores = Chores()
        read, written = set[int](), set[int]()

        def place(slot: int) -> Place | None:
            array = frame[slot]
            return None if array is None else Place(slot, 0, array.shape, array.dtype)

        token = recorder.set(self)
        try:
            for each in launches:
                if _can_record(each):
                    inputs, outputs = (list(map(place, x)) for x in (each.inputs, each.outputs))
                    each.function(inputs, place(each.workspace), outputs)
                    read.update(each.inputs)
                else:
                    self.steps.append(_Step(one_by_one([each]), _whole, None))
                written.update(each.outputs)
        finally:
            recorder.reset(token)
        self.given = sorted(read - written)

    def launch(self, call: Callable[[tuple[Any, ...]], None], packed: tuple[Any, ...]) -> None:
        slots = frozenset(value.slot for value in packed if isinstance(value, Place))
        pick = getter([self._index(value) for value in packed])
        self.steps.append(_Step(call, pick if len(packed) > 1 else _as_tuple(pick), slots))

    def _index(self, value: Any) -> int:
        if isinstance(value, Place) and not value.ptr:
            return value.slot
        self.constants.append(value)
        index = self._failure.slot + len(self.constants)
        if isinstance(value, Place):
            self.inner.append((index, value.slot, value.ptr))
        return index

    def fill(self, place: Place, element: bytes) -> None:
        self._chores.fill(place, element)

    def defer(self, flag: Place, values: Place, fail: Fail) -> None:
        number = next(_check_numbers)
        self.fails[number] = lambda value: fail(np.int64(value).astype(values.dtype).item())
        self._chores.keep_failure(flag, values, self._failure, number)


def _can_record(launch: Launch) -> bool:
    kernel = launch.kernel
    needed = getattr(kernel, "alignment", _ALIGNMENT)
    return kernel is not None and is_replayable(kernel) and needed <= _ALIGNMENT


def _whole(arguments: Frame) -> Frame:
    return arguments


def _as_tuple(pick: Callable[[Frame], Any]) -> Callable[[Frame], Any]:
    return lambda arguments: tuple(pick(arguments))


class _Captured:
    """Launches some steps as a CUDA graph. It has one for each set of addresses that it meets."""

    def __init__(self, steps: Sequence[_Step], cuda: Any) -> None:
        self._steps, self._cuda = steps, cuda
        self._buffers = getter(sorted({slot for step in steps for slot in step.slots or ()}))
        self._graphs: BoundedCache[tuple[int, ...], Any] = BoundedCache(_GRAPHS_KEPT)

    def __call__(self, arguments: Frame) -> None:
        key = tuple([array.data.ptr for array in self._buffers(arguments)])
        (self._graphs.get(key) or self._graphs.put(key, self._capture(arguments))).launch()

    def _capture(self, arguments: Frame) -> Any:
        with self._cuda.Stream(non_blocking=True) as stream:  # The default one cannot capture.
            stream.begin_capture()
            try:
                for call, pick, _ in self._steps:
                    call(pick(arguments))
            finally:
                graph = stream.end_capture()
        return graph


class DeviceReplay:
    """`changing` has the slots that get other memory at each replay."""

    def __init__(
        self, launches: Sequence[Launch], changing: Collection[int], backend: CudaBackend
    ) -> None:
        self._launches, self._changing, self._backend = launches, changing, backend
        self._recording: _Recording | None = None

    @functools.cached_property
    def _steps_in_graphs(self) -> list[_Step]:
        """CuPy cannot capture a matrix product, and a graph cannot follow a changing address."""
        assert self._recording is not None
        steps: list[_Step] = []
        for is_steady, group in itertools.groupby(self._recording.steps, self._is_steady):
            run = list(group)
            if is_steady and len(run) >= _LEAST_CAPTURED:
                run = [_Step(_Captured(run, self._backend.cupy.cuda), _whole, None)]
            steps += run
        return steps

    def _is_steady(self, step: _Step) -> bool:
        return step.slots is not None and step.slots.isdisjoint(self._changing)

    def __call__(self, frame: Frame) -> Any:
        backend, recording = self._backend, self._recording
        if recording is None:
            recording = self._recording = _Recording(self._launches, frame)
        failures = failures_of(backend) if recording.fails else None
        arguments: Frame = [*frame, failures and failures.memory, *recording.constants]
        for slot in recording.given:
            if arguments[slot].data.ptr % _ALIGNMENT:
                arguments[slot] = backend.copy(arguments[slot])
        for index, slot, offset in recording.inner:
            arguments[index] = arguments[slot].data + offset
        steps, result = recording.steps, None
        if context.settings.cuda_graphs and not backend.is_capturing():
            steps = self._steps_in_graphs
        try:
            for call, pick, _ in steps:
                result = call(pick(arguments))
        finally:
            if failures:
                failures.expect(recording.fails)
        return result
