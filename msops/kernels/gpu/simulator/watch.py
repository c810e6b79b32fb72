"""Follows the launches of one operator: which buffers are its inputs, and what has been written."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msops.common.spec import Array, Arrays, Shape
from msops.kernels import memory
from msops.kernels.gpu.errors import KernelFault
from msops.kernels.gpu.simulator.allocations import Extent, poison, still_poisoned

current: ContextVar[Watch | None] = ContextVar("msops_simulator_watch", default=None)


class Watch:
    def __init__(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        # For each launch so far, a way to ask which of its threads writes an address.
        self.launches: list[Callable[[int], KernelFault | None]] = []
        self._outputs = outputs
        self._inputs = [Extent.of(array) for array in inputs]
        self._marks = [(Extent.of(array), np.zeros(array.nbytes, np.uint8)) for array in outputs]
        self._names = [(extent, f"output {i}") for i, (extent, _) in enumerate(self._marks)]
        self._names += [(extent, f"input {i}") for i, extent in enumerate(self._inputs)]
        if workspace is not None:
            self._names.append((Extent.of(workspace), "workspace"))
            poison(workspace)
        for array, (extent, _) in zip(outputs, self._marks, strict=True):
            if not any(extent.overlaps(other) for other in self._inputs):
                poison(_bytes(array))

    def __enter__(self) -> Watch:
        self._token = current.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        current.reset(self._token)

    def role(self, extent: Extent) -> str | None:
        """What the operator knows this memory as."""
        return next((name for known, name in self._names if known.overlaps(extent)), None)

    def record(self, extent: Extent, marks: NDArray[np.uint8]) -> None:
        """Notes the bytes of `extent` that a launch has written."""
        for output, written in self._marks:
            low, high = max(output.low, extent.low), min(output.high, extent.high)
            if low < high:
                new = marks[low - extent.low : high - extent.low]
                written[low - output.low : high - output.low] |= new

    def finish(self, kernel: str, shapes: Sequence[Shape] | None) -> None:
        """Raises if an element of an output was written neither by a thread nor by the host."""
        for number, (array, (_, written)) in enumerate(
            zip(self._outputs, self._marks, strict=True)
        ):
            if written.all():
                continue
            shape = array.shape if shapes is None else shapes[number]
            untouched = still_poisoned(_bytes(array), written != 0)
            missing = untouched.reshape(-1, array.itemsize)[: math.prod(shape)].all(axis=1)
            if missing.any():
                first = int(missing.argmax())
                index = tuple(map(int, np.unravel_index(first, shape)))
                fault = KernelFault(
                    f"In the kernel '{kernel}': output never written: no thread of any block wrote "
                    f"{missing.sum()} of the {missing.size} elements of output {number}, the "
                    f"first of them at {index}."
                )
                fault.kernel = kernel
                if first:
                    self._add_neighbour(fault, memory.address(array) + first * array.itemsize - 1)
                raise fault

    def _add_neighbour(self, fault: KernelFault, address: int) -> None:
        """No thread is to blame, but the one that wrote the element before shows where to look."""
        for writer in filter(None, (find(address) for find in reversed(self.launches))):
            fault.block, fault.thread, fault.location = writer.block, writer.thread, writer.location
            line = f", at {writer.location}" if writer.location else ""
            fault.args = (
                f"{fault} The one before it was written by block {writer.block}, "
                f"thread {writer.thread}{line}.",
            )
            return


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
