"""The gradient Primitives of max pooling."""

from __future__ import annotations

from typing import Any

from msops.common.dim import is_static
from msops.common.dtype import DType, int32, int64
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.geometry import is_channels_last, split_shape
from msops.ops.pooling.attrs import (
    argmax_v2_attrs,
    max_attrs,
    plain_attrs,
    window_attrs,
)
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.sliding import Bound, Operand, Padding, Sizes, WindowValidator

__all__ = [
    "MaxPool3DGrad",
    "MaxPoolGrad",
    "MaxPoolGradGrad",
    "MaxPoolGradWithArgmax",
    "MaxPoolGradWithArgmaxV2",
]


def forward_operands(name: str, x: Operand, out: Operand, grad: Operand) -> tuple[Tensor, Tensor]:
    """`x` and `grad` as Tensors. No kernel reads `out`, so it is checked here."""
    x, out = as_tensor(x, name, "x"), as_tensor(out, name, "out")
    grad, check = as_tensor(grad, name, "grad"), Validator(name)
    check.check_same_dtype("out", out.dtype, "x", x.dtype)
    check.check_same_dtype("grad", grad.dtype, "x", x.dtype)
    if not name.endswith("GradGrad") and is_static(out.shape + grad.shape):
        check.check_shape("grad", grad.shape, out.shape)
    return x, grad


def sized_by(op: OpSpec, x: Tensor, dy: Tensor) -> OpSpec:
    """A gradient operator that takes the forward output's size from `dy`."""
    data_format = op.attrs["data_format"]
    Validator(op.label).check_rank("dy", dy.shape, len(data_format))
    output_size = split_shape(dy.shape, is_channels_last(data_format))[2]
    return op.derive(input_shape=x.shape, output_size=output_size)


