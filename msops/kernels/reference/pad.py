"""Pad."""

from __future__ import annotations

from msops.common.dtype import ALL_DTYPES
from msops.common.spec import Array, Arrays, Specs
from msops.infer.pad import pad_value
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_kernel


@register_kernel("Pad", backend="reference", dtypes=ALL_DTYPES)
class PadKernel(KernelMod):
    takes_strided_inputs = True

    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.value = pad_value(self.op, outputs[0].dtype)[()]

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        axes = zip(self.op.attrs["paddings"], inputs[0].shape, strict=True)
        self.interior = tuple(slice(before, before + size) for (before, _), size in axes)

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (x,), (y,) = inputs, outputs
        y.fill(self.value)
        y[self.interior] = x
