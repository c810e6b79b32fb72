"""Fill and SliceGrad in C++."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import ALL_DTYPES
from msops.common.spec import Specs
from msops.infer.creation import scalar_array
from msops.infer.indexing import array_key
from msops.kernels.cpu.kernel import CpuKernel, Table
from msops.kernels.cpu.loops.axes import CShape, c_shape, table
from msops.kernels.registry import register_default_kernel
from msops.kernels.strides import viewed


@dataclass(frozen=True)
class Filled:
    size: int
    pattern: bytes


@dataclass(frozen=True)
class Placed:
    shape: CShape
    strides: Table
    offset: int
    item_size: int
    output_bytes: int


class _FillingKernel(CpuKernel):
    file = "fill.cpp"
    structs = (Filled, Placed)

    def init(self, inputs: Specs, outputs: Specs) -> None:
        """One library serves every dtype."""


@register_default_kernel("Fill", backend="cpu", dtypes=ALL_DTYPES)
class FillKernel(_FillingKernel):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (y,) = outputs
        element = scalar_array(self.op.attrs["value"], y.dtype).tobytes()
        self.bind("fill", Filled(y.nbytes, pattern=element * (16 // len(element))))


@register_default_kernel("SliceGrad", backend="cpu", dtypes=ALL_DTYPES)
class SliceGradKernel(_FillingKernel):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (dx,) = outputs
        shape, strides, offset = viewed(dx.shape, lambda whole: whole[array_key(self.op)])
        placed = Placed(c_shape(shape), table(strides), offset, dx.dtype.itemsize, dx.nbytes)
        self.bind("slice_grad", placed)
