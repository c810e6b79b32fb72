"""Concat in C++. It moves bytes, so one library serves every dtype."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from msops.common.dtype import ALL_DTYPES
from msops.common.spec import Array, Arrays, Specs
from msops.kernels import memory
from msops.kernels.cpu.kernel import CpuKernel, Table
from msops.kernels.cpu.library import Launcher
from msops.kernels.cpu.loops.axes import table
from msops.kernels.registry import register_default_kernel
from msops.kernels.strides import around_axis

_MOST_PASSED = 128  # A launch takes only so many arrays. The addresses of more go in the workspace.


@dataclass(frozen=True)
class Params:
    rows: int
    inputs: int
    starts: Table
    addresses_in_workspace: bool


@register_default_kernel("Concat", backend="cpu", dtypes=ALL_DTYPES)
class ConcatKernel(CpuKernel):
    file = "concat.cpp"

    def init(self, inputs: Specs, outputs: Specs) -> None:
        """One library serves every dtype."""

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        rows = around_axis(outputs[0].shape, self.op.attrs["axis"])[0]
        starts = [0, *itertools.accumulate(x.nbytes // rows for x in inputs)]
        are_many = len(inputs) > _MOST_PASSED
        self.workspace_size = np.uintp().nbytes * len(inputs) if are_many else 0
        self.bind("concat", Params(rows, len(inputs), table(starts), are_many))

    def sole_launcher(self) -> Launcher | None:
        return None if self.workspace_size else self._launcher

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        if self.workspace_size:
            workspace[: self.workspace_size].view(np.uintp)[:] = list(map(memory.address, inputs))
        super().launch(() if self.workspace_size else inputs, workspace, outputs)
