"""Arithmetic on two operands."""

from __future__ import annotations

from typing import Any

from msops.common.errors import UnsupportedError
from msops.common.tensor import Tensor
from msops.common.validator import Validator
from msops.ops.arguments import documented
from msops.ops.elementwise.operands import BINARY_SECTIONS, Binary, binary

__all__ = [
    "Add", "Div", "FloorDiv", "FloorMod", "Maximum", "Minimum", "Mul", "Pow", "RealDiv", "Sub",
    "add", "div", "floor_div", "floor_mod", "maximum", "minimum", "mul", "pow", "sub",
]  # fmt: skip


@documented(BINARY_SECTIONS)
class Add(Binary):
    """Adds two tensors.

    .. math:: z_i = x_i + y_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Add()(ms.Tensor([1, 2]), 0.5))
        [1.5 2.5]
    """


@documented(BINARY_SECTIONS)
class Sub(Binary):
    """Subtracts one tensor from another.

    .. math:: z_i = x_i - y_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Sub()(ms.Tensor([1, 2]), 3))
        [-2 -1]
    """


@documented(BINARY_SECTIONS)
class Mul(Binary):
    """Multiplies two tensors.

    .. math:: z_i = x_i y_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Mul()(ms.Tensor([1, 2]), 3))
        [3 6]
    """


@documented(BINARY_SECTIONS)
class Div(Binary):
    """Divides one tensor by another. Integers give float32.

    .. math:: z_i = x_i / y_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Div()(ms.Tensor([1, 2]), 4))
        [0.25 0.5 ]
    """


@documented(BINARY_SECTIONS)
class RealDiv(Binary):
    """Divides one tensor by another. Integers give integers, rounded toward zero.

    .. math:: z_i = x_i / y_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.RealDiv()(ms.Tensor([7, -7]), 2))
        [ 3 -3]
    """


@documented(BINARY_SECTIONS)
class FloorDiv(Binary):
    r"""Divides and rounds down.

    .. math:: z_i = \lfloor x_i / y_i \rfloor

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.FloorDiv()(ms.Tensor([7, -7]), 2))
        [ 3 -4]
    """


@documented(BINARY_SECTIONS)
class FloorMod(Binary):
    r"""Takes the remainder, which has the divisor's sign.

    .. math:: z_i = x_i - y_i \lfloor x_i / y_i \rfloor

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.FloorMod()(ms.Tensor([7, -7]), 3))
        [1 2]
    """


@documented(BINARY_SECTIONS)
class Pow(Binary):
    """Raises one tensor to the power of another.

    .. math:: z_i = x_i^{y_i}

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Pow()(ms.Tensor([2.0, 3.0]), 2))
        [4. 9.]
    """


@documented(BINARY_SECTIONS)
class Maximum(Binary):
    r"""Takes the greater of each pair. NaN wins, and equals share the gradient.

    .. math:: z_i = \max(x_i, y_i)

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Maximum()(ms.Tensor([1, 5]), 3))
        [3 5]
    """


@documented(BINARY_SECTIONS)
class Minimum(Binary):
    r"""Takes the lesser of each pair. NaN wins, and equals share the gradient.

    .. math:: z_i = \min(x_i, y_i)

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Minimum()(ms.Tensor([1, 5]), 3))
        [1 3]
    """


def add(input: Any, other: Any) -> Tensor:
    """`input + other`, broadcast."""
    return binary("Add", input, other)


def sub(input: Any, other: Any) -> Tensor:
    """`input - other`, broadcast."""
    return binary("Sub", input, other)


def mul(input: Any, other: Any) -> Tensor:
    """`input * other`, broadcast."""
    return binary("Mul", input, other)


def floor_div(x: Any, y: Any) -> Tensor:
    """`x // y`, broadcast."""
    return binary("FloorDiv", x, y)


def floor_mod(x: Any, y: Any) -> Tensor:
    """`x % y`, broadcast."""
    return binary("FloorMod", x, y)


def pow(input: Any, exponent: Any) -> Tensor:
    """`input ** exponent`, broadcast."""
    return binary("Pow", input, exponent)


def maximum(input: Any, other: Any) -> Tensor:
    """The greater of each pair of elements."""
    return binary("Maximum", input, other)


def minimum(input: Any, other: Any) -> Tensor:
    """The lesser of each pair of elements."""
    return binary("Minimum", input, other)


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, broadcast, and rounded down if `rounding_mode` is "floor"."""
    if rounding_mode is None:
        return binary("Div", input, other)
    if Validator("div").check_choice("rounding_mode", rounding_mode, ("floor", "trunc")) != "floor":
        raise UnsupportedError("rounding_mode='trunc' in 'div'")
    return floor_div(input, other)
