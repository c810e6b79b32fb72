"""Pooling in CUDA. The backward kernels read only offsets, so other forms of winners become
offsets in the workspace first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from msops.common import dtype as types
from msops.common.dtype import FLOATS, HALVES, INDICES, REALS, DType, accumulator, int32, int64
from msops.common.spec import Array, Arrays, Shape, Specs
from msops.infer import pooling
from msops.infer.geometry import Window
from msops.kernels.gpu.kernel import (
    CudaKernel,
    Divider,
    FirstError,
    Instantiation,
    TemplateArgument,
)
from msops.kernels.gpu.pooling import plan as pooling_plan
from msops.kernels.gpu.pooling.plan import LANES, TUNED_DTYPES, LaunchPlan
from msops.kernels.gpu.sliding.geometry import (
    AxisStruct,
    Grid,
    GridStruct,
    input_grid,
    output_grid,
    pack_size,
)
from msops.kernels.kernel_mod import replayable
from msops.kernels.registry import register_kernel

_FORWARD, _BACKWARD = "forward.cu", "grad.cu"
_WINNER_FORMS = (None, "offsets", "plane_index", "sample_index")
_WIDE_LOAD, _WIDE_STORE = ("LDG.E.128",), ("STG.E.128",)

_Step = Callable[[Array, Array, Array], None]

_CONSTANTS = {
    "POOL_THREADS": pooling_plan.THREADS,
    "PLANE_LANES": LANES,
    "FORM_OFFSETS": _WINNER_FORMS.index("offsets"),
    "FORM_PLANE_INDEX": _WINNER_FORMS.index("plane_index"),
}


@dataclass(frozen=True)
class Pool:
    d: AxisStruct
    h: AxisStruct
    w: AxisStruct
    outer: int
    inner: int
    by_channels: Divider
    code_d: int
    code_h: int
    code_w: int
    winner_form: int
    winner_bytes: int
    clamps: bool
    counts_padding: bool


@dataclass(frozen=True)
class PoolScalars:
    low: np.generic
    high: np.generic
    divisor: np.generic
    inverse: np.generic


def _forward(
    reduce: str, dtype: DType, variant: str, lanes: int, index: DType, *loops: int
) -> Instantiation:
    """`lanes` is 1 for a kernel that moves no packs. `loops` are a shape and the bits of a code."""
    policy = f"msops::Channels<{lanes}, int>" if lanes > 1 else "msops::Planes"
    kernels: dict[str, tuple[str, tuple[TemplateArgument, ...]]] = {
        "general": ("pool_direct", ("msops::Channels<1, long long>", 1, 1, 64)),
        "channels": ("pool_direct", (policy, *loops)),
        "planes": ("pool_direct", (policy, *loops)),
        "rows": ("pool_rows", loops),
        "shared": ("pool_shared", (policy,)),
        "wide": ("pool_wide", (lanes, index)),
    }
    name, rest = kernels[variant]
    promised: tuple[str, ...] = _WIDE_LOAD if lanes == pack_size(dtype) or variant == "rows" else ()
    if reduce == "max" and dtype in HALVES and loops and loops[-1] <= 16:
        promised += ("HMNMX2",)
    template = (f"msops::Reduce::{reduce}", dtype, *rest)
    return Instantiation(name, template, _FORWARD, variant != "general", promised)


def _loops(plan: LaunchPlan, dtype: DType, problem: Pool) -> tuple[int, ...]:
    if plan.variant not in ("channels", "planes", "rows"):
        return ()
    steps = problem.code_d, problem.code_h, problem.code_w
    last_code = sum((a.kernel - 1) * step for a, step in zip(plan.window.axes, steps, strict=True))
    bits = 0 if not problem.winner_form else 16 if dtype in HALVES and last_code < 1 << 16 else 32
    return (*pooling_plan.loop_shape(plan, is_plain=dtype in HALVES and bits == 32), bits)


def _all_loops(reduce: str, dtype: DType, variant: str) -> Iterator[tuple[int, ...]]:
    shapes = pooling_plan.SQUARES if variant == "rows" else pooling_plan.BOXES
    for bits in (0,) if reduce == "mean" else (0, 16, 32) if dtype in HALVES else (0, 32):
        is_plain = dtype in HALVES and bits == 32
        plain = shapes[:2] if variant == "rows" else shapes[:1]
        yield from ((*shape, bits) for shape in (plain if is_plain else shapes))


def _backward(reduce: str, dtype: DType, variant: str, *loops: int) -> Instantiation:
    name, *rest = {
        "general": ("pool_grad_general",),
        "channels": ("pool_grad_direct", f"msops::Channels<{pack_size(dtype)}, int>"),
        "planes": ("pool_grad_direct", "msops::Planes"),
        "rows": ("pool_grad_rows",),
    }[variant]
    stores = _WIDE_STORE if variant in ("channels", "rows") else ()
    template: list[TemplateArgument] = [f"msops::Reduce::{reduce}", dtype, *rest, *loops]
    return Instantiation(name, tuple(template), _BACKWARD, variant != "general", stores)


def _all_forward(reduce: str, dtypes: frozenset[DType]) -> Iterator[Instantiation]:
    for dtype in sorted(dtypes, key=str):
        yield _forward(reduce, dtype, "general", 1, int64)
        if dtype in FLOATS:
            yield _forward(reduce, dtype, "wide", 1, int64)
        if dtype in TUNED_DTYPES:
            pack = pack_size(dtype)
            for variant, lanes in (("channels", pack), ("rows", pack), ("planes", 1)):
                for loops in _all_loops(reduce, dtype, variant):
                    yield _forward(reduce, dtype, variant, lanes, int32, *loops)
            for variant, lanes in (("wide", pack), ("wide", 1), ("shared", 1), ("shared", LANES)):
                yield _forward(reduce, dtype, variant, lanes, int32)


def _all_backward(reduce: str) -> Iterator[Instantiation]:
    for dtype in sorted(FLOATS, key=str):
        yield _backward(reduce, dtype, "general")
        if dtype in TUNED_DTYPES:
            yield from (_backward(reduce, dtype, "rows", stride) for stride in (1, 2))
            for box in pooling_plan.HOLDER_BOXES:
                yield from (_backward(reduce, dtype, v, *box) for v in ("channels", "planes"))


class _Pooling(CudaKernel):
    file = _FORWARD
    defines = _CONSTANTS
    structs = (Pool, PoolScalars, GridStruct)
    reduce: ClassVar[str]

    def window_of(self, input_shape: Shape) -> Window:
        return pooling.pool_window(self.op, input_shape).as_3d()

    def problem(self, window: Window, index: DType, form: str | None, stored: DType) -> Pool:
        """Its winners have this form and are `stored` in this dtype."""
        d, h, w = window.axes
        if form in ("plane_index", "sample_index"):
            code = (d.dilation * h.input * w.input, h.dilation * w.input, w.dilation)
        else:
            code = (h.kernel * w.kernel, w.kernel, 1)
        sites, attrs = input_grid(window), self.op.attrs
        return Pool(
            d=AxisStruct.of(d, index),
            h=AxisStruct.of(h, index),
            w=AxisStruct.of(w, index),
            outer=sites.outer,
            inner=sites.inner,
            by_channels=Divider.of(1 if window.channels_last else window.channels, index),
            code_d=code[0],
            code_h=code[1],
            code_w=code[2],
            winner_form=_WINNER_FORMS.index(form),
            winner_bytes=stored.itemsize,
            clamps=attrs.get("clamp") is not None,
            counts_padding=attrs.get("count_include_pad", False),
        )

    def common_divisor(self, window: Window) -> int:
        """The divisor of every window, or 0 if those at the edges have their own."""
        padded = self.op.attrs["count_include_pad"]
        is_whole = all(
            (padded or not axis.start)
            and (axis.output - 1) * axis.stride + axis.extent
            <= axis.input + axis.start + axis.end * padded
            for axis in window.axes
        )
        return int(self.op.attrs["divisor_override"] or is_whole * window.cells)

    def scalars(self, window: Window, dtype: DType) -> PoolScalars:
        values = np.zeros(4, accumulator(dtype).numpy)
        if self.reduce == "mean":
            if divisor := self.common_divisor(window):
                values[2:] = divisor, 1 / divisor
        elif (bounds := pooling.clamp_bounds(self.op, dtype)) is not None:
            values[:2] = bounds
        return PoolScalars(*values)

    def step(self, kernel: Instantiation, plan: LaunchPlan, *fixed: object) -> _Step:
        """Plans a launch that takes three arrays, then `fixed`, then the plan's grids."""
        fixed += tuple(grid.struct(plan.index) for grid in plan.grids)
        threads, shared_bytes = plan.grids[0].size * plan.parts, 0
        if plan.variant == "wide":
            fixed += (plan.parts,)
        elif plan.variant == "shared":
            threads *= plan.threads
            shared_bytes = plan.grids[2].size * pooling_plan.SHARED_CELL_BYTES
        launch = self.plan(
            kernel.name,
            *kernel.template,
            grid=self.grid_for(threads, plan.threads),
            block=plan.threads,
            shared_bytes=shared_bytes,
            file=kernel.file,
        )
        return lambda first, second, third: launch(first, second, third, *fixed)

    def plan_forward(self, window: Window, dtype: DType, form: str | None, stored: DType) -> _Step:
        plan = pooling_plan.plan_forward(window, dtype)
        problem = self.problem(plan.window, plan.index, form, stored)
        lanes, loops = plan.lanes if plan.packed else 1, _loops(plan, dtype, problem)
        kernel = _forward(self.reduce, dtype, plan.variant, lanes, plan.index, *loops)
        return self.step(kernel, plan, problem, self.scalars(window, dtype))

    def plan_backward(self, window: Window, dtype: DType) -> _Step:
        plan = pooling_plan.plan_backward(window, dtype, reads_offsets=self.reduce == "max")
        problem = self.problem(window, plan.index, "offsets", pooling.offset_dtype(self.op))
        kernel = _backward(self.reduce, dtype, plan.variant, *pooling_plan.backward_loops(plan))
        return self.step(kernel, plan, problem, self.scalars(window, dtype))


