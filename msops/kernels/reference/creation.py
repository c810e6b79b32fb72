"""Fill and Range."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import ALL_DTYPES, REALS
from msops.common.spec import Array, Arrays, Specs
from msops.infer.creation import scalar_array
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.registry import register_kernel


@register_kernel("Fill", backend="reference", dtypes=ALL_DTYPES)
class FillKernel(ArrayKernel):
    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.value = scalar_array(self.op.attrs["value"], outputs[0].dtype)[()]

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        outputs[0].fill(self.value)


@register_kernel("Range", backend="reference", dtypes=REALS)
class RangeKernel(ArrayKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (y,) = outputs
        steps = np.arange(y.size, dtype=np.int64, like=y)
        y[...] = self.op.attrs["start"] + self.op.attrs["step"] * steps
