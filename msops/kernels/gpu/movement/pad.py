"""Pad in CUDA."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from msops.common.dtype import ALL_DTYPES, int32, int64
from msops.common.spec import Array, Arrays, Specs, TensorSpec
from msops.infer.pad import pad_value
from msops.kernels.gpu.arguments import UNIT_SIZES, Divider, bytes_type, index_type
from msops.kernels.gpu.kernel import CudaKernel, Instantiation
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_kernel

_MOST_AXES = 40  # Each padded axis at least doubles the output, so no tensor has more.
_CONSTANTS = {"MOST_AXES": _MOST_AXES}


@dataclass(frozen=True)
class PadAxis:
    output: Divider
    before: int
    input: int


@dataclass(frozen=True)
class PadLayout:
    count: int
    rank: int
    axes: tuple[PadAxis, ...]


class _Axis(NamedTuple):
    before: int
    size: int
    after: int


def _byte_axes(x: TensorSpec, paddings: Sequence[tuple[int, int]]) -> list[_Axis]:
    """The fewest axes that describe the same copy, outermost first, the last counted in bytes."""
    axes = [_Axis(0, 1, 0)]
    for size, (before, after) in [*zip(x.shape, paddings, strict=True), (x.dtype.itemsize, (0, 0))]:
        if before or after:
            axes.append(_Axis(before, size, after))
        else:
            axes[-1] = _Axis(*(extent * size for extent in axes[-1]))
    return [axis for axis in axes[:-1] if axis != (0, 1, 0)] + axes[-1:]


@register_kernel("Pad", backend="cuda", dtypes=ALL_DTYPES)
class PadKernel(CudaKernel):
    file = "pad.cu"
    structs = (PadLayout,)
    defines = _CONSTANTS

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        for unit in UNIT_SIZES:
            wide = ("STG.E.128", "LDG.E.128") if unit == 16 else ("STG.E.128",)
            for index in (int32, int64):
                yield Instantiation("pad", (bytes_type(unit), index), tuned=True, instructions=wide)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x,), (y,) = inputs, outputs
        axes = _byte_axes(x, self.op.attrs["paddings"]) if x.size else [_Axis(y.nbytes, 0, 0)]
        unit = math.gcd(16, *axes[-1])
        axes[-1] = _Axis(*(extent // unit for extent in axes[-1]))
        index = index_type(y.nbytes // unit)
        rows = tuple(PadAxis(Divider.of(sum(a), index), a.before, a.size) for a in axes[::-1])
        unused = rows[:1] * (_MOST_AXES - len(rows))
        self.layout = PadLayout(count=y.nbytes // unit, rank=len(rows), axes=rows + unused)
        self.border = np.tile(pad_value(self.op, y.dtype), unit // y.dtype.itemsize).tobytes()
        self.pad = self.plan("pad", bytes_type(unit), index, grid=self.grid_for(-(-y.nbytes // 16)))

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.pad(inputs[0], outputs[0], self.border, self.layout)
