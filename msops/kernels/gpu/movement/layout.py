"""The copies that a graph makes of views, SliceGrad and Fill, in CUDA."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from msops.common.dtype import ALL_DTYPES, DType, int32, int64
from msops.common.spec import Array, Arrays, Specs, TensorSpec
from msops.infer.creation import scalar_array
from msops.infer.indexing import array_key
from msops.kernels.gpu.arguments import UNIT_SIZES, Divider, bytes_type, index_type
from msops.kernels.gpu.kernel import CudaKernel, Instantiation, Launch
from msops.kernels.kernel_mod import ViewKernel, replayable
from msops.kernels.reference import indexing, layout
from msops.kernels.registry import register_default_kernel
from msops.kernels.strides import Strided, dense_strides, merge_axes, viewed

_MOST_AXES = 40  # Axes of size 1 are left out, so no tensor has more.
_TILE_SIDE, _TILE_THREAD_ROWS = 32, 8
_LEAST_TILED = 8  # A narrower matrix would leave most of a tile's threads idle.
CONSTANTS = {
    "MOST_AXES": _MOST_AXES,
    "TILE_SIDE": _TILE_SIDE,
    "TILE_THREAD_ROWS": _TILE_THREAD_ROWS,
}


@dataclass(frozen=True)
class StridedAxis:
    size: Divider
    stride: int


@dataclass(frozen=True)
class StridedLayout:
    count: int
    offset: int
    rank: int
    axes: tuple[StridedAxis, ...]

    @classmethod
    def of(cls, units: Strided, index: DType) -> StridedLayout:
        pairs = zip(units.shape[::-1], units.strides[::-1], strict=True)
        axes = tuple(StridedAxis(Divider.of(size, index), stride) for size, stride in pairs)
        unused = axes[:1] * (_MOST_AXES - len(axes))
        return cls(math.prod(units.shape), units.offset, len(axes), axes + unused)


@dataclass(frozen=True)
class Matrices:
    sources: StridedLayout
    targets: StridedLayout
    rows: int
    columns: int
    column_stride: int
    row_stride: int
    tiles_across: Divider
    tiles_down: Divider


def _in_units(elements: Strided, item_size: int) -> tuple[Strided, int]:
    """The same bytes in the widest units that the offset and the strides allow, and that width."""
    steps = [stride * item_size for stride in elements.strides]
    sizes, run = elements.shape, item_size  # A run is of neighbouring bytes.
    if elements.strides[-1] == 1:
        sizes, steps, run = sizes[:-1], steps[:-1], sizes[-1] * item_size
    offset = elements.offset * item_size
    unit = math.gcd(16, offset, run, *steps)
    shape, strides = merge_axes((*sizes, run // unit), (*(step // unit for step in steps), 1))
    return Strided(shape, strides, offset // unit), unit


def _as_matrices(source: Strided) -> Matrices | None:
    """If the copy swaps the innermost axis with another, and both are long enough for tiles."""
    shape, strides, offset = source
    if strides[-1] in (0, 1) or 1 not in strides:
        return None
    row, dense = strides.index(1), dense_strides(shape)
    if min(shape[row], shape[-1]) < _LEAST_TILED:
        return None
    others = [axis for axis in range(len(shape) - 1) if axis != row]
    stack = merge_axes(*([each[axis] for axis in others] for each in (shape, strides, dense)))
    return Matrices(
        sources=StridedLayout.of(Strided(stack[0], stack[1], offset), int64),
        targets=StridedLayout.of(Strided(stack[0], stack[2]), int64),
        rows=shape[row],
        columns=shape[-1],
        column_stride=strides[-1],
        row_stride=dense[row],
        tiles_across=Divider.of(-(-shape[-1] // _TILE_SIDE), int64),
        tiles_down=Divider.of(-(-shape[row] // _TILE_SIDE), int64),
    )


class _LayoutKernel(CudaKernel):
    file = "layout.cu"
    structs = (StridedLayout, Matrices)
    defines = CONSTANTS

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        yield Instantiation("fill_bytes", tuned=True, instructions=("STG.E.128",))
        for size in UNIT_SIZES:
            unit, wide = bytes_type(size), ("LDG.E.128", "STG.E.128") if size == 16 else ()
            yield Instantiation("transpose_tiles", (unit,), tuned=True, instructions=wide)
            for index in (int32, int64):
                yield Instantiation("copy_strided", (unit, index), tuned=True, instructions=wide)

    def plan_strided(self, units: Strided, unit: int, whole: TensorSpec) -> Launch:
        """Sets `layout` to these units of `whole`, and plans the copy from or to them."""
        count = math.prod(units.shape)
        index = index_type(count, whole.nbytes // unit)
        self.layout = StridedLayout.of(units, index)
        return self.plan("copy_strided", bytes_type(unit), index, grid=self.grid_for(count))

    def plan_fill(self, y: TensorSpec) -> Launch:
        return self.plan("fill_bytes", grid=self.grid_for(-(-y.nbytes // 16)))


class _CopyKernel(_LayoutKernel, ViewKernel):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x,) = inputs
        units, unit = _in_units(viewed(x.shape, self.view), x.dtype.itemsize)
        self.arguments: tuple[object, ...]
        if matrices := _as_matrices(units):
            tiles = -(-matrices.rows // _TILE_SIDE) * -(-matrices.columns // _TILE_SIDE)
            grid = self.grid_for(256 * tiles * matrices.sources.count)
            block = (_TILE_SIDE, _TILE_THREAD_ROWS)
            self.copy = self.plan("transpose_tiles", bytes_type(unit), grid=grid, block=block)
            self.arguments = (matrices,)
        else:
            self.copy = self.plan_strided(units, unit, x)
            self.arguments = (self.layout, False)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.copy(inputs[0], outputs[0], *self.arguments)


@register_default_kernel("Transpose", backend="cuda", dtypes=ALL_DTYPES)
class TransposeKernel(layout.TransposeKernel, _CopyKernel):
    pass


@register_default_kernel("BroadcastTo", backend="cuda", dtypes=ALL_DTYPES)
class BroadcastToKernel(layout.BroadcastToKernel, _CopyKernel):
    pass


@register_default_kernel("Slice", backend="cuda", dtypes=ALL_DTYPES)
class SliceKernel(indexing.SliceKernel, _CopyKernel):
    pass


@register_default_kernel("Fill", backend="cuda", dtypes=ALL_DTYPES)
class FillKernel(_LayoutKernel):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        element = scalar_array(self.op.attrs["value"], outputs[0].dtype).tobytes()
        self.pattern = element * (16 // len(element))
        self.fill = self.plan_fill(outputs[0])

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.fill(outputs[0], outputs[0].nbytes, self.pattern)


@register_default_kernel("SliceGrad", backend="cuda", dtypes=ALL_DTYPES)
class SliceGradKernel(_LayoutKernel):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (dx,) = outputs
        elements = viewed(dx.shape, lambda whole: whole[array_key(self.op)])
        self.fill = self.plan_fill(dx)
        self.scatter = self.plan_strided(*_in_units(elements, dx.dtype.itemsize), dx)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.fill(outputs[0], outputs[0].nbytes, bytes(16))
        self.scatter(inputs[0], outputs[0], self.layout, True)
