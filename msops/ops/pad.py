"""Padding: with a constant, or with copies of the input's own cells."""

from __future__ import annotations

import sys
from typing import Any

from msops.common.dim import Dim
from msops.common.dtype import bool_
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.indexing import END
from msops.ops.arguments import Bound, apply, as_sizes, documented, plain, run
from msops.ops.creation import number_dtype, ones_like
from msops.ops.elementwise.promotion import cast
from msops.ops.indexing import SLICE
from msops.ops.primitive import Primitive, cached_op, prim_attr_register

__all__ = ["MirrorPad", "MirrorPadGrad", "Pad", "PadV3", "PadV3Grad", "pad"]

Pairs = tuple[tuple[Any, ...], ...]

_SELECT = OpSpec("Select")
_COPYING_MODES = ("reflect", "edge", "circular")


@documented()
class Pad(Primitive):
    r"""Adds a border of zeros.

    .. math:: y[i + before] = x[i] \text{, and } 0 \text{ elsewhere}

    Args:
        paddings (tuple): A (before, after) pair of widths for each axis.

    Inputs:
        - **input_x** (Tensor) - Of any dtype.

    Outputs:
        Tensor whose size on each axis is `before + size + after`.

    Raises:
        TypeError: If `paddings` is not a tuple of pairs of ints.
        ValueError: If a width is negative, or there is not one pair for each axis.

    Examples:
        >>> import msops as ms
        >>> ms.ops.Pad(((1, 0), (0, 1)))(ms.Tensor([[1, 2]])).tolist()
        [[0, 0, 0], [1, 2, 0]]
    """

    @prim_attr_register
    def __init__(self, paddings: tuple[tuple[int, int], ...]) -> None:
        check = Validator(self.name)
        for pair in check.check_value_type("paddings", paddings, tuple):
            if len(check.check_value_type("paddings", pair, (tuple, list))) != 2:
                check.fail("paddings", "a tuple of (before, after) pairs", paddings)
            for width in pair:
                if not isinstance(width, Dim):
                    check.check_int("paddings", width, 0)
        self.add_prim_attr("value", 0)
        self.init_prim_io_names(["input_x"], ["y"])


def _cut(width: Any) -> int:
    """The elements that a width removes."""
    return 0 if isinstance(width, Dim) else max(-int(width), 0)


def _cropped(label: str, x: Tensor, pairs: Pairs) -> Tensor:
    cuts = [(_cut(before), _cut(after)) for before, after in pairs]
    if not any(map(any, cuts)):
        return x
    for size, cut in zip(x.shape, cuts, strict=True):
        if any(cut) and not isinstance(size, Dim) and sum(cut) > size:
            allowed = f"such as to remove at most the {size} elements of an axis"
            Validator(label).fail("padding", allowed, f"widths that remove {sum(cut)}")
    sizes = zip(x.shape, cuts, strict=True)
    key = tuple((first, _end(size, first, last), 1) for size, (first, last) in sizes)
    return apply(SLICE.derive(key=key), x)


def _end(size: Any, first: int, last: int) -> Any:
    if isinstance(size, Dim) and (first or last):  # A slice would hide that too much is removed.
        return size.within(first + last, sys.maxsize) - last
    return -last or END


@cached_op
def _constant_op(label: str, paddings: Pairs, value: Any) -> OpSpec:
    return OpSpec("Pad", {"paddings": paddings, "value": value}, label)


def _bind_constant(label: str, x: Tensor, pairs: Pairs, value: Any) -> Bound:
    if isinstance(value, Tensor):  # Reading its value would cut its gradient.
        if value.shape not in ((), (1,)):
            allowed = "a number or a tensor of one"
            Validator(label).fail("value", allowed, f"shape {value.shape}", TypeError)
        inside, y = (
            run(_bind_constant(label, t, pairs, 0)) for t in (ones_like(x, dtype=bool_), x)
        )
        return _SELECT, (inside, y, cast(value, x.dtype).reshape(()))
    value = 0 if value is None else plain(value)
    number_dtype(label, "value", value)
    paddings = tuple(tuple(0 if _cut(width) else width for width in pair) for pair in pairs)
    return _constant_op(label, paddings, value), (_cropped(label, x, pairs),)


