"""Gather, GatherD and their gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from msops.common.dtype import ALL_DTYPES, COMPLEXES, FLOATS
from msops.common.spec import Array, Arrays, OpSpec, Shape, Specs
from msops.infer.elementwise import NUMBERS
from msops.infer.gather import fail_index, gather_extents
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_kernel


def _checked(op: OpSpec, indices: Array, size: int) -> Array:
    """The indices, once all are known to be in range. NumPy wraps the negative ones."""
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        fail_index(op, int(indices[outside][0]), size)
    return indices


class _Picker(KernelMod):
    """Both directions share one key: the forward reads `x[key]`, and the gradient adds there."""

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        shape = self.op.attrs.get("input_shape", inputs[0].shape)
        self.source_shape: Shape = shape
        self.picked_shape: Shape = inputs[1].shape
        self.index_shape: Shape = inputs[1].shape
        if "axis" in self.op.attrs:
            batch, outer, size, picks, inner = gather_extents(self.op, shape, inputs[1].shape)
            self.source_shape = (batch, outer, size, inner)
            self.picked_shape = (batch, outer, picks, inner)
            self.axis, self.index_shape = 2, (batch, 1, picks)
        else:
            self.axis = self.op.attrs["dim"]

    def key(self, indices: Array) -> tuple[Any, ...]:
        key = list(np.indices(self.picked_shape[: len(self.index_shape)], sparse=True))
        checked = _checked(self.op, indices.reshape(-1), self.source_shape[self.axis])
        key[self.axis] = checked.reshape(self.index_shape)
        return tuple(key)


@register_kernel("Gather", "GatherD", backend="reference", dtypes=ALL_DTYPES)
class GatherKernel(_Picker):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (x, indices), (y,) = inputs, outputs
        y[...] = x.reshape(self.source_shape)[self.key(indices)].reshape(y.shape)


@register_kernel("GatherGrad", "GatherDGradV2", backend="reference", dtypes=NUMBERS)
class GatherGradKernel(_Picker):
    def init(self, inputs: Specs, outputs: Specs) -> None:
        # One index may repeat any number of times, and those terms are added one by one.
        dtype = outputs[0].dtype
        self.wide = "float64" if dtype in FLOATS else "complex128" if dtype in COMPLEXES else None

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (dy, indices), (dx,) = inputs, outputs
        total = np.zeros(self.source_shape, self.wide or dx.dtype)
        np.add.at(total, self.key(indices), dy.reshape(self.picked_shape).astype(total.dtype))
        dx[...] = total.reshape(dx.shape)
