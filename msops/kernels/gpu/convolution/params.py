"""The structs and constants that the CUDA convolution kernels get from Python."""

from __future__ import annotations

import math
from dataclasses import dataclass

from msops.common.dtype import int32
from msops.infer.geometry import Axis
from msops.kernels.gpu.convolution import plan
from msops.kernels.gpu.kernel import Divider
from msops.kernels.gpu.reduction.team import MOST_THREADS
from msops.kernels.gpu.sliding.geometry import AxisStruct, GridStruct, ceil_div

DEFINES = {
    "DIRECT_THREADS": plan.THREADS,
    "DEPTHWISE_ROWS": plan.DEPTHWISE_ROWS,
    "MOST_THREADS": MOST_THREADS,
    "PIPELINE_THREADS": plan.PIPELINE_THREADS,
    "PIPELINE_TERMS": plan.PIPELINE_TERMS,
    "PIPELINE_STAGES": plan.PIPELINE_STAGES,
    **{f"PASS_{which.name}": which.value for which in plan.Pass},
}


@dataclass(frozen=True)
class Layout:
    outer: int
    cell: int
    channel: int


@dataclass(frozen=True)
class Conv:
    d: AxisStruct
    h: AxisStruct
    w: AxisStruct
    batch: int
    relu: bool
    in_channels: Divider
    out_channels: Divider
    x: Layout
    y: Layout
    weight: Layout
    result: GridStruct
    leading_channels: Divider


@dataclass(frozen=True)
class Repack:
    grid: GridStruct
    source: Layout
    cells: int
    channels: int


@dataclass(frozen=True)
class Phasing:
    period: int
    step: int
    most: Divider
    fewest: Divider

    @classmethod
    def of(cls, axis: Axis) -> Phasing:
        common = math.gcd(axis.stride, axis.dilation)
        period = axis.stride // common
        return cls(
            period=period,
            step=axis.dilation // common,
            most=Divider.of(ceil_div(axis.kernel, period), int32),
            fewest=Divider.of(axis.kernel // period, int32),
        )


@dataclass(frozen=True)
class Gemm:
    tiles: GridStruct
    pixels: GridStruct
    taps: GridStruct
    phases: GridStruct
    d: Phasing
    h: Phasing
    w: Phasing
    groups: int
    b_channels: int
    split_length: int
    by_columns: bool
    whole_runs: bool