@cached_op
def _border_op(name: str, label: str, mode: str, paddings: Pairs) -> OpSpec:
    return OpSpec(name, {"mode": mode, "paddings": paddings}, label)


def _from_last_axis(label: str, name: str, padding: Any, rank: int, paired: bool = True) -> Pairs:
    """A pair for each axis, from widths that start at the last one."""
    check = Validator(label)
    if not isinstance(plain(padding), tuple | list):
        check.fail(name, "a tuple, a list or a tensor of ints", repr(padding), TypeError)
    widths = as_sizes(label, name, padding)
    count, odd = divmod(len(widths), 2)
    if odd or count > rank:
        check.fail(name, f"two widths for each of at most {rank} axes", widths)
    sides = (widths[::2], widths[1::2]) if paired else (widths[:count], widths[count:])
    return ((0, 0),) * (rank - count) + tuple(zip(*sides, strict=True))[::-1]


def _bind_any_mode(label: str, x: Tensor, pairs: Pairs, mode: str, value: Any) -> Bound:
    if mode == "constant":
        return _bind_constant(label, x, pairs, value)
    if value is not None:
        Validator(label).fail("value", f"None in mode '{mode}'", repr(value))
    return _border_op("PadV3", label, mode, pairs), (x,)


def padded(label: str, x: Any, padding: Any, mode: str, value: Any) -> Tensor:
    """`pad`, for a function or a layer that errors call `label`."""
    x = as_tensor(x, label, "input_x")
    modes = ("constant", "reflect", "symmetric", "replicate", "edge", "circular")
    mode = Validator(label).check_choice("mode", mode, modes).replace("replicate", "edge")
    pairs = _from_last_axis(label, "padding", padding, x.ndim)
    return run(_bind_any_mode(label, x, pairs, mode, value))


def pad(input_x: Any, padding: Any, mode: str = "constant", value: Any = None) -> Tensor:
    """Adds a border on any axes.

    Args:
        input_x: A tensor of any dtype.
        padding: Widths before and after each axis, starting from the last axis: (left, right,
            top, bottom, ...). A negative width removes elements.
        mode: "constant"; "reflect", which mirrors about the outermost cell; "symmetric", which
            repeats that cell too; "replicate" or "edge"; or "circular".
        value: The border's value in "constant" mode. Default: 0.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.pad(ms.Tensor([1, 2, 3]), (2, -1), value=9))
        [9 9 1 2]
        >>> print(ms.ops.pad(ms.Tensor([1, 2, 3]), (2, 1), "reflect"))
        [3 2 1 2 3 2]
    """
    return padded("pad", input_x, padding, mode, value)


_RAISES = """
    Raises:
        TypeError: If an argument is of another type.
        ValueError: If `mode` is unknown, or the widths do not fit the input in that mode.
"""


class _FromLastAxis(Primitive):
    def _check(self, modes: tuple[str, ...]) -> None:
        check, mode = Validator(self.name), self.attrs["mode"]
        check.check_choice("mode", mode if isinstance(mode, str) else repr(mode), modes)
        check.check_bool("paddings_contiguous", self.attrs["paddings_contiguous"])

    def _pairs(self, paddings: Any, x: Tensor) -> Pairs:
        paired = self.attrs["paddings_contiguous"]
        return _from_last_axis(self.name, "paddings", paddings, x.ndim, paired)


@documented(_RAISES)
class PadV3(_FromLastAxis):
    r"""Adds a border of a constant, or of copies of the input's cells.

    .. math:: y[j] = x[s(j - before)] \text{, where the mode's } s \text{ leads into the input}

    Args:
        mode (str): "constant", "reflect", "edge" or "circular".
        paddings_contiguous (bool): Whether `paddings` is (left, right, top, bottom, ...), and
            not (left, top, ..., right, bottom, ...).

    Inputs:
        - **x** (Tensor) - Of any dtype.
        - **paddings** (tuple or Tensor) - Two widths for each of the last axes, starting from the
          last. A negative width removes cells.
        - **constant_value** (number or Tensor, optional) - For "constant" mode. Default: 0.

    Outputs:
        Tensor whose size on each axis is `before + size + after`.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.PadV3("circular")(ms.Tensor([[1, 2, 3]]), (2, 1)))
        [[2 3 1 2 3 1]]
    """

    @prim_attr_register
    def __init__(self, mode: str = "constant", paddings_contiguous: bool = True) -> None:
        self._check(("constant", *_COPYING_MODES))

    def bind(self, x: Any, paddings: Any, constant_value: Any = None) -> Bound:
        x, mode = as_tensor(x, self.name, "x"), self.attrs["mode"]
        value = constant_value if mode == "constant" else None  # MindSpore ignores it too.
        return _bind_any_mode(self.name, x, self._pairs(paddings, x), mode, value)


