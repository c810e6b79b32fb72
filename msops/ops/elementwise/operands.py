"""What the elementwise front ends share, and Select."""

from __future__ import annotations

import math
from typing import Any

from msops.common import dtype as types
from msops.common.dim import Dim
from msops.common.dtype import DType
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.elementwise import BOOLS, INEXACT
from msops.infer.elementwise.record import Elementwise, for_each_record
from msops.ops.arguments import Bound, documented, run
from msops.ops.elementwise.promotion import as_operand, cast, common_dtype, converted
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = ["Select", "clamp", "select", "where"]

_DTYPES: dict[str, frozenset[DType]] = {}
_OPS: dict[str, OpSpec] = {}


@for_each_record
def _note(record: Elementwise) -> None:
    _DTYPES[record.name], _OPS[record.name] = record.dtypes, OpSpec(record.name)


UNARY_SECTIONS = """
    Inputs:
        - **input** (Tensor) - x, of any shape.

    Outputs:
        Tensor of the same shape.

    Raises:
        TypeError: If `input` is not a tensor, or the operator is not defined for its dtype.
"""
_PAIR_SECTIONS = """
    Inputs:
        - **input** (Tensor or number) - x.
        - **other** (Tensor or number) - y. Its shape broadcasts with that of x.

    Outputs:
        Tensor of the broadcast shape, {}.

    Raises:
        TypeError: If an operand is neither, or the operator is not defined for their dtype.
        ValueError: If the shapes do not broadcast.
"""
BINARY_SECTIONS = _PAIR_SECTIONS.format("in the dtype that the operands promote to")
COMPARISON_SECTIONS = _PAIR_SECTIONS.format("of bools")


def _working_dtype(name: str, dtype: DType) -> DType:
    """Logic converts to bool, and what is defined only for floats converts to float32."""
    allowed = _DTYPES[name]
    if allowed == BOOLS:
        return types.bool_
    return types.float32 if allowed <= INEXACT and dtype not in INEXACT else dtype


def bind_unary(name: str, x: Any) -> Bound:
    if isinstance(x, Tensor) and x.dtype in _DTYPES[name]:
        return _OPS[name], (x,)
    x = as_tensor(x, name, "input")
    return _OPS[name], (converted(x, _working_dtype(name, x.dtype)),)


def bind_binary(name: str, x: Any, y: Any) -> Bound:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        dtype = x.dtype
        if dtype is y.dtype and dtype in _DTYPES[name]:
            return _OPS[name], (x, y)
    x, y = as_operand(name, "input", x), as_operand(name, "other", y)
    dtype = _working_dtype(name, common_dtype(name, x, y, wraps=name in ("Add", "Sub", "Mul")))
    return _OPS[name], (converted(x, dtype), converted(y, dtype))


def _escapes_float16(tensor: Any, number: Any) -> bool:
    if isinstance(number, Tensor) or getattr(tensor, "dtype", None) is not types.float16:
        return False
    if isinstance(number, Dim):
        return True
    return not isinstance(number, complex) and (
        0 < abs(number) < 2**-14 or 65504 < abs(number) < math.inf
    )


def binary(name: str, x: Any, y: Any) -> Tensor:
    """Applies an operator to two operands. With a number that float16 may not hold, such as a
    loss scale of 65536, a float16 tensor is computed in float32 and rounded once."""
    x, y = as_operand(name, "input", x), as_operand(name, "other", y)
    if _escapes_float16(x, y):
        wide = run(bind_binary(name, cast(x, types.float32), y))
    elif _escapes_float16(y, x):
        wide = run(bind_binary(name, x, cast(y, types.float32)))
    else:
        return run(bind_binary(name, x, y))
    return wide if wide.dtype is types.bool_ else cast(wide, types.float16)


class _Named(Primitive):
    """An operator with no attributes, named after the class just below `Unary` or `Binary`."""

    def __init__(self) -> None:
        super().__init__(next(c.__name__ for c in type(self).__mro__ if c.__name__ in _OPS))
        self._spec = _OPS[self.name]


class Unary(_Named):
    def bind(self, input: Any) -> Bound:
        return bind_unary(self.name, input)


class Binary(_Named):
    def bind(self, input: Any, other: Any) -> Bound:
        return bind_binary(self.name, input, other)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 2 and not kwargs:
            return binary(self.name, *args)
        self._check_arguments(args, kwargs)
        return binary(self.name, *args, *(kwargs[n] for n in ("input", "other")[len(args) :]))


def _bind_select(operator: str, condition: Any, x: Any, y: Any) -> Bound:
    condition = as_tensor(condition, operator, "condition")
    x, y = as_operand(operator, "input", x), as_operand(operator, "other", y)
    dtype = common_dtype(operator, x, y)
    return _OPS["Select"], (condition, converted(x, dtype), converted(y, dtype))


@documented()
class Select(Primitive):
    r"""Takes each element from one of two tensors.

    .. math:: z_i = x_i \text{ if } condition_i \text{, else } y_i

    Inputs:
        - **condition** (Tensor) - Of bools.
        - **input** (Tensor or number) - Taken where it is true.
        - **other** (Tensor or number) - Taken where it is false.

    Outputs:
        Tensor of the shape that all three broadcast to.

    Raises:
        TypeError: If `condition` is not a tensor of bools.
        ValueError: If the shapes do not broadcast.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Select()(ms.Tensor([True, False]), ms.Tensor([1, 2]), 9))
        [1 9]
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def bind(self, condition: Any, input: Any, other: Any) -> Bound:
        return _bind_select(self.name, condition, input, other)


def select(condition: Any, input: Any, other: Any) -> Tensor:
    """`input` where `condition` is true and `other` elsewhere, broadcast."""
    return run(_bind_select("select", condition, input, other))


def where(condition: Any, input: Any, other: Any) -> Tensor:
    """The same as `select`."""
    return run(_bind_select("where", condition, input, other))


def clamp(input: Any, min: Any = None, max: Any = None) -> Tensor:
    """Limits each element. NaN stays NaN, and an element on a bound keeps its gradient."""
    x = as_tensor(input, "clamp", "input")
    if min is None and max is None:
        Validator("clamp").fail("min", "given when 'max' is not", None)
    for beyond, bound in (("Less", min), ("Greater", max)):
        if bound is not None:
            x = select(binary(beyond, x, bound), bound, x)
    return x
