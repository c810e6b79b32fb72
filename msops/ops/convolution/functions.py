"""The functional forms of convolution.

Each takes a batch, or one image with no batch axis, as a Tensor or a NumPy or CuPy array. Sizes
are an int or one for each axis. Padding is that too, or a start and an end for each axis.
"""

from __future__ import annotations

from collections.abc import Sequence

from msops.common.dim import is_static
from msops.common.errors import ShapeError
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.geometry import is_channels_last, join_shape, split_shape
from msops.ops.convolution.attrs import conv_op
from msops.ops.convolution.gradients import with_room_for
from msops.ops.sliding import Operand, Padding, Sizes, call_on_images
from msops.runtime.dispatch import call

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose2d"]


def convolve(op: OpSpec, x: Operand, weight: Operand, bias: Operand | None) -> Tensor:
    weight = as_tensor(weight, op.label, "weight")
    extras = () if bias is None else (as_tensor(bias, op.label, "bias"),)
    y: Tensor = call_on_images(op, x, weight, *extras)
    return y


def conv1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    pad_mode: str = "valid",
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    data_format: str = "NCW",
) -> Tensor:
    """`conv2d` over one spatial axis. The format is "NCW" or "NWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.conv1d(ms.Tensor([[[1.0, 2.0, 3.0]]]), ms.Tensor([[[1.0, 10.0]]])))
        [[[21. 32.]]]
    """
    op = conv_op(
        "Conv2D", "conv1d", 1, bias is not None, stride, pad_mode, padding, dilation, groups,
        data_format,
    )  # fmt: skip
    return convolve(op, input, weight, bias)


def conv2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    pad_mode: str = "valid",
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """Cross-correlates images with filters and adds a bias, in one kernel.

    Args:
        input: Floats of shape (N, C, H, W) or (C, H, W), or the same with C last.
        weight: Filters of shape (O, C / groups, kh, kw), or (O, kh, kw, C / groups) for "NHWC".
        bias: None, or one value for each output channel.
        stride: The step between windows, as an int or a pair.
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".
        padding: The zeros added in "pad" mode: an int, one for each axis, or a start and an end
            for each.
        dilation: The step between a filter's cells.
        groups: The number of groups into which the input and output channels are split.
        data_format: "NCHW" or "NHWC".

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x, w = np.ones((1, 1, 2, 3), np.float32), np.ones((1, 1, 3, 3), np.float32)
        >>> print(ms.ops.conv2d(x, w, pad_mode="pad", padding=1))
        [[[[4. 6. 4.]
           [4. 6. 4.]]]]
    """
    op = conv_op(
        "Conv2D", "conv2d", 2, bias is not None, stride, pad_mode, padding, dilation, groups,
        data_format,
    )  # fmt: skip
    return convolve(op, input, weight, bias)


def conv3d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Sizes = 1,
    pad_mode: str = "valid",
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    data_format: str = "NCDHW",
) -> Tensor:
    """`conv2d` over three spatial axes. The format is "NCDHW" or "NDHWC".

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x, w = np.ones((1, 1, 2, 2, 3), np.float32), np.ones((1, 1, 2, 2, 2), np.float32)
        >>> print(ms.ops.conv3d(x, w))
        [[[[[8. 8.]]]]]
    """
    op = conv_op(
        "Conv3D", "conv3d", 3, bias is not None, stride, pad_mode, padding, dilation, groups,
        data_format,
    )  # fmt: skip
    return convolve(op, input, weight, bias)


def convolve_transposed(
    op: OpSpec, x: Operand, weight: Operand, bias: Operand | None, extra: Sequence[int]
) -> Tensor:
    """Runs Conv2DTranspose for the least output size that fits `x`, plus `extra` on each axis."""
    check, attrs = Validator(op.label), op.attrs
    x, weight = as_tensor(x, op.label, "x"), as_tensor(weight, op.label, "weight")
    check.check_rank("weight", weight.shape, 4)
    if len(check.check_rank("x", x.shape, 3, 4)) == 3:
        one = convolve_transposed(op, x.reshape((1, *x.shape)), weight, bias, extra)
        return one.reshape(one.shape[1:])
    last = is_channels_last(attrs["data_format"])
    batch, given, spatial = split_shape(x.shape, last)
    needed, per_group, kernel_size = split_shape(weight.shape, last)
    if is_static((given, needed)) and given != needed:
        check.fail("x", f"of {needed} channels, as the weight says", f"shape {x.shape}", ShapeError)
    axes = zip(
        spatial, kernel_size, attrs["strides"], attrs["dilation"], attrs["pads"], extra, strict=True
    )
    sizes = [
        n * s if attrs["pad_mode"] == "same" else (n - 1) * s + d * (k - 1) + 1 - sum(pads) + more
        for n, k, s, d, pads, more in axes
    ]
    if is_static(sizes) and min(sizes) < 1:
        check.fail("padding", "small enough to leave an output", f"an output of size {sizes}")
    channels = per_group * attrs["groups"]
    x = with_room_for(op, x, extra)
    y: Tensor = call(op.derive(input_shape=join_shape(batch, channels, sizes, last)), x, weight)
    if bias is None:
        return y
    bias = as_tensor(bias, op.label, "bias")
    check.check_same_dtype("bias", bias.dtype, "x", x.dtype)
    if is_static((channels, *bias.shape)):
        check.check_shape("bias", bias.shape, (channels,))
    biased: Tensor = y + bias.reshape(join_shape(1, channels, (1, 1), last))
    return biased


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
    op = conv_op(
        "Conv2DTranspose", "conv_transpose2d", 2, False, stride, "pad", padding, dilation, groups,
        data_format,
    )  # fmt: skip
    check, limits = Validator(op.label), tuple(map(max, op.attrs["strides"], op.attrs["dilation"]))
    extra = check.check_ints("output_padding", output_padding, 2, low=0)
    if extra[0] >= limits[0] or extra[1] >= limits[1]:
        check.fail("output_padding", f"below the stride or the dilation, {limits}", output_padding)
    return convolve_transposed(op, input, weight, bias, extra)
