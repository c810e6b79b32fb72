"""Gather, GatherD and their gradients in C++."""

from __future__ import annotations

import math
from dataclasses import dataclass

from msops.common import dtype as types
from msops.common.dtype import ALL_DTYPES, COMPLEXES, HALVES, INTEGERS
from msops.common.spec import Arrays, Specs, TensorSpec
from msops.infer.elementwise import NUMBERS
from msops.infer.gather import GATHER, fail_index, gather_extents
from msops.kernels.cpu.kernel import CpuKernel, Table, c_type
from msops.kernels.cpu.loops.axes import CShape, c_shape, dense_strides, table
from msops.kernels.registry import register_kernel


@dataclass(frozen=True)
class Indices:
    count: int
    is_wide: bool
    axis_size: int


@dataclass(frozen=True)
class Slices:
    indices: Indices
    picked: CShape
    inner: int
    item_size: int


@dataclass(frozen=True)
class Elements:
    indices: Indices
    picked: CShape
    strides: Table
    axis_stride: int
    slab: int
    source_size: int
    item_size: int


class _IndexedKernel(CpuKernel):
    structs = (Slices, Elements)

    def geometry(self, source: TensorSpec, indices: TensorSpec) -> Slices | Elements:
        axis = self.op.attrs["axis" if self.op.name in GATHER else "dim"]
        self.axis_size = source.shape[axis]
        checked = Indices(indices.size, indices.dtype is types.int64, self.axis_size)
        if self.op.name in GATHER:
            batch, outer, _, picks, inner = gather_extents(self.op, source.shape, indices.shape)
            return Slices(checked, c_shape((batch, outer, picks)), inner, source.dtype.itemsize)
        strides = table(dense_strides(source.shape))
        axis_stride, strides[axis] = strides[axis], 0
        return Elements(
            indices=checked,
            picked=c_shape(indices.shape),
            strides=strides,
            axis_stride=axis_stride,
            slab=math.prod(indices.shape[axis:]),
            source_size=source.size,
            item_size=source.dtype.itemsize,
        )

    def error(self, status: int, inputs: Arrays) -> Exception:
        indices, size = inputs[1].ravel().astype("int64"), self.axis_size
        fail_index(self.op, int(indices[(indices < -size) | (indices >= size)][0]), size)


@register_kernel("Gather", "GatherD", backend="cpu", dtypes=ALL_DTYPES)
class GatherKernel(_IndexedKernel):
    file = "gather.cpp"

    def init(self, inputs: Specs, outputs: Specs) -> None:
        """One library serves every dtype."""

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.bind("gather" if self.op.name in GATHER else "gather_d", self.geometry(*inputs))


@register_kernel("GatherGrad", "GatherDGradV2", backend="cpu", dtypes=NUMBERS)
class GatherGradKernel(_IndexedKernel):
    file = "gather_grad.cpp"

    def init(self, inputs: Specs, outputs: Specs) -> None:
        dtype = outputs[0].dtype
        if dtype in INTEGERS:
            dtype = types.as_dtype(f"uint{8 * dtype.itemsize}")
        elif dtype in COMPLEXES:
            dtype = types.as_dtype(f"float{4 * dtype.itemsize}")
        self.defines = {"DTYPE": c_type(dtype)}

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (dx,) = outputs
        self.workspace_size = 4 * dx.size if dx.dtype in HALVES else 0
        entry = "gather_grad" if self.op.name in GATHER else "gather_d_grad"
        self.bind(entry, self.geometry(dx, inputs[1]))
