"""Softmax and LogSoftmax in CUDA."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import FLOATS, int64
from msops.common.spec import Array, Arrays, Specs
from msops.kernels.gpu.kernel import CudaKernel, Divider, Instantiation
from msops.kernels.gpu.reduction.team import MOST_THREADS, form_teams
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_default_kernel
from msops.kernels.strides import around_axis

_CONSTANTS = {"MOST_THREADS": MOST_THREADS}


@dataclass(frozen=True)
class Lines:
    inner: Divider
    count: int
    length: int


@register_default_kernel("Softmax", "LogSoftmax", backend="cuda", dtypes=FLOATS)
class SoftmaxKernel(CudaKernel):
    file = "softmax.cu"
    alignment = 1
    structs = (Lines,)
    defines = _CONSTANTS

    @classmethod
    def instantiations(cls) -> list[Instantiation]:
        return [Instantiation("softmax", (dtype,), tuned=True) for dtype in FLOATS]

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x,) = inputs
        outer, length, inner = around_axis(x.shape, self.op.attrs["axis"])
        self.lines = Lines(Divider.of(inner, int64), count=outer * inner, length=length)
        teams = form_teams(self.lines.count, length, along_rows=inner == 1)
        self.softmax = self.plan("softmax", x.dtype, grid=teams.blocks, block=teams.block)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.softmax(inputs[0], outputs[0], self.lines, self.op.name == "LogSoftmax")
