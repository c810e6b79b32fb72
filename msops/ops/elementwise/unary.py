"""Functions of one operand."""

from __future__ import annotations

from typing import Any

from msops.common.tensor import Tensor
from msops.ops.arguments import documented, run
from msops.ops.elementwise.operands import UNARY_SECTIONS, Unary, bind_unary

__all__ = [
    "Abs", "Cos", "Erf", "Exp", "Identity", "Log", "Neg", "Sign", "Sin", "Sqrt", "Square",
    "StopGradient", "Tanh", "abs", "cos", "deepcopy", "erf", "exp", "log", "neg", "sign", "sin",
    "sqrt", "square", "stop_gradient", "tanh",
]  # fmt: skip


@documented(UNARY_SECTIONS)
class Identity(Unary):
    """Copies a tensor.

    .. math:: y_i = x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Identity()(ms.Tensor([1, 2])))
        [1 2]
    """


@documented(UNARY_SECTIONS)
class StopGradient(Unary):
    """Copies a tensor, and lets no gradient flow back.

    .. math:: y_i = x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.StopGradient()(ms.Tensor([1, 2])))
        [1 2]
    """


@documented(UNARY_SECTIONS)
class Neg(Unary):
    """Negates each element.

    .. math:: y_i = -x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Neg()(ms.Tensor([1, -2])))
        [-1  2]
    """


@documented(UNARY_SECTIONS)
class Square(Unary):
    """Squares each element.

    .. math:: y_i = x_i^2

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Square()(ms.Tensor([3, -2])))
        [9 4]
    """


@documented(UNARY_SECTIONS)
class Abs(Unary):
    """Takes absolute values. The gradient at 0 is 0.

    .. math:: y_i = |x_i|

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Abs()(ms.Tensor([3, -2])))
        [3 2]
    """


@documented(UNARY_SECTIONS)
class Sign(Unary):
    r"""Gives -1, 0 or 1 by each element's sign.

    .. math:: y_i = \operatorname{sgn} x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Sign()(ms.Tensor([3, 0, -2])))
        [ 1  0 -1]
    """


@documented(UNARY_SECTIONS)
class Sqrt(Unary):
    r"""Takes square roots. Integers give float32.

    .. math:: y_i = \sqrt{x_i}

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Sqrt()(ms.Tensor([4.0, 9.0])))
        [2. 3.]
    """


@documented(UNARY_SECTIONS)
class Exp(Unary):
    """Raises e to each element. Integers give float32.

    .. math:: y_i = e^{x_i}

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Exp()(ms.Tensor([0.0])))
        [1.]
    """


@documented(UNARY_SECTIONS)
class Log(Unary):
    r"""Takes natural logarithms. Integers give float32.

    .. math:: y_i = \ln x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Log()(ms.Tensor([1.0])))
        [0.]
    """


@documented(UNARY_SECTIONS)
class Tanh(Unary):
    r"""Takes hyperbolic tangents. Integers give float32.

    .. math:: y_i = \tanh x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Tanh()(ms.Tensor([0.0, 20.0])))
        [0. 1.]
    """


@documented(UNARY_SECTIONS)
class Sin(Unary):
    r"""Takes sines, of radians. Integers give float32.

    .. math:: y_i = \sin x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Sin()(ms.Tensor([0.0])))
        [0.]
    """


@documented(UNARY_SECTIONS)
class Cos(Unary):
    r"""Takes cosines, of radians. Integers give float32.

    .. math:: y_i = \cos x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Cos()(ms.Tensor([0.0])))
        [1.]
    """


@documented(UNARY_SECTIONS)
class Erf(Unary):
    r"""Takes the error function. Integers give float32.

    .. math:: y_i = \frac{2}{\sqrt{\pi}} \int_0^{x_i} e^{-t^2} dt

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Erf()(ms.Tensor([0.0, 20.0])))
        [0. 1.]
    """


def deepcopy(input_x: Any) -> Tensor:
    """A copy, through which the gradient flows."""
    return run(bind_unary("Identity", input_x))


def stop_gradient(value: Any) -> Any:
    """A copy of a tensor, or of a tuple or list of them, through which no gradient flows."""
    if isinstance(value, tuple | list):
        return type(value)(map(stop_gradient, value))
    return run(bind_unary("StopGradient", value))


def neg(input: Any) -> Tensor:
    """`-input`."""
    return run(bind_unary("Neg", input))


def square(input: Any) -> Tensor:
    """`input * input`."""
    return run(bind_unary("Square", input))


def abs(input: Any) -> Tensor:
    """The absolute value of each element."""
    return run(bind_unary("Abs", input))


def sign(input: Any) -> Tensor:
    """-1, 0 or 1 by each element's sign."""
    return run(bind_unary("Sign", input))


def sqrt(x: Any) -> Tensor:
    """The square root of each element."""
    return run(bind_unary("Sqrt", x))


def exp(input: Any) -> Tensor:
    """e to the power of each element."""
    return run(bind_unary("Exp", input))


def log(input: Any) -> Tensor:
    """The natural logarithm of each element."""
    return run(bind_unary("Log", input))


def tanh(input: Any) -> Tensor:
    """The hyperbolic tangent of each element."""
    return run(bind_unary("Tanh", input))


def sin(input: Any) -> Tensor:
    """The sine of each element."""
    return run(bind_unary("Sin", input))


def cos(input: Any) -> Tensor:
    """The cosine of each element."""
    return run(bind_unary("Cos", input))


def erf(input: Any) -> Tensor:
    """The error function of each element."""
    return run(bind_unary("Erf", input))
