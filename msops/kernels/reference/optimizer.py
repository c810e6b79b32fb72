"""Optimizer updates. They use only NumPy functions that also accept CuPy arrays."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import FLOATS, accumulator
from msops.common.spec import Array, Arrays, Specs
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.registry import register_kernel


class _UpdateKernel(ArrayKernel):
    takes_strided_inputs = True

    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.work = accumulator(inputs[0].dtype).numpy

    def scalar(self, value: Array) -> Array:
        """An array of rank 0, so that a value on a GPU stays there."""
        return value.reshape(()).astype(self.work, copy=False)

    def start(self, weight: Array, gradient: Array) -> tuple[Array, Array]:
        """The weight and its scaled, decayed gradient, in the accumulator type."""
        scale, decay = self.op.attrs["gradient_scale"], self.op.attrs["weight_decay"]
        weight, g = weight.astype(self.work, copy=False), gradient.astype(self.work, copy=False)
        if scale != 1:
            g = g * scale
        return weight, g + weight * decay if decay else g


@register_kernel("SGDUpdate", backend="reference", dtypes=FLOATS)
class SGDUpdateKernel(_UpdateKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        weight, gradient, lr = inputs
        weight, g = self.start(weight, gradient)
        outputs[0][...] = weight - self.scalar(lr) * g


@register_kernel("MomentumUpdate", backend="reference", dtypes=FLOATS)
class MomentumUpdateKernel(_UpdateKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        weight, gradient, velocity, lr, momentum, step = inputs
        weight, g = self.start(weight, gradient)
        momentum, dampening = self.scalar(momentum), self.op.attrs["dampening"]
        push = g * self.scalar(1 - dampening * (step != 0)) if dampening else g
        velocity = momentum * velocity + push
        direction = g + momentum * velocity if self.op.attrs["nesterov"] else velocity
        outputs[0][...], outputs[1][...] = weight - self.scalar(lr) * direction, velocity


@register_kernel("AdamUpdate", backend="reference", dtypes=FLOATS)
class AdamUpdateKernel(_UpdateKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        weight, gradient, mean, square, lr, step = inputs
        attrs = self.op.attrs
        beta1, beta2 = attrs["beta1"], attrs["beta2"]
        weight, g = self.start(weight, gradient)
        mean = beta1 * mean + (1 - beta1) * g
        square = beta2 * square + (1 - beta2) * g * g
        t = step.reshape(1).astype(np.float64) + 1
        rate = self.scalar(lr.reshape(1) * np.sqrt(1 - beta2**t) / (1 - beta1**t))
        direction = beta1 * mean + (1 - beta1) * g if attrs["nesterov"] else mean
        outputs[0][...] = weight - rate * direction / (np.sqrt(square) + attrs["epsilon"])
        outputs[1][...], outputs[2][...] = mean, square
