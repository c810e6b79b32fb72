"""Batch normalization. It uses only NumPy functions that also accept CuPy arrays."""

from __future__ import annotations

import math

import numpy as np

from msops.common.dtype import FLOATS, accumulator
from msops.common.spec import Array, Arrays, Specs
from msops.infer.normalization import batch_axes
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.registry import register_kernel


class _BatchNormKernel(ArrayKernel):
    takes_strided_inputs = False  # The order of a sum must not depend on strides.

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        shape, dtype, _ = outputs[0]
        self.work = accumulator(dtype).numpy
        self.axes = batch_axes(self.op, len(shape))
        self.count = math.prod(shape[axis] for axis in self.axes)
        self.channel_shape = tuple(1 if a in self.axes else size for a, size in enumerate(shape))

    def spread(self, vector: Array) -> Array:
        """One value for each channel, ready to meet `x`."""
        return vector.astype(self.work).reshape(self.channel_shape)

    def total(self, values: Array) -> Array:
        # NumPy adds along an outer axis one row at a time, which float32 cannot afford.
        return values.sum(axis=self.axes, dtype=np.float64)

    def centre(self, x: Array, mean: Array) -> Array:
        return x.astype(self.work, copy=False) - self.spread(mean)

    def inverse_deviation(self, variance: Array) -> Array:
        return 1 / np.sqrt(variance.astype(np.float64) + self.op.attrs["epsilon"])

    def scale_and_shift(self, centred: Array, scale: Array, bias: Array, variance: Array) -> Array:
        centred *= self.spread(scale.astype(np.float64) * self.inverse_deviation(variance))
        centred += self.spread(bias)
        return centred


@register_kernel("BatchNormInfer", backend="reference", dtypes=FLOATS)
class BatchNormInferKernel(_BatchNormKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        x, scale, bias, mean, variance = inputs
        outputs[0][...] = self.scale_and_shift(self.centre(x, mean), scale, bias, variance)


@register_kernel("BatchNormTrain", backend="reference", dtypes=FLOATS)
class BatchNormTrainKernel(_BatchNormKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        x, scale, bias, moving_mean, moving_variance = inputs
        y, mean, variance, new_mean, new_variance = outputs
        mean[...] = self.total(x.astype(self.work, copy=False)) / self.count
        centred = self.centre(x, mean)
        variance[...] = self.total(centred * centred) / self.count
        y[...] = self.scale_and_shift(centred, scale, bias, variance)

        momentum = self.op.attrs["momentum"]
        unbiased = variance * (self.count / max(self.count - 1, 1))
        new_mean[...] = (1 - momentum) * moving_mean.astype(self.work) + momentum * mean
        new_variance[...] = (1 - momentum) * moving_variance.astype(self.work) + momentum * unbiased


@register_kernel("BatchNormTrainGrad", backend="reference", dtypes=FLOATS)
class BatchNormTrainGradKernel(_BatchNormKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        dy, x, scale, mean, variance = inputs
        dy = dy.astype(self.work, copy=False)
        inverse = self.inverse_deviation(variance)
        xhat = self.centre(x, mean) * self.spread(inverse)
        dscale, dbias = self.total(dy * xhat), self.total(dy)
        dx = dy - self.spread(dbias / self.count) - xhat * self.spread(dscale / self.count)
        outputs[0][...] = dx * self.spread(scale.astype(np.float64) * inverse)
        outputs[1][...], outputs[2][...] = dscale, dbias
