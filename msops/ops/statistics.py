"""Reductions that are made of others. Half types are computed in float32 and rounded once."""

from __future__ import annotations

import math
from typing import Any

from msops.common.dtype import FLOATS, accumulator, bool_
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import as_axes, described
from msops.ops.elementwise.operands import clamp, select
from msops.ops.elementwise.promotion import cast
from msops.ops.elementwise.special import isfinite
from msops.ops.elementwise.unary import stop_gradient
from msops.ops.normalization.vector import vector_norm
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.reduction import ReduceSum, reduce_over

__all__ = [
    "ReduceAll", "ReduceAny", "all", "any", "logsumexp", "reduce_sum", "std", "std_mean", "var",
    "var_mean",
]  # fmt: skip

Axes = tuple[int, ...]


def _axes(operator: str, x: Tensor, axis: Any) -> Axes:
    axes = () if axis is None else as_axes(operator, "axis", axis, x.ndim)
    return axes if axes and x.ndim else tuple(range(x.ndim))


def _widened(operator: str, input: Any, axis: Any) -> tuple[Tensor, Axes]:
    x = as_tensor(input, operator, "input")
    Validator(operator).check_type_name("input", x.dtype, FLOATS)
    return x.to(accumulator(x.dtype)), _axes(operator, x, axis)


def _root(x: Tensor) -> Tensor:
    """With a gradient of 0 at 0, where a deviation has a corner."""
    return select(x == 0, 0, select(x == 0, 1, x).sqrt())


def _moments(
    operator: str, input: Any, axis: Any, ddof: Any, keepdims: bool
) -> tuple[Tensor, Tensor]:
    """In two passes, which stay right when the mean dwarfs the deviation."""
    x, axes = _widened(operator, input, axis)
    lost = ddof if isinstance(ddof, bool) else Validator(operator).check_number("ddof", ddof)
    centre = reduce_over("ReduceMean", x, axes, True)
    squares = reduce_over("ReduceSum", (x - centre).square(), axes, keepdims)
    freedom = math.prod(x.shape[axis] for axis in axes) - lost
    return squares / clamp(cast(freedom, x.dtype), 0), centre.reshape(squares.shape)


def _like(input: Any, x: Tensor) -> Tensor:
    return x.to(input.dtype)


def var(input: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False) -> Tensor:
    """The variance: the squared distances from the mean, over their number less `ddof`."""
    return _like(input, _moments("var", input, axis, ddof, keepdims)[0])


def std(input: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    return _like(input, _root(_moments("std", input, axis, ddof, keepdims)[0]))


def var_mean(
    input: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False
) -> tuple[Tensor, Tensor]:
    """`var`, and the mean."""
    variance, mean = _moments("var_mean", input, axis, ddof, keepdims)
    return _like(input, variance), _like(input, mean)


def std_mean(
    input: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False
) -> tuple[Tensor, Tensor]:
    """`std`, and the mean."""
    variance, mean = _moments("std_mean", input, axis, ddof, keepdims)
    return _like(input, _root(variance)), _like(input, mean)


def logsumexp(input: Any, dim: Any, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`, without overflow."""
    x, axes = _widened("logsumexp", input, dim)
    peak = stop_gradient(reduce_over("ReduceMax", x, axes, True))
    peak = select(isfinite(peak), peak, 0)
    total = reduce_over("ReduceSum", (x - peak).exp(), axes, keepdim)
    return _like(input, total.log() + peak.reshape(total.shape))


def wide_norm(operator: str, input: Any, p: float, axis: Any, keep_dims: bool) -> Tensor:
    """The p-norm, in the accumulator's dtype."""
    x, axes = _widened(operator, input, axis)
    return vector_norm(x, Validator(operator).check_number("p", p), axes, keep_dims)


def any(input: Any, axis: Any = None, keep_dims: bool = False) -> Tensor:
    """Whether any element over `axis`, or over all axes, is other than 0."""
    x = as_tensor(input, "any", "input")
    return reduce_over("ReduceSum", x.to(bool_), _axes("any", x, axis), keep_dims)


def all(input: Any, axis: Any = None, keep_dims: bool = False) -> Tensor:
    """Whether every element over `axis`, or over all axes, is other than 0."""
    x = as_tensor(input, "all", "input")
    return ~reduce_over("ReduceSum", ~x.to(bool_), _axes("all", x, axis), keep_dims)


_SUM = ReduceSum()


def reduce_sum(x: Any, axis: Any = ()) -> Tensor:
    """`ReduceSum()(x, axis)`, which keeps the dtype."""
    total: Tensor = _SUM(x, axis)
    return total


_KEEP_DIMS = "keep_dims (bool): Whether the reduced axes stay, with size 1. Default: False."
_of_truths = described(
    "x: Of any dtype.", "axis: The axes to reduce. Default: all.", args=_KEEP_DIMS, output="Bools."
)


@_of_truths
class ReduceAll(Primitive):
    r"""Says whether every element over axes is true.

    .. math:: y = \bigwedge_i x_i

    Examples:
        >>> print(ms.ops.ReduceAll()(ms.Tensor([[True, False], [True, True]]), 1))
        [False  True]
    """

    @prim_attr_register
    def __init__(self, keep_dims: bool = False) -> None:
        Validator(self.name).check_bool("keep_dims", keep_dims)

    def __call__(self, x: Any, axis: Any = ()) -> Tensor:
        return all(x, axis, self.attrs["keep_dims"])


@_of_truths
class ReduceAny(Primitive):
    r"""Says whether any element over axes is true.

    .. math:: y = \bigvee_i x_i

    Examples:
        >>> print(ms.ops.ReduceAny()(ms.Tensor([[True, False], [False, False]]), 1))
        [ True False]
    """

    @prim_attr_register
    def __init__(self, keep_dims: bool = False) -> None:
        Validator(self.name).check_bool("keep_dims", keep_dims)

    def __call__(self, x: Any, axis: Any = ()) -> Tensor:
        return any(x, axis, self.attrs["keep_dims"])
