"""MindSpore's `Adaptive...` Primitives, and their gradients."""

from __future__ import annotations

from typing import Any, ClassVar

from msops.common.dim import Dim
from msops.common.dtype import DType, int32, int64
from msops.common.spec import OpSpec
from msops.common.tensor import as_tensor
from msops.common.validator import Validator
from msops.infer.adaptive import ADAPTIVE_MAX_GRAD
from msops.ops.adaptive.attrs import adaptive_avg_op, adaptive_max_op
from msops.ops.arguments import Bound, as_sizes, documented
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.resize.attrs import frozen, gradient_of, sized_like
from msops.ops.resize.primitives import RAISES

__all__ = [
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool2D",
    "AdaptiveAvgPool2DExt",
    "AdaptiveAvgPool2DGrad",
    "AdaptiveAvgPool2DGradExt",
    "AdaptiveAvgPool3D",
    "AdaptiveAvgPool3DExt",
    "AdaptiveAvgPool3DGrad",
    "AdaptiveAvgPool3DGradExt",
    "AdaptiveMaxPool1D",
    "AdaptiveMaxPool2D",
    "AdaptiveMaxPool2DGrad",
    "AdaptiveMaxPool3D",
    "AdaptiveMaxPool3DGrad",
]

_SIZE = "An int, or one for each spatial axis. None keeps an axis's size."
_IMAGES = "Of shape (N, C, *spatial) or (C, *spatial)."
_FIXED = f"""
Args:
    output_size: {_SIZE}

Inputs:
    - **input** - {_IMAGES}
"""
_SIZED = f"""
Inputs:
    - **input** - {_IMAGES}
    - **output_size** - {_SIZE}
"""
_MEANS = f"""
Outputs:
    The mean of each window.
{RAISES}"""
_MAXIMA = f"""
Outputs:
    The maximum of each window, and its flat spatial position in the input, as {{}}.
{RAISES}"""
_GRADIENT = f"""
Inputs:
    - **{{}}** - The gradient of the forward output.
    - {{}}

Outputs:
    The gradient of the forward input.
{RAISES}"""
_SHAPE = "**orig_input_shape** - The forward input's shape, as a tuple or a tensor."
_INPUT = "**{}** - The forward input, for its shape."
_WINNERS = f"{_INPUT.format('x')}\n    - **argmax** - The indices that the forward pass returned."


class _Adaptive(Primitive):
    _rank: ClassVar[int]

    def _average_gradient(self, dy: Any, shape: tuple[Any, ...]) -> Bound:
        dy = as_tensor(dy, self.name, "grad")
        return gradient_of(sized_like(adaptive_avg_op(self.name, self._rank, 1), dy), shape), (dy,)

    def _shape(self, value: Any) -> tuple[Any, ...]:
        name, check = "orig_input_shape", Validator(self.name)
        sizes = as_sizes(self.name, name, value)
        return tuple(n if isinstance(n, Dim) else check.check_int(name, n, 0) for n in sizes)

    def _max_gradient(self, dy: Any, x: Any, argmax: Any) -> Bound:
        dy, x = as_tensor(dy, self.name, "grad"), as_tensor(x, self.name, "x")
        Validator(self.name).check_same_dtype("grad", dy.dtype, "x", x.dtype)
        op = sized_like(adaptive_max_op(self.name, self._rank, 1, None), dy)
        inputs = dy, as_tensor(argmax, self.name, "argmax")
        return gradient_of(op, x.shape, ADAPTIVE_MAX_GRAD), inputs


class _Fixed(_Adaptive):
    _op: OpSpec

    def bind(self, input: Any) -> Bound:
        return self._op, (as_tensor(input, self.name, "input"),)


class _SizedAverage(_Adaptive):
    def bind(self, input: Any, output_size: Any) -> Bound:
        op = adaptive_avg_op(self.name, self._rank, frozen(output_size))
        return op, (as_tensor(input, self.name, "input"),)


class _SizedMax(_Adaptive):
    _index_dtype: ClassVar[DType]

    def bind(self, input: Any, output_size: Any) -> Bound:
        op = adaptive_max_op(self.name, self._rank, frozen(output_size), self._index_dtype)
        return op, (as_tensor(input, self.name, "input"),)


