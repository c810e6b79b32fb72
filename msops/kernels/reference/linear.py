"""Matrix products and bias."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import accumulator
from msops.common.spec import Array, Arrays, Specs
from msops.infer.elementwise import NUMBERS
from msops.infer.linear import channel_axis
from msops.kernels.kernel_mod import ArrayKernel
from msops.kernels.reference.reduction import blocked_sum, widened
from msops.kernels.registry import register_kernel


@register_kernel("MatMul", "BatchMatMul", backend="reference", dtypes=NUMBERS)
class MatMulKernel(ArrayKernel):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (a, b), (y,) = map(widened, inputs), outputs
        if self.op.attrs["transpose_a"]:
            a = a.swapaxes(-1, -2)
        if self.op.attrs["transpose_b"]:
            b = b.swapaxes(-1, -2)
        if y.dtype == a.dtype:
            np.matmul(a, b, out=y)
        else:
            y[...] = np.matmul(a, b)


@register_kernel("BiasAdd", backend="reference", dtypes=NUMBERS)
class BiasAddKernel(ArrayKernel):
    takes_strided_inputs = True

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        rank = inputs[0].ndim
        self.bias_shape = inputs[1].shape + (1,) * (rank - 1 - channel_axis(self.op, rank))

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        x, bias = inputs
        np.add(x, bias.reshape(self.bias_shape), out=outputs[0])


@register_kernel("BiasAddGrad", backend="reference", dtypes=NUMBERS)
class BiasAddGradKernel(ArrayKernel):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        rank = inputs[0].ndim
        self.axes = [axis for axis in range(rank) if axis != channel_axis(self.op, rank)]
        self.wide = accumulator(inputs[0].dtype).numpy

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        outputs[0][...] = blocked_sum(inputs[0], self.axes, self.wide).reshape(-1)
