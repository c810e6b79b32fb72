"""The convolution Primitives for the forward pass. Each translates for one N-d operator."""

from __future__ import annotations

from msops.ops.convolution.attrs import forward_attrs
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.sliding import Padding, Sizes

__all__ = ["Conv2D", "Conv3D"]


class Conv2D(Primitive):
    r"""Cross-correlates images with filters, with zero padding.

    .. math::
        y[n, o, i, j] = \sum_{c, u, v} w[o, c, u, v] \,
            x[n, g(o) + c, i s_h + u d_h - p_h, j s_w + v d_w - p_w]

    Here g(o) is the first input channel of the group that holds output channel o.

    On the CPU, wide stride-1 layers use Winograd's algorithm unless `use_winograd` forbids it. A
    window of zeros gives exactly zero. In float32, an output's error is below 5e-4 times the
    greatest magnitude in its window times the sum of its filter's magnitudes.

    Args:
        out_channel: The number of output channels, O.
        kernel_size: The filter's height and width, as an int or a pair.
        mode: Must be 1, for cross-correlation.
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".
        pad: The padding in "pad" mode: an int, one for each axis, or (top, bottom, left, right).
        stride: The step between windows, as an int or one for each axis.
        dilation: The step between a filter's cells, likewise.
        group: The number of groups into which the input and output channels are split.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **x** - Floats of shape (N, C, H, W), or (N, H, W, C).
        - **w** - Filters of shape (O, C / group, kh, kw), or (O, kh, kw, C / group).

    Outputs:
        A tensor of O channels, in the dtype and layout of `x`.

    Raises:
        TypeError: An argument is of the wrong type, or the inputs are not of one float dtype.
        ValueError: An argument is out of range, or the shapes do not fit each other.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x = ms.Tensor(np.arange(6).reshape(1, 1, 2, 3), ms.float32)
        >>> w = ms.Tensor(np.ones((1, 1, 2, 2)), ms.float32)
        >>> print(ms.ops.Conv2D(out_channel=1, kernel_size=2)(x, w))
        [[[[ 8. 12.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        out_channel: int,
        kernel_size: Sizes,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Padding = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        group: int = 1,
        data_format: str = "NCHW",
    ) -> None:
        self.init_prim_io_names(inputs=["x", "w"], outputs=["output"])
        self.set_prim_attrs(**forward_attrs(self, 2))


class Conv3D(Primitive):
    r"""Cross-correlates volumes with filters, with zero padding.

    .. math::
        y[n, o, i] = \sum_{c} \sum_{t \in \text{filter}} w[o, c, t] \, x[n, g(o) + c, i s + t d - p]

    Here g(o) is the first input channel of the group that holds output channel o.

    Args:
        out_channel: The number of output channels, O.
        kernel_size: The filter's depth, height and width, as an int or a triple.
        mode: Must be 1, for cross-correlation.
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".
        pad: The padding in "pad" mode: an int, one for each axis, or
            (front, back, top, bottom, left, right).
        stride: The step between windows, as an int or one for each axis.
        dilation: The step between a filter's cells, likewise.
        group: The number of groups into which the input and output channels are split.
        data_format: "NCDHW" or "NDHWC".

    Inputs:
        - **x** - Floats of shape (N, C, D, H, W), or (N, D, H, W, C).
        - **w** - Filters of shape (O, C / group, kd, kh, kw), or (O, kd, kh, kw, C / group).

    Outputs:
        A tensor of O channels, in the dtype and layout of `x`.

    Raises:
        TypeError: An argument is of the wrong type, or the inputs are not of one float dtype.
        ValueError: An argument is out of range, or the shapes do not fit each other.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x = ms.Tensor(np.arange(12).reshape(1, 1, 2, 2, 3), ms.float32)
        >>> w = ms.Tensor(np.ones((1, 1, 2, 2, 2)), ms.float32)
        >>> print(ms.ops.Conv3D(out_channel=1, kernel_size=2)(x, w))
        [[[[[40. 48.]]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        out_channel: int,
        kernel_size: Sizes,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Padding = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        group: int = 1,
        data_format: str = "NCDHW",
    ) -> None:
        self.init_prim_io_names(inputs=["x", "w"], outputs=["output"])
        self.set_prim_attrs(**forward_attrs(self, 3))
