"""Operators that change a tensor's shape or the order of its axes."""

from __future__ import annotations

import math
from typing import Any

from msops.common.dim import Dim
from msops.common.spec import OpSpec, Shape
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import Bound, apply, as_axes, as_axis, as_sizes, documented, run
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = [
    "BroadcastTo", "ExpandDims", "Flatten", "Reshape", "Squeeze", "Transpose", "broadcast_to",
    "expand_dims", "flatten", "permute", "reshape", "squeeze", "swapaxes", "transpose", "unsqueeze",
]  # fmt: skip

_RESHAPE, _TRANSPOSE, _BROADCAST = OpSpec("Reshape"), OpSpec("Transpose"), OpSpec("BroadcastTo")


def is_size(size: object, number: int) -> bool:
    """Whether a size is known to be `number`."""
    return not isinstance(size, Dim) and size == number


def _bind_reshape(x: Any, shape: Any) -> Bound:
    x = as_tensor(x, "Reshape", "input")
    return _RESHAPE.derive(shape=as_sizes("Reshape", "shape", shape)), (x,)


def _bind_transpose(x: Any, dims: Any) -> Bound:
    x = as_tensor(x, "Transpose", "input")
    return _TRANSPOSE.derive(perm=as_axes("Transpose", "dims", dims, x.ndim)), (x,)


def _bind_broadcast(x: Any, shape: Any) -> Bound:
    x = as_tensor(x, "BroadcastTo", "input")
    sizes = list(as_sizes("BroadcastTo", "shape", shape))
    for axis in range(-min(x.ndim, len(sizes)), 0):
        if is_size(sizes[axis], -1):
            sizes[axis] = x.shape[axis]
    return _BROADCAST.derive(shape=tuple(sizes)), (x,)


def _bind_expand(x: Any, axis: Any) -> Bound:
    x = as_tensor(x, "ExpandDims", "input_x")
    axis = as_axis("ExpandDims", "axis", axis, x.ndim + 1)
    return _bind_reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _bind_squeeze(x: Any, axis: Any) -> Bound:
    x = as_tensor(x, "Squeeze", "input")
    axes = as_axes("Squeeze", "axis", () if axis is None else axis, x.ndim) or range(x.ndim)
    # An unknown size is compared on purpose: the rank depends on it, so the trace must give way.
    return _bind_reshape(x, [n for i, n in enumerate(x.shape) if i not in axes or n != 1])


def _merged(shape: Shape, start: int, stop: int) -> Shape:
    return (*shape[:start], math.prod(shape[start:stop]), *shape[stop:])


@documented()
class Reshape(Primitive):
    r"""Gives the same elements another shape. The result shares memory where it can.

    .. math:: \operatorname{flat}(y)_i = \operatorname{flat}(x)_i

    Inputs:
        - **input** (Tensor) - Of any shape.
        - **shape** (tuple[int]) - One size may be -1, for whatever is left.

    Outputs:
        Tensor of that shape.

    Raises:
        TypeError: If `shape` is not a tuple of ints.
        ValueError: If it holds another number of elements.

    Examples:
        >>> import msops as ms
        >>> ms.ops.Reshape()(ms.ops.ones((2, 3)), (-1, 2)).shape
        (3, 2)
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def bind(self, input: Any, shape: Any) -> Bound:
        return _bind_reshape(input, shape)


@documented()
class Transpose(Primitive):
    r"""Reorders the axes.

    .. math:: y[i_{dims_0}, \dots, i_{dims_n}] = x[i_0, \dots, i_n]

    Inputs:
        - **input** (Tensor) - Of any shape.
        - **dims** (tuple[int]) - For each axis of the result, the input's axis.

    Outputs:
        Tensor with the reordered shape.

    Raises:
        ValueError: If `dims` does not name each axis once.

    Examples:
        >>> import msops as ms
        >>> ms.ops.Transpose()(ms.ops.ones((2, 3, 4)), (2, 0, 1)).shape
        (4, 2, 3)
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def bind(self, input: Any, dims: Any) -> Bound:
        return _bind_transpose(input, dims)


@documented()
class BroadcastTo(Primitive):
    r"""Repeats a tensor along new leading axes and along those of size 1.

    .. math:: y[j, i] = x[i \bmod \operatorname{shape}(x)]

    Args:
        shape (tuple[int]): The result's shape. -1 keeps the input's size.

    Inputs:
        - **input** (Tensor) - Of any shape.

    Outputs:
        Tensor of that shape. It may be a read-only view.

    Raises:
        ValueError: If the input does not broadcast to `shape`.

    Examples:
        >>> import msops as ms
        >>> ms.ops.BroadcastTo((2, -1))(ms.Tensor([1, 2])).tolist()
        [[1, 2], [1, 2]]
    """

    @prim_attr_register
    def __init__(self, shape: Any) -> None:
        self.add_prim_attr("shape", as_sizes(self.name, "shape", shape))

    def bind(self, input: Any) -> Bound:
        return _bind_broadcast(input, self.attrs["shape"])


