"""Changes of layout in C++: Transpose, and the copy that makes a strided input contiguous."""

from __future__ import annotations

import functools
from pathlib import Path

from msops.common.dtype import ALL_DTYPES
from msops.common.spec import Array, Arrays, Shape
from msops.kernels.cpu import cores
from msops.kernels.cpu.kernel import pack
from msops.kernels.cpu.library import Launcher, get_library
from msops.kernels.cpu.loops.axes import c_shape, dense_strides, merge_axes, table
from msops.kernels.kernel_mod import ViewKernel
from msops.kernels.registry import register_kernel

_SOURCE = Path(__file__).with_name("layout.cpp")
_LEAST_BYTES = 1 << 15  # NumPy copies less than this as fast, and needs no compile.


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
    library, tables = get_library(_SOURCE, {}), list[Array]()
    if item_size != alignment or item_size == 1 or strides[-1] in (0, 1) or 1 not in strides:
        params = pack((c_shape(shape), table(strides), item_size), tables)
        return library.launcher("copy", params), tables
    row, dense = strides.index(1), dense_strides(shape)
    others = [axis for axis in range(len(shape) - 1) if axis != row]
    sizes, *steps = merge_axes(*([each[a] for a in others] for each in (shape, strides, dense)))
    stack = (c_shape(sizes), *map(table, steps))
    params = pack((stack, shape[row], shape[-1], strides[-1], dense[row], item_size), tables)
    return library.launcher("transpose", params), tables


@register_kernel("Transpose", backend="cpu", dtypes=ALL_DTYPES)
class TransposeKernel(ViewKernel):
    def view(self, x: Array) -> Array:
        return x.transpose(self.op.attrs["perm"])

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        copy_into(outputs[0], self.view(inputs[0]))
