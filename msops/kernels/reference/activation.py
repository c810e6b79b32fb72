"""Activations."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import FLOATS
from msops.common.spec import Array, Arrays
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.reference.reduction import blocked_sum, widened
from msops.kernels.registry import register_kernel


def softmax_and_log(x: Array, axis: int) -> tuple[Array, Array]:
    """Softmax and its logarithm, in float32 at least."""
    x = widened(x)
    shifted = x - x.max(axis=axis, keepdims=True)  # So that no power overflows.
    powers = np.exp(shifted)
    total = blocked_sum(powers, (axis,), powers.dtype)
    return powers / total, shifted - np.log(total)


@register_kernel("Softmax", "LogSoftmax", backend="reference", dtypes=FLOATS)
class SoftmaxKernel(ArrayKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (x,), (y,) = inputs, outputs
        softmax, logarithm = softmax_and_log(x.reshape(x.shape or 1), self.op.attrs["axis"])
        y[...] = (softmax if self.op.name == "Softmax" else logarithm).reshape(y.shape)
