"""The pooling Primitives. Each only translates its arguments for one N-d operator."""

from __future__ import annotations

from msops.common.dtype import DType, int32, int64
from msops.ops.pooling.attrs import (
    argmax_v2_attrs,
    average_attrs,
    max_attrs,
    plain_attrs,
    window_attrs,
)
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.sliding import Padding, Sizes, WindowValidator

__all__ = [
    "AvgPool",
    "AvgPool3D",
    "MaxPool",
    "MaxPool3D",
    "MaxPoolWithArgmax",
    "MaxPoolWithArgmaxV2",
]


class MaxPool(Primitive):
    r"""Takes the greatest value in each 2-D window. NaN wins; padding never does.

    .. math::
        y[n, c, i, j] = \max_{u, v} x[n, c, i s_h + u - p_h, j s_w + v - p_w]

    Args:
        kernel_size: The window's height and width, as an int or a pair.
        strides: The step between windows, as an int or a pair.
        pad_mode: "valid" for no padding, or "same" for ceil(size / stride) outputs.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **x** - Floats or integers of shape (N, C, H, W), or (N, H, W, C).

    Outputs:
        The maxima, in the dtype and layout of `x`.

    Raises:
        TypeError: An argument or the dtype of `x` is of the wrong type.
        ValueError: An argument is out of range, `x` has the wrong rank, no window fits, or a
            window would hold only padding.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x = ms.Tensor(np.arange(12).reshape(1, 1, 3, 4), ms.float32)
        >>> print(ms.ops.MaxPool(kernel_size=2, strides=2, pad_mode="same")(x))
        [[[[ 5.  7.]
           [ 9. 11.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "valid",
        data_format: str = "NCHW",
    ) -> None:
        self.init_prim_io_names(inputs=["x"], outputs=["output"])
        window = plain_attrs(self.name, kernel_size, strides, pad_mode, data_format, full=False)
        self.set_prim_attrs(**max_attrs(window, None))


class MaxPool3D(Primitive):
    r"""Takes the greatest value in each 3-D window. NaN wins; padding never does.

    .. math::
        y[n, c, o] = \max_{t \in \text{window}} x[n, c, o s + t - p]

    Args:
        kernel_size: The window's depth, height and width, as an int or a triple.
        strides: The step between windows, as an int or a triple.
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".
        pad_list: The padding in "pad" mode: an int, one for each axis, or
            (front, back, top, bottom, left, right).
        ceil_mode: Whether to round the output size up. Must be None unless the mode is "pad".
        data_format: "NCDHW" or "NDHWC".

    Inputs:
        - **x** - Floats or integers of shape (N, C, D, H, W), or (N, D, H, W, C).

    Outputs:
        The maxima, in the dtype and layout of `x`.

    Raises:
        TypeError: An argument or the dtype of `x` is of the wrong type.
        ValueError: An argument is out of range, `x` has the wrong rank, no window fits, or a
            window would hold only padding.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x = ms.Tensor(np.arange(12).reshape(1, 1, 2, 2, 3), ms.float32)
        >>> print(ms.ops.MaxPool3D(kernel_size=2)(x))
        [[[[[10. 11.]]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "VALID",
        pad_list: Padding = 0,
        ceil_mode: bool | None = None,
        data_format: str = "NCDHW",
    ) -> None:
        self.init_prim_io_names(inputs=["x"], outputs=["output"])
        check = WindowValidator(self.name, 3)
        padding = check.padding(pad_mode, "pad_list", pad_list)
        rounds_up = ceil_mode is not None and check.check_bool("ceil_mode", ceil_mode)
        if ceil_mode is not None and padding["pad_mode"] != "pad":
            check.fail("ceil_mode", "None unless 'pad_mode' is 'pad'", ceil_mode)
        window = window_attrs(
            check, kernel_size, strides, padding, data_format, ceil_mode=rounds_up
        )
        self.set_prim_attrs(**max_attrs(window, None))


class MaxPoolWithArgmax(Primitive):
    r"""Max pooling that also says where in its sample each maximum lies.

    Among equals, and among NaNs, the first in row-major order wins. Its index is

    .. math::
        (c H + h) W + w \quad \text{(NCHW)}, \qquad (h W + w) C + c \quad \text{(NHWC)}

    Args:
        kernel_size: The window's height and width, as an int or a pair.
        strides: The step between windows, as an int or a pair.
        pad_mode: "valid" for no padding, or "same" for ceil(size / stride) outputs.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **x** - Floats or integers of shape (N, C, H, W), or (N, H, W, C).

    Outputs:
        The maxima, and their int32 indices in a tensor of the same shape.

    Raises:
        TypeError: An argument or the dtype of `x` is of the wrong type.
        ValueError: An argument is out of range, `x` has the wrong rank, no window fits, or a
            window would hold only padding.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 4.0], [3.0, 2.0]], [[5.0, 6.0], [8.0, 7.0]]]])
        >>> y, indices = ms.ops.MaxPoolWithArgmax(kernel_size=2)(x)
        >>> y.tolist(), indices.tolist()
        ([[[[4.0]], [[8.0]]]], [[[[1]], [[6]]]])
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "valid",
        data_format: str = "NCHW",
    ) -> None:
        self.init_prim_io_names(inputs=["x"], outputs=["output", "mask"])
        window = plain_attrs(self.name, kernel_size, strides, pad_mode, data_format, full=False)
        self.set_prim_attrs(**max_attrs(window, "sample_index", int32))


class MaxPoolWithArgmaxV2(Primitive):
    r"""Max pooling with padding and dilation that also says where in its plane each maximum lies.

    Among equals, and among NaNs, the first in row-major order wins. Its index is h W + w.

    .. math::
        y[n, c, i, j] = \max_{u, v} x[n, c, i s_h + u d_h - p_h, j s_w + v d_w - p_w]

    Args:
        kernel_size: The window's height and width, as an int or a pair.
        strides: The step between windows, as an int or a pair. None means `kernel_size`.
        pads: The padding: an int, one for each axis, or a (start, end) pair for each.
        dilation: The step between a window's cells, as an int or a pair.
        ceil_mode: Whether to round the output size up.
        argmax_type: The dtype of the indices, int32 or int64.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **x** - Floats or integers of shape (N, C, H, W), or (N, H, W, C).

    Outputs:
        The maxima, and their indices in a tensor of the same shape.

    Raises:
        TypeError: An argument or the dtype of `x` is of the wrong type.
        ValueError: An argument is out of range, `x` has the wrong rank, no window fits, or a
            window would hold only padding.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 4.0], [3.0, 2.0]], [[5.0, 6.0], [8.0, 7.0]]]])
        >>> y, indices = ms.ops.MaxPoolWithArgmaxV2(kernel_size=2)(x)
        >>> y.tolist(), indices.tolist()
        ([[[[4.0]], [[8.0]]]], [[[[1]], [[2]]]])
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes,
        strides: Sizes | None = None,
        pads: Padding = 0,
        dilation: Sizes = (1, 1),
        ceil_mode: bool = False,
        argmax_type: DType = int64,
        *,
        data_format: str = "NCHW",
    ) -> None:
        self.init_prim_io_names(inputs=["x"], outputs=["output", "argmax"])
        attrs = argmax_v2_attrs(
            self.name, kernel_size, strides, pads, dilation, ceil_mode, argmax_type, data_format
        )
        self.set_prim_attrs(**attrs)


