"""Concat in CUDA."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from msops.common.dtype import ALL_DTYPES, int32, int64
from msops.common.spec import Array, Arrays, Specs
from msops.kernels.gpu.arguments import UNIT_SIZES, Divider, bytes_type, index_type
from msops.kernels.gpu.kernel import CudaKernel, Instantiation, Launch
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_default_kernel
from msops.kernels.strides import around_axis

_INPUTS_AT_ONCE = 8
_CONSTANTS = {"INPUTS_AT_ONCE": _INPUTS_AT_ONCE}


@dataclass(frozen=True)
class Bands:
    width: Divider
    count: int
    first_column: int
    columns: int
    starts: tuple[int, ...]


@register_default_kernel("Concat", backend="cuda", dtypes=ALL_DTYPES)
class ConcatKernel(CudaKernel):
    file = "concat.cu"
    structs = (Bands,)
    defines = _CONSTANTS

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        for unit, index in itertools.product(UNIT_SIZES, (int32, int64)):
            wide = ("STG.E.128",) if unit == 16 else ()
            yield Instantiation("concat", (bytes_type(unit), index), tuned=True, instructions=wide)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (y,) = outputs
        rows = around_axis(y.shape, self.op.attrs["axis"])[0]
        unit = math.gcd(16, *(x.nbytes // rows for x in inputs))
        index, columns = index_type(y.nbytes // unit), y.nbytes // (rows * unit)
        filled = [number for number, x in enumerate(inputs) if x.size]
        self.steps: list[tuple[Launch, list[int], Bands]] = []
        first_column = 0
        for first in range(0, len(filled), _INPUTS_AT_ONCE):
            numbers = filled[first : first + _INPUTS_AT_ONCE]
            widths = [inputs[number].nbytes // (rows * unit) for number in numbers]
            unused, width = _INPUTS_AT_ONCE - len(numbers), sum(widths)
            starts = tuple(itertools.accumulate([0, *widths, *[0] * unused]))
            bands = Bands(Divider.of(width, index), rows * width, first_column, columns, starts)
            launch = self.plan("concat", bytes_type(unit), index, grid=self.grid_for(bands.count))
            self.steps.append((launch, numbers + numbers[:1] * unused, bands))
            first_column += width

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        for launch, numbers, bands in self.steps:
            launch(*[inputs[number] for number in numbers], outputs[0], bands)
