"""The positions to which max unpooling writes."""

from __future__ import annotations

import math

import numpy as np

from msops.common.dtype import int64
from msops.common.spec import Array, Arrays
from msops.infer.geometry import is_channels_last, join_shape, split_shape
from msops.infer.unpooling import fail_index
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.registry import register_kernel


@register_kernel("UnpoolPositions", backend="reference", dtypes={int64})
class UnpoolPositionsKernel(ArrayKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (argmax,), (positions,) = inputs, outputs
        cells = math.prod(self.op.attrs["output_size"])
        for index in (int(argmax.min()), int(argmax.max())):
            if not 0 <= index < cells:
                fail_index(self.op, index, cells)
        last = is_channels_last(self.op.attrs["data_format"])
        batch, channels, sizes = split_shape(argmax.shape, last)
        cell_step, channel_step = (channels, 1) if last else (1, cells)
        starts = np.arange(batch, like=positions)[:, None] * (channels * cells)
        starts = starts + np.arange(channels, like=positions) * channel_step
        positions[...] = argmax
        positions *= cell_step
        positions += starts.reshape(join_shape(batch, channels, [1] * len(sizes), last))
