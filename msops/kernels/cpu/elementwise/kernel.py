"""The kernel of every elementwise operator, alone or fused, in generated C++."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from msops.common.spec import Specs
from msops.kernels.build.structs import Table
from msops.kernels.cpu.elementwise.library import compiled
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.generated import GeneratedKernel, merged_axes, register_generated

_CHUNK_BYTES = 64 << 10  # Of the largest operands, together.
_LEAST_CHUNK = 4096  # Elements.


@dataclass(frozen=True)
class Broadcast:
    function: int
    inputs: int
    operands: int
    rank: int
    size: int
    sizes: Table
    byte_strides: Table
    grain: int


class ElementwiseKernel(GeneratedKernel, CpuKernel):
    file = "broadcast.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        operands, size = (*self.operands(inputs), *outputs), outputs[0].size
        sizes, strides = merged_axes(outputs[0].shape, [x.shape for x in operands], least_rank=2)
        item_sizes = np.array([[x.dtype.itemsize] for x in operands], np.int64)
        moved = sum(x.dtype.itemsize for x in operands if x.size == size)
        # A power of two, so that chunks end on whole vectors.
        grain = max(1 << int(math.log2(_CHUNK_BYTES // moved)), _LEAST_CHUNK)
        function = compiled(self.chain)
        params = Broadcast(
            function=function.address,
            inputs=len(inputs),
            operands=len(operands),
            rank=len(sizes),
            size=size,
            sizes=np.array(sizes, np.int64),
            byte_strides=np.array(strides, np.int64) * item_sizes,
            grain=grain,
        )
        self.bind("elementwise", params)
        self.source = function.source


register_generated(ElementwiseKernel, "cpu")
