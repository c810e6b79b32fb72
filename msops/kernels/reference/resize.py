"""Resizing and its gradient: one table of taps after another."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import ALL_DTYPES, FLOATS
from msops.common.spec import Array, Arrays, Specs
from msops.infer.resize import RESAMPLE, RESAMPLE_GRAD
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_kernel
from msops.kernels.taps import Resampling, Taps


def _along_last_axis(x: Array, taps: Taps) -> Array:
    y = np.zeros((*x.shape[:-1], taps.outputs))
    if (has_taps := taps.counts > 0).any():
        terms = x[..., taps.cells] * taps.weights
        y[..., has_taps] = np.add.reduceat(terms, taps.starts[:-1][has_taps], axis=-1)
    return y / taps.divisors


@register_kernel(RESAMPLE, backend="reference", dtypes=ALL_DTYPES)
@register_kernel(RESAMPLE_GRAD, backend="reference", dtypes=FLOATS)
class ResampleKernel(KernelMod):
    takes_strided_inputs = True

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.resampling = Resampling.of(self.op, inputs[0])

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        planes, axes, channels = self.resampling
        x = inputs[0].reshape(planes, *(taps.inputs for taps in axes), channels)
        only_moves = self.op.name == RESAMPLE and self.op.attrs["method"] == "nearest"
        with np.errstate(invalid="ignore", over="ignore"):
            for axis, taps in enumerate(axes, 1):
                if only_moves:
                    x = x.take(taps.cells, axis)
                else:
                    lines = np.moveaxis(x, axis, -1).astype(np.float64)
                    x = np.moveaxis(_along_last_axis(lines, taps), -1, axis)
            outputs[0][...] = x.reshape(outputs[0].shape)
