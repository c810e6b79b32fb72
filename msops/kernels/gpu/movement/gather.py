"""Gather, GatherD and their gradients in CUDA."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msops.common.dtype import (
    ALL_DTYPES,
    COMPLEXES,
    FLOATS,
    INTEGERS,
    DType,
    as_dtype,
    int32,
    int64,
)
from msops.common.spec import Array, Arrays, OpSpec, Shape, Specs
from msops.infer.elementwise import NUMBERS
from msops.infer.gather import GatherExtents, fail_index, gather_extents
from msops.kernels.gpu.arguments import UNIT_SIZES, Divider, bytes_type, index_type
from msops.kernels.gpu.kernel import CudaKernel, FirstError, Instantiation
from msops.kernels.kernel_mod import replayable
from msops.kernels.memory import align
from msops.kernels.registry import register_kernel
from msops.kernels.strides import dense_strides

_MOST_AXES = 40  # Axes of size 1 are left out, so no tensor has more.
_SORT_TILE = 512
_INDICES = (int32, int64)
_CONSTANTS = {"MOST_AXES": _MOST_AXES, "SORT_TILE": _SORT_TILE}


@dataclass(frozen=True)
class Extents:
    inner: Divider
    rows: Divider
    outer: Divider
    other_rows: int
    count: int


@dataclass(frozen=True)
class PlacementAxis:
    size: Divider
    stride: int


@dataclass(frozen=True)
class Placement:
    count: int
    limit: int
    stride: int
    rank: int
    axes: tuple[PlacementAxis, ...]


def _extents(index: DType, written: GatherExtents, other_rows: int) -> Extents:
    """For an array of shape (batch, outer, size, inner)."""
    batch, outer, rows, _, inner = written
    return Extents(
        inner=Divider.of(inner, index),
        rows=Divider.of(rows, index),
        outer=Divider.of(outer, index),
        other_rows=other_rows,
        count=batch * outer * rows * inner,
    )


def _placement(index: DType, indices: Shape, target: Shape, axis: int) -> Placement:
    """For indices of the target's rank that pick along `axis`."""
    strides = list(dense_strides(target))
    stride, strides[axis] = strides[axis], 0
    axes = tuple(
        PlacementAxis(Divider.of(size, index), step)
        for size, step in zip(indices[::-1], strides[::-1], strict=True)
        if size > 1
    )
    return Placement(
        count=math.prod(indices),
        limit=target[axis],
        stride=stride,
        rank=len(axes),
        axes=axes + (PlacementAxis(Divider.of(1, index), 0),) * (_MOST_AXES - len(axes)),
    )


def _raise_if_bad(op: OpSpec, error: FirstError, indices: Array, size: int) -> None:
    error.check(indices, lambda index: fail_index(op, index, size))


def _movers(name: str, instructions: Sequence[str] = ()) -> Iterator[Instantiation]:
    for unit, pick, index in itertools.product(UNIT_SIZES, _INDICES, _INDICES):
        wide = instructions if unit == 16 else ()
        yield Instantiation(name, (bytes_type(unit), pick, index), tuned=True, instructions=wide)


class _IndexedKernel(CudaKernel):
    file = "gather.cu"
    structs = (Extents, Placement)
    defines = _CONSTANTS


class _ForwardKernel(_IndexedKernel):
    workspace_size = FirstError.size

    def prepare(
        self,
        name: str,
        unit: int,
        inputs: Specs,
        index: DType,
        count: int,
        layout: Extents | Placement,
    ) -> None:
        self.layout = layout
        self.gather = self.plan(
            name, bytes_type(unit), inputs[1].dtype, index, grid=self.grid_for(count)
        )

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        x, indices = inputs
        error = FirstError(workspace)
        self.gather(x, indices, outputs[0], self.layout, error.flag)
        axis = self.op.attrs["axis" if self.op.name == "Gather" else "dim"]
        _raise_if_bad(self.op, error, indices, x.shape[axis])


