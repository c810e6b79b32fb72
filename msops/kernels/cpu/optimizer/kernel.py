"""Optimizer updates in C++: one pass over the weight and its state."""

from __future__ import annotations

from msops.common.dtype import FLOATS
from msops.common.spec import Specs
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.registry import register_kernel

_ENTRIES = {"SGDUpdate": "sgd", "MomentumUpdate": "momentum", "AdamUpdate": "adam"}
_NUMBERS = ("gradient_scale", "weight_decay", "dampening", "beta1", "beta2", "epsilon")


@register_kernel(*_ENTRIES, backend="cpu", dtypes=FLOATS)
class UpdateKernel(CpuKernel):
    file = "optimizer.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        attrs = self.op.attrs
        numbers = [float(attrs.get(name, 0)) for name in _NUMBERS]
        self.bind(_ENTRIES[self.op.name], (inputs[0].size, numbers, bool(attrs.get("nesterov"))))
