"""A plan's launches, which find their buffers by number in a list: the frame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from msops.common.spec import Array, Arrays
from msops.kernels.kernel_mod import KernelMod

Frame: TypeAlias = list[Array]
Replay: TypeAlias = Callable[[Frame], Any]  # It returns what its last launch does.


class Launch(NamedTuple):
    """`kernel` is None unless `function` is its own `launch`."""

    function: Callable[[Arrays, Array, Arrays], Any]
    kernel: KernelMod | None
    inputs: Sequence[int]
    workspace: int
    outputs: Sequence[int]


def getter(slots: Sequence[int]) -> Callable[[Arrays], Arrays]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def one_by_one(launches: Sequence[Launch]) -> Replay:
    steps = [(x.function, getter(x.inputs), x.workspace, getter(x.outputs)) for x in launches]

    def replay(frame: Frame) -> Any:
        result = None
        for function, inputs, workspace, outputs in steps:
            result = function(inputs(frame), frame[workspace], outputs(frame))
        return result

    return replay
