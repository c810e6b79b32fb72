"""Operators that rearrange elements. Most are views."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import ALL_DTYPES, int64
from msops.common.spec import Array, Arrays, Specs
from msops.kernels.kernel_mod import ArrayKernel, ViewKernel
from msops.kernels.registry import register_kernel


@register_kernel("Reshape", backend="reference", dtypes=ALL_DTYPES)
class ReshapeKernel(ViewKernel):
    keeps_order = True

    def view(self, x: Array) -> Array:
        return x.reshape(self.op.attrs["shape"])


@register_kernel("Transpose", backend="reference", dtypes=ALL_DTYPES)
class TransposeKernel(ViewKernel):
    def view(self, x: Array) -> Array:
        return x.transpose(self.op.attrs["perm"])


@register_kernel("BroadcastTo", backend="reference", dtypes=ALL_DTYPES)
class BroadcastToKernel(ViewKernel):
    def view(self, x: Array) -> Array:
        return np.broadcast_to(x, self.op.attrs["shape"])


@register_kernel("Concat", backend="reference", dtypes=ALL_DTYPES)
class ConcatKernel(ArrayKernel):
    takes_strided_inputs = True

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        np.concatenate(inputs, axis=self.op.attrs["axis"], out=outputs[0])


@register_kernel("TensorShape", backend="reference", dtypes={int64})
class TensorShapeKernel(ArrayKernel):
    takes_strided_inputs = True

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.sizes = inputs[0].shape

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        for axis, size in enumerate(self.sizes):
            outputs[0][axis] = size
