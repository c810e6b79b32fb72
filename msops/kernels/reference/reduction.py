"""Reductions. Inputs arrive C-contiguous, so the order of a sum depends on its shape alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from msops.common.dtype import (
    ALL_DTYPES,
    HALVES,
    INDICES,
    INTEGERS,
    accumulator,
    as_dtype,
    int64,
    uint64,
)
from msops.common.spec import Array, Arrays, Specs
from msops.infer.elementwise import NUMBERS, ORDERED
from msops.infer.elementwise.promotion import divide_toward_zero
from msops.infer.reduction import reduced_axes
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.registry import register_kernel

_BLOCK = 32


def widened(x: Array) -> Array:
    """`x` in float32 if it is of a half type, and otherwise `x` itself."""
    return x.astype(np.float32) if as_dtype(x.dtype) in HALVES else x


def blocked_sum(x: Array, axes: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Sums a C-contiguous array over rising `axes`, which it keeps with size 1.

    NumPy sums pairwise only along the last axis. Along any other, this adds blocks of rows.
    """
    shape = list(x.shape)
    for axis in axes:
        outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        x = x.reshape(outer, length, inner)
        if inner == 1:
            x = x.astype(dtype, copy=False)  # A cast inside the sum would cut it into pieces.
        while inner > 1 and length > 2 * _BLOCK:
            length, whole = length // _BLOCK, length - length % _BLOCK
            blocks = x[:, :whole].reshape(outer, _BLOCK, length, inner).sum(axis=1, dtype=dtype)
            blocks[:, 0] += x[:, whole:].sum(axis=1, dtype=dtype)
            x = blocks
        x = x.sum(axis=1, dtype=dtype)
        shape[axis] = 1
    return x.reshape(shape)


class _Reduction(ArrayKernel):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.axes = reduced_axes(self.op, inputs[0].shape)
        self.count = math.prod(inputs[0].shape[axis] for axis in self.axes)


@register_kernel("ReduceSum", "SumToShape", backend="reference", dtypes=ALL_DTYPES)
class SumKernel(_Reduction):
    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.wide = accumulator(inputs[0].dtype).numpy

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (x,), (y,) = inputs, outputs
        y[...] = blocked_sum(x, self.axes, self.wide).reshape(y.shape)


@register_kernel("ReduceMean", backend="reference", dtypes=NUMBERS)
class MeanKernel(_Reduction):
    def init(self, inputs: Specs, outputs: Specs) -> None:
        dtype = inputs[0].dtype
        self.is_integer = dtype in INTEGERS
        self.wide = (int64 if self.is_integer and dtype is not uint64 else accumulator(dtype)).numpy

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (x,), (y,) = inputs, outputs
        total = blocked_sum(x, self.axes, self.wide).reshape(y.shape).astype(self.wide)
        divide = divide_toward_zero if self.is_integer else np.true_divide
        y[...] = divide(total, self.wide.type(self.count))


@register_kernel("ReduceMax", "ReduceMin", backend="reference", dtypes=ORDERED)
class ExtremeKernel(_Reduction):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        x, (y,) = widened(inputs[0]), outputs
        extreme = x.max if self.op.name == "ReduceMax" else x.min
        y[...] = extreme(axis=self.axes, keepdims=self.op.attrs["keep_dims"])


@register_kernel("Argmax", backend="reference", dtypes=INDICES)
class ArgmaxKernel(ArrayKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        outputs[0][...] = widened(inputs[0]).argmax(axis=self.op.attrs["axis"])
