"""Repeating, rolling and reversing the elements along axes. Each result is a new tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from msops.common.dim import is_static
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import as_axes, as_sizes, described
from msops.ops.gather import gather
from msops.ops.layout.joining import concat
from msops.ops.layout.reshaping import broadcast_to, is_size, transpose
from msops.ops.layout.splitting import along, with_axis
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = [
    "Roll", "Tile", "flip", "moveaxis", "movedim", "repeat_elements", "repeat_interleave", "roll",
    "tile",
]  # fmt: skip


def _counts(operator: str, name: str, value: Any) -> tuple[Any, ...]:
    counts = as_sizes(operator, name, value)
    if any(is_static([count]) and count < 0 for count in counts):
        Validator(operator).fail(name, "free of negative numbers", value)
    return counts


def tile(input: Any, dims: Any) -> Tensor:
    """The whole input, `dims[i]` times along axis i. The shorter of the two gains leading 1s."""
    x, counts = as_tensor(input, "tile", "input"), _counts("tile", "dims", dims)
    rank = max(x.ndim, len(counts))
    sizes, counts = ((1,) * (rank - len(each)) + each for each in (x.shape, counts))
    source, spread, result = list[Any](), list[Any](), list[Any]()
    for size, count in zip(sizes, counts, strict=True):
        if is_size(count, 1) or is_size(size, 1):  # The rank stays, and with it the layout.
            source.append(size)
            spread.append(size if is_size(count, 1) else count)
            result.append(spread[-1])
        else:
            source += [1, size]
            spread += [count, size]
            result.append(count * size)
    return broadcast_to(x.reshape(source), spread).copy().reshape(result)


def repeat_interleave(input: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """Each place along `axis`, or each element, `repeats` times: one count, or one for each."""
    x = as_tensor(input, "repeat_interleave", "input")
    x, axis = with_axis("repeat_interleave", *((x.flatten(), 0) if axis is None else (x, axis)))
    counts = _counts("repeat_interleave", "repeats", repeats)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if len(counts) == 1:
        spread = broadcast_to(x.unsqueeze(axis + 1), (*before, size, *counts, *after))
        return spread.copy().reshape((*before, size * counts[0], *after))
    if len(counts) != size:
        Validator("repeat_interleave").fail("repeats", f"one count, or {size}", len(counts))
    return gather(x, Tensor(np.arange(size).repeat(counts)), axis)


def repeat_elements(x: Any, rep: int, axis: int = 0) -> Tensor:
    """Each place along `axis`, `rep` times."""
    return repeat_interleave(x, Validator("repeat_elements").check_int("rep", rep, 1), axis)


def roll(input: Any, shifts: Any, dims: Any = None) -> Tensor:
    """Moves elements forward along `dims`, or in the flattened input, round the end."""
    x = given = as_tensor(input, "roll", "input")
    if dims is None or (isinstance(dims, tuple | list) and not dims):
        return roll(x.flatten(), shifts, 0).reshape(x.shape)
    steps, axes = as_sizes("roll", "shifts", shifts), as_sizes("roll", "dims", dims)
    if len(steps) != len(axes):
        Validator("roll").fail("shifts", f"one for each of the axes {axes}", steps)
    for step, axis in zip(steps, axes, strict=True):
        axis = Validator("roll").check_axis("dims", axis, x.ndim)
        size = x.shape[axis]
        cut = -step % (size + 0**size)  # An unknown size may turn out to be 0.
        if not is_size(cut, 0):
            x = concat([along(x, axis, slice(cut, None)), along(x, axis, slice(cut))], axis)
    return x.copy() if x is given else x


def flip(input: Any, dims: Any) -> Tensor:
    """Reverses the order along these axes."""
    x = as_tensor(input, "flip", "input")
    axes = as_axes("flip", "dims", dims, x.ndim)
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))].copy()


def movedim(x: Any, source: Any, destination: Any) -> Tensor:
    """Moves some axes to new places. The rest keep their order."""
    x = as_tensor(x, "movedim", "x")
    moved = as_axes("movedim", "source", source, x.ndim)
    places = as_axes("movedim", "destination", destination, x.ndim)
    if len(moved) != len(places):
        Validator("movedim").fail("destination", f"one for each of the axes {moved}", places)
    chosen = dict(zip(places, moved, strict=True))
    rest = (axis for axis in range(x.ndim) if axis not in moved)
    return transpose(x, [chosen[i] if i in chosen else next(rest) for i in range(x.ndim)])


moveaxis = movedim


@described("input: Of any shape.", "dims: A count for each axis.", output="The larger Tensor.")
class Tile(Primitive):
    r"""Repeats a whole tensor along its axes.

    .. math:: y[i] = x[i \bmod \operatorname{shape}(x)]

    Examples:
        >>> print(ms.ops.Tile()(ms.Tensor([1, 2]), (2,)))
        [1 2 1 2]
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def __call__(self, input: Any, dims: Any) -> Tensor:
        return tile(input, dims)


@described(
    "input: Of any shape.",
    args="shifts (int or tuple[int]): How far.\ndims (int or tuple[int]): Along which axes.",
)
class Roll(Primitive):
    r"""Moves elements forward along axes, round the end.

    .. math:: y[(i + shift) \bmod n] = x[i]

    Examples:
        >>> print(ms.ops.Roll(1, 0)(ms.Tensor([1, 2, 3])))
        [3 1 2]
    """

    @prim_attr_register
    def __init__(self, shifts: Any, dims: Any = None) -> None:
        as_sizes(self.name, "shifts", shifts)

    def __call__(self, input: Any) -> Tensor:
        return roll(input, self.attrs["shifts"], self.attrs["dims"])
