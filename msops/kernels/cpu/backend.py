"""The back end that runs C++ kernels on NumPy arrays."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from msops.common.deferred import read_from_device
from msops.common.spec import Array
from msops.infer.elementwise.chain import Chain
from msops.kernels.backend import Backend
from msops.kernels.cpu.elementwise.library import compile_together
from msops.kernels.cpu.movement.layout import copy_into
from msops.kernels.cpu.replay import in_batches
from msops.kernels.cpu.toolchain import get_toolchain
from msops.kernels.launches import Launch, Replay


class CpuBackend(Backend):
    name = "cpu"

    def require(self) -> None:
        get_toolchain()

    def adopt(self, array: Array, strided: bool = False) -> Array:
        if not isinstance(array, np.ndarray):
            array = read_from_device(array)
        flags = array.flags
        if (strided or flags.c_contiguous) and flags.aligned and array.dtype.isnative:
            return array
        copy = self.empty(array.shape, array.dtype.newbyteorder("="))
        copy_into(copy, array)
        return copy

    def compile_chains(self, chains: Iterable[Chain]) -> None:
        compile_together(chains)

    def replay_of(self, launches: Sequence[Launch], changing: Collection[int] | None) -> Replay:
        return in_batches(launches)
