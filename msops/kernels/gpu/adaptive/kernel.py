"""Adaptive max pooling and its gradient in CUDA."""

from __future__ import annotations

import math
from dataclasses import dataclass

from msops.common.dtype import FLOATS, INDICES, int64
from msops.common.spec import Array, Arrays, Specs
from msops.infer.adaptive import ADAPTIVE_MAX, ADAPTIVE_MAX_GRAD
from msops.infer.resize import extents_of
from msops.kernels.adaptive import Borrowed, ScatterWinners, borrow_pooling, window_sizes
from msops.kernels.gpu.kernel import CudaKernel, Divider, Instantiation
from msops.kernels.gpu.reduction.team import form_teams
from msops.kernels.gpu.resize.kernel import CONSTANTS
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_kernel


@dataclass(frozen=True)
class WindowAxis:
    outputs: Divider
    inputs: int


@dataclass(frozen=True)
class Windows:
    count: int
    channels: Divider
    d: WindowAxis
    h: WindowAxis
    w: WindowAxis


@register_kernel(ADAPTIVE_MAX, backend="cuda", dtypes=FLOATS)
class AdaptiveMaxKernel(CudaKernel):
    file = "maximum.cu"
    structs = (Windows,)
    defines = CONSTANTS

    pooling: Borrowed | None = None

    @classmethod
    def instantiations(cls) -> list[Instantiation]:
        return [Instantiation("adaptive_max", (t, i), tuned=True) for t in FLOATS for i in INDICES]

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x,), y = inputs, outputs[0]
        self.pooling = borrow_pooling(self, inputs, outputs)
        if self.pooling or not y.size:
            return
        extents = extents_of(self.op, x.shape)
        sizes = window_sizes(extents)
        axes = [WindowAxis(Divider.of(m, int64), n) for n, m in sizes]
        self.windows = Windows(y.size, Divider.of(extents.channels, int64), *axes)
        cells = math.prod(-(-n // m) for n, m in sizes)
        teams = form_teams(y.size, cells, along_rows=extents.channels == 1)
        index = self.op.attrs["index_dtype"] or int64
        self.pool = self.plan("adaptive_max", x.dtype, index, grid=teams.blocks, block=teams.block)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        if self.pooling:
            self.pooling.launch(inputs, workspace, outputs)
        else:
            y, *indices = outputs
            self.pool(inputs[0], y, indices[0] if indices else None, self.windows)

    def reset_resource(self) -> None:
        super().reset_resource()
        self.pooling, self.variant, self.workspace_size = None, "", 0


@register_kernel(ADAPTIVE_MAX_GRAD, backend="cuda", dtypes=FLOATS)
class AdaptiveMaxGradKernel(ScatterWinners):
    pass
