"""Reductions in CUDA."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from msops.common.dtype import FLOATS, INDICES, INTEGERS, REALS, DType, as_dtype, int64, uint8
from msops.common.spec import Array, Arrays, Specs
from msops.infer.elementwise import BOOLS, ORDERED
from msops.infer.reduction import reduced_axes
from msops.kernels.gpu.kernel import CudaKernel, Divider, Instantiation, Launch
from msops.kernels.gpu.reduction.team import MOST_THREADS, count_parts, form_teams
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_default_kernel
from msops.kernels.strides import Strided, split_axes

_MOST_AXES = 20  # Kept and reduced axes alternate, and none has size 1, so no tensor has more.
_SUMS = ("ReduceSum", "SumToShape")
_CONSTANTS = {"MOST_AXES": _MOST_AXES, "MOST_THREADS": MOST_THREADS}


@dataclass(frozen=True)
class Axis:
    size: Divider
    stride: int


@dataclass(frozen=True)
class Axes:
    count: int
    rank: int
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, elements: Strided) -> Axes:
        if 0 in elements.shape:
            elements = Strided((0,), (1,))
        pairs = zip(elements.shape[::-1], elements.strides[::-1], strict=True)
        axes = tuple(Axis(Divider.of(size, int64), stride) for size, stride in pairs)
        return cls(math.prod(elements.shape), len(axes), axes + axes[:1] * (_MOST_AXES - len(axes)))


@dataclass(frozen=True)
class Reduction:
    kept: Axes
    reduced: Axes
    part_size: int
    along_rows: bool
    packed: bool


class _ReductionKernel(CudaKernel):
    """Runs a function of reduce.cu once, or twice if each output is reduced in parts."""

    file = "reduce.cu"
    structs = (Reduction,)
    defines = _CONSTANTS

    function: ClassVar[str]
    result_bytes: ClassVar[int]

    @staticmethod
    def element(dtype: DType) -> DType:
        """The type that the function takes the elements for."""
        raise NotImplementedError

    def last_arguments(self, y: Array) -> tuple[object, ...]:
        raise NotImplementedError

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        for dtype in sorted({cls.element(dtype) for dtype in REALS}, key=str):
            wide = ("LDG.E.128",) if dtype in FLOATS else ()
            yield Instantiation(cls.function, (dtype,), tuned=True, instructions=wide)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (x,), (y,) = inputs, outputs
        self.dtype = self.element(x.dtype)
        kept, reduced = split_axes(x.shape, reduced_axes(self.op, x.shape))
        self.count = math.prod(reduced.shape)
        self.first, parts = self.plan_pass(kept, reduced, may_split=True)
        self.second = None
        if parts > 1:
            self.workspace_size = self.result_bytes * y.size * parts
            results = Strided((y.size,), (parts,)), Strided((parts,), (1,))
            self.second, _ = self.plan_pass(*results, may_split=False)

    def plan_pass(
        self, kept: Strided, reduced: Strided, *, may_split: bool
    ) -> tuple[tuple[Launch, Reduction], int]:
        """A launch with its argument, and the parts that it leaves of each output."""
        outputs, count = math.prod(kept.shape), math.prod(reduced.shape)
        along_rows, pack = reduced.strides[-1] == 1 and count > 1, 16 // self.dtype.itemsize
        teams = form_teams(outputs, count, along_rows=along_rows)
        parts = count_parts(outputs, count, teams) if may_split else 1
        reduction = Reduction(
            kept=Axes.of(kept),
            reduced=Axes.of(reduced),
            part_size=-(-count // (parts * pack)) * pack,
            along_rows=along_rows,
            packed=along_rows and reduced.shape[-1] % pack == 0,
        )
        launch = self.plan(self.function, self.dtype, grid=(teams.blocks, parts), block=teams.block)
        return (launch, reduction), parts

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        rest = self.last_arguments(outputs[0])
        launch, reduction = self.first
        launch(self.typed(inputs[0]), None, workspace if self.second else None, reduction, *rest)
        if self.second:
            launch, reduction = self.second
            launch(None, workspace, None, reduction, *rest)

    def typed(self, array: Array) -> Array:
        return array if array.dtype == self.dtype.numpy else array.view(self.dtype.numpy)


@register_default_kernel("ReduceMean", "BiasAddGrad", backend="cuda", dtypes=FLOATS)
@register_default_kernel(*_SUMS, backend="cuda", dtypes=REALS)
class SumKernel(_ReductionKernel):
    function = "sum"
    result_bytes = 8

    @staticmethod
    def element(dtype: DType) -> DType:
        return as_dtype(f"u{dtype.itemsize}") if dtype in INTEGERS else dtype

    def last_arguments(self, y: Array) -> tuple[object, ...]:
        return self.typed(y), self.count if self.op.name == "ReduceMean" else 1


@register_default_kernel(*_SUMS, backend="cuda", dtypes=BOOLS)  # Their sum is their greatest.
@register_default_kernel("ReduceMax", "ReduceMin", backend="cuda", dtypes=ORDERED)
@register_default_kernel("Argmax", backend="cuda", dtypes=INDICES)
class ExtremeKernel(_ReductionKernel):
    function = "extreme"
    result_bytes = 16

    @staticmethod
    def element(dtype: DType) -> DType:
        return uint8 if dtype in BOOLS else dtype

    def last_arguments(self, y: Array) -> tuple[object, ...]:
        if self.op.name != "Argmax":
            return self.op.name == "ReduceMin", self.typed(y), None, None
        return (False, None, y, None) if y.itemsize == 4 else (False, None, None, y)
