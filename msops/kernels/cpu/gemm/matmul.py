"""Matrix products in C++, so that no BLAS threads compete with the pool."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from msops.common.dtype import FLOATS, accumulator
from msops.common.spec import Array, Shape, Specs
from msops.kernels import memory
from msops.kernels.cpu.gemm.epilogue import ChainCall, broadcast_strides, plan_chain
from msops.kernels.cpu.gemm.machine import Machine, ceil_div, round_up
from msops.kernels.cpu.gemm.packings import Packing, shared_packing
from msops.kernels.cpu.kernel import CpuKernel, Table
from msops.kernels.registry import register_kernel

_DEPTH = 256  # The block of the inner axis.
_LEFT_STRIDE = _DEPTH + 16  # Not a power of two, so rows fall in different sets.
_ROWS = 6  # Those of the widest register tile.
_FEW_ROWS = 4
_LARGEST_TILE = (192, 256)
_LEAST_CHUNK_WORK = 1 << 18  # Multiplies: about 8 microseconds.


@dataclass(frozen=True)
class Matrix:
    stride: int
    transposed: bool
    batch_strides: Table


@dataclass(frozen=True)
class MatMul:
    """The struct in matmul.cpp. `matmul_dots` reads no field after `chain`."""

    rows: int
    columns: int
    inner: int
    matrices: int
    batch_rank: int
    batch_sizes: Table
    left: Matrix
    right: Matrix
    chain: ChainCall
    tile_rows: int = 0
    tile_columns: int = 0
    tiles_per_chunk: int = 0
    worker_bytes: int = 0
    packs_left: bool = False
    in_place: bool = False
    prefetch: bool = False
    sums_pitch: int = 0
    left_rows: Table = None
    sum_rows: Table = None
    right_matrices: int = 0
    panel: int = 0
    frozen_size: int = 0
    frozen: Table = None


def _share(size: int, pieces: int, unit: int) -> int:
    return ceil_div(size, pieces * unit) * unit


def plan_tiles(
    matrices: int, rows: int, columns: int, inner: int, panel: int, workers: int
) -> tuple[int, int, int]:
    """A tile's rows and columns, and the tiles in a chunk. Larger tiles spend less on packing."""
    down, across = ceil_div(rows, _LARGEST_TILE[0]), ceil_div(columns, _LARGEST_TILE[1])
    while True:
        height, width = _share(rows, down, _ROWS), _share(columns, across, panel)
        work = max(height, 16) * width * max(inner, 16)
        tiles = matrices * ceil_div(rows, height) * ceil_div(columns, width)
        balanced = tiles % workers == 0 or tiles >= 4 * workers
        if balanced or work < 2 * _LEAST_CHUNK_WORK or (height, width) == (_ROWS, panel):
            return height, width, ceil_div(_LEAST_CHUNK_WORK, work)
        if width > panel and (width >= height or height == _ROWS):
            across += 1
        else:
            down += 1


@register_kernel("MatMul", "BatchMatMul", backend="cpu", dtypes=FLOATS)
class MatMulKernel(CpuKernel):
    file = "matmul.cpp"
    takes_chain = True

    def init(self, inputs: Specs, outputs: Specs) -> None:
        super().init(inputs, outputs)
        self.dtype = outputs[0].dtype
        self.machine = Machine.of(self, self.dtype)
        constants = {"DEPTH": _DEPTH, "LEFT_STRIDE": _LEFT_STRIDE, "FEW_ROWS": _FEW_ROWS}
        self.defines = {**self.defines, **self.machine.defines, **constants}

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (a, b, *_), (c,) = inputs, outputs
        batch, (rows, columns) = c.shape[:-2], c.shape[-2:]

        def matrix(shape: Shape, transposed: bool) -> Matrix:
            strides = np.array(broadcast_strides(shape[:-2], len(batch)), np.int64)
            return Matrix(stride=shape[-1], transposed=transposed, batch_strides=strides)

        flip_a, flip_b = self.op.attrs["transpose_a"], self.op.attrs["transpose_b"]
        call, self._chain_source = plan_chain(
            self.op, inputs, c.dtype, lambda shape: broadcast_strides(shape, c.ndim)
        )
        self._packing: Packing | None = None
        self._takes_dots = flip_b and not flip_a and rows <= _FEW_ROWS and c.size == rows * columns
        inner = a.shape[-2 if flip_a else -1]
        panel = min(self.machine.panel, round_up(columns, self.machine.lanes))
        self._params = MatMul(
            rows=rows,
            columns=columns,
            inner=inner,
            matrices=math.prod(batch),
            batch_rank=len(batch),
            batch_sizes=np.array(batch, np.int64),
            left=matrix(a.shape, flip_a),
            right=matrix(b.shape, flip_b),
            chain=call,
            right_matrices=math.prod(b.shape[:-2]),
            panel=panel,
            frozen_size=round_up(columns, panel) * inner,
        )
        if self._takes_dots:
            self.workspace_size = 0
            self._follow("matmul_dots", "matmul_dots", self._params)
        else:
            self._follow_tiles()

    def freeze(self, inputs: Sequence[Array | None]) -> None:
        b, p = inputs[1], self._params
        # Dots read each weight once as it is, and a few columns would be packed as mostly zeros.
        if b is None or self._takes_dots or 2 * p.columns < p.panel:
            return

        def fill(packed: Array) -> bool:
            self.bind("matmul_pack", replace(p, frozen=packed))
            self.launch([b, b], None, [packed])
            return True

        size = p.right_matrices * p.frozen_size
        layout = ("matmul", p.right.transposed, p.panel)
        self._packing = shared_packing(b, layout, size, accumulator(self.dtype).numpy, fill)
        self._follow_tiles()

    def _follow_tiles(self) -> None:
        p, machine = self._params, self.machine
        height, width, grain = plan_tiles(
            p.matrices, p.rows, p.columns, p.inner, p.panel, self.max_workers
        )
        packs_left = p.left.transposed or machine.converts
        # Short sums cannot hide the misses of storing a panel's width in each row.
        in_place = p.inner >= 64 or p.columns <= p.panel
        in_place &= not machine.converts and p.columns % machine.lanes == 0
        pitch = p.columns if in_place else machine.odd_lines(width)
        scratch = 0 if in_place else height * pitch
        if packs_left:
            scratch += round_up(height, machine.lanes) * _LEFT_STRIDE
        if self._packing is None:
            scratch += _DEPTH * p.panel
        worker_bytes = memory.align(scratch * machine.itemsize)
        chunks = ceil_div(p.matrices * ceil_div(p.rows, height) * ceil_div(p.columns, width), grain)
        self.workspace_size = worker_bytes * min(chunks, self.max_workers)
        each_row = np.arange(height, dtype=np.int64)
        tiled = replace(
            p,
            tile_rows=height,
            tile_columns=width,
            tiles_per_chunk=grain,
            worker_bytes=worker_bytes,
            packs_left=packs_left,
            in_place=in_place,
            prefetch=p.right_matrices * p.frozen_size > machine.kilobytes(512),
            sums_pitch=pitch,
            left_rows=each_row * (_LEFT_STRIDE if packs_left else p.inner),
            sum_rows=each_row * pitch,
            frozen=self._packing.packed if self._packing else None,
        )
        self._follow("matmul", f"matmul_{height}x{width}", tiled)

    def _follow(self, entry: str, variant: str, params: MatMul) -> None:
        self.bind(entry, params)
        self.variant = variant
        self.source += self._chain_source

    def reset_resource(self) -> None:
        super().reset_resource()
        self._packing = None
