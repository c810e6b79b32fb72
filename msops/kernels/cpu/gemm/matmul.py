"""Matrix products in C++, so that no BLAS threads compete with the pool."""

from __future__ import annotations

from msops.common.dtype import FLOATS, accumulator
from msops.common.spec import Specs
from msops.kernels import memory
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.cpu.loops.axes import broadcast_plan
from msops.kernels.registry import register_kernel

# As in matmul.cpp.
_DEPTH = 256
_ROWS = 6
_LEFT_STRIDE = _DEPTH + 16

_FEW_ROWS = 4
_LARGEST_TILE = (192, 256)
_LEAST_CHUNK_WORK = 1 << 18  # Multiplies: about 8 microseconds.


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _share(size: int, pieces: int, unit: int) -> int:
    return _ceil_div(size, pieces * unit) * unit


def plan_tiles(
    matrices: int, rows: int, columns: int, inner: int, panel: int, workers: int
) -> tuple[int, int, int]:
    """A tile's rows and columns, and the tiles in a chunk. Larger tiles spend less on packing."""
    down, across = _ceil_div(rows, _LARGEST_TILE[0]), _ceil_div(columns, _LARGEST_TILE[1])
    while True:
        height, width = _share(rows, down, _ROWS), _share(columns, across, panel)
        work = max(height, 16) * width * max(inner, 16)
        tiles = matrices * _ceil_div(rows, height) * _ceil_div(columns, width)
        balanced = tiles % workers == 0 or tiles >= 4 * workers
        if balanced or work < 2 * _LEAST_CHUNK_WORK or (height, width) == (_ROWS, panel):
            return height, width, _ceil_div(_LEAST_CHUNK_WORK, work)
        if width > panel and (width >= height or height == _ROWS):
            across += 1
        else:
            down += 1


@register_kernel("MatMul", "BatchMatMul", backend="cpu", dtypes=FLOATS)
class MatMulKernel(CpuKernel):
    file = "matmul.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (a, b), (c,) = inputs, outputs
        flip_a, flip_b = self.op.attrs["transpose_a"], self.op.attrs["transpose_b"]
        rows, columns = c.shape[-2:]
        inner = a.shape[-2 if flip_a else -1]
        if flip_b and not flip_a and rows <= _FEW_ROWS and c.size == rows * columns:
            self.workspace_size, self.variant = 0, "matmul_dots"
            self.bind("matmul_dots", (rows, columns, inner))
            return
        batch, a_strides, b_strides = broadcast_plan(c.shape[:-2], a.shape[:-2], b.shape[:-2])
        left = (a.shape[-1], flip_a, a_strides * (rows * inner))
        right = (b.shape[-1], flip_b, b_strides * (inner * columns))

        lanes = self.lanes(c.dtype)
        panel = self.vector_registers // 8 * lanes
        matrices = c.size // (rows * columns)
        height, width, grain = plan_tiles(matrices, rows, columns, inner, panel, self.max_workers)
        scratch = _DEPTH * panel + _share(height, 1, lanes) * _LEFT_STRIDE + height * width
        worker_bytes = memory.align(scratch * accumulator(c.dtype).itemsize)
        chunks = _ceil_div(matrices * _ceil_div(rows, height) * _ceil_div(columns, width), grain)
        self.workspace_size = worker_bytes * min(chunks, self.max_workers)
        self.variant = f"matmul_{height}x{width}"
        tiling = (height, width, grain, worker_bytes)
        self.bind("matmul", (rows, columns, inner, batch, left, right, tiling))
