"""MindSpore's further spellings of pooling. Each runs an operator that has another name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from msops.common.dtype import INDICES, DType, int32, int64
from msops.common.spec import OpSpec
from msops.common.tensor import as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import documented
from msops.ops.pooling.attrs import Attrs, max_attrs, plain_attrs, window_attrs
from msops.ops.pooling.max_gradients import forward_operands
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.sliding import Bound, Operand, Padding, Sizes, WindowValidator, shape_argument

__all__ = [
    "AvgPoolGradV1", "AvgPoolV1", "MaxPool3DGradGrad", "MaxPool3DGradWithArgmax",
    "MaxPool3DWithArgmax", "MaxPoolGradGradWithArgmax", "MaxPoolGradV1", "MaxPoolV1",
]  # fmt: skip

T = TypeVar("T", bound=type)

_RAISES = """
    Raises:
        TypeError: An argument is of the wrong type, or the dtypes do not fit.
        ValueError: An argument is out of range, the shapes do not fit the window, or an index
            lies outside its own window.
"""
_PADDED = """
    Args:
        ksize: The window's depth, height and width, as an int or a triple.
        strides: The step between windows, as an int or a triple.
        pads: The padding: an int, one for each axis, or a (start, end) pair for each.
        dilation: The step between a window's cells.
        ceil_mode: Whether to round the output size up.
        data_format: "NCDHW" or "NDHWC".{}
"""
_PLAIN = """
    Args:
        kernel_size: The window's size, as an int or one for each axis.
        strides: The step between windows, likewise.
        pad_mode: "valid" for no padding, or "same" for ceil(size / stride) outputs.
        data_format: Channels first or last, such as "NCHW" or "NHWC".
