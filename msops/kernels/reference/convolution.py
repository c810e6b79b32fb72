"""Convolution by its definition: one matrix product for each cell of the filter.

Sums are kept in float64 and rounded once. Padding is skipped, never multiplied.
"""

from __future__ import annotations

import numpy as np

from msops.common.dtype import FLOATS
from msops.common.spec import Array, Arrays, Specs
from msops.infer.convolution import CONV, CONV_FILTER_GRAD, CONV_INPUT_GRAD, convolution_of
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_kernel


class _ConvolutionKernel(KernelMod):
    takes_strided_inputs = True

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        conv = convolution_of(self.op, inputs)
        self.groups = conv.groups
        self.channels_last = conv.window.channels_last
        self.taps = list(conv.window.taps())

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        total = np.zeros(outputs[0].shape, np.float64)
        with np.errstate(all="ignore"):
            self.accumulate(total, *(array.astype(np.float64) for array in inputs))
            outputs[0][...] = total

    def accumulate(self, total: Array, first: Array, second: Array, /, *extras: Array) -> None:
        raise NotImplementedError

    def to_last(self, images: Array) -> Array:
        """A view with the channels last."""
        return images if self.channels_last else np.moveaxis(images, 1, -1)

    def as_matrices(self, images: Array) -> Array:
        """The images as (groups, pixels, channels of a group)."""
        images = self.to_last(images)
        return images.reshape(-1, self.groups, images.shape[-1] // self.groups).swapaxes(0, 1)

    def add_matrices(self, images: Array, matrices: Array) -> None:
        images = self.to_last(images)
        images += matrices.swapaxes(0, 1).reshape(images.shape)

    def filter_cell(self, weight: Array, position: tuple[int, ...]) -> Array:
        """A view of one cell of the filters as (groups, outputs of a group, inputs of a group)."""
        cell = self.to_last(weight)[(slice(None), *position)]
        return cell.reshape(self.groups, -1, cell.shape[-1])


@register_kernel(*CONV, backend="reference", dtypes=FLOATS)
class ConvKernel(_ConvolutionKernel):
    def accumulate(self, y: Array, x: Array, weight: Array, /, *extras: Array) -> None:
        for position, source, target in self.taps:
            cell = self.filter_cell(weight, position)
            self.add_matrices(y[target], self.as_matrices(x[source]) @ cell.swapaxes(1, 2))
        epilogue = self.op.attrs["epilogue"]
        if "bias" in epilogue:
            self.to_last(y)[...] += extras[0]
        if "residual" in epilogue:
            y += extras[-1]
        if "relu" in epilogue:
            np.maximum(y, 0, out=y)  # Keeps NaN, unlike fmax.


@register_kernel(*CONV_INPUT_GRAD, backend="reference", dtypes=FLOATS)
class ConvInputGradKernel(_ConvolutionKernel):
    def accumulate(self, dx: Array, dy: Array, weight: Array, /, *extras: Array) -> None:
        for position, source, target in self.taps:
            cell = self.filter_cell(weight, position)
            self.add_matrices(dx[source], self.as_matrices(dy[target]) @ cell)


@register_kernel(*CONV_FILTER_GRAD, backend="reference", dtypes=FLOATS)
class ConvFilterGradKernel(_ConvolutionKernel):
    def accumulate(self, dweight: Array, dy: Array, x: Array, /, *extras: Array) -> None:
        for position, source, target in self.taps:
            products = self.as_matrices(dy[target]).swapaxes(1, 2) @ self.as_matrices(x[source])
            self.filter_cell(dweight, position)[...] = products