class _Forward(_Pooling):
    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        return _all_forward(cls.reduce, cls.get_op_support())

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        x, form = inputs[0], self.op.attrs.get("winners")
        self.pool = self.plan_forward(self.window_of(x.shape), x.dtype, form, outputs[-1].dtype)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.pool(inputs[0], outputs[0], outputs[1] if len(outputs) > 1 else None)


@register_kernel(*pooling.MAX_POOL, backend="cuda", dtypes=REALS)
class MaxPool(_Forward):
    reduce = "max"


@register_kernel(*pooling.AVG_POOL, backend="cuda", dtypes=FLOATS)
class AvgPool(_Forward):
    reduce = "mean"


@register_kernel(*pooling.AVG_POOL_GRAD, backend="cuda", dtypes=FLOATS)
class AvgPoolGrad(_Pooling):
    reduce = "mean"

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        return _all_backward(cls.reduce)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.gather = self.plan_backward(self.window_of(outputs[0].shape), outputs[0].dtype)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.gather(None, inputs[0], outputs[0])


def _decoder(dtype: DType) -> Instantiation:
    return Instantiation("pool_offsets", (dtype,), _BACKWARD)


def _picker(dtype: DType) -> Instantiation:
    return Instantiation("pool_pick", (dtype.itemsize,), _BACKWARD)


