"""Padding layers."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from msops.common.dim import Dim, require_static
from msops.common.tensor import Tensor
from msops.common.validator import Validator, is_int
from msops.nn.layer import Attributes, Configured
from msops.ops.pad import MirrorPad, padded
from msops.ops.pad import Pad as ConstantPad
from msops.ops.primitive import Primitive

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d",
    "ConstantPad3d", "Pad", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d",
    "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d", "ZeroPad1d", "ZeroPad2d",
    "ZeroPad3d",
]  # fmt: skip


class Pad(Configured):
    """Adds a border of zeros, or one that mirrors the input.

    Args:
        paddings: A (before, after) pair for each axis. A negative width raises at the call.
        mode: "CONSTANT", or "REFLECT" or "SYMMETRIC" as in `ops.MirrorPad`.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.Pad(((0, 0), (1, 2)))(Tensor([[7]])))
        [[0 7 0 0]]
    """

    _settings, _last_attribute = ("paddings", "mode"), "pad"

    paddings: tuple[tuple[int, int], ...]
    mode: str
    pad: Primitive | None

    def __init__(self, paddings: tuple[tuple[int, int], ...], mode: str = "CONSTANT") -> None:
        super().__init__(paddings, mode)

    def _derived(self, given: Attributes) -> Attributes:
        check, paddings = Validator("Pad"), given["paddings"]
        mode = check.check_choice("mode", given["mode"], ("CONSTANT", "REFLECT", "SYMMETRIC"))
        widths = []
        for pair in check.check_value_type("paddings", paddings, tuple):
            if len(check.check_value_type("paddings", pair, (tuple, list))) != 2:
                check.fail("paddings", "a tuple of (before, after) pairs", paddings)
            widths += [n if isinstance(n, Dim) else check.check_int("paddings", n) for n in pair]
        if any(is_int(width) and width < 0 for width in widths):
            return {"pad": None}
        return {"pad": ConstantPad(paddings) if mode == "CONSTANT" else MirrorPad(mode)}

    def construct(self, x: Any) -> Any:
        if self.pad is None:
            Validator("Pad").fail("paddings", "free of negative widths", self.paddings)
        return self.pad(x) if self.mode == "CONSTANT" else self.pad(x, self.paddings)


class _LastAxes(Configured):
    """Pads up to `_rank` of the last axes, as `ops.pad` does."""

    _rank: int
    _mode = "constant"
    _settings: ClassVar[tuple[str, ...]] = ("padding",)

    padding: int | tuple[int, ...]
    _widths: tuple[int, ...]
    _value: float | None

    def __init__(self, padding: int | tuple[int, ...]) -> None:
        super().__init__(padding)

    def _derived(self, given: Attributes) -> Attributes:
        check, padding = Validator(type(self).__name__), given["padding"]
        widths = (padding,) * 2 * self._rank if is_int(padding) else padding
        allowed = f"an int, or a tuple of two ints for each of at most {self._rank} axes"
        if not isinstance(widths, tuple | list) or not all(map(is_int, widths)):
            require_static(padding)
            check.fail("padding", allowed, repr(padding), TypeError)
        if len(widths) % 2 or len(widths) > 2 * self._rank:
            check.fail("padding", allowed, padding)
        if "value" in given:
            check.check_value_type("value", given["value"], (bool, int, float, np.number))
        return {"_widths": tuple(widths), "_value": given.get("value")}

    def construct(self, x: Any) -> Tensor:
        return padded(type(self).__name__, x, self._widths, self._mode, self._value)


class _Constant(_LastAxes):
    _settings = ("padding", "value")

    def __init__(self, padding: int | tuple[int, ...], value: float) -> None:
        Configured.__init__(self, padding, value)


class ConstantPad1d(_Constant):
    """Pads the last axis with `value`.

    `padding` is an int or (left, right). A negative width removes cells.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.ConstantPad1d((2, 1), 9)(Tensor([[1, 2, 3]])))
        [[9 9 1 2 3 9]]
    """

    _rank = 1


class ConstantPad2d(_Constant):
    """`ConstantPad1d` on the last two axes: (left, right, top, bottom)."""

    _rank = 2


class ConstantPad3d(_Constant):
    """`ConstantPad1d` on the last three axes: (left, right, top, bottom, front, back)."""

    _rank = 3


class ZeroPad1d(_LastAxes):
    """Pads the last axis with zeros.

    `padding` is an int or (left, right). A negative width removes cells.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.ZeroPad1d((2, 1))(Tensor([[1, 2, 3]])))
        [[0 0 1 2 3 0]]
    """

    _rank = 1


class ZeroPad2d(_LastAxes):
    """`ZeroPad1d` on the last two axes: (left, right, top, bottom)."""

    _rank = 2


class ZeroPad3d(_LastAxes):
    """`ZeroPad1d` on the last three axes: (left, right, top, bottom, front, back)."""

    _rank = 3


class ReflectionPad1d(_LastAxes):
    """Pads the last axis with its mirror image about the outermost cell.

    `padding` is an int or (left, right). A negative width removes cells.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.ReflectionPad1d((2, 1))(Tensor([[1, 2, 3]])))
        [[3 2 1 2 3 2]]
    """

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_LastAxes):
    """`ReflectionPad1d` on the last two axes: (left, right, top, bottom)."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_LastAxes):
    """`ReflectionPad1d` on the last three axes: (left, right, top, bottom, front, back)."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_LastAxes):
    """Pads the last axis with copies of the outermost cell.

    `padding` is an int or (left, right). A negative width removes cells.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.ReplicationPad1d((2, 1))(Tensor([[1, 2, 3]])))
        [[1 1 1 2 3 3]]
    """

    _rank, _mode = 1, "edge"


class ReplicationPad2d(_LastAxes):
    """`ReplicationPad1d` on the last two axes: (left, right, top, bottom)."""

    _rank, _mode = 2, "edge"


class ReplicationPad3d(_LastAxes):
    """`ReplicationPad1d` on the last three axes: (left, right, top, bottom, front, back)."""

    _rank, _mode = 3, "edge"


class CircularPad1d(_LastAxes):
    """Pads the last axis with the cells of its other end.

    `padding` is an int or (left, right). A negative width removes cells.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.CircularPad1d((2, 1))(Tensor([[1, 2, 3]])))
        [[2 3 1 2 3 1]]
    """

    _rank, _mode = 1, "circular"


class CircularPad2d(_LastAxes):
    """`CircularPad1d` on the last two axes: (left, right, top, bottom)."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_LastAxes):
    """`CircularPad1d` on the last three axes: (left, right, top, bottom, front, back)."""

    _rank, _mode = 3, "circular"
