"""Transposed convolution in 1-D to 3-D: the input's gradient, with the output's size worked out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msops.common.dim import is_static
from msops.common.errors import ShapeError
from msops.common.spec import OpSpec, Shape
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.geometry import is_channels_last, join_shape, split_shape
from msops.ops.arguments import run
from msops.ops.convolution.attrs import conv_op, gradient_attrs
from msops.ops.convolution.gradients import with_room_for
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.sliding import Bound, Operand, Padding, Sizes, at_least

__all__ = [
    "Conv3DTranspose", "conv3d_transpose", "conv_transpose1d", "conv_transpose2d",
    "conv_transpose3d",
]  # fmt: skip

TRANSPOSED = {1: "Conv2DTranspose", 2: "Conv2DTranspose", 3: "Conv3DBackpropInput"}  # By rank.


def checked_output_padding(op: OpSpec, output_padding: Any) -> Shape:
    check, attrs, given = Validator(op.label), op.attrs, output_padding
    limits = tuple(map(max, attrs["strides"], attrs["dilation"]))
    if isinstance(given, tuple | list) and len(given) == 1:
        given = given[0]
    extra = check.check_ints("output_padding", given, len(limits), low=0)
    if attrs["pad_mode"] != "pad" and any(extra):
        check.fail("output_padding", "0 unless 'pad_mode' is 'pad'", output_padding)
    if any(n >= limit for n, limit in zip(extra, limits, strict=True)):
        check.fail("output_padding", f"below the stride or the dilation, {limits}", output_padding)
    return extra


def least_sizes(op: OpSpec, sizes: Sequence[Any], kernel_size: Sequence[Any]) -> list[Any]:
    """The output's sizes before `output_padding`. In "valid" mode, as in MindSpore, each input
    cell has a whole stride of output."""
    attrs, result = op.attrs, []
    axes = zip(sizes, kernel_size, attrs["strides"], attrs["dilation"], attrs["pads"], strict=True)
    for size, kernel, stride, dilation, pads in axes:
        last = stride if attrs["pad_mode"] == "same" else dilation * (kernel - 1) + 1 - sum(pads)
        result.append(
            (size - 1) * stride + (at_least(last, stride) if attrs["pad_mode"] == "valid" else last)
        )
    return result


def _bind(op: OpSpec, x: Tensor, weight: Tensor, extra: Sequence[int]) -> Bound:
    check, last = Validator(op.label), is_channels_last(op.attrs["data_format"])
    rank = len(op.attrs["data_format"])
    needed, per_group, kernel_size = split_shape(
        check.check_rank("weight", weight.shape, rank), last
    )
    batch, given, spatial = split_shape(check.check_rank("x", x.shape, rank), last)
    if is_static((given, needed)) and given != needed:
        check.fail("x", f"of {needed} channels, as the weight says", f"shape {x.shape}", ShapeError)
    sizes = [n + more for n, more in zip(least_sizes(op, spatial, kernel_size), extra, strict=True)]
    if is_static(sizes) and min(sizes) < 1:
        check.fail("padding", "small enough to leave an output", f"an output of size {sizes}")
    shape = join_shape(batch, per_group * op.attrs["groups"], sizes, last)
    return op.derive(input_shape=shape), (with_room_for(op, x, extra), weight)


def convolve_transposed(
    op: OpSpec, x: Operand, weight: Operand, bias: Operand | None, extra: Sequence[int]
) -> Tensor:
    """Runs `op` for the least output size that fits `x`, plus `extra` on each axis."""
    check, rank = Validator(op.label), len(op.attrs["data_format"])
    x, weight = as_tensor(x, op.label, "x"), as_tensor(weight, op.label, "weight")
    if len(check.check_rank("x", x.shape, rank - 1, rank)) < rank:
        one = convolve_transposed(op, x.reshape((1, *x.shape)), weight, bias, extra)
        return one.reshape(one.shape[1:])
    bound, last = _bind(op, x, weight, extra), is_channels_last(op.attrs["data_format"])
    if bias is None:
        return run(bound)
    bias = as_tensor(bias, op.label, "bias")
    channels = split_shape(bound[0].attrs["input_shape"], last)[1]
    check.check_same_dtype("bias", bias.dtype, "x", x.dtype)
    if is_static((channels, *bias.shape)):
        check.check_shape("bias", bias.shape, (channels,))
    return run(bound) + bias.reshape(join_shape(1, channels, (1,) * (rank - 2), last))


class Conv3DTranspose(Primitive):
    r"""Transposed convolution of volumes: spreads each input cell through the filter.

    .. math::
        y[n, g(c) + o, i s + t d - p] \mathrel{+}= w[c, o, t] \, x[n, c, i]

    Args:
        in_channel: A positive int. The weight's shape decides the channels.
        out_channel: Likewise.
        kernel_size: A positive int or a triple. The weight decides the filter's size too.
        mode: Must be 1, for cross-correlation.
        pad_mode: "valid", "same" or "pad", with the output sizes of `nn.Conv2dTranspose`.
        pad: The cells dropped in "pad" mode: an int, one for each axis, or
            (front, back, top, bottom, left, right).
        stride: The step between the input's cells in the output, as an int or a triple.
        dilation: The step between a filter's cells, likewise.
        group: The number of groups into which the input and output channels are split.
        output_padding: The cells added at each axis's end in "pad" mode, below the stride or
            the dilation.
        data_format: "NCDHW" or "NDHWC".

    Inputs:
        - **x** - Floats of shape (N, C, D, H, W), or (N, D, H, W, C).
        - **filter** - Of shape (C, O / group, kd, kh, kw), or (C, kd, kh, kw, O / group).

    Outputs:
        A tensor of O channels, in the dtype and layout of `x`.

    Raises:
        TypeError: An argument is of the wrong type, or the inputs are not of one float dtype.
        ValueError: An argument is out of range, or the shapes do not fit each other.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> x, w = ms.Tensor([[[[[1.0, 10.0]]]]]), ms.Tensor([[[[[2.0, 3.0]]]]])
        >>> print(ms.ops.Conv3DTranspose(1, 1, (1, 1, 2), stride=(1, 1, 2))(x, w))
        [[[[[ 2.  3. 20. 30.]]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        in_channel: int,
        out_channel: int,
        kernel_size: Sizes,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Padding = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        group: int = 1,
        output_padding: Sizes = 0,
        data_format: str = "NCDHW",
    ) -> None:
        Validator(self.name).check_int("in_channel", in_channel, 1)
        self._op = OpSpec(TRANSPOSED[3], gradient_attrs(self, 3), self.name)
        self._extra = checked_output_padding(self._op, output_padding)

    def bind(self, x: Operand, filter: Operand) -> Bound:
        operands = as_tensor(x, self.name, "x"), as_tensor(filter, self.name, "filter")
        return _bind(self._op, *operands, self._extra)


def _conv_transpose(
    rank: int,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Sizes,
    padding: Padding,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
    data_format: str,
) -> Tensor:
    op = conv_op(
        TRANSPOSED[rank], f"conv_transpose{rank}d", rank, False, stride, "pad", padding, dilation,
        groups, data_format,
    )  # fmt: skip
    return convolve_transposed(op, x, weight, bias, checked_output_padding(op, output_padding))


def conv_transpose1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    data_format: str = "NCW",
) -> Tensor:
    """`conv_transpose2d` over one spatial axis. The format is "NCW" or "NWC".

    Examples:
        >>> import msops as ms
        >>> x, w = ms.Tensor([[[1.0, 10.0]]]), ms.Tensor([[[2.0, 3.0]]])
        >>> print(ms.ops.conv_transpose1d(x, w))
        [[[ 2. 23. 30.]]]
    """
    return _conv_transpose(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation, data_format
    )


def conv_transpose2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """The transpose of `conv2d`: spreads each input cell over the output through the filter.

    The weight is (C, O / groups, kh, kw), or (C, kh, kw, O / groups) for "NHWC". Each output axis
    has `(n - 1) * stride + dilation * (k - 1) + 1` cells, less the padding, plus
    `output_padding`, which must be below the stride or the dilation.

    Examples:
        >>> import msops as ms
        >>> x, w = ms.Tensor([[[[1.0, 10.0]]]]), ms.Tensor([[[[2.0, 3.0]]]])
        >>> print(ms.ops.conv_transpose2d(x, w, stride=2))
        [[[[ 2.  3. 20. 30.]]]]
    """
    return _conv_transpose(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation, data_format
    )


def conv_transpose3d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    data_format: str = "NCDHW",
) -> Tensor:
    """`conv_transpose2d` over three spatial axes. The format is "NCDHW" or "NDHWC"."""
    return _conv_transpose(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation, data_format
    )


def conv3d_transpose(
    inputs: Operand,
    weight: Operand,
    pad_mode: str = "valid",
    padding: Padding = 0,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    group: int = 1,
    output_padding: Sizes = 0,
) -> Tensor:
    """The functional form of `Conv3DTranspose`."""
    op = conv_op(
        TRANSPOSED[3], "conv3d_transpose", 3, False, stride, pad_mode, padding, dilation, group,
        "NCDHW",
    )  # fmt: skip
    return convolve_transposed(op, inputs, weight, None, checked_output_padding(op, output_padding))
