"""Padding in every mode, and the gradient of those that copy cells, in C++."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import ALL_DTYPES, FLOATS
from msops.common.spec import OpSpec, Specs
from msops.infer.border import BORDER, BORDER_GRAD, MOST_AXES, Border, BorderAxis, border_of, fits
from msops.infer.pad import pad_value
from msops.kernels.cpu.kernel import CpuKernel, c_type
from msops.kernels.cpu.loops.axes import CShape, c_shape
from msops.kernels.registry import register_kernel

_TILE_BYTES = 64 << 10


@dataclass(frozen=True)
class Params:
    rows: CShape
    outer: tuple[BorderAxis, ...]
    row: BorderAxis
    inner: int
    item_size: int
    tile_rows: int
    tile_cells: int
    value: bytes


def _params(border: Border, item_size: int, *, is_forward: bool, value: bytes = b"") -> Params:
    *outer, row = border.axes
    outer = outer or [BorderAxis.whole(1)]
    *rows, length = (axis.output if is_forward else axis.input for axis in (*outer, row))
    cells = max(_TILE_BYTES // max(border.inner * item_size, 1), 1)
    return Params(
        rows=c_shape(rows),
        outer=(*outer, *[row] * (MOST_AXES - len(outer))),
        row=row,
        inner=border.inner,
        item_size=item_size,
        tile_rows=max(cells // max(length, 1), 1),
        tile_cells=min(cells, length),
        value=(value * 64)[:64] or bytes(64),
    )


class _Kernel(CpuKernel):
    @classmethod
    def accepts(cls, op: OpSpec, inputs: Specs) -> bool:
        return fits(op)

    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.defines = {"MOST_AXES": MOST_AXES}


@register_kernel("Pad", backend="cpu", dtypes=ALL_DTYPES)
class PadKernel(_Kernel):
    file = "border.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x,) = inputs
        border, value = border_of(self.op, x.shape), pad_value(self.op, x.dtype).tobytes()
        self.bind("pad", _params(border, len(value), is_forward=True, value=value))


@register_kernel(*BORDER, backend="cpu", dtypes=ALL_DTYPES)
class BorderKernel(_Kernel):
    file = "border.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x,) = inputs
        border = border_of(self.op, x.shape)
        self.bind("pad_border", _params(border, x.dtype.itemsize, is_forward=True))


@register_kernel(*BORDER_GRAD, backend="cpu", dtypes=FLOATS)
class BorderGradKernel(_Kernel):
    file = "border_grad.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (dx,) = outputs
        border = border_of(self.op, dx.shape)
        params, total = (
            _params(border, dx.dtype.itemsize, is_forward=False),
            border.sum_type(dx.dtype),
        )
        tile = params.tile_rows * params.tile_cells * params.inner * total.itemsize
        self.workspace_size = 0 if total is dx.dtype else self.max_workers * tile
        self.bind("pad_border_grad", params, {"DTYPE": c_type(dx.dtype), "SUM": c_type(total)})
