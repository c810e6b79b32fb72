"""Pooling in C++. The kernels know winners only as offsets, and other forms are translated."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from msops.common.dtype import FLOATS, REALS, DType
from msops.common.spec import Array, Arrays, Specs
from msops.infer import pooling
from msops.infer.geometry import Axis, Window
from msops.kernels import memory
from msops.kernels.cpu.kernel import CpuKernel, Table, c_type
from msops.kernels.cpu.library import Launcher
from msops.kernels.cpu.pooling import plan as plans
from msops.kernels.cpu.pooling.tiles import MOST_TILE_ROWS, Sizes
from msops.kernels.registry import register_kernel


@dataclass(frozen=True)
class Params:
    """The `PoolingPlan` of pooling.h."""

    images: int
    channels: int
    d: Axis
    h: Axis
    w: Axis
    parts: Sizes
    group: int
    scratch: int
    pitch: int
    band: int
    clamp: Table
    clamped_lose: bool
    count_include_pad: bool
    divisor_override: float
    sample_planes: int


_CONSTANTS = {"MOST_STACK_SCRATCH": plans.MOST_STACK_SCRATCH, "MOST_TILE_ROWS": MOST_TILE_ROWS}


class _Pass(CpuKernel):
    """One C++ function, run as a plan says."""

    file = "pooling.h"  # Each plan names its own source, in this folder.
    defines = _CONSTANTS

    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.dtype = outputs[0].dtype

    def planner(self, window: Window, dtype: DType) -> plans.Planner:
        return plans.Planner(window, dtype, self.vector_bytes)

    def follow(
        self,
        entry: str,
        plan: plans.PoolingPlan,
        defines: Mapping[str, object],
        clamp: Array = None,
        sample_planes: int = 0,
    ) -> None:
        attrs = self.op.attrs
        params = Params(
            **plan.grid._asdict(),
            parts=plan.parts,
            group=plan.group,
            scratch=plan.scratch,
            pitch=plan.pitch,
            band=plan.band,
            clamp=clamp,
            clamped_lose=attrs.get("winners") in ("offsets", "search"),
            count_include_pad=bool(attrs.get("count_include_pad")),
            divisor_override=attrs.get("divisor_override") or 0,
            sample_planes=sample_planes,
        )
        self.bind(entry, params, {**plan.defines, **defines}, plan.file)
        self.variant = plan.variant or entry
        on_stack = plan.scratch <= plans.MOST_STACK_SCRATCH
        self.workspace_size = 0 if on_stack else plan.scratch * self.max_workers

    def pool(self, window: Window, dtype: DType, *, winners: bool, average: bool = False) -> None:
        plan = self.planner(window, dtype).forward(average=average)
        defines = {"DTYPE": c_type(dtype), "OFFSET": self.offset_type if winners else "void"}
        clamp = None if average else pooling.clamp_bounds(self.op, dtype)
        self.follow("pool", plan, defines, clamp=clamp)

    def visit_winners(self, entry: str, window: Window, item: DType) -> None:
        defines = {"OFFSET": self.offset_type, "ITEM": f"int{8 * item.itemsize}_t"}
        planes = 1 if window.channels_last else window.channels
        in_sample = self.op.attrs["winners"] == "sample_index"
        self.follow(
            entry, self.planner(window, item).winners(), defines, sample_planes=planes * in_sample
        )

    @property
    def offset_type(self) -> str:
        return c_type(pooling.offset_dtype(self.op))

    def error(self, status: int, inputs: Arrays) -> Exception:
        pooling.fail_index(self.op)


class _MaxPooling(_Pass):
    """May run after a pass that leaves offsets at the end of the workspace."""

    first: _Pass | None = None

    def after(self, first: _Pass, window: Window) -> None:
        self.first = first
        self.offsets_at = memory.align(max(self.workspace_size, first.workspace_size))
        size = math.prod(window.output_shape) * pooling.offset_dtype(self.op).itemsize
        self.workspace_size = self.offsets_at + size
        self.variant = f"{first.variant}, {self.variant}"
        self.source = f"{first.source}\n{self.source}"

    def sole_launcher(self) -> Launcher | None:
        return None if self.first else self._launcher

    def reset_resource(self) -> None:
        super().reset_resource()
        self.first = None


@register_kernel(*pooling.MAX_POOL, backend="cpu", dtypes=REALS)
class MaxPool(_MaxPooling):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        window, winners = pooling.pool_window(self.op, inputs[0].shape), self.op.attrs["winners"]
        if winners in (None, "offsets"):
            self.pool(window, self.dtype, winners=winners is not None)
            return
        first = _Pass(self.op)
        first.pool(window, self.dtype, winners=True)
        self.visit_winners("offsets_to_indices", window, outputs[1].dtype)
        self.after(first, window)

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        if self.first is not None:
            offsets = workspace[self.offsets_at :]
            self.first.launch(inputs, workspace, (outputs[0], offsets))
            inputs, outputs = (offsets,), outputs[1:]
        CpuKernel.launch(self, inputs, workspace, outputs)


class _FromWinners(_MaxPooling):
    """A kernel that takes offsets first, whatever the operator's `source` is."""

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        window = pooling.pool_window(self.op, self.op.shape_attr("input_shape"))
        self.prepare(window)
        if self.op.attrs["winners"] == "offsets":
            return
        first = _Pass(self.op)
        if self.op.attrs["winners"] == "search":
            first.pool(window, self.dtype, winners=True)
        else:
            first.visit_winners("indices_to_offsets", window, inputs[0].dtype)
        self.after(first, window)

    def prepare(self, window: Window) -> None:
        raise NotImplementedError

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        if self.first is not None:
            offsets = workspace[self.offsets_at :]
            found = (None, offsets) if self.op.attrs["winners"] == "search" else (offsets,)
            self.first.launch(inputs[:1], workspace, found)
            inputs = offsets, inputs[1]
        CpuKernel.launch(self, inputs, workspace, outputs)


@register_kernel(*pooling.MAX_POOL_GRAD, backend="cpu", dtypes=FLOATS)
class MaxPoolGrad(_FromWinners):
    def prepare(self, window: Window) -> None:
        plan = self.planner(window, self.dtype).max_grad()
        self.follow(
            "max_pool_grad", plan, {"DTYPE": c_type(self.dtype), "OFFSET": self.offset_type}
        )


@register_kernel(*pooling.MAX_POOL_GRAD_GRAD, backend="cpu", dtypes=FLOATS)
class MaxPoolGradGrad(_FromWinners):
    def prepare(self, window: Window) -> None:
        self.visit_winners("pick_winners", window, self.dtype)


@register_kernel(*pooling.AVG_POOL, backend="cpu", dtypes=FLOATS)
class AvgPool(_Pass):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        window = pooling.pool_window(self.op, inputs[0].shape)
        self.pool(window, self.dtype, winners=False, average=True)


@register_kernel(*pooling.AVG_POOL_GRAD, backend="cpu", dtypes=FLOATS)
class AvgPoolGrad(_Pass):
    def resize(self, inputs: Specs, outputs: Specs) -> None:
        window = pooling.pool_window(self.op, self.op.shape_attr("input_shape"))
        plan = self.planner(window, self.dtype).avg_grad()
        self.follow("avg_pool_grad", plan, {"DTYPE": c_type(self.dtype)})
