"""Pad in C++. One library serves every dtype."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import ALL_DTYPES
from msops.common.spec import Specs
from msops.infer.pad import pad_value
from msops.kernels.cpu.kernel import CpuKernel, Table
from msops.kernels.cpu.loops.axes import CShape, c_shape, dense_strides, table
from msops.kernels.registry import register_kernel


@dataclass(frozen=True)
class Params:
    output: CShape
    before: Table
    sizes: Table
    strides: Table
    item_size: int
    value: bytes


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
        params = Params(
            output=c_shape(padded),
            before=table(starts),
            sizes=table(sizes),
            strides=table(dense_strides(sizes)),
            item_size=len(self.value),
            value=self.value.ljust(16, b"\0"),
        )
        self.bind("pad", params)
