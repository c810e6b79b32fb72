"""Pad in C++. One library serves every dtype."""

from __future__ import annotations

from msops.common.dtype import ALL_DTYPES
from msops.common.spec import Specs
from msops.infer.pad import pad_value
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.cpu.loops.axes import c_shape, dense_strides, table
from msops.kernels.registry import register_kernel


@register_kernel("Pad", backend="cpu", dtypes=ALL_DTYPES)
class PadKernel(CpuKernel):
    file = "pad.cpp"

    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.value = pad_value(self.op, outputs[0].dtype).tobytes()

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        # An axis without a border joins the one before it, which makes the runs longer.
        axes: list[tuple[int, ...]] = []
        for size, (before, after) in zip(inputs[0].shape, self.op.attrs["paddings"], strict=True):
            if axes and before == after == 0:
                axes.append(tuple(extent * size for extent in axes.pop()))
            else:
                axes.append((before, size, before + size + after))
        starts, sizes, padded = zip(*axes or [(0, 1, 1)], strict=True)
        source = (table(starts), table(sizes), table(dense_strides(sizes)))
        self.bind("pad", (c_shape(padded), source, len(self.value), self.value.ljust(16, b"\0")))
