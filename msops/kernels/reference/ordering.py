"""Running sums and sorting."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import int64
from msops.common.spec import Array, Arrays
from msops.infer.elementwise import NUMBERS
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.reference.reduction import widened
from msops.kernels.registry import register_kernel


@register_kernel("CumSum", backend="reference", dtypes=NUMBERS)
class CumSumKernel(ArrayKernel):
    takes_strided_inputs = True

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        attrs = self.op.attrs
        x, y = (np.moveaxis(array, attrs["axis"], -1) for array in (widened(inputs[0]), *outputs))
        if attrs["reverse"]:
            x, y = x[..., ::-1], y[..., ::-1]
        if attrs["exclusive"]:
            y[..., :1] = 0
            x, y = x[..., :-1], y[..., 1:]
        # A running sum cannot be blocked, so it is kept in double precision.
        y[...] = x.cumsum(-1, {"f": np.float64, "c": np.complex128}.get(x.dtype.kind, x.dtype))


@register_kernel("SortPositions", backend="reference", dtypes={int64})
class SortPositionsKernel(ArrayKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        x, axis = widened(inputs[0]), self.op.attrs["axis"]
        if self.op.attrs["descending"]:  # Reversed twice, so that equals keep their order.
            backward = np.argsort(np.flip(x, axis), axis, kind="stable")
            outputs[0][...] = x.shape[axis] - 1 - np.flip(backward, axis)
        else:
            outputs[0][...] = np.argsort(x, axis, kind="stable")
