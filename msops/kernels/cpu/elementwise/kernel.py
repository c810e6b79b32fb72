"""Broadcast arithmetic, BiasAdd and ReLU in C++."""

from __future__ import annotations

from msops.common.dtype import FLOATS
from msops.common.spec import Specs
from msops.infer.linear import channel_axis
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.cpu.loops.axes import broadcast_plan
from msops.kernels.registry import register_kernel

_BINARY = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "RealDiv": "divide"}


@register_kernel(*_BINARY, backend="cpu", dtypes=FLOATS)
class BinaryKernel(CpuKernel):
    file = "elementwise.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        x, y = inputs
        self.bind(_BINARY[self.op.name], broadcast_plan(outputs[0].shape, x.shape, y.shape))


@register_kernel("BiasAdd", backend="cpu", dtypes=FLOATS)
class BiasAddKernel(CpuKernel):
    file = "elementwise.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        x, bias = inputs
        after = x.ndim - 1 - channel_axis(self.op, x.ndim)
        self.bind("add", broadcast_plan(x.shape, x.shape, bias.shape + (1,) * after))


@register_kernel("ReLU", "ReluGrad", backend="cpu", dtypes=FLOATS)
class ReLUKernel(CpuKernel):
    file = "elementwise.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.bind("relu" if self.op.name == "ReLU" else "relu_grad", outputs[0].size)
