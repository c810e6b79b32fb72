"""Strided copies in C++: those that a graph makes of views, and the one that adopts an input."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

from msops.common.dtype import ALL_DTYPES
from msops.common.spec import Array, Shape, Specs
from msops.kernels.cpu import cores
from msops.kernels.cpu.kernel import CpuKernel, Table
from msops.kernels.cpu.library import Launcher, get_library
from msops.kernels.cpu.loops.axes import CShape, c_shape, table
from msops.kernels.kernel_mod import ViewKernel
from msops.kernels.reference import indexing, layout
from msops.kernels.registry import register_default_kernel, register_kernel
from msops.kernels.strides import Strided, dense_strides, merge_axes, viewed

_SOURCE = Path(__file__).with_name("layout.cpp")
_LEAST_BYTES = 1 << 15  # NumPy copies less than this as fast, and needs no compile.


@dataclass(frozen=True)
class Copied:
    shape: CShape
    strides: Table
    offset: int
    item_size: int


@dataclass(frozen=True)
class Transposed:
    stack: CShape
    source_strides: Table
    target_strides: Table
    rows: int
    columns: int
    column_stride: int
    row_stride: int
    offset: int
    item_size: int


def _choose(source: Strided, item_size: int, alignment: int) -> tuple[str, Copied | Transposed]:
    """The function of layout.cpp that copies `source`, whose axes are merged."""
    shape, strides, offset = source
    if item_size != alignment or item_size == 1 or strides[-1] in (0, 1) or 1 not in strides:
        return "copy", Copied(c_shape(shape), table(strides), offset, item_size)
    row, dense = strides.index(1), dense_strides(shape)
    others = [axis for axis in range(len(shape) - 1) if axis != row]
    stack = merge_axes(*([each[axis] for axis in others] for each in (shape, strides, dense)))
    return "transpose", Transposed(
        stack=c_shape(stack[0]),
        source_strides=table(stack[1]),
        target_strides=table(stack[2]),
        rows=shape[row],
        columns=shape[-1],
        column_stride=strides[-1],
        row_stride=dense[row],
        offset=offset,
        item_size=item_size,
    )


class _CopyKernel(CpuKernel, ViewKernel):
    file = _SOURCE
    structs = (Copied, Transposed)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x,) = inputs
        self.defines = {}  # One library serves every dtype.
        source = viewed(x.shape, self.view)
        self.bind(*_choose(source, x.dtype.itemsize, x.dtype.numpy.alignment))


@register_kernel("Transpose", backend="cpu", dtypes=ALL_DTYPES)
class TransposeKernel(layout.TransposeKernel, _CopyKernel):
    pass


@register_default_kernel("BroadcastTo", backend="cpu", dtypes=ALL_DTYPES)
class BroadcastToKernel(layout.BroadcastToKernel, _CopyKernel):
    pass


@register_default_kernel("Slice", backend="cpu", dtypes=ALL_DTYPES)
class SliceKernel(indexing.SliceKernel, _CopyKernel):
    pass


def copy_into(target: Array, source: Array) -> None:
    """Copies `source` into a C-contiguous array of the same shape that it does not overlap."""
    if source.nbytes >= _LEAST_BYTES and source.dtype == target.dtype and source.flags.aligned:
        plan = _plan(source.shape, source.strides, source.itemsize, source.dtype.alignment)
        if plan:
            plan[0]((source,), None, (target,), cores.selected.get())
            return
    target[...] = source


@functools.lru_cache(256)
def _plan(
    shape: Shape, byte_strides: Shape, item_size: int, alignment: int
) -> tuple[Launcher, list[Array]] | None:
    """A launcher, and the tables that must outlive it."""
    if item_size not in (1, 2, 4, 8, 16) or any(stride % item_size for stride in byte_strides):
        return None
    shape, strides = merge_axes(shape, [stride // item_size for stride in byte_strides])
    entry, params = _choose(Strided(shape, strides), item_size, alignment)
    library, tables = get_library(_SOURCE, {}, (), _CopyKernel.structs), list[Array]()
    return library.launcher(entry, library.layout(entry).pack(params, tables)), tables
