"""Joining tensors."""

from __future__ import annotations

from typing import Any

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.common.validator import Validator
from msops.ops.arguments import Bound, as_axis, as_tensors, documented, run
from msops.ops.layout.reshaping import expand_dims
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = ["Concat", "Stack", "cat", "concat", "stack"]

_CONCAT, _STACK = OpSpec("Concat"), OpSpec("Concat", label="Stack")


def _bind_concat(values: Any, axis: Any) -> Bound:
    tensors = as_tensors("Concat", values)
    if tensors[0].ndim == 0:
        Validator("Concat").fail("tensors", "of rank 1 or more", "shape ()")
    return _CONCAT.derive(axis=as_axis("Concat", "axis", axis, tensors[0].ndim)), tensors


def _bind_stack(values: Any, axis: Any) -> Bound:
    tensors = as_tensors("Stack", values)
    if len({x.ndim for x in tensors}) > 1:
        Validator("Stack").fail("tensors", "of one shape", [x.shape for x in tensors])
    axis = as_axis("Stack", "axis", axis, tensors[0].ndim + 1)
    return _STACK.derive(axis=axis), [expand_dims(x, axis) for x in tensors]


@documented()
class Concat(Primitive):
    r"""Joins tensors along an axis that they have.

    .. math:: y = [x_0 \mid x_1 \mid \dots]

    Args:
        axis (int): The axis to join along. Default: 0.

    Inputs:
        - **tensors** (tuple or list) - Of one dtype, and of one shape but for that axis.

    Outputs:
        Tensor whose size on that axis is the sum of theirs.

    Raises:
        TypeError: If the dtypes differ.
        ValueError: If there is no tensor, or the shapes differ on another axis.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Concat()([ms.Tensor([1]), ms.Tensor([2, 3])]))
        [1 2 3]
    """

    @prim_attr_register
    def __init__(self, axis: int = 0) -> None:
        Validator(self.name).check_int("axis", axis)

    def bind(self, tensors: Any) -> Bound:
        return _bind_concat(tensors, self.attrs["axis"])


@documented()
class Stack(Primitive):
    r"""Joins tensors along a new axis. It runs as a Concat.

    .. math:: y[\dots, k, \dots] = x_k

    Args:
        axis (int): The new axis's place in the result. Default: 0.

    Inputs:
        - **tensors** (tuple or list) - Of one dtype and one shape.

    Outputs:
        Tensor of one more axis.

    Raises:
        TypeError: If the dtypes differ.
        ValueError: If there is no tensor, or the shapes differ.

    Examples:
        >>> import msops as ms
        >>> ms.ops.Stack(1)([ms.Tensor([1, 2]), ms.Tensor([3, 4])]).tolist()
        [[1, 3], [2, 4]]
    """

    @prim_attr_register
    def __init__(self, axis: int = 0) -> None:
        Validator(self.name).check_int("axis", axis)

    def bind(self, tensors: Any) -> Bound:
        return _bind_stack(tensors, self.attrs["axis"])


def concat(tensors: Any, axis: int = 0) -> Tensor:
    """Joins tensors along an axis that they have."""
    return run(_bind_concat(tensors, axis))


def stack(tensors: Any, axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return run(_bind_stack(tensors, axis))


cat = concat
