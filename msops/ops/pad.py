"""Constant padding."""

from __future__ import annotations

from typing import Any

from msops.common.dim import Dim
from msops.common.dtype import bool_
from msops.common.errors import UnsupportedError
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.indexing import END
from msops.ops.arguments import apply, as_sizes, documented, plain
from msops.ops.creation import number_dtype, ones_like
from msops.ops.elementwise.operands import select
from msops.ops.elementwise.promotion import cast
from msops.ops.indexing import SLICE
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = ["Pad", "pad"]

_PAD = OpSpec("Pad", label="pad")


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


def _cropped(x: Tensor, pairs: list[tuple[Any, ...]]) -> Tensor:
    cuts = [(_cut(before), _cut(after)) for before, after in pairs]
    if not any(map(any, cuts)):
        return x
    for size, cut in zip(x.shape, cuts, strict=True):
        if any(cut) and sum(cut) > size:
            allowed = f"such as to remove at most the {size} elements of an axis"
            Validator("pad").fail("padding", allowed, f"widths that remove {sum(cut)}")
    return apply(SLICE.derive(key=tuple((first, -last or END, 1) for first, last in cuts)), x)


def pad(input_x: Any, padding: Any, mode: str = "constant", value: Any = None) -> Tensor:
    """Adds a constant border.

    Args:
        input_x: A tensor of any dtype.
        padding: Widths before and after each axis, starting from the last axis: (left, right,
            top, bottom, ...). A negative width removes elements.
        mode: Only "constant" is supported.
        value: The border's value. Default: 0.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.pad(ms.Tensor([1, 2, 3]), (2, -1), value=9))
        [9 9 1 2]
    """
    check, x = Validator("pad"), as_tensor(input_x, "pad", "input_x")
    modes = ("constant", "reflect", "replicate", "edge", "circular")
    if check.check_choice("mode", mode, modes) != "constant":
        raise UnsupportedError(f"mode='{mode}' in 'pad'")
    if not isinstance(plain(padding), tuple | list):
        check.fail("padding", "a tuple, a list or a tensor of ints", repr(padding), TypeError)
    widths = as_sizes("pad", "padding", padding)
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        check.fail("padding", f"two widths for each of at most {x.ndim} axes", widths)
    if isinstance(value, Tensor):  # Reading its value would cut its gradient.
        if value.shape not in ((), (1,)):
            check.fail("value", "a number or a tensor of one", f"shape {value.shape}", TypeError)
        inside = pad(ones_like(x, dtype=bool_), widths)
        return select(inside, pad(x, widths), cast(value, x.dtype).reshape(()))
    value = 0 if value is None else plain(value)
    number_dtype("pad", "value", value)
    widths += (0,) * (2 * x.ndim - len(widths))
    pairs = [widths[i : i + 2] for i in reversed(range(0, len(widths), 2))]
    paddings = tuple(tuple(0 if _cut(width) else width for width in pair) for pair in pairs)
    return apply(_PAD.derive(paddings=paddings, value=value), _cropped(x, pairs))
