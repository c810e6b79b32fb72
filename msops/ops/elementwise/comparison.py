"""Comparisons and logic."""

from __future__ import annotations

from typing import Any

from msops.common.tensor import Tensor
from msops.ops.arguments import documented, run
from msops.ops.elementwise.operands import (
    COMPARISON_SECTIONS,
    UNARY_SECTIONS,
    Binary,
    Unary,
    binary,
    bind_unary,
)

__all__ = [
    "Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "LogicalAnd", "LogicalNot",
    "LogicalOr", "NotEqual", "equal", "greater", "greater_equal", "less", "less_equal",
    "logical_and", "logical_not", "logical_or", "not_equal",
]  # fmt: skip


@documented(COMPARISON_SECTIONS)
class Equal(Binary):
    """Tells where x is equal to y.

    .. math:: z_i = (x_i = y_i)

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Equal()(ms.Tensor([1, 2, 3]), 2))
        [False  True False]
    """


@documented(COMPARISON_SECTIONS)
class NotEqual(Binary):
    r"""Tells where x is different from y.

    .. math:: z_i = (x_i \ne y_i)

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.NotEqual()(ms.Tensor([1, 2, 3]), 2))
        [ True False  True]
    """


@documented(COMPARISON_SECTIONS)
class Less(Binary):
    """Tells where x is less than y.

    .. math:: z_i = (x_i < y_i)

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Less()(ms.Tensor([1, 2, 3]), 2))
        [ True False False]
    """


@documented(COMPARISON_SECTIONS)
class LessEqual(Binary):
    r"""Tells where x is at most y.

    .. math:: z_i = (x_i \le y_i)

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.LessEqual()(ms.Tensor([1, 2, 3]), 2))
        [ True  True False]
    """


@documented(COMPARISON_SECTIONS)
class Greater(Binary):
    """Tells where x is greater than y.

    .. math:: z_i = (x_i > y_i)

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Greater()(ms.Tensor([1, 2, 3]), 2))
        [False False  True]
    """


@documented(COMPARISON_SECTIONS)
class GreaterEqual(Binary):
    r"""Tells where x is at least y.

    .. math:: z_i = (x_i \ge y_i)

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.GreaterEqual()(ms.Tensor([1, 2, 3]), 2))
        [False  True  True]
    """


@documented(COMPARISON_SECTIONS)
class LogicalAnd(Binary):
    r"""Tells where both are true. Any number but 0 is true.

    .. math:: z_i = x_i \land y_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.LogicalAnd()(ms.Tensor([True, False]), True))
        [ True False]
    """


@documented(COMPARISON_SECTIONS)
class LogicalOr(Binary):
    r"""Tells where either is true. Any number but 0 is true.

    .. math:: z_i = x_i \lor y_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.LogicalOr()(ms.Tensor([True, False]), False))
        [ True False]
    """


@documented(UNARY_SECTIONS)
class LogicalNot(Unary):
    r"""Tells where x is false or 0.

    .. math:: y_i = \lnot x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.LogicalNot()(ms.Tensor([True, False])))
        [False  True]
    """


def equal(input: Any, other: Any) -> Tensor:
    """`input == other`, broadcast."""
    return binary("Equal", input, other)


def not_equal(input: Any, other: Any) -> Tensor:
    """`input != other`, broadcast."""
    return binary("NotEqual", input, other)


def less(input: Any, other: Any) -> Tensor:
    """`input < other`, broadcast."""
    return binary("Less", input, other)


def less_equal(input: Any, other: Any) -> Tensor:
    """`input <= other`, broadcast."""
    return binary("LessEqual", input, other)


def greater(input: Any, other: Any) -> Tensor:
    """`input > other`, broadcast."""
    return binary("Greater", input, other)


def greater_equal(input: Any, other: Any) -> Tensor:
    """`input >= other`, broadcast."""
    return binary("GreaterEqual", input, other)


def logical_and(input: Any, other: Any) -> Tensor:
    """Where both are true."""
    return binary("LogicalAnd", input, other)


def logical_or(input: Any, other: Any) -> Tensor:
    """Where either is true."""
    return binary("LogicalOr", input, other)


def logical_not(input: Any) -> Tensor:
    """Where the input is false."""
    return run(bind_unary("LogicalNot", input))