class _FromWinners(_Pooling):
    """Turns `source` into offsets, and hands them with the gradient to what `plan_use` planned."""

    reduce = "max"

    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        yield from _all_forward(cls.reduce, FLOATS)
        yield from map(_decoder, sorted(INDICES, key=str))

    def plan_use(self, window: Window, dtype: DType) -> _Step:
        raise NotImplementedError

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        window = self.window_of(self.op.shape_attr("input_shape"))
        form, stored = self.op.attrs["winners"], pooling.offset_dtype(self.op)
        sites = output_grid(window)
        self.workspace_size = (
            0 if form == "offsets" else FirstError.size + sites.size * stored.itemsize
        )
        if form == "search":
            self.search = self.plan_forward(window, inputs[0].dtype, "offsets", stored)
        elif form != "offsets":
            cells = input_grid(window)
            cells = cells._replace(inner=1) if form == "plane_index" else cells
            plan = LaunchPlan("general", window, int64, 1, (sites, cells))
            problem = self.problem(window, int64, form, stored)
            self.decode = self.step(_decoder(inputs[0].dtype), plan, problem)
        self.use = self.plan_use(window, outputs[0].dtype)

    @replayable
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (source, grad), form = inputs, self.op.attrs["winners"]
        offsets = source if form == "offsets" else workspace[FirstError.size :]
        if form == "search":
            self.search(source, None, offsets)
        elif form != "offsets":
            error = FirstError(workspace)
            self.decode(source, offsets, error.flag)
            error.check(source, partial(pooling.fail_index, self.op))
        self.use(offsets, grad, outputs[0])


@register_kernel(*pooling.MAX_POOL_GRAD, backend="cuda", dtypes=FLOATS)
class MaxPoolGrad(_FromWinners):
    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        yield from super().instantiations()
        yield from _all_backward(cls.reduce)

    def plan_use(self, window: Window, dtype: DType) -> _Step:
        return self.plan_backward(window, dtype)


@register_kernel(*pooling.MAX_POOL_GRAD_GRAD, backend="cuda", dtypes=FLOATS)
class MaxPoolGradGrad(_FromWinners):
    @classmethod
    def instantiations(cls) -> Iterator[Instantiation]:
        yield from super().instantiations()
        yield from map(_picker, (types.float16, types.float32, types.float64))

    def plan_use(self, window: Window, dtype: DType) -> _Step:
        plan = LaunchPlan(
            "general", window, int64, 1, (output_grid(window), Grid(1, *window.kernel_size))
        )
        problem = self.problem(window, int64, "offsets", pooling.offset_dtype(self.op))
        return self.step(_picker(dtype), plan, problem)