class AvgPool(Primitive):
    r"""Takes the mean of each 2-D window. Padding is left out of the count.

    .. math::
        y[n, c, i, j] = \frac{1}{\text{input cells}}
            \sum_{u, v} x[n, c, i s_h + u - p_h, j s_w + v - p_w]

    Args:
        kernel_size: The window's height and width, as an int or a pair.
        strides: The step between windows, as an int or a pair.
        pad_mode: "valid" for no padding, or "same" for ceil(size / stride) outputs.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **x** - Floats of shape (N, C, H, W), or (N, H, W, C).

    Outputs:
        The means, in the dtype and layout of `x`.

    Raises:
        TypeError: An argument or the dtype of `x` is of the wrong type.
        ValueError: An argument is out of range, `x` has the wrong rank, no window fits, or a
            window would hold only padding.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x = ms.Tensor(np.arange(12).reshape(1, 1, 3, 4), ms.float32)
        >>> print(ms.ops.AvgPool(kernel_size=2, strides=2, pad_mode="same")(x))
        [[[[ 2.5  4.5]
           [ 8.5 10.5]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "VALID",
        data_format: str = "NCHW",
    ) -> None:
        self.init_prim_io_names(inputs=["x"], outputs=["output"])
        window = plain_attrs(self.name, kernel_size, strides, pad_mode, data_format, full=True)
        self.set_prim_attrs(**window, count_include_pad=False, divisor_override=0)


class AvgPool3D(Primitive):
    r"""Takes the mean of each 3-D window. The overhang that `ceil_mode` adds is never counted.

    .. math::
        y[n, c, o] = \frac{1}{\text{divisor}} \sum_{t \in \text{window}} x[n, c, o s + t - p]

    Args:
        kernel_size: The window's depth, height and width, as an int or a triple.
        strides: The step between windows, as an int or a triple.
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".
        pad: The padding in "pad" mode: an int, one for each axis, or
            (front, back, top, bottom, left, right).
        ceil_mode: Whether to round the output size up.
        count_include_pad: Whether padding cells count in the divisor.
        divisor_override: The divisor of every window, or 0 to count cells.
        data_format: "NCDHW" or "NDHWC".

    Inputs:
        - **x** - Floats of shape (N, C, D, H, W), or (N, D, H, W, C).

    Outputs:
        The means, in the dtype and layout of `x`.

    Raises:
        TypeError: An argument or the dtype of `x` is of the wrong type.
        ValueError: An argument is out of range, `x` has the wrong rank, no window fits, or a
            window would hold only padding.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x = ms.Tensor(np.arange(12).reshape(1, 1, 2, 2, 3), ms.float32)
        >>> print(ms.ops.AvgPool3D(kernel_size=2)(x))
        [[[[[5. 6.]]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "valid",
        pad: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int = 0,
        data_format: str = "NCDHW",
    ) -> None:
        self.init_prim_io_names(inputs=["input"], outputs=["output"])
        check = WindowValidator(self.name, 3)
        padding = check.padding(pad_mode, "pad", pad)
        window = window_attrs(
            check, kernel_size, strides, padding, data_format, ceil_mode=ceil_mode
        )
        self.set_prim_attrs(**average_attrs(check, window, count_include_pad, divisor_override))