@register_kernel("Gather", backend="cuda", dtypes=ALL_DTYPES)
class GatherKernel(_ForwardKernel):
    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        return _movers("gather", ("LDG.E.128", "STG.E.128"))

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x, indices), (y,) = inputs, outputs
        extents = gather_extents(self.op, x.shape, indices.shape)
        row_bytes = extents.inner * x.dtype.itemsize
        unit = math.gcd(16, row_bytes)
        index = index_type(x.nbytes // unit, y.nbytes // unit)
        written = extents._replace(size=extents.picks, inner=row_bytes // unit)
        layout = _extents(index, written, extents.size)
        self.prepare("gather", unit, inputs, index, y.nbytes // unit, layout)


@register_kernel("GatherD", backend="cuda", dtypes=ALL_DTYPES)
class GatherDKernel(_ForwardKernel):
    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        return _movers("gather_elements")

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        x, indices = inputs
        index = index_type(x.size, indices.size, *x.shape)
        layout = _placement(index, indices.shape, x.shape, self.op.attrs["dim"])
        self.prepare("gather_elements", x.dtype.itemsize, inputs, index, indices.size, layout)


def _summand(dtype: DType) -> DType:
    """Complex numbers add as pairs of reals, and signed integers wrap as unsigned ones do."""
    if dtype in COMPLEXES:
        return as_dtype(f"f{dtype.itemsize // 2}")
    return as_dtype(f"u{dtype.itemsize}") if dtype in INTEGERS else dtype


@register_kernel("GatherGrad", "GatherDGradV2", backend="cuda", dtypes=NUMBERS)
class GatherGradKernel(_IndexedKernel):
    alignment = 1

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        for index in _INDICES:
            yield from (Instantiation("sort_tiles", (pick, index)) for pick in _INDICES)
            yield from (Instantiation(name, (index,)) for name in ("merge_runs", "find_starts"))
            for dtype in {_summand(dtype) for dtype in FLOATS | INTEGERS}:
                yield Instantiation("add_picks", (dtype, index), tuned=True)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (dy, indices), (dx,) = inputs, outputs
        self.summand = _summand(dx.dtype)
        parts = dx.dtype.itemsize // self.summand.itemsize
        index = index_type(dy.size * parts, dx.size * parts)
        if self.op.name == "GatherGrad":
            extents = gather_extents(self.op, dx.shape, indices.shape)
            self.limit = extents.size
            shapes = (extents.batch, extents.picks), (extents.batch, extents.size)
            self.placement = _placement(index, *shapes, axis=1)
        else:
            extents = GatherExtents(batch=1, outer=1, size=dx.size, picks=indices.size, inner=1)
            self.limit = dx.shape[self.op.attrs["dim"]]
            self.placement = _placement(index, indices.shape, dx.shape, self.op.attrs["dim"])
        self.extents = _extents(index, extents._replace(inner=extents.inner * parts), extents.picks)
        self.count, self.places = indices.size, extents.batch * extents.size

        tiles = -(-self.count // _SORT_TILE)
        self.widths = [_SORT_TILE << i for i in range(max(tiles - 1, 0).bit_length())]
        self.sort = self.plan("sort_tiles", indices.dtype, index, grid=tiles, block=_SORT_TILE)
        if self.widths:
            self.merge = self.plan("merge_runs", index, grid=self.grid_for(self.count))
        self.find_starts = self.plan("find_starts", index, grid=self.grid_for(self.places + 1))
        self.add = self.plan("add_picks", self.summand, index, grid=self.grid_for(dx.size * parts))

        entries = align(2 * self.count * index.itemsize)
        sizes = [entries, entries if self.widths else 0, (self.places + 1) * index.itemsize]
        ends = list(itertools.accumulate(sizes, initial=FirstError.size))
        self.parts = [slice(start, end) for start, end in itertools.pairwise(ends)]
        self.workspace_size = ends[-1]

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        error, indices = FirstError(workspace), inputs[1]
        dy, dx = (array.reshape(-1).view(self.summand.numpy) for array in (inputs[0], outputs[0]))
        entries, spare, starts = (workspace[part] for part in self.parts)
        self.sort(indices, entries, self.placement, error.flag)
        for width in self.widths:
            self.merge(entries, spare, width, self.count)
            entries, spare = spare, entries
        self.find_starts(entries, starts, self.places, self.count)
        self.add(dy, entries, starts, dx, self.extents)
        _raise_if_bad(self.op, error, indices, self.limit)
