"""Cutting a tensor into parts. Each part is a slice, so in pynative mode it is a view."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from msops.common.dim import is_static
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import as_sizes, described, plain
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = ["Split", "Unstack", "chunk", "narrow", "split", "tensor_split", "unbind", "unstack"]

Parts = tuple[Tensor, ...]


def with_axis(operator: str, x: Any, axis: Any) -> tuple[Tensor, int]:
    """The input, and one of its axes counted from the front."""
    x = as_tensor(x, operator, "input")
    return x, Validator(operator).check_axis("axis", plain(axis), x.ndim)


def along(x: Tensor, axis: int, key: Any) -> Tensor:
    """`x` indexed on one axis."""
    return x[(*[slice(None)] * axis, key)]


def _between(x: Tensor, axis: int, bounds: Sequence[Any]) -> Parts:
    return tuple(along(x, axis, slice(*pair)) for pair in itertools.pairwise(bounds))


def split(tensor: Any, split_size_or_sections: Any, axis: int = 0) -> Parts:
    """Parts of one size along `axis`, of which the last may be shorter, or of the listed sizes."""
    check, name = Validator("split"), "split_size_or_sections"
    x, axis = with_axis("split", tensor, axis)
    length = x.shape[axis]
    if not isinstance(split_size_or_sections, tuple | list):
        size = check.check_int(name, split_size_or_sections, 1 if length else 0)
        return _between(x, axis, [0, *range(size, length, size or 1), length])
    sizes = as_sizes("split", name, split_size_or_sections)
    if is_static(sizes) and (min(sizes, default=0) < 0 or sum(sizes) != length):
        check.fail(name, f"sizes that add up to {length}, the size of axis {axis}", sizes)
    return _between(x, axis, [0, *itertools.accumulate(sizes)])


def chunk(input: Any, chunks: int, axis: int = 0) -> Parts:
    """At most `chunks` parts of one size along `axis`, of which the last may be shorter."""
    x, axis = with_axis("chunk", input, axis)
    count, length = Validator("chunk").check_int("chunks", chunks, 1), x.shape[axis]
    return split(x, -(-length // count) if length else [0] * count, axis)


def tensor_split(input: Any, indices_or_sections: Any, axis: int = 0) -> Parts:
    """So many parts, whose sizes differ by at most 1, or the parts between the listed places."""
    (x, axis), cuts = with_axis("tensor_split", input, axis), plain(indices_or_sections)
    if isinstance(cuts, tuple | list):
        return _between(x, axis, [0, *as_sizes("tensor_split", "indices_or_sections", cuts), None])
    count = Validator("tensor_split").check_int("indices_or_sections", cuts, 1)
    size, longer = divmod(x.shape[axis], count)
    return _between(x, axis, [part * size + min(part, longer) for part in range(count + 1)])


def equal_parts(operator: str, input: Any, count: int, axis: int) -> Parts:
    x, axis = with_axis(operator, input, axis)
    if x.shape[axis] % count:
        allowed = f"a divisor of {x.shape[axis]}, the size of axis {axis}"
        Validator(operator).fail("number of parts", allowed, count)
    return split(x, [x.shape[axis] // count] * count, axis)


def unstack(input_x: Any, axis: int = 0) -> Parts:
    """The slices at each place along `axis`, without that axis."""
    x, axis = with_axis("unstack", input_x, axis)
    return tuple(along(x, axis, place) for place in range(x.shape[axis]))


def unbind(input: Any, dim: int = 0) -> Parts:
    """The same as `unstack`."""
    return unstack(input, dim)


def narrow(input: Any, axis: int, start: int, length: int) -> Tensor:
    """`length` places along `axis`, from `start` on."""
    check, (x, axis) = Validator("narrow"), with_axis("narrow", input, axis)
    size = x.shape[axis]
    start = check.check_int("start", plain(start), -size, size)
    start += size * (start < 0)
    return along(x, axis, slice(start, start + check.check_int("length", length, 0, size - start)))


@described(
    "input_x: Of rank 1 or more.",
    args="axis (int): The axis to cut. Default: 0.\noutput_num (int): How many parts. Default: 1.",
    output="A tuple of Tensors.",
)
class Split(Primitive):
    r"""Cuts a tensor into equal parts.

    .. math:: x = [y_0 \mid y_1 \mid \dots]

    Examples:
        >>> print(*ms.ops.Split(0, 2)(ms.Tensor([1, 2, 3, 4])))
        [1 2] [3 4]
    """

    @prim_attr_register
    def __init__(self, axis: int = 0, output_num: int = 1) -> None:
        Validator(self.name).check_int("axis", axis)
        Validator(self.name).check_int("output_num", output_num, 1)

    def __call__(self, input_x: Any) -> Parts:
        return equal_parts(self.name, input_x, self.attrs["output_num"], self.attrs["axis"])


@described(
    "input_x: Of rank 1 or more.",
    args="axis (int): The axis to remove. Default: 0.\nnum (int): If given, that axis's size.",
    output="A tuple of Tensors.",
)
class Unstack(Primitive):
    r"""Undoes Stack.

    .. math:: y_k = x[\dots, k, \dots]

    Examples:
        >>> print(*ms.ops.Unstack(1)(ms.Tensor([[1, 2], [3, 4]])))
        [1 3] [2 4]
    """

    @prim_attr_register
    def __init__(self, axis: int = 0, num: int | None = None) -> None:
        Validator(self.name).check_int("axis", axis)
        Validator(self.name).check_value_type("num", num, (int, type(None)))

    def __call__(self, input_x: Any) -> Parts:
        parts = unstack(input_x, self.attrs["axis"])
        if self.attrs["num"] not in (None, len(parts)):
            Validator(self.name).fail("num", f"the axis's size, {len(parts)}", self.attrs["num"])
        return parts
