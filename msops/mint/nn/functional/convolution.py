"""Convolution with PyTorch's arguments."""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.common.validator import Validator
from msops.ops.convolution import transposed
from msops.ops.convolution.attrs import conv_op
from msops.ops.convolution.functions import convolve
from msops.ops.sliding import FORMATS, Operand, Padding, Sizes

__all__ = [
    "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
]  # fmt: skip

conv_transpose1d = transposed.conv_transpose1d
conv_transpose2d = transposed.conv_transpose2d
conv_transpose3d = transposed.conv_transpose3d


def convolution_op(
    label: str,
    rank: int,
    has_bias: bool,
    stride: Sizes,
    padding: Padding | str,
    dilation: Sizes,
    groups: int,
) -> OpSpec:
    mode = "pad"
    if isinstance(padding, str):
        mode, padding = Validator(label).check_choice("padding", padding, ("valid", "same")), 0
    name, layout = "Conv3D" if rank == 3 else "Conv2D", FORMATS[rank][0]
    op = conv_op(name, label, rank, has_bias, stride, mode, padding, dilation, groups, layout)
    if mode == "same" and max(op.attrs["strides"]) > 1:
        Validator(label).fail("stride", "1 where 'padding' is 'same'", stride)
    return op


def conv1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Padding | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`ops.conv1d`, where `padding` may also be "valid" or, at a stride of 1, "same"."""
    op = convolution_op("conv1d", 1, bias is not None, stride, padding, dilation, groups)
    return convolve(op, input, weight, bias)


def conv2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Padding | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`ops.conv2d`, where `padding` may also be "valid" or, at a stride of 1, "same"."""
    op = convolution_op("conv2d", 2, bias is not None, stride, padding, dilation, groups)
    return convolve(op, input, weight, bias)


def conv3d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Padding | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`ops.conv3d`, where `padding` may also be "valid" or, at a stride of 1, "same"."""
    op = convolution_op("conv3d", 3, bias is not None, stride, padding, dilation, groups)
    return convolve(op, input, weight, bias)
