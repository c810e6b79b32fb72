"""The functional forms of convolution.

Each takes a batch, or one image with no batch axis, as a Tensor or a NumPy or CuPy array. Sizes
are an int or one for each axis. Padding is that too, or a start and an end for each axis.
"""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.ops.convolution.attrs import conv_op
from msops.ops.sliding import Operand, Padding, Sizes, call_on_images

__all__ = ["conv1d", "conv2d", "conv3d"]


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
