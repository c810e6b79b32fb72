"""The geometry of sliding windows, shared by pooling and convolution on every back end.

The operators of both families carry these attributes, one entry for each spatial axis:

    kernel_size, strides, dilation    tuples of ints
    pad_mode                          "valid", "same" or "pad"
    pads                              (start, end) pairs; read only when pad_mode is "pad"
    data_format                       "NCW", "NCHW", "NCDHW", or "NWC", "NHWC", "NDHWC"
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from msops.common.errors import ShapeError
from msops.common.spec import UNKNOWN, OpSpec, Shape
from msops.common.validator import Validator

T = TypeVar("T")

# The greatest window size, stride, dilation or pad, and the most cells in a pooling window.
# Products of two of them then fit the 64-bit offsets of every kernel.
MAX_EXTENT = 2**31 - 1


class Axis(NamedTuple):
    """How a window slides along one axis. Output `o` reads `o * stride - start + t * dilation`."""

    input: int
    output: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    start: int = 0  # Padding cells before the input.
    end: int = 0  # Padding cells after it. A ceil_mode window may hang over them.

    @property
    def extent(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """For each window cell that ever meets the input: its number, the inputs, the outputs."""
        first_tap = max(0, -(((self.output - 1) * self.stride - self.start) // self.dilation))
        last_tap = min(self.kernel - 1, (self.input - 1 + self.start) // self.dilation)
        for tap in range(first_tap, last_tap + 1):
            shift = tap * self.dilation - self.start
            first = max(0, -(shift // self.stride))
            last = min(self.output - 1, (self.input - 1 - shift) // self.stride)
            if first <= last:
                source = slice(first * self.stride + shift, last * self.stride + shift + 1)
                yield tap, slice(source.start, source.stop, self.stride), slice(first, last + 1)

    def has_empty_window(self) -> bool:
        """Whether some window holds no input cell."""
        if self.start >= self.extent or (self.output - 1) * self.stride - self.start >= self.input:
            return True
        if self.dilation <= self.input:
            return False
        # A window that starts in the padding can step over the whole input. Its phase repeats,
        # and only `input` phases land inside, so a few windows tell.
        padded_starts = min(self.output, -(-self.start // self.stride), self.input + 1)
        return any(
            (o * self.stride - self.start) % self.dilation >= self.input
            for o in range(padded_starts)
        )


def slide(
    size: int,
    kernel: int,
    stride: int,
    dilation: int,
    pad_mode: str,
    pads: tuple[int, int],
    ceil_mode: bool,
) -> Axis:
    """The output size and the pads along one axis. The output is 0 if no window fits."""
    start, end = pads if pad_mode == "pad" else (0, 0)
    extent = dilation * (kernel - 1) + 1
    if UNKNOWN in (size, kernel):
        return Axis(size, UNKNOWN, kernel, stride, dilation, start, end)
    if pad_mode == "same":
        output = -(-size // stride)
        total = max((output - 1) * stride + extent - size, 0)
        start, end = total // 2, total - total // 2
    else:
        room = size + start + end - extent
        output = (-(-room // stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (output - 1) * stride >= size + start:
            output -= 1
    return Axis(size, max(output, 0), kernel, stride, dilation, start, end)


def is_channels_last(data_format: str) -> bool:
    return data_format.endswith("C")


def split_shape(shape: Sequence[T], channels_last: bool) -> tuple[T, T, tuple[T, ...]]:
    """The batch, the channels and the spatial sizes. For weights: O, I / groups, the filter."""
    if channels_last:
        return shape[0], shape[-1], tuple(shape[1:-1])
    return shape[0], shape[1], tuple(shape[2:])


def join_shape(batch: T, channels: T, spatial: Sequence[T], channels_last: bool) -> tuple[T, ...]:
    return (batch, *spatial, channels) if channels_last else (batch, channels, *spatial)


@dataclass(frozen=True)
class Window:
    """A window sliding over a batch of images with one to three spatial axes."""

    batch: int
    channels: int
    axes: tuple[Axis, ...]
    channels_last: bool

    @property
    def input_shape(self) -> Shape:
        return self.shape(self.channels, [axis.input for axis in self.axes])

    @property
    def output_size(self) -> Shape:
        return tuple(axis.output for axis in self.axes)

    @property
    def output_shape(self) -> Shape:
        return self.shape(self.channels, self.output_size)

    @property
    def kernel_size(self) -> Shape:
        return tuple(axis.kernel for axis in self.axes)

    @property
    def cells(self) -> int:
        """The number of cells in one window, padding included."""
        return math.prod(self.kernel_size)

    def shape(self, channels: int, spatial: Sequence[int]) -> Shape:
        return join_shape(self.batch, channels, spatial, self.channels_last)

    def as_3d(self) -> Window:
        """The same window with unit axes in front, for kernels written for three."""
        return replace(self, axes=(Axis(1, 1),) * (3 - len(self.axes)) + self.axes)

    def taps(self) -> Iterator[tuple[tuple[int, ...], tuple[Any, ...], tuple[Any, ...]]]:
        """In row-major order, each window cell that meets the input: its position in the window,
        the index of the inputs under it, and the index of the outputs that they feed."""
        every = slice(None)
        for taps in itertools.product(*(axis.taps() for axis in self.axes)):
            position, source, target = zip(*taps, strict=True)
            yield (
                position,
                join_shape(every, every, source, self.channels_last),
                join_shape(every, every, target, self.channels_last),
            )


def window_over(
    op: OpSpec, shape: Shape, kernel_size: Shape, *, may_be_empty: bool = False
) -> Window:
    """The window that `op`'s attributes describe over an input of this shape."""
    attrs, check = op.attrs, Validator(op.label)
    check.check_rank("x", shape, len(attrs["data_format"]))
    channels_last = is_channels_last(attrs["data_format"])
    batch, channels, spatial = split_shape(shape, channels_last)
    ceil_mode = attrs.get("ceil_mode", False)
    axes = tuple(
        slide(size, kernel, stride, dilation, attrs["pad_mode"], pads, ceil_mode)
        for size, kernel, stride, dilation, pads in zip(
            spatial, kernel_size, attrs["strides"], attrs["dilation"], attrs["pads"], strict=True
        )
    )
    if not may_be_empty and any(axis.output == 0 or axis.input == 0 for axis in axes):
        extent = tuple(axis.extent for axis in axes)
        pads = tuple((axis.start, axis.end) for axis in axes)
        check.fail(
            "x",
            f"not empty and, with its padding, at least as large as the window of size {extent}",
            f"size {spatial} with padding {pads}",
            ShapeError,
        )
    return Window(batch, channels, axes, channels_last)
