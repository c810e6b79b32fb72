"""Adaptive max pooling and its gradient in C++."""

from __future__ import annotations

import math
from dataclasses import dataclass

from msops.common.dtype import FLOATS, int32, int64
from msops.common.spec import Specs
from msops.infer.adaptive import ADAPTIVE_MAX, ADAPTIVE_MAX_GRAD
from msops.infer.resize import extents_of
from msops.kernels.adaptive import ScatterWinners, borrow_pooling, window_sizes
from msops.kernels.cpu.kernel import Table, c_type
from msops.kernels.cpu.resize.kernel import OrPooling
from msops.kernels.registry import register_kernel
from msops.kernels.taps import adaptive_windows


@dataclass(frozen=True)
class Windows:
    inputs: int
    outputs: int
    begins: Table
    ends: Table


@dataclass(frozen=True)
class Params:
    planes: int
    channels: int
    d: Windows
    h: Windows
    w: Windows


@register_kernel(ADAPTIVE_MAX, backend="cpu", dtypes=FLOATS)
class AdaptiveMaxKernel(OrPooling):
    file = "maximum.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.pooling = borrow_pooling(self, inputs, outputs)
        if self.pooling:
            return
        extents, index_dtype = extents_of(self.op, inputs[0].shape), self.op.attrs["index_dtype"]
        axes = [Windows(n, m, *adaptive_windows(n, m)) for n, m in window_sizes(extents)]
        defines = {
            "INDEX": c_type(index_dtype) if index_dtype else "void",
            "POSITION": c_type(int32 if math.prod(extents.inputs) < 2**31 else int64),
        }
        entry = "adaptive_max_planes" if extents.channels == 1 else "adaptive_max_channels"
        self.bind(entry, Params(extents.planes, extents.channels, *axes), defines)


@register_kernel(ADAPTIVE_MAX_GRAD, backend="cpu", dtypes=FLOATS)
class AdaptiveMaxGradKernel(ScatterWinners):
    pass
