"""Inference for convolution. Each group of names below is one N-d operator.

Beside the window attributes of `geometry`, all carry `groups` and `out_channel`. `kernel_size`
and `out_channel` may be None, and are then the weight's. Weights are (O, I / groups, *kernel), or
(O, *kernel, I / groups) when channels are last.

    CONV              (x, weight, *extras) -> y
    CONV_INPUT_GRAD   (dy, weight) -> dx, with the attribute `input_shape`
    CONV_FILTER_GRAD  (dy, x) -> dweight, with the attribute `filter_shape`

CONV's attribute `epilogue` lists the steps that follow the sum, in this order: "bias" adds the
next extra input, of shape (O,); "residual" adds the next, of y's shape; "relu" keeps NaN. The
result is rounded once, after the last of them. The gradients ignore `epilogue`.

A graph may give CONV and CONV_INPUT_GRAD a `chain` of elementwise operators, which runs last.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msops.common.dtype import FLOATS, DType
from msops.common.errors import ShapeError
from msops.common.spec import UNKNOWN, OpSpec, Shape, Specs, TensorSpec
from msops.common.traits import register_traits, shape_in
from msops.common.validator import Validator
from msops.infer.channels_last import with_moved_format
from msops.infer.elementwise.chain import own_inputs
from msops.infer.geometry import Window, is_channels_last, join_shape, split_shape, window_over
from msops.infer.registry import register_infer_shape, register_infer_type

CONV = ("Conv2D", "Conv3D")
CONV_INPUT_GRAD = ("Conv2DBackpropInput", "Conv3DBackpropInput", "Conv2DTranspose")
CONV_FILTER_GRAD = ("Conv2DBackpropFilter", "Conv3DBackpropFilter")


@dataclass(frozen=True)
class Convolution:
    """The geometry of a forward convolution, which its two gradients share."""

    window: Window
    out_channels: int
    groups: int

    @property
    def output_shape(self) -> Shape:
        return self.window.shape(self.out_channels, self.window.output_size)

    @property
    def filter_shape(self) -> Shape:
        window = self.window
        per_group = window.channels // self.groups
        return join_shape(self.out_channels, per_group, window.kernel_size, window.channels_last)


def convolution_of(op: OpSpec, inputs: Specs) -> Convolution:
    """The geometry of any convolution operator, given its own inputs."""
    if op.name in CONV_INPUT_GRAD:
        return _convolution(op, op.shape_attr("input_shape"), inputs[1].shape)
    if op.name in CONV_FILTER_GRAD:
        return _convolution(op, inputs[1].shape, op.shape_attr("filter_shape"))
    return _convolution(op, inputs[0].shape, inputs[1].shape)


def _convolution(op: OpSpec, x: Shape, weight: Shape) -> Convolution:
    attrs, check = op.attrs, Validator(op.label)
    rank, last = len(attrs["data_format"]), is_channels_last(attrs["data_format"])
    check.check_rank("x", x, rank)
    check.check_rank("weight", weight, rank)
    if 0 in weight:
        check.fail("weight", "of a shape with no size of 0", f"shape {weight}")
    declared_size = attrs["kernel_size"] or (UNKNOWN,) * (rank - 2)
    declared = join_shape(
        attrs["out_channel"] or UNKNOWN, weight[-1 if last else 1], declared_size, last
    )
    out_channels, per_group, kernel_size = split_shape(
        check.check_shape("weight", weight, declared), last
    )
    groups, channels = attrs["groups"], split_shape(x, last)[1]
    if out_channels != UNKNOWN and out_channels % groups:
        check.fail("groups", f"a divisor of the {out_channels} output channels", groups)
    if UNKNOWN not in (channels, per_group) and channels != per_group * groups:
        check.fail(
            "x",
            f"of {per_group * groups} channels ({groups} groups of the weight's {per_group})",
            f"{channels} in {attrs['data_format']} shape {x}",
            ShapeError,
        )
    return Convolution(window_over(op, x, kernel_size), out_channels, groups)


def _extra_names(op: OpSpec) -> list[str]:
    return [step for step in op.attrs["epilogue"] if step != "relu"]


@register_infer_type(*CONV)
def conv_type(op: OpSpec, x: TensorSpec, weight: TensorSpec, *extras: TensorSpec) -> DType:
    check, names = Validator(op.label), ["weight", *_extra_names(op)]
    extras = tuple(own_inputs(op, extras))
    if 1 + len(extras) != len(names):
        check.fail("inputs", f"(x, {', '.join(names)})", f"{2 + len(extras)} of them", TypeError)
    check.check_type_name("x", x.dtype, FLOATS)
    for name, spec in zip(names, (weight, *extras), strict=True):
        check.check_same_dtype(name, spec.dtype, "x", x.dtype)
    return x.dtype


@register_infer_shape(*CONV)
def conv_shape(op: OpSpec, x: TensorSpec, weight: TensorSpec, *extras: TensorSpec) -> Shape:
    conv = convolution_of(op, (x, weight))
    for name, spec in zip(_extra_names(op), extras, strict=False):
        expected = (conv.out_channels,) if name == "bias" else conv.output_shape
        Validator(op.label).check_shape(name, spec.shape, expected)
    return conv.output_shape


@register_infer_type(*CONV_INPUT_GRAD, *CONV_FILTER_GRAD)
def conv_grad_type(op: OpSpec, dout: TensorSpec, other: TensorSpec, *chained: TensorSpec) -> DType:
    check, name = Validator(op.label), "weight" if op.name in CONV_INPUT_GRAD else "x"
    if own_inputs(op, chained):
        check.fail("inputs", f"(dout, {name})", f"{2 + len(chained)} of them", TypeError)
    check.check_type_name("dout", dout.dtype, FLOATS)
    return check.check_same_dtype(name, other.dtype, "dout", dout.dtype)


@register_infer_shape(*CONV_INPUT_GRAD, *CONV_FILTER_GRAD)
def conv_grad_shape(op: OpSpec, dout: TensorSpec, other: TensorSpec, *chained: TensorSpec) -> Shape:
    conv = convolution_of(op, (dout, other))
    Validator(op.label).check_shape("dout", dout.shape, conv.output_shape)
    return op.shape_attr("input_shape" if op.name in CONV_INPUT_GRAD else "filter_shape")


def _kept_by_convolution(op: OpSpec, x: TensorSpec, *others: TensorSpec) -> Sequence[Any]:
    """The batch, and each axis that is padded by just what the filter would take off it."""
    attrs, last = op.attrs, is_channels_last(op.attrs["data_format"])
    batch, _, sizes = split_shape(x.shape, last)
    kept = []
    for axis, taps in enumerate(split_shape(others[0].shape, last)[2]):
        padding = sum(attrs["pads"][axis]) if attrs["pad_mode"] == "pad" else 0
        fits = isinstance(taps, int) and padding == (taps - 1) * attrs["dilation"][axis]
        keeps = attrs["strides"][axis] == 1 and (fits or attrs["pad_mode"] == "same")
        kept.append(sizes[axis] if keeps else None)
    return join_shape(batch, None, kept, last)


register_traits(
    *CONV, *CONV_INPUT_GRAD, *CONV_FILTER_GRAD,
    channels_last=with_moved_format, prefers_channels_last=True,
)  # fmt: skip
register_traits(*CONV, *CONV_INPUT_GRAD, autocast="half")
register_traits(*CONV, kept_axes=_kept_by_convolution)
register_traits(*CONV_INPUT_GRAD, kept_axes=shape_in("input_shape"))
register_traits(*CONV_FILTER_GRAD, kept_axes=shape_in("filter_shape"))
register_traits(*CONV, *CONV_INPUT_GRAD, by_sample=lambda op, *inputs: (1,))
