"""Activations."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import FLOATS, REALS
from msops.common.spec import Array, Arrays
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.reference.reduction import blocked_sum, widened
from msops.kernels.registry import register_kernel


def softmax_and_log(x: Array, axis: int) -> tuple[Array, Array]:
    """Softmax and its logarithm, in float32 at least."""
    x = widened(x)
    shifted = x - x.max(axis=axis, keepdims=True)  # So that no power overflows.
    powers = np.exp(shifted)
    total = blocked_sum(powers, (axis,), powers.dtype)
    return powers / total, shifted - np.log(total)


@register_kernel("ReLU", backend="reference", dtypes=REALS)
class ReluKernel(KernelMod):
    takes_strided_inputs = True

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (x,), (y,) = inputs, outputs
        np.maximum(x, x.dtype.type(0), out=y)


@register_kernel("ReluGrad", backend="reference", dtypes=REALS)
class ReluGradKernel(KernelMod):
    takes_strided_inputs = True

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        dy, y = inputs
        zero = y.dtype.type(0)
        outputs[0][...] = np.where(y > zero, dy, zero)


@register_kernel("Sigmoid", backend="reference", dtypes=FLOATS)
class SigmoidKernel(KernelMod):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        x = widened(inputs[0])
        small = np.exp(-np.absolute(x))  # At most 1, so it cannot overflow.
        outputs[0][...] = np.where(x < 0, small, 1) / (1 + small)


@register_kernel("Softmax", "LogSoftmax", backend="reference", dtypes=FLOATS)
class SoftmaxKernel(KernelMod):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (x,), (y,) = inputs, outputs
        softmax, logarithm = softmax_and_log(x.reshape(x.shape or 1), self.op.attrs["axis"])
        y[...] = (softmax if self.op.name == "Softmax" else logarithm).reshape(y.shape)