"""
_UNCOUNTED_PADDING = {"count_include_pad": False, "divisor_override": 0}


def _with_args(args: str) -> Callable[[T], T]:
    """Completes a docstring that has only the sections "Inputs", "Outputs" and "Examples"."""

    def complete(primitive: T) -> T:
        own = inspect.cleandoc(primitive.__doc__ or "")
        primitive.__doc__ = own.replace("Inputs:", f"{inspect.cleandoc(args)}\n\nInputs:")
        return documented(_RAISES)(primitive)

    return complete


class _Variant(Primitive):
    def _runs(self, name: str, attrs: Attrs) -> None:
        self._op = OpSpec(name, attrs, self.name)

    def _padded_window(self) -> Attrs:
        check, given = WindowValidator(self.name, 3), self.attrs
        return window_attrs(
            check, check.sizes("ksize", given["ksize"]), given["strides"],
            check.padding("pad", "pads", given["pads"]), given["data_format"],
            dilation=given["dilation"], ceil_mode=given["ceil_mode"], full=True,
        )  # fmt: skip

    def _plain_window(self) -> Attrs:
        names = ("kernel_size", "strides", "pad_mode", "data_format")
        return plain_attrs(self.name, *(self.attrs[name] for name in names), full=True)


class _Forward(_Variant):
    def bind(self, x: Operand) -> Bound:
        return self._op, (as_tensor(x, self.name, "x"),)


class _Searching(_Variant):
    def bind(self, x: Operand, out: Operand, grad: Operand) -> Bound:
        x, grad = forward_operands(self.name, x, out, grad)
        return self._op.derive(input_shape=x.shape), (x, grad)


class _FromIndices(_Variant):
    def bind(self, x: Operand, grad: Operand, argmax: Operand) -> Bound:
        x, grad = as_tensor(x, self.name, "x"), as_tensor(grad, self.name, "grad")
        Validator(self.name).check_same_dtype("grad", grad.dtype, "x", x.dtype)
        return self._op.derive(input_shape=x.shape), (as_tensor(argmax, self.name, "argmax"), grad)


@_with_args(_PADDED.format("\n        argmax_type: The dtype of the indices, int32 or int64."))
class MaxPool3DWithArgmax(_Forward):
    r"""3-D max pooling that also says where in its volume each maximum lies.

    .. math:: y[n, c, o] = \max_{t \in \text{window}} x[n, c, o s + t d - p]

    Inputs:
        - **x** - Floats or integers of shape (N, C, D, H, W), or (N, D, H, W, C).

    Outputs:
        The maxima, and their indices `(d * H + h) * W + w`.

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[[1.0, 4.0, 3.0, 2.0]]]]])
        >>> y, argmax = ms.ops.MaxPool3DWithArgmax((1, 1, 2), (1, 1, 2), 0)(x)
        >>> y.tolist(), argmax.tolist()
        ([[[[[4.0, 3.0]]]]], [[[[[1, 2]]]]])
    """

    @prim_attr_register
    def __init__(
        self,
        ksize: Sizes,
        strides: Sizes,
        pads: Padding,
        dilation: Sizes = (1, 1, 1),
        ceil_mode: bool = False,
        data_format: str = "NCDHW",
        argmax_type: DType = int64,
    ) -> None:
        index_dtype = Validator(self.name).check_type_name("argmax_type", argmax_type, INDICES)
        self._runs("MaxPool3D", max_attrs(self._padded_window(), "plane_index", index_dtype))


@_with_args(_PADDED.format(""))
class MaxPool3DGradWithArgmax(_FromIndices):
    r"""The gradient of MaxPool3DWithArgmax, from its indices.

    .. math:: dx[n, c, i] = \sum_{o \,:\, \text{argmax}[n, c, o] = i} dy[n, c, o]

    Inputs:
        - **x** - The forward input. Only its shape and dtype are read.
        - **grad** - The gradient of the maxima.
        - **argmax** - The indices that the forward pass returned.

    Outputs:
        The gradient of `x`.

    Examples:
        >>> import msops as ms
        >>> x, window = ms.Tensor([[[[[1.0, 4.0, 3.0, 2.0]]]]]), (1, 1, 2)
        >>> y, argmax = ms.ops.MaxPool3DWithArgmax(window, window, 0)(x)
        >>> print(ms.ops.MaxPool3DGradWithArgmax(window, window, 0)(x, y, argmax))
        [[[[[0. 4. 3. 0.]]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        ksize: Sizes,
        strides: Sizes,
        pads: Padding,
        dilation: Sizes = (1, 1, 1),
        ceil_mode: bool = False,
        data_format: str = "NCDHW",
    ) -> None:
        self._runs("MaxPool3DGrad", max_attrs(self._padded_window(), "plane_index"))


@_with_args(_PLAIN)
class MaxPool3DGradGrad(_Searching):
    r"""The gradient of MaxPool3DGrad with respect to its `grad`: picks at each window's winner.

    .. math:: ddy[o] = ddx[\text{winner}(o)]

    Inputs:
        - **x** - The forward input, of a float dtype.
        - **out** - The forward output. Its values are not read.
        - **grad** - A tensor of the shape and dtype of `x`.

    Outputs:
        The picked values, in the forward output's shape.

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[[1.0, 4.0, 3.0, 2.0]]]]])
        >>> print(ms.ops.MaxPool3DGradGrad((1, 1, 2))(x, ms.ops.MaxPool3D((1, 1, 2))(x), -x))
        [[[[[-4. -4. -3.]]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = (1, 1, 1, 1, 1),
        strides: Sizes = (1, 1, 1, 1, 1),
        pad_mode: str = "VALID",
        data_format: str = "NCDHW",
    ) -> None:
        check = WindowValidator(self.name, 3)
        padding = check.padding(pad_mode, modes=("valid", "same"))
        window = window_attrs(check, kernel_size, strides, padding, data_format, full=True)
        self._runs("MaxPoolGradGrad", max_attrs(window, "search"))


@_with_args(_PLAIN)
class MaxPoolGradGradWithArgmax(_FromIndices):
    r"""The gradient of MaxPoolGradWithArgmax with respect to its `grad`: picks at each index.

    .. math:: ddy[n, o] = ddx[n, \text{argmax}[n, o]]

    Inputs:
        - **x** - The forward input. Only its shape and dtype are read.
        - **grad** - A tensor of the shape and dtype of `x`.
        - **argmax** - The indices that MaxPoolWithArgmax returned.

    Outputs:
        The picked values, in the shape of `argmax`.

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 4.0, 5.0]]]])
        >>> y, argmax = ms.ops.MaxPoolWithArgmax((1, 2))(x)
        >>> print(ms.ops.MaxPoolGradGradWithArgmax((1, 2))(x, -x, argmax))
        [[[[-4. -5.]]]]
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
        self._runs("MaxPoolGradGrad", max_attrs(self._plain_window(), "sample_index", int32))


