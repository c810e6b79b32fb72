"""Operators that read a tensor's shape, write to it, or only order other calls."""

from __future__ import annotations

from typing import Any, TypeVar

from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import documented
from msops.ops.elementwise.promotion import cast
from msops.ops.primitive import Primitive, prim_attr_register
from msops.runtime import mutation

__all__ = ["Assign", "Depend", "Shape", "TensorShape", "assign", "depend", "shape"]

T = TypeVar("T")

_SHAPE_SECTIONS = """
    Inputs:
        - **input_x** (Tensor) - Of any shape.

    Outputs:
        Its size on each axis.

    Raises:
        TypeError: If the input is not a tensor.
"""


@documented(_SHAPE_SECTIONS)
class Shape(Primitive):
    r"""Gives a tensor's shape as a tuple. No kernel runs.

    .. math:: y = \operatorname{shape}(x)

    Examples:
        >>> import msops as ms
        >>> ms.ops.Shape()(ms.ops.ones((2, 3)))
        (2, 3)
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def __call__(self, input_x: Any) -> tuple[int, ...]:
        return shape(input_x)


@documented(_SHAPE_SECTIONS)
class TensorShape(Primitive):
    r"""Gives a tensor's shape as a tensor of int64.

    .. math:: y = \operatorname{shape}(x)

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.TensorShape()(ms.ops.ones((2, 3))))
        [2 3]
    """

    @prim_attr_register
    def __init__(self) -> None:
        self.init_prim_io_names(["input_x"], ["output"])


@documented()
class Assign(Primitive):
    r"""Writes a new value into a Parameter or a Tensor. A graph repeats the write at each call.

    .. math:: variable \leftarrow value

    Inputs:
        - **variable** (Parameter or Tensor) - The one to change.
        - **value** (Tensor or number) - Of the same shape. It is converted to the same dtype.

    Outputs:
        `variable`.

    Raises:
        TypeError: If `variable` is not a Tensor.
        ValueError: If the shapes differ.

    Examples:
        >>> import msops as ms
        >>> weight = ms.Parameter([1.0])
        >>> ms.ops.Assign()(weight, ms.Tensor([2.0])).tolist()
        [2.0]
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def __call__(self, variable: Tensor, value: Any) -> Tensor:
        return assign(variable, value)


@documented()
class Depend(Primitive):
    """Returns its first argument. Writes always happen in program order, so no kernel runs.

    .. math:: y = value

    Inputs:
        - **value** (Any) - What to return.
        - **expr** (Any) - What MindSpore would compute first.

    Outputs:
        `value`.

    Raises:
        TypeError: If an argument is missing.

    Examples:
        >>> import msops as ms
        >>> ms.ops.Depend()(1, None)
        1
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def __call__(self, value: T, expr: Any) -> T:
        return value


def shape(input_x: Any) -> tuple[int, ...]:
    """The tensor's size on each axis."""
    return as_tensor(input_x, "shape", "input_x").shape


def assign(variable: Tensor, value: Any) -> Tensor:
    """Writes `value` into `variable`, in its dtype, and returns `variable`."""
    Validator("Assign").check_value_type("variable", variable, Tensor)
    new = cast(value, variable.dtype)
    if new.ndim == 0 and variable.shape == (1,):
        new = new.reshape(1)
    mutation.assign(variable, new)
    return variable


def depend(value: T, expr: Any) -> T:
    """Returns `value`. Writes always happen in program order, so there is nothing to wait for."""
    return value
