"""The host's side of sliding.cuh, which the pooling and convolution kernels share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from msops.common.dtype import DType, int32, int64
from msops.infer.geometry import Axis, Window
from msops.kernels.gpu.kernel import Divider

PACK_BYTES = 16

# Below this, the sum of any two offsets or coordinates fits in 32 bits too.
_INT32_LIMIT = 1 << 30


@dataclass(frozen=True)
class AxisStruct:
    input: int
    output: int
    kernel: int
    stride: int
    dilation: int
    start: int
    end: int
    by_stride: Divider
    by_dilation: Divider

    @classmethod
    def of(cls, axis: Axis, index: DType) -> AxisStruct:
        return cls(
            **axis._asdict(),
            by_stride=Divider.of(axis.stride, index),
            by_dilation=Divider.of(axis.dilation, index),
        )


@dataclass(frozen=True)
class GridStruct:
    size: int
    d: Divider
    h: Divider
    w: Divider
    inner: Divider


class Grid(NamedTuple):
    """The sizes of a `Grid`, which numbers sites in row-major order."""

    outer: int = 1
    d: int = 1
    h: int = 1
    w: int = 1
    inner: int = 1

    @property
    def size(self) -> int:
        return math.prod(self)

    def struct(self, index: DType = int32) -> GridStruct:
        d, h, w, inner = (Divider.of(size, index) for size in self[1:])
        return GridStruct(self.size, d, h, w, inner)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def pack_size(dtype: DType) -> int:
    """The elements in one 128-bit load."""
    return PACK_BYTES // dtype.itemsize


def array_grid(batch: int, channels: int, spatial: tuple[int, ...], channels_last: bool) -> Grid:
    """The sites of a contiguous array with three spatial axes."""
    d, h, w = spatial
    return Grid(batch, d, h, w, channels) if channels_last else Grid(batch * channels, d, h, w)


def input_grid(window: Window) -> Grid:
    size = tuple(axis.input for axis in window.axes)
    return array_grid(window.batch, window.channels, size, window.channels_last)


def output_grid(window: Window) -> Grid:
    return array_grid(window.batch, window.channels, window.output_size, window.channels_last)


def offset_type(window: Window, channels: int, *other_sizes: int) -> DType:
    """int32 if it holds every offset that the window's taps can form, those in padding too."""
    reach = math.prod(
        max(a.input + a.start + a.end, (a.output - 1) * a.stride + a.extent, a.stride, a.dilation)
        for a in window.axes
    )
    largest = max(((window.batch + 1) * channels * reach, *other_sizes))
    return int32 if largest < _INT32_LIMIT else int64
