"""A convolution as the C++ kernels see it."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msops.common.spec import OpSpec, Shape, Specs
from msops.infer.convolution import CONV, CONV_INPUT_GRAD, convolution_of
from msops.infer.elementwise.chain import chain_of
from msops.infer.geometry import Axis, join_shape, split_shape
from msops.kernels.cpu.convolution.params import ProblemParams, Taps
from msops.kernels.cpu.gemm.epilogue import ChainCall, broadcast_strides


class Pass(enum.IntEnum):
    FORWARD = 0
    INPUT_GRAD = 1
    FILTER_GRAD = 2


def _backward_taps(axis: Axis) -> list[Taps]:
    """The input cells with one residue modulo the stride are all reached by the same taps."""
    step = axis.stride // math.gcd(axis.stride, axis.dilation)
    shift_step = -step * axis.dilation // axis.stride
    first_taps = {
        (tap * axis.dilation - axis.start) % axis.stride: tap
        for tap in range(min(step, axis.kernel))
    }
    phases = []
    for residue in range(min(axis.stride, axis.input)):
        first = first_taps.get(residue, axis.kernel)
        shift = (residue + axis.start - first * axis.dilation) // axis.stride
        number = len(range(first, axis.kernel, step))
        phases.append(Taps(first, step, number, 1, shift, shift_step, axis.stride, residue))
    return phases


@dataclass(frozen=True)
class Problem:
    """Windows slide over a source, and each position belongs to a pixel of a target. Those are x
    and y, except in the input gradient, where they are dy and dx. Channels are a group's."""

    which: Pass
    channels_last: bool
    batch: int
    groups: int
    inputs: int
    outputs: int
    axes: tuple[Axis, ...]
    epilogue: tuple[str, ...]
    chained: bool = False  # A fused chain follows.

    @property
    def backward(self) -> bool:
        return self.which == Pass.INPUT_GRAD

    @property
    def source_channels(self) -> int:
        return self.outputs if self.backward else self.inputs

    @property
    def target_channels(self) -> int:
        return self.inputs if self.backward else self.outputs

    @cached_property
    def source_size(self) -> Shape:
        return tuple(axis.output if self.backward else axis.input for axis in self.axes)

    @cached_property
    def target_size(self) -> Shape:
        return tuple(axis.input if self.backward else axis.output for axis in self.axes)

    @property
    def image_elements(self) -> int:
        """Those of the source and the target together."""
        source = math.prod(self.source_size) * self.source_channels
        target = math.prod(self.target_size) * self.target_channels
        return self.batch * self.groups * (source + target)

    @cached_property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @cached_property
    def positions(self) -> Shape:
        """Along the batch and the three axes."""
        sizes = (-(-a.input // a.stride) if self.backward else a.output for a in self.axes)
        return (self.batch, *sizes)

    @cached_property
    def phase_count(self) -> int:
        """The target pixels of one position."""
        return math.prod(min(a.stride, a.input) for a in self.axes) if self.backward else 1

    @cached_property
    def axis_taps(self) -> list[list[Taps]]:
        if self.backward:
            return [_backward_taps(axis) for axis in self.axes]
        return [[Taps(0, 1, a.kernel, a.stride, -a.start, a.dilation)] for a in self.axes]

    @cached_property
    def phases(self) -> list[tuple[Taps, ...]]:
        return list(itertools.product(*self.axis_taps))

    @cached_property
    def shifts(self) -> list[list[int]]:
        """For each axis, the distinct shifts of all phases, in ascending order."""
        return [sorted({s for t in taps for s in t.shifts}) or [0] for taps in self.axis_taps]

    @cached_property
    def scales(self) -> Shape:
        return tuple(taps[0].scale for taps in self.axis_taps)

    @cached_property
    def meets_padding(self) -> bool:
        return any(
            shifts[0] < 0 or (count - 1) * scale + shifts[-1] >= size
            for shifts, count, scale, size in zip(
                self.shifts, self.positions[1:], self.scales, self.source_size, strict=True
            )
        )

    def extra_strides(self, output: Shape, extra: Shape) -> Shape:
        """Along the batch, the three axes and the channels, the strides of an input of the chain.
        The axes may have been joined, so it must have all of the output's or none."""
        last = self.channels_last
        batch, channels, size = split_shape((1,) * (len(output) - len(extra)) + extra, last)
        spatial = size == split_shape(output, last)[2]
        assert self.which != Pass.FILTER_GRAD and (spatial or math.prod(size) == 1)
        shape = join_shape(batch, channels, self.target_size if spatial else (1, 1, 1), last)
        image, channel, pixel = split_shape(broadcast_strides(shape, 5), last)
        return (image, *pixel, channel)

    def params(self, chain: ChainCall) -> ProblemParams:
        return ProblemParams(
            which=self.which,
            channels_last=self.channels_last,
            batch=self.batch,
            groups=self.groups,
            inputs=self.inputs,
            outputs=self.outputs,
            axes=self.axes,
            bias="bias" in self.epilogue,
            residual="residual" in self.epilogue,
            relu="relu" in self.epilogue,
            chain=chain,
        )


def _simplify(axes: Sequence[Axis], backward: bool) -> tuple[Axis, ...]:
    """Three axes, with unit ones in front and neighbouring pointwise ones joined."""
    # Any stride describes an axis with one window. A long one gives each cell of dx a phase of its
    # own, with just the tap that reaches it.
    spread = backward and math.prod(a.input for a in axes if a.output == 1) <= 256
    kept: list[Axis] = []
    for axis in axes:
        if axis.kernel == 1:
            axis = axis._replace(dilation=1)
        if axis.output == 1:
            axis = axis._replace(stride=axis.input if spread else 1)
        if kept and all(a == Axis(a.input, a.input) for a in (kept[-1], axis)):
            size = kept.pop().input * axis.input
            axis = Axis(size, size)
        if axis != Axis(1, 1):
            kept.append(axis)
    return (Axis(1, 1),) * (3 - len(kept)) + tuple(kept)


def problem_of(op: OpSpec, inputs: Specs) -> Problem:
    conv = convolution_of(op, inputs)
    window = conv.window
    which = Pass.FILTER_GRAD
    if op.name in CONV + CONV_INPUT_GRAD:
        which = Pass.FORWARD if op.name in CONV else Pass.INPUT_GRAD
    return Problem(
        which,
        window.channels_last,
        window.batch,
        conv.groups,
        window.channels // conv.groups,
        conv.out_channels // conv.groups,
        _simplify(window.axes, which == Pass.INPUT_GRAD),
        op.attrs["epilogue"] if which == Pass.FORWARD else (),
        chain_of(op) is not None,
    )