@documented(_RAISES)
class PadV3Grad(_FromLastAxis):
    r"""The gradient of PadV3: adds each cell at the one that it was copied from, in a fixed order.

    .. math:: dx[i] = \sum_{j \,:\, s(j - before) = i} dy[j]

    Args:
        mode (str): "reflect", "edge" or "circular".
        paddings_contiguous (bool): As in PadV3.

    Inputs:
        - **x** (Tensor) - The gradient of the padded tensor.
        - **paddings** (tuple or Tensor) - As in PadV3.

    Outputs:
        Tensor whose size on each axis is `size - before - after`.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.PadV3Grad("edge")(ms.Tensor([[1.0, 2.0, 3.0, 4.0]]), (2, 0)))
        [[6. 4.]]
    """

    @prim_attr_register
    def __init__(self, mode: str = "reflect", paddings_contiguous: bool = True) -> None:
        self._check(_COPYING_MODES)

    def bind(self, x: Any, paddings: Any) -> Bound:
        x = as_tensor(x, self.name, "x")
        return _border_op(self.name, self.name, self.attrs["mode"], self._pairs(paddings, x)), (x,)


class _Mirror(Primitive):
    def _check(self) -> None:
        mode = self.attrs["mode"]
        mode = mode if isinstance(mode, str) else repr(mode)
        Validator(self.name).check_choice("mode", mode, ("REFLECT", "SYMMETRIC"))

    def bind(self, x: Any, paddings: Any) -> Bound:
        check, rows = Validator(self.name), plain(paddings)
        check.check_value_type("paddings", rows, (tuple, list))
        pairs = tuple(as_sizes(self.name, "paddings", row) for row in rows)
        if any(len(pair) != 2 or _cut(pair[0]) or _cut(pair[1]) for pair in pairs):
            check.fail("paddings", "(before, after) pairs with no negative width", rows)
        op = _border_op(self.name, self.name, self.attrs["mode"].lower(), pairs)
        return op, (as_tensor(x, self.name, "x"),)


@documented(_RAISES)
class MirrorPad(_Mirror):
    r"""Adds a border that mirrors the input.

    .. math:: y[before - k] = x[k] \text{, or } x[k - 1] \text{ if symmetric}

    Args:
        mode (str): "REFLECT" mirrors about the outermost cell, so a width is below the axis's
            size. "SYMMETRIC" repeats that cell, and a width may equal the size.

    Inputs:
        - **x** (Tensor) - Of any dtype.
        - **paddings** (tuple or Tensor) - A (before, after) pair for each axis.

    Outputs:
        Tensor whose size on each axis is `before + size + after`.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.MirrorPad("SYMMETRIC")(ms.Tensor([1, 2, 3]), ms.Tensor([[2, 1]])))
        [2 1 1 2 3 3]
    """

    @prim_attr_register
    def __init__(self, mode: str = "REFLECT") -> None:
        self._check()


@documented(_RAISES)
class MirrorPadGrad(_Mirror):
    r"""The gradient of MirrorPad: adds each cell at the one that it mirrors, in a fixed order.

    .. math:: dx[i] = \sum_{j \text{ copies } i} dy[j]

    Args:
        mode (str): "REFLECT" or "SYMMETRIC".

    Inputs:
        - **x** (Tensor) - The gradient of the padded tensor.
        - **paddings** (tuple or Tensor) - A (before, after) pair for each axis.

    Outputs:
        Tensor whose size on each axis is `size - before - after`.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.MirrorPadGrad()(ms.Tensor([1.0, 2.0, 3.0]), ((1, 0),)))
        [2. 4.]
    """

    @prim_attr_register
    def __init__(self, mode: str = "REFLECT") -> None:
        self._check()
