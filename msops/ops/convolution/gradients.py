"""The Primitives for the gradients of convolution. Transposed convolution is one of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msops.common.dim import is_static
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.infer.geometry import is_channels_last, join_shape, split_shape
from msops.ops.convolution.attrs import gradient_attrs
from msops.ops.pad import Pad
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.sliding import Bound, Operand, Padding, Sizes, shape_argument
from msops.runtime.dispatch import call

__all__ = [
    "Conv2DBackpropFilter",
    "Conv2DBackpropInput",
    "Conv2DTranspose",
    "Conv3DBackpropFilter",
    "Conv3DBackpropInput",
]


def _bind(primitive: Primitive, attr: str, shape: tuple[str, Any], **operands: Operand) -> Bound:
    """Puts the named shape argument in `attr`, and the operands in the kernel's order."""
    op = primitive.spec
    tensors = [as_tensor(value, op.name, name) for name, value in operands.items()]
    return op.derive(**{attr: shape_argument(op, *shape)}), tensors


def with_room_for(op: OpSpec, x: Tensor, extra: Sequence[int]) -> Tensor:
    """The input of a transposed convolution whose output is `extra` longer than the least.

    Each whole stride of that holds one more window, whose input is zero.
    """
    windows = [(0, more // stride) for more, stride in zip(extra, op.attrs["strides"], strict=True)]
    if not any(count for _, count in windows):
        return x
    last = is_channels_last(op.attrs["data_format"])
    pad, _ = Pad(join_shape((0, 0), (0, 0), windows, last)).bind(x)
    padded: Tensor = call(OpSpec(pad.name, pad.attrs, op.label), x)
    return padded


def _output_padding(op: OpSpec, x: Tensor, weight: Tensor) -> list[int]:
    """The cells by which `input_shape` exceeds the least output, on axes where they are fewer
    than the dilation. Inference judges every other size."""
    attrs, last = op.attrs, is_channels_last(op.attrs["data_format"])
    if attrs["pad_mode"] == "same" or x.ndim != 4 or weight.ndim != 4:
        return [0, 0]
    axes = zip(
        split_shape(x.shape, last)[2], split_shape(attrs["input_shape"], last)[2],
        split_shape(weight.shape, last)[2], attrs["strides"], attrs["dilation"], attrs["pads"],
        strict=True,
    )  # fmt: skip
    extra = []
    for given, wanted, kernel, stride, dilation, pads in axes:
        more = wanted - ((given - 1) * stride + dilation * (kernel - 1) + 1 - sum(pads))
        may_reach_stride = dilation > stride and is_static([more])
        extra.append(more if may_reach_stride and 0 <= more < dilation else 0)
    return extra


class Conv2DBackpropInput(Primitive):
    r"""The gradient of Conv2D with respect to its input.

    .. math::
        dx[n, g(o) + c, i s + t d - p] \mathrel{+}= w[o, c, t] \, dy[n, o, i]

    Args:
        out_channel: A positive int. The weight's shape decides the channels.
        kernel_size: A positive int or a pair. The inputs decide the filter's size too.
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".
        pad: The padding in "pad" mode: an int, one for each axis, or (top, bottom, left, right).
        pad_list: In "pad" mode, (top, bottom, left, right) in place of `pad` unless all are 0.
        mode: Must be 1, for cross-correlation.
        stride: The step between windows, as an int or one for each axis.
        dilation: The step between a filter's cells, likewise.
        group: The number of groups into which the input and output channels are split.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **out_backprop** - The gradient of the forward output.
        - **filter** - The forward weight.
        - **input_sizes** - The forward input's shape, as a tuple or an integer tensor.

    Outputs:
        A tensor of shape `input_sizes`.

    Raises:
        TypeError: An argument is of the wrong type, or the inputs are not of one float dtype.
        ValueError: An argument is out of range, or the shapes do not fit each other.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> dy, w = ms.Tensor([[[[1.0, 10.0]]]]), ms.Tensor([[[[2.0, 3.0]]]])
        >>> print(ms.ops.Conv2DBackpropInput(1, (1, 2))(dy, w, (1, 1, 1, 3)))
        [[[[ 2. 23. 30.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        out_channel: int,
        kernel_size: Sizes,
        pad_mode: str = "valid",
        pad: Padding = 0,
        pad_list: Sequence[int] | None = None,
        mode: int = 1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        group: int = 1,
        data_format: str = "NCHW",
    ) -> None:
        self.set_prim_attrs(**gradient_attrs(self, 2))

    def bind(self, out_backprop: Operand, filter: Operand, input_sizes: Any) -> Bound:
        shape = ("input_sizes", input_sizes)
        return _bind(self, "input_shape", shape, out_backprop=out_backprop, filter=filter)


class Conv2DTranspose(Conv2DBackpropInput):
    r"""Transposed convolution: spreads each input cell over the output through the filter.

    .. math::
        y[n, g(c) + o, i s + t d - p] \mathrel{+}= w[c, o, t] \, x[n, c, i]

    Args:
        out_channel: A positive int. The weight's shape decides the channels.
        kernel_size: A positive int or a pair. The inputs decide the filter's size too.
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".
        pad: The padding in "pad" mode: an int, one for each axis, or (top, bottom, left, right).
        pad_list: In "pad" mode, (top, bottom, left, right) in place of `pad` unless all are 0.
        mode: Must be 1, for cross-correlation.
        stride: The step between windows, as an int or one for each axis.
        dilation: The step between a filter's cells, likewise.
        group: The number of groups into which the input and output channels are split.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **out_backprop** - Floats of shape (N, C, H, W), or (N, H, W, C).
        - **filter** - Filters of shape (C, O / group, kh, kw), or (C, kh, kw, O / group).
        - **input_sizes** - The output's shape: one that Conv2D would turn into the input's, or
          one that exceeds the least such shape by less than the dilation.

    Outputs:
        A tensor of shape `input_sizes`.

    Raises:
        TypeError: An argument is of the wrong type, or the inputs are not of one float dtype.
        ValueError: An argument is out of range, or the shapes do not fit each other.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> x, w = ms.Tensor([[[[1.0, 10.0]]]]), ms.Tensor([[[[2.0, 3.0]]]])
        >>> print(ms.ops.Conv2DTranspose(1, (1, 2), stride=(1, 2))(x, w, (1, 1, 1, 4)))
        [[[[ 2.  3. 20. 30.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        out_channel: int,
        kernel_size: Sizes,
        pad_mode: str = "valid",
        pad: Padding = 0,
        pad_list: Sequence[int] | None = None,
        mode: int = 1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        group: int = 1,
        data_format: str = "NCHW",
    ) -> None:
        self.set_prim_attrs(**gradient_attrs(self, 2))

    def bind(self, out_backprop: Operand, filter: Operand, input_sizes: Any) -> Bound:
        op, (x, weight) = super().bind(out_backprop, filter, input_sizes)
        return op, (with_room_for(op, x, _output_padding(op, x, weight)), weight)


class Conv2DBackpropFilter(Primitive):
    r"""The gradient of Conv2D with respect to its weight.

    .. math::
        dw[o, c, t] = \sum_{n, i} dy[n, o, i] \, x[n, g(o) + c, i s + t d - p]

    Args:
        out_channel: A positive int. `filter_sizes` decides the channels.
        kernel_size: A positive int or a pair. The inputs decide the filter's size too.
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".
        pad: The padding in "pad" mode: an int, one for each axis, or (top, bottom, left, right).
        pad_list: In "pad" mode, (top, bottom, left, right) in place of `pad` unless all are 0.
        mode: Must be 1, for cross-correlation.
        stride: The step between windows, as an int or one for each axis.
        dilation: The step between a filter's cells, likewise.
        group: The number of groups into which the input and output channels are split.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **out_backprop** - The gradient of the forward output.
        - **input** - The forward input.
        - **filter_sizes** - The weight's shape, as a tuple or an integer tensor.

    Outputs:
        A tensor of shape `filter_sizes`.

    Raises:
        TypeError: An argument is of the wrong type, or the inputs are not of one float dtype.
        ValueError: An argument is out of range, or the shapes do not fit each other.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> dy, x = ms.Tensor([[[[1.0, 10.0]]]]), ms.Tensor([[[[1.0, 2.0, 3.0]]]])
        >>> print(ms.ops.Conv2DBackpropFilter(1, (1, 2))(dy, x, (1, 1, 1, 2)))
        [[[[21. 32.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        out_channel: int,
        kernel_size: Sizes,
        pad_mode: str = "valid",
        pad: Padding = 0,
        pad_list: Sequence[int] | None = (0, 0, 0, 0),
        mode: int = 1,
        stride: Sizes = (1, 1),
        dilation: Sizes = (1, 1, 1, 1),
        group: int = 1,
        data_format: str = "NCHW",
    ) -> None:
        self.set_prim_attrs(**gradient_attrs(self, 2))

    def bind(self, out_backprop: Operand, input: Operand, filter_sizes: Any) -> Bound:
        shape = ("filter_sizes", filter_sizes)
        return _bind(self, "filter_shape", shape, out_backprop=out_backprop, input=input)


class Conv3DBackpropInput(Primitive):
    r"""The gradient of Conv3D with respect to its input. Unlike in 2-D, the weight comes first.

    .. math::
        dx[n, g(o) + c, i s + t d - p] \mathrel{+}= w[o, c, t] \, dy[n, o, i]

    Args:
        out_channel: A positive int. The weight's shape decides the channels.
        kernel_size: A positive int or a triple. The inputs decide the filter's size too.
        mode: Must be 1, for cross-correlation.
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".
        pad: The padding in "pad" mode: an int, one for each axis, or
            (front, back, top, bottom, left, right).
        stride: The step between windows, as an int or one for each axis.
        dilation: The step between a filter's cells, likewise.
        group: The number of groups into which the input and output channels are split.
        data_format: "NCDHW" or "NDHWC".

    Inputs:
        - **filter** - The forward weight.
        - **out_backprop** - The gradient of the forward output.
        - **input_size** - The forward input's shape, as a tuple or an integer tensor.

    Outputs:
        A tensor of shape `input_size`.

    Raises:
        TypeError: An argument is of the wrong type, or the inputs are not of one float dtype.
        ValueError: An argument is out of range, or the shapes do not fit each other.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> dy, w = ms.Tensor([[[[[1.0, 10.0]]]]]), ms.Tensor([[[[[2.0, 3.0]]]]])
        >>> print(ms.ops.Conv3DBackpropInput(1, (1, 1, 2))(w, dy, (1, 1, 1, 1, 3)))
        [[[[[ 2. 23. 30.]]]]]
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
        self.set_prim_attrs(**gradient_attrs(self, 3))

    def bind(self, filter: Operand, out_backprop: Operand, input_size: Any) -> Bound:
        shape = ("input_size", input_size)
        return _bind(self, "input_shape", shape, out_backprop=out_backprop, filter=filter)


class Conv3DBackpropFilter(Primitive):
    r"""The gradient of Conv3D with respect to its weight. Unlike in 2-D, the input comes first.

    .. math::
        dw[o, c, t] = \sum_{n, i} dy[n, o, i] \, x[n, g(o) + c, i s + t d - p]

    Args:
        out_channel: A positive int. `filter_size` decides the channels.
        kernel_size: A positive int or a triple. The inputs decide the filter's size too.
        mode: Must be 1, for cross-correlation.
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".
        pad: The padding in "pad" mode: an int, one for each axis, or
            (front, back, top, bottom, left, right).
        stride: The step between windows, as an int or one for each axis.
        dilation: The step between a filter's cells, likewise.
        group: The number of groups into which the input and output channels are split.
        data_format: "NCDHW" or "NDHWC".

    Inputs:
        - **x** - The forward input.
        - **out_backprop** - The gradient of the forward output.
        - **filter_size** - The weight's shape, as a tuple or an integer tensor.

    Outputs:
        A tensor of shape `filter_size`.

    Raises:
        TypeError: An argument is of the wrong type, or the inputs are not of one float dtype.
        ValueError: An argument is out of range, or the shapes do not fit each other.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> dy, x = ms.Tensor([[[[[1.0, 10.0]]]]]), ms.Tensor([[[[[1.0, 2.0, 3.0]]]]])
        >>> print(ms.ops.Conv3DBackpropFilter(1, (1, 1, 2))(x, dy, (1, 1, 1, 1, 2)))
        [[[[[21. 32.]]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        out_channel: int,
        kernel_size: Sizes,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Padding = 0,
        stride: Sizes = (1, 1, 1, 1, 1),
        dilation: Sizes = (1, 1, 1, 1, 1),
        group: int = 1,
        data_format: str = "NCDHW",
    ) -> None:
        self.set_prim_attrs(**gradient_attrs(self, 3))

    def bind(self, x: Operand, out_backprop: Operand, filter_size: Any) -> Bound:
        shape = ("filter_size", filter_size)
        return _bind(self, "filter_shape", shape, out_backprop=out_backprop, x=x)
