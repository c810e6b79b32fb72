"""Range, and the index arithmetic of indexing and unpooling, in CUDA."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from msops.common.dtype import INDICES, INTEGERS, REALS, float64, int64
from msops.common.spec import Array, Arrays, OpSpec, Specs
from msops.infer.geometry import is_channels_last, split_shape
from msops.infer.indexing import fail_position
from msops.infer.unpooling import fail_index
from msops.kernels.generated import merged_axes
from msops.kernels.gpu.kernel import CudaKernel, Divider, FirstError, Instantiation
from msops.kernels.gpu.movement.layout import CONSTANTS, StridedLayout
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_default_kernel
from msops.kernels.strides import Strided


@dataclass(frozen=True)
class Unpooling:
    count: int
    cells: int
    inner: Divider
    places: Divider


class _PositionsKernel(CudaKernel):
    file = "positions.cu"
    alignment = 1
    structs = (StridedLayout, Unpooling)
    defines = CONSTANTS

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        yield from (Instantiation("range", (t, n)) for t in REALS for n in (int64, float64))
        yield from (Instantiation("ravel_axis", (dtype,)) for dtype in INTEGERS)
        yield from (Instantiation("unpool_positions", (dtype,)) for dtype in INDICES)
        yield Instantiation("claim_sources", (int64,))


@register_default_kernel("Range", backend="cuda", dtypes=REALS)
class RangeKernel(_PositionsKernel):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (y,), self.terms = outputs, (self.op.attrs["start"], self.op.attrs["step"])
        number = int64 if all(isinstance(term, int) for term in self.terms) else float64
        self.range = self.plan("range", y.dtype, number, grid=self.grid_for(y.size))

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.range(outputs[0], outputs[0].size, *self.terms)


@register_default_kernel("RavelIndex", backend="cuda", dtypes={int64})
class RavelIndexKernel(_PositionsKernel):
    workspace_size = FirstError.size

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.axes, (y,) = [], outputs
        for index, size in zip(inputs, self.op.attrs["shape"], strict=True):
            shape, (strides,) = merged_axes(y.shape, [index.shape])
            launch = self.plan("ravel_axis", index.dtype, grid=self.grid_for(y.size))
            self.axes.append((launch, StridedLayout.of(Strided(shape, strides), int64), size))

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        for number, (ravel, layout, size) in enumerate(self.axes):
            index, error = inputs[number], FirstError(workspace)
            ravel(index, outputs[0], layout, size, number == 0, error.flag)
            error.check(index, functools.partial(fail_position, self.op, size=size))


@register_default_kernel("UnpoolPositions", backend="cuda", dtypes={int64})
class UnpoolPositionsKernel(_PositionsKernel):
    workspace_size = FirstError.size

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (argmax,), last = inputs, is_channels_last(self.op.attrs["data_format"])
        _, channels, sizes = split_shape(argmax.shape, last)
        self.shape = Unpooling(
            count=argmax.size,
            cells=math.prod(self.op.attrs["output_size"]),
            inner=Divider.of(channels if last else 1, int64),
            places=Divider.of(math.prod(sizes), int64),
        )
        self.unpool = self.plan("unpool_positions", argmax.dtype, grid=self.grid_for(argmax.size))

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        error = FirstError(workspace)
        self.unpool(inputs[0], outputs[0], self.shape, error.flag)
        error.check(inputs[0], functools.partial(fail_index, self.op, cells=self.shape.cells))


@register_default_kernel("ScatterSources", backend="cuda", dtypes={int64})
class ScatterSourcesKernel(_PositionsKernel):
    @classmethod
    def accepts(cls, op: OpSpec, inputs: Specs) -> bool:
        return inputs[0].dtype is int64

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.range = self.plan("range", int64, int64, grid=self.grid_for(outputs[0].size))
        self.claim = self.plan("claim_sources", int64, grid=self.grid_for(inputs[0].size))

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (positions,), (sources,) = inputs, outputs
        self.range(sources, sources.size, 0, 1)
        self.claim(positions, sources, positions.size, sources.size)
