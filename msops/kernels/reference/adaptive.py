"""Adaptive max pooling."""

from __future__ import annotations

import itertools

import numpy as np

from msops.common.dtype import FLOATS, HALVES, REALS
from msops.common.spec import Array, Arrays, Specs
from msops.infer.adaptive import ADAPTIVE_MAX, ADAPTIVE_MAX_GRAD
from msops.infer.resize import extents_of
from msops.kernels.adaptive import ScatterWinners
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_kernel
from msops.kernels.taps import adaptive_windows


@register_kernel(ADAPTIVE_MAX, backend="reference", dtypes=REALS)
class AdaptiveMaxKernel(KernelMod):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.extents = extents_of(self.op, inputs[0].shape)
        self.compared = np.float32 if inputs[0].dtype in HALVES else inputs[0].dtype.numpy

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        extents = self.extents
        x, *results = (a.reshape(extents.planes, -1, extents.channels) for a in (*inputs, *outputs))
        positions = np.arange(x.shape[1]).reshape(extents.inputs)
        sizes = zip(extents.inputs, extents.outputs, strict=True)
        windows = itertools.product(*(map(slice, *adaptive_windows(n, m)) for n, m in sizes))
        for number, window in enumerate(windows):
            cells = positions[window].ravel()
            # NumPy's argmax gives the first NaN, or else the first of the greatest.
            winners = cells[x[:, cells].astype(self.compared).argmax(1)]
            results[0][:, number] = np.take_along_axis(x, winners[:, None], 1)[:, 0]
            for indices in results[1:]:
                indices[:, number] = winners


@register_kernel(ADAPTIVE_MAX_GRAD, backend="reference", dtypes=FLOATS)
class AdaptiveMaxGradKernel(ScatterWinners):
    pass
