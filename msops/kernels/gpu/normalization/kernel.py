"""Batch, group, instance, layer and RMS normalization in CUDA."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from msops.common.dtype import FLOATS, DType, accumulator, float32, int64
from msops.common.spec import Array, Arrays, Specs
from msops.infer.elementwise.chain import chain_of, own_inputs
from msops.infer.normalization import FORWARD, GRADIENTS, Sets, kind_of, sets_of
from msops.kernels.gpu.elementwise.generate import Broadcast, epilogue_file, layout_of
from msops.kernels.gpu.kernel import CudaKernel, Divider, Instantiation, Launch
from msops.kernels.gpu.reduction.team import MOST_THREADS, count_parts, form_teams
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_default_kernel

_TERMS = 3
_CONSTANTS = {"MOST_THREADS": MOST_THREADS, "TERMS": _TERMS}
_LONG_RUN = 8  # So many neighbours fill a sector of memory, and a team may lie along them.


class Stage(enum.IntEnum):
    WHOLE = 0
    LEAVE_SUMS = 1
    JOIN_SUMS = 2


@dataclass(frozen=True)
class Lines:
    count: Divider
    per_sample: Divider
    run: Divider
    length: int
    row_size: int
    sample_size: int
    parts: int
    part_length: int
    along_rows: bool


@dataclass(frozen=True)
class Settings:
    plane: Divider
    rows: Divider
    group_size: Divider
    groups: int
    epsilon: float
    momentum: float
    is_centred: bool
    is_frozen: bool
    is_batch: bool


class _Walk(NamedTuple):
    """The launches that take one function over some lines."""

    lines: Lines
    stages: Sequence[tuple[Stage, Launch]]
    sum_bytes: int

    def __call__(
        self, *pointers: Array, sums: Array, settings: Settings, chained: Arrays = ()
    ) -> None:
        sums = sums if self.sum_bytes else None
        for stage, launch in self.stages:
            launch(*pointers, sums, self.lines, settings, int(stage), *chained)


class _NormalizationKernel(CudaKernel):
    file = "normalization.cu"
    alignment = 1
    structs = (Lines, Settings, Broadcast)
    defines = _CONSTANTS
    functions: ClassVar[tuple[str, ...]]
    wrapper: Path | None = None

    @classmethod
    def instantiations(cls) -> list[Instantiation]:
        pairs = [(x, weight) for x in FLOATS for weight in dict.fromkeys((x, float32))]
        return [Instantiation(name, pair) for name in cls.functions for pair in pairs]

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        x, attrs = outputs[0], self.op.attrs
        self.types: tuple[DType, DType] = x.dtype, inputs[1 + (self.op.name in GRADIENTS)].dtype
        self.is_empty = not x.size
        if self.is_empty:
            return
        sets = sets_of(self.op, x.shape)
        self.settings = Settings(
            plane=Divider.of(sets.plane, int64),
            rows=Divider.of(sets.rows, int64),
            group_size=Divider.of(sets.group_size, int64),
            groups=sets.groups,
            epsilon=attrs["epsilon"],
            momentum=attrs.get("momentum", 0.0),
            is_centred=kind_of(self.op) != "rms",
            is_frozen=self.op.name in ("BatchNormInfer", "BatchNormInferGrad"),
            is_batch=kind_of(self.op) == "batch",
        )
        self.plan_walks(sets)

    def plan_walks(self, sets: Sets) -> None:
        raise NotImplementedError

    def walk(self, function: str, sets: Sets, *, sums: bool = True, writes: bool = True) -> _Walk:
        count, length, run = sets.samples * sets.groups, sets.set_size, sets.group_size * sets.plane
        teams = form_teams(count, length, along_rows=run >= _LONG_RUN or sets.groups == 1)
        parts = count_parts(count, length, teams)
        if sums and writes:  # Each part's team reads the sums of all the parts.
            parts = min(parts, max(math.isqrt(length // 4), 1))
        lines = Lines(
            count=Divider.of(count, int64),
            per_sample=Divider.of(sets.groups, int64),
            run=Divider.of(run, int64),
            length=length,
            row_size=sets.groups * run,
            sample_size=sets.groups * length,
            parts=parts,
            part_length=-(-length // parts),
            along_rows=teams.along_rows,
        )

        def launch(teams_per_line: int) -> Launch:
            grid = -(-count * teams_per_line // teams.per_block)
            return self.plan(
                function, *self.types, grid=grid, block=teams.block, wrapper=self.wrapper
            )

        if parts == 1 or not sums:
            return _Walk(lines, [(Stage.WHOLE, launch(parts))], 0)
        last = launch(parts if writes else 1)
        stages = [(Stage.LEAVE_SUMS, launch(parts)), (Stage.JOIN_SUMS, last)]
        return _Walk(lines, stages, 8 * _TERMS * count * parts)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        if self.is_empty:
            for output in outputs:
                output.fill(0)
        else:
            self.run(inputs, workspace, outputs)

    def run(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        raise NotImplementedError


@register_default_kernel(*FORWARD, backend="cuda", dtypes=FLOATS)
class NormalizeKernel(_NormalizationKernel):
    functions = ("normalize",)
    takes_chain = True

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.own_inputs, y = len(own_inputs(self.op, inputs)), outputs[0]
        if y.size and (chain := chain_of(self.op)):
            self.layout = layout_of(y.shape, [y, *inputs[self.own_inputs :]])
            chain = chain.reading(accumulator(y.dtype))
            self.wrapper = epilogue_file(chain, self.layout, self._folder / self.file)
        super().resize(inputs, outputs)

    def plan_walks(self, sets: Sets) -> None:
        self.normalize = self.walk("normalize", sets, sums=not self.settings.is_frozen)
        self.workspace_size = self.normalize.sum_bytes

    def run(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        own = inputs[: self.own_inputs]
        chained = (self.layout, *inputs[self.own_inputs :]) if self.wrapper else ()
        own, outputs = ((*arrays, *[None] * (5 - len(arrays))) for arrays in (own, outputs))
        self.normalize(*own, *outputs, sums=workspace, settings=self.settings, chained=chained)


@register_default_kernel(*GRADIENTS, backend="cuda", dtypes=FLOATS)
class NormalizeGradKernel(_NormalizationKernel):
    functions = ("input_gradient", "weight_gradients")

    def plan_walks(self, sets: Sets) -> None:
        self.for_input = self.walk("input_gradient", sets)
        self.workspace_size = self.sum_bytes = self.for_input.sum_bytes
        if self.settings.is_batch:
            return
        channels = Sets(1, sets.samples * sets.rows, sets.channels, 1, sets.plane)
        self.for_weights = self.walk("weight_gradients", channels, writes=False)
        self.sum_bytes = max(self.sum_bytes, self.for_weights.sum_bytes)
        found_bytes = 2 * accumulator(self.types[0]).itemsize * sets.samples * sets.groups
        self.workspace_size = self.sum_bytes + found_bytes

    def run(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        settings, (dy, x, _, mean, _) = self.settings, inputs
        found = None if settings.is_batch else workspace[self.sum_bytes :]
        self.for_input(*inputs, *outputs, found, sums=workspace, settings=settings)
        if not settings.is_batch:
            self.for_weights(dy, x, mean, found, *outputs[1:], sums=workspace, settings=settings)
