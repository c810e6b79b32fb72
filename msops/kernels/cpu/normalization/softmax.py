"""Softmax and LogSoftmax in C++."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import FLOATS
from msops.common.spec import Specs
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.registry import register_default_kernel
from msops.kernels.strides import around_axis


@dataclass(frozen=True)
class Params:
    outer: int
    length: int
    inner: int


@register_default_kernel("Softmax", "LogSoftmax", backend="cpu", dtypes=FLOATS)
class SoftmaxKernel(CpuKernel):
    file = "softmax.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        params = Params(*around_axis(inputs[0].shape, self.op.attrs["axis"]))
        entry = "softmax" if self.op.name == "Softmax" else "log_softmax"
        self.variant = f"{entry}_{'rows' if params.inner == 1 else 'columns'}"
        self.bind(entry, params)
