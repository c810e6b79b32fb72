"""Resizing, the adaptive average and their gradients in CUDA."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from msops.common.dtype import FLOATS, DType, accumulator, int32, int64
from msops.common.spec import Array, Arrays, Specs
from msops.infer.resize import RESAMPLE, RESAMPLE_GRAD
from msops.kernels import taps as tables
from msops.kernels.adaptive import Borrowed, borrow_pooling
from msops.kernels.gpu.kernel import CudaKernel, Divider, Instantiation, index_type
from msops.kernels.gpu.reduction.team import MOST_THREADS, form_teams
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_kernel

CONSTANTS = {"MOST_THREADS": MOST_THREADS}
_MOST_TAPS_ALONE = 32  # One thread adds so many in order. More go to a team.


@dataclass(frozen=True)
class TapsAxis:
    outputs: Divider
    inputs: int
    starts: int
    cells: int
    weights: int
    divisors: int


@dataclass(frozen=True)
class Resampling:
    count: int
    packs: Divider
    d: TapsAxis
    h: TapsAxis
    w: TapsAxis
    along_rows: bool


def _located(axes: list[tables.Taps], index: DType) -> Iterator[TapsAxis]:
    places = factors = 0
    for taps in axes:
        cells, divisors = places + len(taps.starts), factors + len(taps.weights)
        yield TapsAxis(
            Divider.of(taps.outputs, index), taps.inputs, places, cells, factors, divisors
        )
        places, factors = cells + len(taps.cells), divisors + taps.outputs


@register_kernel(RESAMPLE, RESAMPLE_GRAD, backend="cuda", dtypes=FLOATS)
class ResampleKernel(CudaKernel):
    file = "resize.cu"
    structs = (Resampling,)
    defines = CONSTANTS

    pooling: Borrowed | None = None

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        wide = ("LDG.E.128", "STG.E.128")
        for dtype in FLOATS:
            for index in (int32, int64):
                pack, tuned = 16 // dtype.itemsize, index is int32
                yield Instantiation("resample", (dtype, 1, index), tuned=tuned)
                yield Instantiation(
                    "resample", (dtype, pack, index), tuned=tuned, instructions=wide
                )
                yield Instantiation("resample_in_teams", (dtype, index), tuned=tuned)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x,), (y,) = inputs, outputs
        self.pooling = borrow_pooling(self, inputs, outputs)
        if self.pooling or not y.size:
            return
        _, own_axes, channels = tables.Resampling.of(self.op, x).without_idle_axes()
        axes = [tables.Taps.identity(1)] * (3 - len(own_axes)) + list(own_axes)
        places = np.concatenate([part for t in axes for part in (t.starts, t.cells)])
        factors = np.concatenate([part for t in axes for part in (t.weights, t.divisors)])
        index, most = index_type(x.size, y.size, places.size), math.prod(t.most for t in axes)
        self.tables = [
            self._host.adopt(table.astype(dtype.numpy))
            for table, dtype in ((places, index), (factors, accumulator(x.dtype)))
        ]
        self.wait_for_tables = self._host.mark()
        pack, along_rows = 1, channels == 1
        if most > _MOST_TAPS_ALONE:
            teams = form_teams(y.size, most, along_rows=along_rows)
            self.resample = self.plan(
                "resample_in_teams", x.dtype, index, grid=teams.blocks, block=teams.block
            )
        else:
            pack = 1 if channels * x.dtype.itemsize % 16 else 16 // x.dtype.itemsize
            grid = self.grid_for(y.size // pack)
            self.resample = self.plan("resample", x.dtype, pack, index, grid=grid)
        d, h, w = _located(axes, index)
        packs = Divider.of(channels // pack, index)
        self.params = Resampling(y.size // pack, packs, d, h, w, along_rows)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        if self.pooling:
            self.pooling.launch(inputs, workspace, outputs)
        else:
            self.wait_for_tables()
            self.resample(inputs[0], outputs[0], *self.tables, self.params)

    def reset_resource(self) -> None:
        super().reset_resource()
        self.pooling, self.tables, self.variant, self.workspace_size = None, [], "", 0
