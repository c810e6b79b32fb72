"""The padding that copies the input's own cells, and its gradient, in CUDA."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from msops.common.dtype import ALL_DTYPES, FLOATS, DType, accumulator, float64, int32, int64
from msops.common.spec import Array, Arrays, OpSpec, Specs
from msops.infer.border import BORDER, BORDER_GRAD, MOST_AXES, Border, Segment, border_of, fits
from msops.kernels.gpu.arguments import UNIT_SIZES, Divider, bytes_type, index_type
from msops.kernels.gpu.kernel import CudaKernel, Instantiation, Launch
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_kernel

_CONSTANTS = {"MOST_AXES": MOST_AXES}


@dataclass(frozen=True)
class BorderAxis:
    written: Divider
    read: int
    head: Segment
    body: Segment
    tail: Segment


@dataclass(frozen=True)
class BorderLayout:
    count: int
    rank: int
    inner: Divider
    axes: tuple[BorderAxis, ...]


def _layout(border: Border, inner: int, *, is_forward: bool) -> tuple[BorderLayout, DType]:
    """For cells of `inner` units, with the type of its indices."""
    sizes = [(a.output, a.input) if is_forward else (a.input, a.output) for a in border.axes]
    written, read = (inner * math.prod(side) for side in zip(*sizes, strict=True))
    origins = [abs(segment.origin) for axis in border.axes for segment in axis.segments]
    index = index_type(max(written, read, *map(max, sizes)) + max(origins))
    axes = tuple(
        BorderAxis(Divider.of(max(own, 1), index), other, *axis.segments)
        for axis, (own, other) in zip(border.axes, sizes, strict=True)
    )[::-1]
    unused = axes[:1] * (MOST_AXES - len(axes))
    return BorderLayout(written, len(axes), Divider.of(max(inner, 1), index), axes + unused), index


class _Kernel(CudaKernel):
    file = "border.cu"
    structs = (BorderLayout,)
    defines = _CONSTANTS

    layout: BorderLayout
    run: Launch

    @classmethod
    def accepts(cls, op: OpSpec, inputs: Specs) -> bool:
        return fits(op)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.run(inputs[0], outputs[0], self.layout)


@register_kernel(*BORDER, backend="cuda", dtypes=ALL_DTYPES)
class BorderKernel(_Kernel):
    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        for unit in UNIT_SIZES:
            for index in (int32, int64):
                template = bytes_type(unit), index
                yield Instantiation("pad_border", template, tuned=True, instructions=("STG.E.128",))

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x,), (y,) = inputs, outputs
        border = border_of(self.op, x.shape)
        cell = border.inner * x.dtype.itemsize
        unit = math.gcd(16, cell)
        self.layout, index = _layout(border, cell // unit, is_forward=True)
        grid = self.grid_for(-(-y.nbytes // 16))
        self.run = self.plan("pad_border", bytes_type(unit), index, grid=grid)


@register_kernel(*BORDER_GRAD, backend="cuda", dtypes=FLOATS)
class BorderGradKernel(_Kernel):
    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        for dtype in FLOATS:
            own = accumulator(dtype)
            for total, width in {(own, 16 // dtype.itemsize), (own, 1), (float64, 1)}:
                for index in (int32, int64):
                    yield Instantiation("pad_border_grad", (dtype, total, width, index), tuned=True)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (dx,) = outputs
        border, width = border_of(self.op, dx.shape), 16 // dx.dtype.itemsize
        total = border.sum_type(dx.dtype)
        if border.inner % width or total is not accumulator(dx.dtype):
            width = 1
        self.layout, index = _layout(border, border.inner // width, is_forward=False)
        grid = self.grid_for(self.layout.count)
        self.run = self.plan("pad_border_grad", dx.dtype, total, width, index, grid=grid)
