"""The gradient Primitives of average pooling."""

from __future__ import annotations

from typing import Any

from msops.common.tensor import as_tensor
from msops.ops.pooling.attrs import (
    average_attrs,
    plain_attrs,
    window_attrs,
)
from msops.ops.pooling.max_gradients import forward_operands
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.sliding import Bound, Operand, Padding, Sizes, WindowValidator, shape_argument

__all__ = ["AvgPool3DGrad", "AvgPoolGrad"]


class AvgPoolGrad(Primitive):
    r"""The gradient of AvgPool: shares each `dout` among the input cells of its window.

    .. math::
        dx[i] = \sum_{o \,:\, i \in \text{window}(o)} \frac{dy[o]}{\text{input cells}(o)}

    Args:
        kernel_size: The window's height and width, as an int or a pair.
        strides: The step between windows, as an int or a pair.
        pad_mode: "valid" for no padding, or "same" for ceil(size / stride) outputs.
        data_format: "NCHW" or "NHWC".

    Inputs:
        - **x** - The forward input. Only its shape and dtype are read.
        - **out** - The forward output. Only its shape and dtype are read.
        - **dout** - The gradient of the forward output.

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
        >>> y = ms.ops.AvgPool((1, 2))(x)
        >>> print(ms.ops.AvgPoolGrad((1, 2))(x, y, ms.Tensor([[[[2.0, 4.0]]]])))
        [[[[1. 3. 2.]]]]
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
        self.set_prim_attrs(**window, count_include_pad=False, divisor_override=0)

    def bind(self, x: Operand, out: Operand, dout: Operand) -> Bound:
        x, dout = forward_operands(self.name, x, out, dout)
        return self.spec.derive(input_shape=x.shape), (dout,)


class AvgPool3DGrad(Primitive):
    r"""The gradient of AvgPool3D: shares each of `grads` among the input cells of its window.

    .. math::
        dx[i] = \sum_{o \,:\, i \in \text{window}(o)} \frac{dy[o]}{\text{divisor}(o)}

    Args:
        kernel_size: The window's depth, height and width, as an int or a triple.
        strides: The step between windows, as an int or a triple.
        pads: The padding in "pad" mode: an int, one for each axis, or
            (front, back, top, bottom, left, right).
        ceil_mode: Whether to round the output size up.
        count_include_pad: Whether padding cells count in the divisor.
        divisor_override: The divisor of every window, or 0 to count cells.
        data_format: "NCDHW" or "NDHWC".
        pad_mode: "valid" for no padding, "same" for ceil(size / stride) outputs, or "pad".

    Inputs:
        - **origin_input_shape** - The forward input's shape, as a tuple or an integer tensor.
        - **grads** - The gradient of the forward output, of a float dtype.

    Outputs:
        The gradient of the forward input.

    Raises:
        TypeError: An argument is of the wrong type, or the dtypes do not fit.
        ValueError: An argument is out of range, or the shapes do not fit the window.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> import msops as ms
        >>> grads = ms.Tensor([[[[[2.0, 4.0]]]]])
        >>> print(ms.ops.AvgPool3DGrad((1, 1, 2))((1, 1, 1, 1, 3), grads))
        [[[[[1. 3. 2.]]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pads: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int = 0,
        data_format: str = "NCDHW",
        pad_mode: str = "pad",
    ) -> None:
        check = WindowValidator(self.name, 3)
        padding = check.padding(pad_mode, "pads", pads)
        window = window_attrs(
            check, kernel_size, strides, padding, data_format, ceil_mode=ceil_mode, full=True
        )
        self.set_prim_attrs(**average_attrs(check, window, count_include_pad, divisor_override))

    def bind(self, origin_input_shape: Any, grads: Operand) -> Bound:
        shape = shape_argument(self.spec, "origin_input_shape", origin_input_shape)
        return self.spec.derive(input_shape=shape), (as_tensor(grads, self.name, "grads"),)
