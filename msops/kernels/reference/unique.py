"""Operators whose data decides the length of their output."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from msops.common.dtype import int64
from msops.common.spec import Array, Arrays, Shape, Specs
from msops.infer.elementwise import ORDERED
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.reference.reduction import widened
from msops.kernels.registry import register_kernel


@register_kernel("Unique", backend="reference", dtypes=ORDERED)
class UniqueKernel(ArrayKernel):
    def output_bounds(self, inputs: Specs) -> Sequence[Shape]:
        return inputs[0].shape, inputs[0].shape

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> Sequence[Shape]:
        (x,), (y, idx) = inputs, outputs
        _, first, inverse = np.unique(widened(x), return_index=True, return_inverse=True)
        order = np.argsort(first)  # From sorted order to order of first appearance.
        y[: order.size] = x[first[order]]
        idx[...] = np.argsort(order)[inverse]
        return order.shape, x.shape


@register_kernel("MaskPositions", backend="reference", dtypes={int64})
class MaskPositionsKernel(ArrayKernel):
    def output_bounds(self, inputs: Specs) -> Sequence[Shape]:
        return ((inputs[0].size,),)

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> Sequence[Shape]:
        positions = np.flatnonzero(inputs[0])
        outputs[0][: positions.size] = positions
        return (positions.shape,)