@documented(_FIXED + _MEANS)
class AdaptiveAvgPool2D(_Fixed):
    r"""Averages over two axes, in as many windows as `output_size` asks for.

    .. math:: y[o] = \text{mean} \, x[\lfloor o n / m \rfloor : \lceil (o + 1) n / m \rceil]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 5.0, 3.0]]]])
        >>> print(ms.ops.AdaptiveAvgPool2D((1, 2))(x))
        [[[[3. 4.]]]]
    """

    _rank = 2

    @prim_attr_register
    def __init__(self, output_size: Any) -> None:
        self._op = adaptive_avg_op(self.name, self._rank, frozen(output_size))


@documented(_FIXED + _MEANS)
class AdaptiveAvgPool3D(_Fixed):
    r"""Averages over three axes, in as many windows as `output_size` asks for.

    .. math:: y[o] = \text{mean} \, x[\lfloor o n / m \rfloor : \lceil (o + 1) n / m \rceil]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[[1.0, 5.0, 3.0]]]]])
        >>> print(ms.ops.AdaptiveAvgPool3D((1, 1, 2))(x))
        [[[[[3. 4.]]]]]
    """

    _rank = 3

    @prim_attr_register
    def __init__(self, output_size: Any) -> None:
        self._op = adaptive_avg_op(self.name, self._rank, frozen(output_size))


@documented(_SIZED + _MEANS)
class AdaptiveAvgPool1D(_SizedAverage):
    r"""Averages over one axis, with the output's size given at the call.

    .. math:: y[o] = \text{mean} \, x[\lfloor o n / m \rfloor : \lceil (o + 1) n / m \rceil]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[1.0, 5.0, 3.0]]])
        >>> print(ms.ops.AdaptiveAvgPool1D()(x, (2,)))
        [[[3. 4.]]]
    """

    _rank = 1


@documented(_SIZED + _MEANS)
class AdaptiveAvgPool2DExt(_SizedAverage):
    r"""Averages over two axes, with the output's size given at the call.

    .. math:: y[o] = \text{mean} \, x[\lfloor o n / m \rfloor : \lceil (o + 1) n / m \rceil]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 5.0, 3.0]]]])
        >>> print(ms.ops.AdaptiveAvgPool2DExt()(x, (1, 2)))
        [[[[3. 4.]]]]
    """

    _rank = 2


@documented(_SIZED + _MEANS)
class AdaptiveAvgPool3DExt(_SizedAverage):
    r"""Averages over three axes, with the output's size given at the call.

    .. math:: y[o] = \text{mean} \, x[\lfloor o n / m \rfloor : \lceil (o + 1) n / m \rceil]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[[1.0, 5.0, 3.0]]]]])
        >>> print(ms.ops.AdaptiveAvgPool3DExt()(x, (1, 1, 2)))
        [[[[[3. 4.]]]]]
    """

    _rank = 3


@documented(_GRADIENT.format("input_grad", _SHAPE))
class AdaptiveAvgPool2DGrad(_Adaptive):
    r"""The gradient of AdaptiveAvgPool2D, from the forward input's shape.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.AdaptiveAvgPool2DGrad()(ms.Tensor([[[[2.0, 4.0]]]]), (1, 1, 1, 3)))
        [[[[1. 3. 2.]]]]
    """

    _rank = 2

    def bind(self, input_grad: Any, orig_input_shape: Any) -> Bound:
        return self._average_gradient(input_grad, self._shape(orig_input_shape))


@documented(_GRADIENT.format("y_grad", _SHAPE))
class AdaptiveAvgPool3DGrad(_Adaptive):
    r"""The gradient of AdaptiveAvgPool3D, from the forward input's shape.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.AdaptiveAvgPool3DGrad()(ms.Tensor([[[[[2.0, 4.0]]]]]), (1, 1, 1, 1, 3)))
        [[[[[1. 3. 2.]]]]]
    """

    _rank = 3

    def bind(self, y_grad: Any, orig_input_shape: Any) -> Bound:
        return self._average_gradient(y_grad, self._shape(orig_input_shape))


@documented(_GRADIENT.format("grad_output", _INPUT.format("x")))
class AdaptiveAvgPool2DGradExt(_Adaptive):
    r"""The gradient of AdaptiveAvgPool2DExt, from the forward input.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 5.0, 3.0]]]])
        >>> print(ms.ops.AdaptiveAvgPool2DGradExt()(ms.Tensor([[[[2.0, 4.0]]]]), x))
        [[[[1. 3. 2.]]]]
    """

    _rank = 2

    def bind(self, grad_output: Any, x: Any) -> Bound:
        return self._average_gradient(grad_output, as_tensor(x, self.name, "x").shape)


