"""Tensors whose elements follow from their positions."""

from __future__ import annotations

from typing import Any

from msops.common.dim import is_static
from msops.common.dtype import INTEGERS, float32, float64
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import as_axis, as_dtype_argument, as_sizes, as_tensors, described, plain
from msops.ops.creation import arange, ones, ones_like, zeros, zeros_like
from msops.ops.elementwise.operands import select
from msops.ops.elementwise.promotion import cast
from msops.ops.layout.reshaping import broadcast_to
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = [
    "Eye", "OneHot", "Ones", "OnesLike", "Zeros", "ZerosLike", "eye", "linspace", "meshgrid",
    "one_hot", "tril", "triu",
]  # fmt: skip


def _places(operator: str, name: str, count: Any) -> Tensor:
    count = plain(count)
    return arange(Validator(operator).check_int(name, count, 0) if is_static([count]) else count)


def eye(n: Any, m: Any = None, dtype: Any = None) -> Tensor:
    """An `n` by `m` matrix with ones on its diagonal: square and float32 by default."""
    rows, columns = _places("eye", "n", n), _places("eye", "m", n if m is None else m)
    return cast(rows.unsqueeze(1) == columns, as_dtype_argument("eye", dtype, float32))


def one_hot(
    indices: Any, depth: Any, on_value: Any = 1, off_value: Any = 0, axis: int = -1
) -> Tensor:
    """A new axis of size `depth`, with `on_value` at each index. One out of range sets nothing."""
    x = as_tensor(indices, "one_hot", "indices")
    Validator("one_hot").check_type_name("indices", x.dtype, INTEGERS)
    axis = as_axis("one_hot", "axis", axis, x.ndim + 1)
    places = _places("one_hot", "depth", depth)
    places = places.reshape((*places.shape, *(1,) * (x.ndim - axis)))
    return select(x.unsqueeze(axis).to(places.dtype) == places, on_value, off_value)


def linspace(start: Any, end: Any, steps: int, *, dtype: Any = None) -> Tensor:
    """`steps` evenly spaced numbers, with both ends among them. float32 by default."""
    steps = Validator("linspace").check_int("steps", plain(steps), 0)
    default = next((x.dtype for x in (start, end) if isinstance(x, Tensor)), float32)
    first, last, place = cast(start, float64), cast(end, float64), arange(steps, dtype=float64)
    spaced = first + place * ((last - first) / max(steps - 1, 1))
    exact = select(place == max(steps - 1, 1), last, spaced)
    return cast(exact, as_dtype_argument("linspace", dtype, default))


def meshgrid(*inputs: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Each vector, repeated along the others' axes. With "xy" the first two axes change places."""
    check, vectors = Validator("meshgrid"), as_tensors("meshgrid", inputs)
    axes = list(range(len(vectors)))
    if check.check_choice("indexing", indexing, ("xy", "ij")) == "xy":
        axes[:2] = axes[1::-1]
    for vector in vectors:
        check.check_rank("inputs", vector.shape, 0, 1)
    shape = as_sizes("meshgrid", "inputs", [vectors[axis].size for axis in axes])
    return tuple(
        broadcast_to(x.reshape((x.size, *(1,) * (len(axes) - 1 - axis))), shape).copy()
        for x, axis in zip(vectors, axes, strict=True)
    )


def _triangle(operator: str, input: Any, diagonal: int, side: int) -> Tensor:
    check, x = Validator(operator), as_tensor(input, operator, "input")
    if x.ndim < 2:
        check.fail("input", "of rank 2 or more", f"shape {x.shape}")
    above = arange(x.shape[-1]) - arange(x.shape[-2]).unsqueeze(1)
    return select(side * above >= side * check.check_int("diagonal", diagonal), x, False)


def tril(input: Any, diagonal: int = 0) -> Tensor:
    """Each matrix, with zeros above its `diagonal`. The main one is 0, and those above it more."""
    return _triangle("tril", input, diagonal, -1)


def triu(input: Any, diagonal: int = 0) -> Tensor:
    """Each matrix, with zeros below its `diagonal`."""
    return _triangle("triu", input, diagonal, 1)


_of_shape = described("shape: A tuple of ints.", "dtype: Default: float32.", output="A new Tensor.")


@_of_shape
class Zeros(Primitive):
    """Makes a tensor of zeros.

    .. math:: y_i = 0

    Examples:
        >>> print(ms.ops.Zeros()((2,), ms.int32))
        [0 0]
    """

    def __call__(self, size: Any, dtype: Any = None) -> Tensor:
        return zeros(size, dtype)


@_of_shape
class Ones(Primitive):
    """Makes a tensor of ones.

    .. math:: y_i = 1

    Examples:
        >>> print(ms.ops.Ones()((2,), ms.int32))
        [1 1]
    """

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        return ones(shape, dtype)


@described("x: Of any shape.")
class ZerosLike(Primitive):
    """Makes zeros of a tensor's shape and dtype.

    .. math:: y_i = 0

    Examples:
        >>> print(ms.ops.ZerosLike()(ms.Tensor([4, 5])))
        [0 0]
    """

    def __call__(self, x: Any) -> Tensor:
        return zeros_like(x)


@described("x: Of any shape.")
class OnesLike(Primitive):
    """Makes ones of a tensor's shape and dtype.

    .. math:: y_i = 1

    Examples:
        >>> print(ms.ops.OnesLike()(ms.Tensor([4, 5])))
        [1 1]
    """

    def __call__(self, x: Any) -> Tensor:
        return ones_like(x)


@described("n: The rows.", "m: The columns.", "dtype: The result's.", output="A new Tensor.")
class Eye(Primitive):
    """Makes a matrix with ones on its diagonal.

    .. math:: y_{ij} = [i = j]

    Examples:
        >>> ms.ops.Eye()(2, 3, ms.int32).tolist()
        [[1, 0, 0], [0, 1, 0]]
    """

    def __call__(self, n: Any, m: Any, dtype: Any) -> Tensor:
        return eye(n, m, dtype)


@described(
    "indices: Of an integer type. One that is out of range sets nothing.",
    "depth: The size of the new axis.",
    "on_value: The value at each index.",
    "off_value: The value elsewhere.",
    args="axis (int): The new axis's place in the result. Default: -1.",
    output="Tensor of one more axis, in the dtype of the two values.",
)
class OneHot(Primitive):
    r"""Turns each index into a vector that marks one place.

    .. math:: y_{ij} = on \text{ if } j = indices_i \text{, else } off

    Examples:
        >>> ms.ops.OneHot()(ms.Tensor([2, 0]), 3, ms.Tensor(1), ms.Tensor(0)).tolist()
        [[0, 0, 1], [1, 0, 0]]
    """

    @prim_attr_register
    def __init__(self, axis: int = -1) -> None:
        Validator(self.name).check_int("axis", axis, -1)

    def __call__(self, indices: Any, depth: Any, on_value: Any, off_value: Any) -> Tensor:
        return one_hot(indices, depth, on_value, off_value, self.attrs["axis"])