@_with_args(_PLAIN)
class MaxPoolV1(_Forward):
    r"""The same as MaxPool.

    .. math:: y[n, c, o] = \max_{t \in \text{window}} x[n, c, o s + t - p]

    Inputs:
        - **x** - Floats or integers of shape (N, C, H, W), or (N, H, W, C).

    Outputs:
        The maxima.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.MaxPoolV1((1, 2))(ms.Tensor([[[[1.0, 4.0, 5.0]]]])))
        [[[[4. 5.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "valid",
        data_format: str = "NCHW",
    ) -> None:
        self._runs("MaxPool", max_attrs(self._plain_window(), None))


@_with_args(_PLAIN)
class MaxPoolGradV1(_Searching):
    r"""The same as MaxPoolGrad.

    .. math:: dx[i] = \sum_{o \,:\, \text{winner}(o) = i} dy[o]

    Inputs:
        - **x** - The forward input, of a float dtype.
        - **out** - The forward output. Only its shape and dtype are read.
        - **grad** - The gradient of the forward output.

    Outputs:
        The gradient of `x`.

    Examples:
        >>> import msops as ms
        >>> x, y = ms.Tensor([[[[1.0, 4.0, 2.0]]]]), ms.Tensor([[[[4.0, 4.0]]]])
        >>> print(ms.ops.MaxPoolGradV1((1, 2))(x, y, y))
        [[[[0. 8. 0.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "VALID",
        data_format: str = "NCHW",
    ) -> None:
        self._runs("MaxPoolGrad", max_attrs(self._plain_window(), "search"))


@_with_args(_PLAIN)
class AvgPoolV1(_Forward):
    r"""The same as AvgPool.

    .. math:: y[n, c, o] = \frac{1}{\text{input cells}} \sum_t x[n, c, o s + t - p]

    Inputs:
        - **x** - Floats of shape (N, C, H, W), or (N, H, W, C).

    Outputs:
        The means.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.AvgPoolV1((1, 2))(ms.Tensor([[[[1.0, 3.0, 5.0]]]])))
        [[[[2. 4.]]]]
    """

    @prim_attr_register
    def __init__(
        self,
        kernel_size: Sizes = 1,
        strides: Sizes = 1,
        pad_mode: str = "valid",
        data_format: str = "NCHW",
    ) -> None:
        self._runs("AvgPool", self._plain_window() | _UNCOUNTED_PADDING)


@_with_args(_PLAIN)
class AvgPoolGradV1(_Variant):
    r"""AvgPoolGrad, given only the shape of the forward input.

    .. math:: dx[i] = \sum_{o \,:\, i \in \text{window}(o)} dy[o] / \text{input cells}(o)

    Inputs:
        - **orig_input_shape** - The forward input's shape, as a tuple or an integer tensor.
        - **input_grad** - The gradient of the forward output, of a float dtype.

    Outputs:
        The gradient of the forward input.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.AvgPoolGradV1((1, 2))((1, 1, 1, 3), ms.Tensor([[[[2.0, 4.0]]]])))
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
        self._runs("AvgPoolGrad", self._plain_window() | _UNCOUNTED_PADDING)

    def bind(self, orig_input_shape: Any, input_grad: Operand) -> Bound:
        shape = shape_argument(self._op, "orig_input_shape", orig_input_shape)
        return self._op.derive(input_shape=shape), (as_tensor(input_grad, self.name, "input_grad"),)
