"""Optimizer updates in C++: one pass over the weight and its state."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import FLOATS
from msops.common.spec import Specs
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.registry import register_kernel

_ENTRIES = {"SGDUpdate": "sgd", "MomentumUpdate": "momentum", "AdamUpdate": "adam"}


@dataclass(frozen=True)
class Params:
    """The size, then the operator's attributes."""

    size: int
    gradient_scale: float
    weight_decay: float
    dampening: float = 0
    beta1: float = 0
    beta2: float = 0
    epsilon: float = 0
    nesterov: bool = False


@register_kernel(*_ENTRIES, backend="cpu", dtypes=FLOATS)
class UpdateKernel(CpuKernel):
    file = "optimizer.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.bind(_ENTRIES[self.op.name], Params(inputs[0].size, **self.op.attrs))
