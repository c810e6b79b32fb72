"""Runs a kernel's `launch` on stand-ins for its buffers, to learn what it would launch."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from msops.common.spec import Shape

Fail: TypeAlias = Callable[[int], NoReturn]


class Recorder(Protocol):
    def launch(self, call: Callable[[tuple[Any, ...]], None], packed: tuple[Any, ...]) -> None: ...

    def fill(self, place: Place, element: bytes) -> None: ...

    def defer(self, flag: Place, values: Place, fail: Fail) -> None: ...


recorder: ContextVar[Recorder | None] = ContextVar("msops_recorder", default=None)


@dataclass(frozen=True)
class Place:
    """A contiguous array that starts `ptr` bytes into whatever a slot of the frame will hold."""

    slot: int
    ptr: int
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def data(self) -> Place:
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def _model(self) -> Any:
        return np.broadcast_to(np.empty((), np.uint8), self.shape)

    def reshape(self, *shape: Any) -> Place:
        return replace(self, shape=self._model().reshape(*shape).shape)

    def view(self, dtype: DTypeLike) -> Place:
        new = np.dtype(dtype)
        last = tuple(size * self.itemsize // new.itemsize for size in self.shape[-1:])
        return replace(self, shape=self.shape[:-1] + last, dtype=new)

    def __getitem__(self, key: slice) -> Place:
        if not isinstance(key, slice) or key.step not in (None, 1):
            self._refuse(f"takes the index {key!r}")
        rows, rest = range(len(self))[key], self.shape[1:]
        start = self.ptr + rows.start * math.prod(rest) * self.itemsize
        return replace(self, ptr=start, shape=(len(rows), *rest))

    def fill(self, value: float) -> None:
        recording = recorder.get()
        assert recording is not None
        recording.fill(self, np.array(value, self.dtype).tobytes())

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse(f"uses '{name}'")

    def _refuse(self, what: str) -> NoReturn:
        raise TypeError(
            "A `launch` that is marked `replayable` may only reshape, view, fill and slice the "
            f"first axis of its buffers, but this one {what}."
        )