@documented(_GRADIENT.format("input_grad", _INPUT.format("input")))
class AdaptiveAvgPool3DGradExt(_Adaptive):
    r"""The gradient of AdaptiveAvgPool3DExt, from the forward input.

    .. math:: dx[i] = \sum_o \frac{\partial y[o]}{\partial x[i]} \, dy[o]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[[1.0, 5.0, 3.0]]]]])
        >>> print(ms.ops.AdaptiveAvgPool3DGradExt()(ms.Tensor([[[[[2.0, 4.0]]]]]), x))
        [[[[[1. 3. 2.]]]]]
    """

    _rank = 3

    def bind(self, input_grad: Any, input: Any) -> Bound:
        return self._average_gradient(input_grad, as_tensor(input, self.name, "input").shape)


@documented(_FIXED + _MAXIMA.format("int64"))
class AdaptiveMaxPool2D(_Fixed):
    r"""The maxima over two axes, in as many windows as `output_size` asks for.

    .. math:: y[o] = \max \, x[\lfloor o n / m \rfloor : \lceil (o + 1) n / m \rceil]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 5.0, 3.0]]]])
        >>> print(*ms.ops.AdaptiveMaxPool2D((1, 2))(x))
        [[[[5. 5.]]]] [[[[1 1]]]]
    """

    @prim_attr_register
    def __init__(self, output_size: Any) -> None:
        self._op = adaptive_max_op(self.name, 2, frozen(output_size), int64)


@documented(_SIZED + _MAXIMA.format("int64"))
class AdaptiveMaxPool1D(_SizedMax):
    r"""The maxima over one axis, in as many windows as `output_size` asks for.

    .. math:: y[o] = \max \, x[\lfloor o n / m \rfloor : \lceil (o + 1) n / m \rceil]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[1.0, 5.0, 3.0]]])
        >>> print(*ms.ops.AdaptiveMaxPool1D()(x, (2,)))
        [[[5. 5.]]] [[[1 1]]]
    """

    _rank = 1
    _index_dtype = int64


@documented(_SIZED + _MAXIMA.format("int32"))
class AdaptiveMaxPool3D(_SizedMax):
    r"""The maxima over three axes, in as many windows as `output_size` asks for.

    .. math:: y[o] = \max \, x[\lfloor o n / m \rfloor : \lceil (o + 1) n / m \rceil]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[[1.0, 5.0, 3.0]]]]])
        >>> print(*ms.ops.AdaptiveMaxPool3D()(x, (1, 1, 2)))
        [[[[[5. 5.]]]]] [[[[[1 1]]]]]
    """

    _rank = 3
    _index_dtype = int32


@documented(_GRADIENT.format("y_grad", _WINNERS))
class AdaptiveMaxPool2DGrad(_Adaptive):
    r"""The gradient of AdaptiveMaxPool2D. An index outside the image raises RuntimeError.

    .. math:: dx[i] = \sum_{o \,:\, \text{argmax}[o] = i} dy[o]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[1.0, 5.0, 3.0]]]])
        >>> dy, argmax = ms.Tensor([[[[2.0, 4.0]]]]), ms.Tensor([[[[1, 1]]]])
        >>> print(ms.ops.AdaptiveMaxPool2DGrad()(dy, x, argmax))
        [[[[0. 6. 0.]]]]
    """

    _rank = 2

    def bind(self, y_grad: Any, x: Any, argmax: Any) -> Bound:
        return self._max_gradient(y_grad, x, argmax)


@documented(_GRADIENT.format("input_grad", _WINNERS))
class AdaptiveMaxPool3DGrad(_Adaptive):
    r"""The gradient of AdaptiveMaxPool3D. An index outside the image raises RuntimeError.

    .. math:: dx[i] = \sum_{o \,:\, \text{argmax}[o] = i} dy[o]

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[[[1.0, 5.0, 3.0]]]]])
        >>> dy, argmax = ms.Tensor([[[[[2.0, 4.0]]]]]), ms.Tensor([[[[[1, 1]]]]])
        >>> print(ms.ops.AdaptiveMaxPool3DGrad()(dy, x, argmax))
        [[[[[0. 6. 0.]]]]]
    """

    _rank = 3

    def bind(self, input_grad: Any, x: Any, argmax: Any) -> Bound:
        return self._max_gradient(input_grad, x, argmax)
