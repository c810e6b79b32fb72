"""Convolution in CUDA: up to three launches, which repack, multiply, and add up the splits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from msops.common.dtype import FLOATS, HALVES, DType, accumulator, float64, int32, int64
from msops.common.spec import Array, Arrays, Specs
from msops.infer import convolution
from msops.infer.convolution import Convolution
from msops.infer.elementwise.chain import chain_of, own_inputs
from msops.kernels.gpu.convolution import params
from msops.kernels.gpu.convolution import plan as plans
from msops.kernels.gpu.convolution.plan import Pass, Tile
from msops.kernels.gpu.elementwise.generate import Broadcast, epilogue_file, layout_of
from msops.kernels.gpu.kernel import CudaKernel, Divider, Instantiation, Launch
from msops.kernels.gpu.reduction.team import form_teams
from msops.kernels.gpu.sliding.geometry import AxisStruct, Grid, GridStruct, ceil_div, pack_size
from msops.kernels.kernel_mod import replayable
from msops.kernels.memory import align
from msops.kernels.registry import register_kernel

_PASS_NAMES = ("msops::kForward", "msops::kInputGrad", "msops::kFilterGrad")
_REPACK_RUN = 16


class _Tensor(NamedTuple):
    """x, y or the weight, as the kernels see it. `channels` are those of one group."""

    outer: int
    cells: int
    groups: int
    channels: int
    channels_last: bool

    @property
    def strides(self) -> params.Layout:
        channels = self.groups * self.channels
        cell, channel = (channels, 1) if self.channels_last else (1, self.cells)
        return params.Layout(outer=self.cells * channels, cell=cell, channel=channel)

    def packs(self, dtype: DType) -> int:
        """The packs in its channels-last copy, or 0 if it needs none."""
        in_order = self.channels_last or self.cells == 1
        if in_order and self.channels % pack_size(dtype) == 0:
            return 0
        return self.outer * self.cells * self.groups * ceil_div(self.channels, pack_size(dtype))

    def repack_grid(self, dtype: DType) -> Grid:
        run, packs = min(self.cells, _REPACK_RUN), ceil_div(self.channels, pack_size(dtype))
        outer = self.outer if self.packs(dtype) else 0
        return Grid(outer, ceil_div(self.cells, run), self.groups, packs, run)


def _tensors(conv: Convolution) -> tuple[_Tensor, _Tensor, _Tensor]:
    """x, y and the weight."""
    window, groups, last = conv.window, conv.groups, conv.window.channels_last
    ins, outs = window.channels // groups, conv.out_channels // groups
    return (
        _Tensor(window.batch, math.prod(axis.input for axis in window.axes), groups, ins, last),
        _Tensor(window.batch, math.prod(window.output_size), groups, outs, last),
        _Tensor(conv.out_channels, window.cells, 1, ins, last),
    )


def _gemm(which: Pass, dtype: DType, tile: Tile, is_planar: bool) -> Instantiation:
    rows, columns, terms, threads, is_pipelined = tile
    shape = (_PASS_NAMES[which], dtype, rows, columns)
    if is_pipelined:
        promised, arch = ("LDGSTS.128", "LDSM", "HMMA.16816.F32"), plans.LEAST_PIPELINED_ARCH
        return Instantiation(
            "conv_pipelined", (*shape, is_planar), "pipelined.cu", True, promised, arch
        )
    instructions = ("LDG.E.128", "HMMA") if dtype in HALVES else ("LDG.E.128",)
    template = (*shape, terms, threads, is_planar)
    return Instantiation("conv_gemm", template, "gemm.cu", True, instructions)


def _add_splits(which: Pass, dtype: DType, run: int) -> Instantiation:
    template, wide = (_PASS_NAMES[which], dtype, run), ("LDG.E.128",) if run > 1 else ()
    return Instantiation("conv_add_splits", template, "splits.cu", True, wide)


def _depthwise(which: Pass, dtype: DType, lanes: int) -> Instantiation:
    name = "conv_depthwise_filter" if which is Pass.FILTER_GRAD else "conv_depthwise"
    instructions = ("LDG.E.128",) if lanes == pack_size(dtype) else ()
    return Instantiation(name, (dtype, lanes), tuned=True, instructions=instructions)


class _Convolution(CudaKernel):
    file = "direct.cu"
    defines = params.DEFINES
    structs = (params.Conv, params.Gemm, params.Repack, GridStruct, Broadcast)
    takes_chain = True
    which: ClassVar[Pass]

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        for size in (2, 4, 8):
            yield Instantiation("conv_repack", (size,), tuned=True, instructions=("STG.E.128",))
        for dtype in sorted(FLOATS, key=str):
            yield Instantiation("conv_general", (dtype,))
            yield from (_add_splits(cls.which, dtype, run) for run in (1, 4))
            for tile in {t for arch in (75, 90) for t in plans.tiles_for(dtype, arch)}:
                for is_planar in {False, plans.reads_planes(tile, dtype)}:
                    yield _gemm(cls.which, dtype, tile, is_planar)
            yield _depthwise(cls.which, dtype, 1)
            if dtype is not float64:
                yield _depthwise(cls.which, dtype, plans.DEPTHWISE_LANES)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        conv = convolution.convolution_of(self.op, inputs)
        self.conv = conv = replace(conv, window=conv.window.as_3d())
        self.dtype = outputs[0].dtype
        self.steps = self.op.attrs["epilogue"] if self.which is Pass.FORWARD else ()
        self.own_inputs, self.chain = len(own_inputs(self.op, inputs)), chain_of(self.op)
        if self.chain:
            self.layout = layout_of(outputs[0].shape, [outputs[0], *inputs[self.own_inputs :]])
        self.choice = plan = plans.plan_convolution(conv, self.which, self.dtype, self.device.arch)
        self.workspace_size = 0
        self.copies: list[slice | None] = [None, None]
        self.repack: Launch | None = None
        self.finish: Launch | None = None
        if isinstance(plan, plans.Gemm):
            self._plan_gemm(plan)
        elif isinstance(plan, plans.Depthwise):
            self._plan_depthwise(plan)
        elif isinstance(plan, plans.DepthwiseFilter):
            self._plan_depthwise_filter(plan)
        else:
            general, size = Instantiation("conv_general", (self.dtype,)), outputs[0].size
            self._plan_main(general, size, plans.THREADS, self._problem(int64), int(self.which))
        size = outputs[0].size
        self.partials = self._reserve(plan.splits * size * accumulator(self.dtype).itemsize)
        if plan.splits:
            self._plan_splits(size, plan.splits)

    def _plan_splits(self, size: int, splits: int) -> None:
        run = plans.split_run(self.conv, self.which)
        kernel = _add_splits(self.which, self.dtype, run)
        teams = form_teams(size // run, splits, along_rows=False)
        self.finish = self._plan(kernel, grid=teams.blocks, block=teams.block)
        self.finish_arguments = self._problem(int32), splits, int(self.conv.window.channels_last)

    def _plan(self, kernel: Instantiation, **geometry: Any) -> Launch:
        wrapper = self._chained(kernel.file)
        return self.plan(
            kernel.name, *kernel.template, file=kernel.file, wrapper=wrapper, **geometry
        )

    def _chained(self, file: str | Path | None) -> Path | None:
        """A source with the chain, if there is one, in its epilogue."""
        if self.chain is None:
            return None
        chain = self.chain.reading(accumulator(self.dtype))
        return epilogue_file(chain, self.layout, self._folder / (file or self.file))

    def _reserve(self, size: int) -> slice | None:
        start = self.workspace_size
        self.workspace_size += align(size)
        return slice(start, start + size) if size else None

    def _problem(self, index: DType, weight_strides: params.Layout | None = None) -> params.Conv:
        window, (x, y, weight) = self.conv.window, _tensors(self.conv)
        result = (y, x, weight)[self.which]
        d, h, w = (AxisStruct.of(axis, index) for axis in window.axes)
        leading_channels = 1 if window.channels_last else result.groups * result.channels
        return params.Conv(
            d=d,
            h=h,
            w=w,
            batch=window.batch,
            relu="relu" in self.steps,
            in_channels=Divider.of(x.channels, index),
            out_channels=Divider.of(y.channels, index),
            x=x.strides,
            y=y.strides,
            weight=weight_strides or weight.strides,
            result=plans.result_grid(self.conv, self.which).struct(index),
            leading_channels=Divider.of(leading_channels, index),
        )

    def _plan_main(
        self, kernel: Instantiation, threads: int, block: int, *fixed: object, shared_bytes: int = 0
    ) -> None:
        grid = self.grid_for(threads, block)
        self.main = self._plan(kernel, grid=grid, block=block, shared_bytes=shared_bytes)
        self.main_arguments = fixed

    def _plan_repack(self, *operands: _Tensor) -> None:
        grids = [operand.repack_grid(self.dtype) for operand in operands]
        self.copies = [self._reserve(16 * operand.packs(self.dtype)) for operand in operands]
        if any(self.copies):
            grid = self.grid_for(max(grid.size for grid in grids))
            self.repack = self.plan("conv_repack", self.dtype.itemsize, grid=grid)
            self.repack_arguments = [
                params.Repack(grid.struct(), each.strides, each.cells, each.channels)
                for grid, each in zip(grids, operands, strict=True)
            ]

    def _plan_gemm(self, plan: plans.Gemm) -> None:
        x, y, weight = _tensors(self.conv)
        if plan.is_planar:
            x, y = x._replace(outer=0), y._replace(outer=0)
        self._plan_repack(*((x, weight), (y, weight), (y, x))[self.which])
        d, h, w = map(params.Phasing.of, self.conv.window.axes)
        gemm = params.Gemm(
            tiles=plan.tiles.struct(),
            pixels=plan.pixels.struct(),
            taps=plan.taps.struct(),
            phases=plan.phases.struct(),
            d=d,
            h=h,
            w=w,
            groups=self.conv.groups,
            b_channels=plan.b_channels,
            split_length=plan.split_length,
            by_columns=plan.by_columns,
            whole_runs=plan.whole_runs,
        )
        kernel, block = _gemm(self.which, self.dtype, plan.tile, plan.is_planar), plan.tile.threads
        fixed, shared_bytes = (self._problem(int32), gemm), plan.tile.shared_bytes
        self._plan_main(kernel, plan.tiles.size * block, block, *fixed, shared_bytes=shared_bytes)

    def _plan_depthwise(self, plan: plans.Depthwise) -> None:
        window, strides = self.conv.window, None
        if plan.lanes > 1:  # The filters are read as one image whose channels are the groups.
            filters = _Tensor(1, window.cells, 1, window.channels, False)
            self._plan_repack(filters._replace(outer=0), filters)
            pack = pack_size(self.dtype)
            strides = params.Layout(outer=1, cell=ceil_div(window.channels, pack) * pack, channel=0)
        kernel = _depthwise(self.which, self.dtype, plan.lanes)
        fixed = self._problem(int32, strides), int(self.which), plan.grid.struct()
        self._plan_main(kernel, plan.grid.size, plans.THREADS, *fixed)

    def _plan_depthwise_filter(self, plan: plans.DepthwiseFilter) -> None:
        kernel = _depthwise(self.which, self.dtype, plan.lanes)
        grids = plan.tiles.struct(), plan.pixels.struct()
        fixed = self._problem(int32), *grids, self.conv.groups, plan.packs, plan.split_length
        self._plan_main(kernel, plan.tiles.size * plans.THREADS, plans.THREADS, *fixed)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        a, b, *extras = inputs[: self.own_inputs]
        chained = (self.layout, *inputs[self.own_inputs :]) if self.chain else ()
        bias = extras[0] if "bias" in self.steps else None
        residual = extras[-1] if "residual" in self.steps else None
        epilogue = bias, residual, outputs[0]
        copy_a, copy_b, partials = (
            part and workspace[part] for part in (*self.copies, self.partials)
        )
        if self.repack:
            self.repack(a, b, copy_a, copy_b, *self.repack_arguments)
        packed = a if copy_a is None else copy_a, b if copy_b is None else copy_b
        if isinstance(self.choice, plans.Gemm):
            image, matrix = reversed(packed) if self.which is Pass.FILTER_GRAD else packed
            self.main(a, b, image, matrix, *epilogue, partials, *self.main_arguments, *chained)
        elif isinstance(self.choice, plans.Depthwise):
            self.main(*packed, *epilogue, *self.main_arguments, *chained)
        elif isinstance(self.choice, plans.DepthwiseFilter):
            self.main(a, b, partials, *self.main_arguments)
        else:
            self.main(a, b, *epilogue, *self.main_arguments, *chained)
        if self.finish:
            self.finish(a, b, *epilogue, partials, *self.finish_arguments, *chained)


@register_kernel(*convolution.CONV, backend="cuda", dtypes=FLOATS)
class Conv(_Convolution):
    which = Pass.FORWARD


@register_kernel(*convolution.CONV_INPUT_GRAD, backend="cuda", dtypes=FLOATS)
class ConvInputGrad(_Convolution):
    which = Pass.INPUT_GRAD


@register_kernel(*convolution.CONV_FILTER_GRAD, backend="cuda", dtypes=FLOATS)
class ConvFilterGrad(_Convolution):
    which = Pass.FILTER_GRAD
