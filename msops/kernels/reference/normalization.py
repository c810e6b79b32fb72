"""The native normalizations, in float64."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import FLOATS
from msops.common.spec import Array, Arrays, Specs
from msops.infer.normalization import (
    FORWARD,
    GRADIENTS,
    WITHIN_CHANNEL,
    WITHIN_SET,
    kind_of,
    sets_of,
)
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.registry import register_kernel


class _NormalizationKernel(ArrayKernel):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.sets = sets_of(self.op, inputs[0].shape)
        self.is_centred = kind_of(self.op) != "rms"

    def elements(self, x: Array) -> Array:
        return x.astype(np.float64).reshape(self.sets)

    def per_channel(self, vector: Array) -> Array:
        return vector.astype(np.float64).reshape(self.sets.groups, self.sets.group_size, 1)

    def per_set(self, statistic: Array) -> Array:
        return statistic.astype(np.float64).reshape(self.sets.samples, 1, self.sets.groups, 1, 1)

    def average(self, values: Array) -> Array:
        return values.sum(axis=WITHIN_SET, keepdims=True) / max(self.sets.set_size, 1)

    def centre_of(self, values: Array) -> Array:
        average = self.average(values)
        return average if self.is_centred else np.zeros_like(average)

    def deviation(self, variance: Array) -> Array:
        return np.sqrt(variance + self.op.attrs["epsilon"])


def _write(outputs: Arrays, results: Arrays) -> None:
    for output, result in zip(outputs, results, strict=False):
        output[...] = result.reshape(output.shape)


@register_kernel(*FORWARD, backend="reference", dtypes=FLOATS)
class NormalizeKernel(_NormalizationKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        x = self.elements(inputs[0])
        stored = [self.per_set(statistic) for statistic in inputs[3:]]
        if self.op.name == "BatchNormInfer":
            mean, variance = stored
        else:
            mean = self.centre_of(x)
            variance = self.average(np.square(x - mean))
        y = (x - mean) / self.deviation(variance) * self.per_channel(inputs[1])
        if self.is_centred:
            y += self.per_channel(inputs[2])
        results = [y, mean, variance]
        if self.op.name == "BatchNormTrain":
            count, share = self.sets.set_size, self.op.attrs["momentum"]
            pairs = zip(stored, (mean, variance * count / max(count - 1, 1)), strict=True)
            results += [(1 - share) * old + share * seen for old, seen in pairs]
        _write(outputs, results)


@register_kernel(*GRADIENTS, backend="reference", dtypes=FLOATS)
class NormalizeGradKernel(_NormalizationKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        dy, x = map(self.elements, inputs[:2])
        mean, variance = map(self.per_set, inputs[3:])
        are_constants = self.op.name == "BatchNormInferGrad"
        left = np.zeros_like(mean) if are_constants else self.centre_of(x - mean)
        is_rounding = np.abs(left) <= np.abs(mean) * float(np.finfo(inputs[3].dtype).eps)
        xhat = (x - mean - np.where(is_rounding, left, 0)) / self.deviation(variance)
        dx = dy * self.per_channel(inputs[2])
        if not are_constants:
            dx = dx - self.centre_of(dx) - xhat * self.average(dx * xhat)
        sums = [terms.sum(axis=WITHIN_CHANNEL) for terms in (dy * xhat, dy)]
        _write(outputs, [dx / self.deviation(variance), *sums])