@documented()
class ExpandDims(Primitive):
    r"""Inserts an axis of size 1. It runs as a Reshape.

    .. math:: y[\dots, 0, \dots] = x

    Inputs:
        - **input_x** (Tensor) - Of any shape.
        - **axis** (int) - The new axis's place in the result.

    Outputs:
        Tensor of one more axis.

    Raises:
        ValueError: If `axis` is out of range.

    Examples:
        >>> import msops as ms
        >>> ms.ops.ExpandDims()(ms.ops.ones((2, 3)), -1).shape
        (2, 3, 1)
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def bind(self, input_x: Any, axis: Any) -> Bound:
        return _bind_expand(input_x, axis)


@documented()
class Squeeze(Primitive):
    r"""Removes axes of size 1. It runs as a Reshape.

    .. math:: y = x[\dots, 0, \dots]

    Args:
        axis (int or tuple[int]): The axes to remove if their size is 1. Default: all.

    Inputs:
        - **input** (Tensor) - Of any shape.

    Outputs:
        Tensor without those axes.

    Raises:
        ValueError: If an axis is out of range.

    Examples:
        >>> import msops as ms
        >>> ms.ops.Squeeze()(ms.ops.ones((1, 3, 1))).shape
        (3,)
    """

    @prim_attr_register
    def __init__(self, axis: Any = ()) -> None:
        self.add_prim_attr("axis", as_sizes(self.name, "axis", axis))

    def bind(self, input: Any) -> Bound:
        return _bind_squeeze(input, self.attrs["axis"])


@documented()
class Flatten(Primitive):
    r"""Merges every axis but the first. It runs as a Reshape.

    .. math:: y[n] = \operatorname{flat}(x[n])

    Inputs:
        - **input_x** (Tensor) - Of shape (N, ...).

    Outputs:
        Tensor of rank 2.

    Raises:
        ValueError: If the input has rank 0.

    Examples:
        >>> import msops as ms
        >>> ms.ops.Flatten()(ms.ops.ones((2, 3, 4))).shape
        (2, 12)
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def bind(self, input_x: Any) -> Bound:
        x = as_tensor(input_x, self.name, "input_x")
        if x.ndim == 0:
            Validator(self.name).fail("input_x", "of rank 1 or more", "shape ()")
        return _bind_reshape(x, _merged(x.shape, 1, x.ndim))


def reshape(input: Any, shape: Any) -> Tensor:
    """The same elements in another shape, in which one size may be -1."""
    return run(_bind_reshape(input, shape))


def transpose(input: Any, dims: Any) -> Tensor:
    """The input with its axes in the order `dims`."""
    return run(_bind_transpose(input, dims))


def permute(input: Any, axis: Any) -> Tensor:
    """The same as `transpose`."""
    return run(_bind_transpose(input, axis))


def swapaxes(input: Any, axis0: int, axis1: int) -> Tensor:
    """The input with two axes exchanged."""
    x = as_tensor(input, "swapaxes", "input")
    a, b = as_axis("swapaxes", "axis0", axis0, x.ndim), as_axis("swapaxes", "axis1", axis1, x.ndim)
    perm = tuple({a: b, b: a}.get(axis, axis) for axis in range(x.ndim))
    return apply(_TRANSPOSE.derive(perm=perm), x)


def broadcast_to(input: Any, shape: Any) -> Tensor:
    """The input repeated to fill `shape`, in which -1 keeps the input's size."""
    return run(_bind_broadcast(input, shape))


def expand_dims(input_x: Any, axis: int) -> Tensor:
    """The input with a new axis of size 1."""
    return run(_bind_expand(input_x, axis))


def unsqueeze(input: Any, dim: int) -> Tensor:
    """The same as `expand_dims`."""
    return run(_bind_expand(input, dim))


def squeeze(input: Any, axis: Any = None) -> Tensor:
    """The input without its axes of size 1, or without those of them that `axis` names."""
    return run(_bind_squeeze(input, axis))


def flatten(input: Any, order: str = "C", *, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    """Merges the axes from `start_dim` to `end_dim`. Order "F" first reverses all the axes."""
    check, x = Validator("flatten"), as_tensor(input, "flatten", "input")
    if check.check_choice("order", order, ("C", "F")) == "F":
        x = transpose(x, tuple(reversed(range(x.ndim))))
    if x.ndim <= 1 and start_dim == 1:
        start_dim = 0
    start = as_axis("flatten", "start_dim", start_dim, x.ndim)
    end = as_axis("flatten", "end_dim", end_dim, x.ndim)
    if start > end:
        check.fail("start_dim", f"no later than 'end_dim', {end}", start)
    return reshape(x, _merged(x.shape, start, end + 1))
