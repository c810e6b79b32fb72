"""Running sums and sorting. Sorts are stable, and count NaN as the greatest."""

from __future__ import annotations

from typing import Any

from msops.common.dtype import DType, int32, int64
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import Bound, apply, as_axis, described
from msops.ops.gather import gather_d
from msops.ops.layout.splitting import along, with_axis
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = ["CumSum", "Sort", "TopK", "argsort", "cumsum", "sort", "topk"]

_CUMSUM = OpSpec("CumSum", {"exclusive": False, "reverse": False})


def cumsum(x: Any, axis: int, dtype: Any = None) -> Tensor:
    """The running sums along `axis`, after converting to `dtype` if given."""
    x = as_tensor(x, "cumsum", "x")
    op = _CUMSUM.derive(axis=as_axis("cumsum", "axis", axis, x.ndim))
    x = x if dtype is None else x.to(dtype)
    return apply(op, x) if x.ndim else apply(op, x.reshape(1)).reshape(())


def in_order(
    operator: str, input: Any, axis: Any, descending: Any, count: Any = None, index: DType = int64
) -> tuple[Tensor, Tensor]:
    """The sorted values, or the first `count` of them, and their positions."""
    check, given = Validator(operator), as_tensor(input, operator, "input")
    x, axis = with_axis(operator, given if given.ndim else given.reshape(1), axis)
    attrs = {"axis": axis, "descending": check.check_bool("descending", descending)}
    positions = apply(OpSpec("SortPositions", attrs, operator), x)
    if count is not None:
        positions = along(positions, axis, slice(check.check_int("k", count, 0, x.shape[axis])))
    values, positions = gather_d(x, axis, positions), positions.to(index)
    return (values, positions) if given.ndim else (values.reshape(()), positions.reshape(()))


def sort(input_x: Any, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The values in order along `axis`, and their int32 positions in the input."""
    return in_order("sort", input_x, axis, descending, index=int32)


def argsort(input: Any, axis: int = -1, descending: bool = False) -> Tensor:
    """The positions that `sort` gives."""
    return in_order("argsort", input, axis, descending, index=int32)[1]


def topk(
    input: Any, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The `k` greatest or least values along `dim`, always in order, and their int32 positions."""
    k = Validator("topk").check_int("k", k)
    return in_order("topk", input, -1 if dim is None else dim, largest, k, int32)


@described(
    "input: Of a number type.",
    "axis: The axis to sum along.",
    args="exclusive (bool): Whether each sum leaves out its own element. Default: False.\n"
    "reverse (bool): Whether the sums start from the end. Default: False.",
)
class CumSum(Primitive):
    r"""Gives the running sums along an axis.

    .. math:: y_i = \sum_{j \le i} x_j

    Examples:
        >>> print(ms.ops.CumSum()(ms.Tensor([1, 2, 3]), 0))
        [1 3 6]
    """

    @prim_attr_register
    def __init__(self, exclusive: bool = False, reverse: bool = False) -> None:
        Validator(self.name).check_bool("exclusive", exclusive)
        Validator(self.name).check_bool("reverse", reverse)

    def bind(self, input: Any, axis: Any) -> Bound:
        x, axis = with_axis(self.name, input, axis)
        return self.spec.derive(axis=axis), (x,)


_VALUES_AND_POSITIONS = "The values, and their int32 positions in the input."


@described(
    "x: Of a real type.",
    args="axis (int): The axis to sort along. Default: -1.\n"
    "descending (bool): Whether the greatest comes first. Default: False.",
    output=_VALUES_AND_POSITIONS,
)
class Sort(Primitive):
    r"""Puts the elements along an axis in order. Equals keep their order.

    .. math:: y_i = x_{index_i}, \quad y_i \le y_{i + 1}

    Examples:
        >>> print(*ms.ops.Sort()(ms.Tensor([8, 2, 5])))
        [2 5 8] [1 2 0]
    """

    @prim_attr_register
    def __init__(self, axis: int = -1, descending: bool = False) -> None:
        Validator(self.name).check_int("axis", axis)
        Validator(self.name).check_bool("descending", descending)

    def __call__(self, x: Any) -> tuple[Tensor, Tensor]:
        return in_order(self.name, x, self.attrs["axis"], self.attrs["descending"], index=int32)


@described(
    "input_x: Of a real type.",
    "k: How many.",
    args="sorted (bool): Has no effect, as the values always come in order.",
    output=_VALUES_AND_POSITIONS,
)
class TopK(Primitive):
    r"""Finds the greatest elements along the last axis.

    .. math:: y_i = x_{index_i}, \quad y_i \ge y_{i + 1}, \quad i < k

    Examples:
        >>> print(*ms.ops.TopK()(ms.Tensor([8, 2, 5]), 2))
        [8 5] [0 2]
    """

    @prim_attr_register
    def __init__(self, sorted: bool = True) -> None:
        Validator(self.name).check_bool("sorted", sorted)

    def __call__(self, input_x: Any, k: int) -> tuple[Tensor, Tensor]:
        return topk(input_x, k)
