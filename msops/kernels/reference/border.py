"""The padding that copies the input's own cells, one axis at a time, and its gradient."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import ALL_DTYPES, COMPLEXES, FLOATS
from msops.common.spec import Array, Arrays, OpSpec, Shape, Specs
from msops.infer.border import BORDER, BORDER_GRAD, border_axis, mode_of
from msops.infer.elementwise import NUMBERS
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_kernel


def _sources(op: OpSpec, input_shape: Shape) -> dict[int, Array]:
    """For each padded axis, the input cell that each output cell copies."""
    sources = {}
    for axis, (size, widths) in enumerate(zip(input_shape, op.attrs["paddings"], strict=True)):
        if any(widths):
            segments = border_axis(mode_of(op), size, *widths).segments
            cells = [s.origin + s.slope * np.arange(s.begin, s.end) for s in segments]
            sources[axis] = np.concatenate(cells)
    return sources


@register_kernel(*BORDER, backend="reference", dtypes=ALL_DTYPES)
class BorderKernel(KernelMod):
    takes_strided_inputs = True

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.sources = _sources(self.op, inputs[0].shape)

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (x,), (y,) = inputs, outputs
        for axis, cells in self.sources.items():
            x = x.take(cells, axis)
        y[...] = x


@register_kernel(*BORDER_GRAD, backend="reference", dtypes=NUMBERS)
class BorderGradKernel(KernelMod):
    takes_strided_inputs = True

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        dtype = outputs[0].dtype
        self.wide = "float64" if dtype in FLOATS else "complex128" if dtype in COMPLEXES else None
        self.sources = _sources(self.op, outputs[0].shape)

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (dy,), (dx,) = inputs, outputs
        dy = dy.astype(self.wide or dx.dtype)
        for axis, cells in self.sources.items():
            total = np.zeros((*dy.shape[:axis], dx.shape[axis], *dy.shape[axis + 1 :]), dy.dtype)
            np.add.at(np.moveaxis(total, axis, 0), cells, np.moveaxis(dy, axis, 0))
            dy = total
        dx[...] = dy
