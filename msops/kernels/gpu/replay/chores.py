"""Plans the launches of chores.cu."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from msops.common.dtype import INTEGERS, as_dtype
from msops.common.interrupts import finish_all
from msops.common.spec import Array, Arrays, OpSpec
from msops.kernels.gpu.kernel import CudaKernel, Instantiation, Launch
from msops.kernels.gpu.launch import share_blocks

_THREADS = 256
_COPIES_AT_ONCE = 24
_BLOCK_BYTES = 4 * 16 * _THREADS
_CONSTANTS = {"THREADS": _THREADS, "COPIES_AT_ONCE": _COPIES_AT_ONCE, "BLOCK_BYTES": _BLOCK_BYTES}


@dataclass(frozen=True)
class Sizes:
    sizes: tuple[int, ...]
    starts: tuple[int, ...]


class Chores(CudaKernel):
    file = "chores.cu"
    structs = (Sizes,)
    defines = _CONSTANTS

    def __init__(self) -> None:
        super().__init__(OpSpec("Replay"))

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        yield Instantiation("fill_elements")
        yield Instantiation("copy_arrays", tuned=True, instructions=("LDG.E.128", "STG.E.128"))
        yield from (Instantiation("keep_failure", (dtype,)) for dtype in INTEGERS)

    def fill(self, array: Array, element: bytes) -> None:
        fill = self.plan("fill_elements", grid=self.grid_for(array.nbytes), block=_THREADS)
        fill(array.reshape(-1).view(np.uint8), array.nbytes, element.ljust(16), len(element))

    def keep_failure(self, flag: Array, values: Array, failure: Array, check: int) -> None:
        keep = self.plan("keep_failure", as_dtype(values.dtype), grid=1, block=1)
        keep(flag, values, failure, check)

    def copier(self, sizes: Sequence[int]) -> Callable[[Arrays, Array | None], None]:
        """A function of contiguous arrays, each target before its source, and of a Failure."""
        steps = []
        for first in range(0, len(sizes), _COPIES_AT_ONCE):
            own = sizes[first : first + _COPIES_AT_ONCE]
            unused = _COPIES_AT_ONCE - len(own)
            padded = (*own, *[0] * unused)
            starts, blocks = share_blocks(padded, _BLOCK_BYTES)
            copy = self.plan("copy_arrays", grid=blocks, block=_THREADS)
            if blocks:
                part = slice(2 * first, 2 * (first + len(own)))
                steps.append(_copy_step(copy, Sizes(padded, starts), part, unused))

        def copy_all(arrays: Arrays, failure: Array | None) -> None:
            finish_all(lambda step: step(arrays, failure), [(step,) for step in steps])

        return copy_all


def _copy_step(copy: Launch, sizes: Sizes, part: slice, unused: int) -> Callable[..., None]:
    packed = copy.pack(None, sizes, *[None] * (2 * _COPIES_AT_ONCE))[1]
    run, rest = copy.bound(), (None,) * (2 * unused)
    return lambda arrays, failure: run((failure, packed, *arrays[part], *rest))
