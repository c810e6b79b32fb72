"""The operators behind `x[key]` and `x[key] = value`."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import ALL_DTYPES, int64
from msops.common.spec import Array, Arrays, Specs
from msops.infer.indexing import array_key, fail_position
from msops.kernels.kernel_mod import ArrayKernel, ViewKernel
from msops.kernels.registry import register_kernel


@register_kernel("Slice", backend="reference", dtypes=ALL_DTYPES)
class SliceKernel(ViewKernel):
    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.key = array_key(self.op)

    def view(self, x: Array) -> Array:
        return x[self.key]


@register_kernel("SliceGrad", backend="reference", dtypes=ALL_DTYPES)
class SliceGradKernel(ArrayKernel):
    takes_strided_inputs = True

    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.key = array_key(self.op)

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (dy,), (dx,) = inputs, outputs
        dx.fill(0)
        dx[self.key] = dy


@register_kernel("RavelIndex", backend="reference", dtypes={int64})
class RavelIndexKernel(ArrayKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (positions,) = outputs
        positions.fill(0)
        for index, size in zip(inputs, self.op.attrs["shape"], strict=True):
            outside = (index < -size) | (index >= size)
            if outside.any():
                fail_position(self.op, int(index[outside][0]), size)
            positions *= size
            positions += index.astype(np.int64) % size


@register_kernel("ScatterSources", backend="reference", dtypes={int64})
class ScatterSourcesKernel(ArrayKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        positions, (sources,) = inputs[0].reshape(-1), outputs
        sources[...] = np.arange(sources.size, like=sources)
        np.maximum.at(sources, positions, sources.size + np.arange(positions.size, like=sources))