class MaxPoolGrad(Primitive):
    r"""The gradient of MaxPool: adds each `grad` at its window's winner.

    .. math::
        dx[i] = \sum_{o \,:\, \text{winner}(o) = i} dy[o]

    Args:
        kernel_size: The window's height and width, as an int or a pair.
        strides: The step between windows, as an int or a pair.
        pad_mode: "valid" for no padding, or "same" for ceil(size / stride) outputs.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **x** - The forward input, of a float dtype.
        - **out** - The forward output. Only its shape and dtype are read.
        - **grad** - The gradient of the forward output.

    Outputs:
        The gradient of `x`.

    Raises:
        TypeError: An argument is of the wrong type, or the dtypes do not fit.
        ValueError: An argument is out of range, or the shapes do not fit the window.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 4.0, 2.0]]]])
        >>> y = ms.ops.MaxPool((1, 2))(x)
        >>> print(ms.ops.MaxPoolGrad((1, 2))(x, y, ms.Tensor([[[[1.0, 2.0]]]])))
        [[[[0. 3. 0.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "VALID",
        data_format: str = "NCHW",
    ) -> None:
        window = plain_attrs(self.name, kernel_size, strides, pad_mode, data_format, full=True)
        self.set_prim_attrs(**max_attrs(window, "search"))

    def bind(self, x: Operand, out: Operand, grad: Operand) -> Bound:
        x, grad = forward_operands(self.name, x, out, grad)
        return self.spec.derive(input_shape=x.shape), (x, grad)


class MaxPool3DGrad(Primitive):
    r"""The gradient of MaxPool3D. In "pad" mode the shape of `grad` tells how sizes were rounded.

    .. math::
        dx[i] = \sum_{o \,:\, \text{winner}(o) = i} dy[o]

    Args:
        kernel_size: The window's depth, height and width, as an int or a triple.
        strides: The step between windows, as an int or a triple.
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".
        pad_list: The padding in "pad" mode: an int, one for each axis, or
            (front, back, top, bottom, left, right).
        data_format: "NCDHW" or "NDHWC".

    Inputs:
        - **x** - The forward input, of a float dtype.
        - **out** - The forward output. Only its shape and dtype are read.
        - **grad** - The gradient of the forward output.

    Outputs:
        The gradient of `x`.

    Raises:
        TypeError: An argument is of the wrong type, or the dtypes do not fit.
        ValueError: An argument is out of range, or the shapes do not fit the window.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[[1.0, 4.0, 2.0]]]]])
        >>> y = ms.ops.MaxPool3D((1, 1, 2))(x)
        >>> print(ms.ops.MaxPool3DGrad((1, 1, 2))(x, y, ms.Tensor([[[[[1.0, 2.0]]]]])))
        [[[[[0. 3. 0.]]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = (1, 1, 1, 1, 1),
        strides: Sizes = (1, 1, 1, 1, 1),
        pad_mode: str = "VALID",
        pad_list: Padding = 0,
        data_format: str = "NCDHW",
    ) -> None:
        check = WindowValidator(self.name, 3)
        if isinstance(pad_mode, str) and pad_mode.upper() == "CALCULATED":  # MindSpore's synonym.
            pad_mode = "pad"
        padding = check.padding(pad_mode, "pad_list", pad_list)
        window = window_attrs(check, kernel_size, strides, padding, data_format, full=True)
        self.set_prim_attrs(**max_attrs(window, "search"))

    def bind(self, x: Operand, out: Operand, grad: Operand) -> Bound:
        x, grad = forward_operands(self.name, x, out, grad)
        if self.spec.attrs["pad_mode"] == "pad":
            return sized_by(self.spec, x, grad), (x, grad)
        return self.spec.derive(input_shape=x.shape), (x, grad)


class _GradWithArgmax(Primitive):
    def bind(self, x: Operand, grad: Operand, argmax: Operand) -> Bound:
        x, grad = as_tensor(x, self.name, "x"), as_tensor(grad, self.name, "grad")
        Validator(self.name).check_same_dtype("grad", grad.dtype, "x", x.dtype)
        return self.spec.derive(input_shape=x.shape), (as_tensor(argmax, self.name, "argmax"), grad)


def _without_batch_and_channels(sizes: Any) -> Any:
    """MaxPoolGradWithArgmax alone spells four sizes as (1, height, width, 1)."""
    is_full = isinstance(sizes, tuple | list) and len(sizes) == 4 and sizes[0] == sizes[3] == 1
    return sizes[1:3] if is_full else sizes


class MaxPoolGradWithArgmax(_GradWithArgmax):
    r"""The gradient of MaxPoolWithArgmax, from its indices within a sample.

    .. math::
        dx[n, i] = \sum_{o \,:\, \text{argmax}[n, o] = i} dy[n, o]

    Args:
        kernel_size: The window's height and width, as an int or a pair.
        strides: The step between windows, as an int or a pair.
        pad_mode: "valid" for no padding, or "same" for ceil(size / stride) outputs.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **x** - The forward input. Only its shape and dtype are read.
        - **grad** - The gradient of the maxima.
        - **argmax** - The indices that the forward pass returned.

    Outputs:
        The gradient of `x`.

    Raises:
        TypeError: An argument is of the wrong type, or the dtypes do not fit.
        ValueError: An argument is out of range, the shapes do not fit the window, or an index
            lies outside its own window.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 4.0, 2.0]]]])
        >>> y, argmax = ms.ops.MaxPoolWithArgmax((1, 2))(x)
        >>> print(ms.ops.MaxPoolGradWithArgmax((1, 2))(x, ms.Tensor([[[[1.0, 2.0]]]]), argmax))
        [[[[0. 3. 0.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "VALID",
        data_format: str = "NCHW",
    ) -> None:
        kernel_size, strides = map(_without_batch_and_channels, (kernel_size, strides))
        window = plain_attrs(self.name, kernel_size, strides, pad_mode, data_format, full=False)
        self.set_prim_attrs(**max_attrs(window, "sample_index", int32))


class MaxPoolGradWithArgmaxV2(_GradWithArgmax):
    r"""The gradient of MaxPoolWithArgmaxV2, from its indices within a plane.

    .. math::
        dx[n, c, i] = \sum_{o \,:\, \text{argmax}[n, c, o] = i} dy[n, c, o]

    Args:
        kernel_size: The window's height and width, as an int or a pair.
        strides: The step between windows, as an int or a pair. None means `kernel_size`.
        pads: The padding: an int, one for each axis, or a (start, end) pair for each.
        dilation: The step between a window's cells, as an int or a pair.
        ceil_mode: Whether to round the output size up.
        argmax_type: The dtype of the indices, int32 or int64.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **x** - The forward input. Only its shape and dtype are read.
        - **grad** - The gradient of the maxima.
        - **argmax** - The indices that the forward pass returned.

    Outputs:
        The gradient of `x`.

    Raises:
        TypeError: An argument is of the wrong type, or the dtypes do not fit.
        ValueError: An argument is out of range, the shapes do not fit the window, or an index
            lies outside its own window.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 4.0, 3.0, 2.0]]]])
        >>> y, argmax = ms.ops.MaxPoolWithArgmaxV2((1, 2))(x)
        >>> print(ms.ops.MaxPoolGradWithArgmaxV2((1, 2))(x, ms.Tensor([[[[1.0, 2.0]]]]), argmax))
        [[[[0. 1. 2. 0.]]]]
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
        attrs = argmax_v2_attrs(
            self.name, kernel_size, strides, pads, dilation, ceil_mode, argmax_type, data_format
        )
        self.set_prim_attrs(**attrs)


class MaxPoolGradGrad(Primitive):
    r"""The gradient of MaxPoolGrad with respect to its `grad`: picks at each window's winner.

    .. math::
        ddy[o] = ddx[\text{winner}(o)]

    Args:
        kernel_size: The window's height and width, as an int or a pair.
        strides: The step between windows, as an int or a pair.
        pad_mode: "valid" for no padding, or "same" for ceil(size / stride) outputs.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **x** - The forward input, of a float dtype.
        - **out** - The forward output. Its values are not read.
        - **grad** - A tensor of the shape and dtype of `x`.

    Outputs:
        The picked values, in the forward output's shape.

    Raises:
        TypeError: An argument is of the wrong type, or the dtypes do not fit.
        ValueError: An argument is out of range, or the shapes do not fit the window.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 4.0, 5.0]]]])
        >>> y = ms.ops.MaxPool((1, 2))(x)
        >>> print(ms.ops.MaxPoolGradGrad((1, 2))(x, y, ms.Tensor([[[[7.0, 8.0, 9.0]]]])))
        [[[[8. 9.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "VALID",
        *,
        data_format: str = "NCHW",
    ) -> None:
        window = plain_attrs(self.name, kernel_size, strides, pad_mode, data_format, full=True)
        self.set_prim_attrs(**max_attrs(window, "search"))

    def bind(self, x: Operand, out: Operand, grad: Operand) -> Bound:
        x, grad = forward_operands(self.name, x, out, grad)
        return self.spec.derive(input_shape=x.shape), (x, grad)
