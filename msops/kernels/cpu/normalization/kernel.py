"""Batch, group, instance, layer and RMS normalization in C++."""

from __future__ import annotations

import math
from dataclasses import dataclass

from msops.common.dtype import FLOATS, accumulator
from msops.common.spec import Array, Arrays, Specs
from msops.infer.normalization import FORWARD, GRADIENTS, Sets, kind_of, sets_of
from msops.kernels.cpu.gemm.epilogue import ChainCall, plan_chain
from msops.kernels.cpu.kernel import CpuKernel, Table, c_type
from msops.kernels.cpu.library import Launcher
from msops.kernels.cpu.loops.axes import table
from msops.kernels.cpu.normalization import plan
from msops.kernels.registry import register_kernel

_CONSTANTS: dict[str, object] = {
    "MOST_TERMS": plan.MOST_TERMS,
    "MOST_COEFFICIENTS": plan.MOST_COEFFICIENTS,
    "PROBES": plan.PROBES,
}


@dataclass(frozen=True)
class ChannelParams:
    layout: plan.Layout
    probes: Table
    chain: ChainCall
    epsilon: float
    momentum: float
    outputs: int
    sample_sums: int


@dataclass(frozen=True)
class RowParams:
    rows: int
    length: int
    rows_per_task: int
    is_centred: bool
    probes: Table
    chain: ChainCall
    epsilon: float
    outputs: int


@register_kernel(*GRADIENTS, backend="cpu", dtypes=FLOATS)
class NormalizationKernel(CpuKernel):
    file = "channels.cpp"
    defines = _CONSTANTS

    def init(self, inputs: Specs, outputs: Specs) -> None:
        super().init(inputs, outputs)
        self.is_gradient = self.op.name in GRADIENTS
        scale = inputs[2 if self.is_gradient else 1]
        self.defines = {**self.defines, "WEIGHT_TYPE": c_type(scale.dtype)}

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        x = outputs[0]
        self.is_empty = not x.size
        if self.is_empty:
            return
        chain, source = plan_chain(self.op, inputs, x.dtype, lambda s: (int(math.prod(s) > 1),))
        by_rows = kind_of(self.op) in ("layer", "rms")
        bind = self._bind_rows if by_rows else self._bind_channels
        bind(sets_of(self.op, x.shape), chain, outputs)
        self.source += source

    def _bind_rows(self, sets: Sets, chain: ChainCall, outputs: Specs) -> None:
        dtype = outputs[0].dtype
        params = RowParams(
            rows=sets.samples,
            length=sets.channels,
            rows_per_task=plan.rows_per_task(
                sets.samples, sets.channels, has_sums=self.is_gradient
            ),
            is_centred=kind_of(self.op) != "rms",
            probes=table(plan.probes_of(sets)),
            chain=chain,
            epsilon=self.op.attrs["epsilon"],
            outputs=len(outputs),
        )
        if self.is_gradient:
            tasks = -(-params.rows // params.rows_per_task)
            width = plan.round_up(params.length, self.lanes(dtype))
            self.workspace_size = tasks * 2 * width * (8 + accumulator(dtype).itemsize)
        self.bind("rows_grad" if self.is_gradient else "rows_forward", params, file="rows.cpp")

    def _bind_channels(self, sets: Sets, chain: ChainCall, outputs: Specs) -> None:
        has_sums = self.op.name != "BatchNormInfer"
        layout = plan.plan_channels(sets, self.lanes(outputs[0].dtype), has_sums=has_sums)
        slots = layout.units if layout.parts > 1 else min(layout.units, self.max_workers)
        params = ChannelParams(
            layout=layout,
            probes=table(plan.probes_of(sets)),
            chain=chain,
            epsilon=self.op.attrs["epsilon"],
            momentum=self.op.attrs.get("momentum", 0),
            outputs=len(outputs),
            sample_sums=slots * layout.slot_bytes,
        )
        self.workspace_size = params.sample_sums
        entry = "channels_forward" if has_sums else "channels_infer"
        if self.is_gradient:
            self.workspace_size += 2 * 8 * sets.samples * sets.channels
            entry = (
                "channels_grad" if self.op.name != "BatchNormInferGrad" else "channels_infer_grad"
            )
        self.variant = f"{entry}_{'columns' if layout.span else 'planes'}"
        self.bind(entry, params)

    def sole_launcher(self) -> Launcher | None:
        return None if self.is_empty else self._launcher

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        if not self.is_empty:
            super().launch(inputs, workspace, outputs)
            return
        for output in outputs:
            output.fill(0)


@register_kernel(*FORWARD, backend="cpu", dtypes=FLOATS)
class ChainedNormalizationKernel(NormalizationKernel):
    takes_chain = True
