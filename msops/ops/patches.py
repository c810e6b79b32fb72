"""Unfold and fold: the patches under a sliding window, laid side by side, and the transpose."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

from msops.common.dim import Dim, is_static
from msops.common.dtype import int64
from msops.common.errors import ShapeError
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import Bound, apply, as_sizes, documented
from msops.ops.creation import arange
from msops.ops.primitive import Primitive, cached_op, prim_attr_register
from msops.ops.sliding import Operand, Padding, Sizes, WindowValidator, at_least

__all__ = ["Col2Im", "Im2Col", "fold", "unfold"]

_PAD = OpSpec("Pad", {"value": 0})
_GATHER = OpSpec("Gather", {"axis": 2, "batch_dims": 0})


def _window_attrs(label: str, rank: int, pad_mode: str, **given: Any) -> dict[str, Any]:
    """`given` holds the size, the stride, the dilation and the padding, by the caller's names."""
    check = WindowValidator(label, rank, repeats=True)
    *sizes, padding = given.items()
    names = ("kernel_size", "strides", "dilation")
    attrs = {name: check.sizes(*argument) for name, argument in zip(names, sizes, strict=True)}
    return attrs | check.padding(pad_mode, *padding)


@cached_op
def patches_op(
    name: str, label: str, size: Any, stride: Any, dilation: Any, pad_mode: str, padding: Any
) -> OpSpec:
    attrs = _window_attrs(
        label, 2, pad_mode, kernel_size=size, stride=stride, dilation=dilation, padding=padding
    )
    return OpSpec(name, attrs, label)


def window_grid(op: OpSpec, sizes: Sequence[Any]) -> tuple[list[Any], list[tuple[Any, Any]]]:
    """For each axis of an image, the number of windows and the padding. A size may be a Dim."""
    attrs, counts, paddings = op.attrs, [], []
    axes = (attrs[name] for name in ("kernel_size", "strides", "dilation", "pads"))
    for size, kernel, stride, dilation, pads in zip(sizes, *axes, strict=True):
        extent = dilation * (kernel - 1) + 1
        if attrs["pad_mode"] == "same":
            total = at_least((size - 1) // stride * stride + extent - size, 0)
            pads = total // 2, total - total // 2
        count = (size + sum(pads) - extent) // stride + 1
        if isinstance(count, Dim):
            count = count.within(1, sys.maxsize)
        elif count < 1:
            allowed = f"with its padding at least as large as the window's {extent} cells"
            Validator(op.label).fail("image", allowed, f"size {tuple(sizes)}", ShapeError)
        counts.append(count)
        paddings.append(pads)
    return counts, paddings


def _cells(op: OpSpec, counts: Sequence[Any], padded: Sequence[Any]) -> Tensor:
    """At [tap, window], the flat position in the padded image that the window's tap reads."""

    def positions(lengths: Sequence[Any], steps: Sequence[int]) -> Any:
        flat = arange(1, dtype=int64)
        for length, step, size in zip(lengths, steps, padded, strict=True):
            flat = flat.reshape((-1, 1)) * size + arange(length, dtype=int64) * step
        return flat.reshape((math.prod(lengths),))

    taps = positions(op.attrs["kernel_size"], op.attrs["dilation"])
    cells: Tensor = taps.reshape((-1, 1)) + positions(counts, op.attrs["strides"])
    return cells


def to_columns(op: OpSpec, x: Tensor) -> Tensor:
    """The definition of Im2Col."""
    batch, channels, *sizes = Validator(op.label).check_rank("x", x.shape, 4)
    counts, pads = window_grid(op, sizes)
    if op.attrs["pad_mode"] == "same" or any(map(any, pads)):
        x = apply(_PAD.derive(paddings=((0, 0), (0, 0), *pads)), x)
    padded = x.shape[2:]
    planes = x.reshape((batch, channels, math.prod(padded)))
    return apply(_GATHER, planes, _cells(op, counts, padded))


def to_image(op: OpSpec, x: Tensor) -> Tensor:
    """The definition of Col2Im."""
    check, sizes = Validator(op.label), op.attrs["output_size"]
    batch, channels, *columns = check.check_rank("x", x.shape, 4)
    counts, pads = window_grid(op, sizes)
    expected = (math.prod(op.attrs["kernel_size"]), math.prod(counts))
    if is_static((*columns, *expected)) and tuple(columns) != expected:
        allowed = "of {} cells for each of {} windows".format(*expected)
        check.fail("x", allowed, "{} for each of {}".format(*columns), ShapeError)
    padded = [size + sum(pair) for size, pair in zip(sizes, pads, strict=True)]
    add_up = _GATHER.derive("GatherGrad", input_shape=(batch, channels, math.prod(padded)))
    y = apply(add_up, x, _cells(op, counts, padded)).reshape((batch, channels, *padded))
    inside = (slice(start, start + size) for size, (start, _) in zip(sizes, pads, strict=True))
    image: Tensor = y[(..., *inside)]
    return image


def _with_output_size(op: OpSpec, output_size: Any) -> OpSpec:
    sizes = as_sizes(op.label, "output_size", output_size)
    if len(sizes) not in (1, 2) or (is_static(sizes) and min(sizes) < 1):
        Validator(op.label).fail("output_size", "a positive int or a pair of them", sizes)
    return op.derive(output_size=sizes * (2 // len(sizes)))


_RAISES = """
    Raises:
        TypeError: If an argument is of another type.
        ValueError: If an argument is out of range, or the shapes do not fit the window.
"""


@documented(_RAISES)
class Im2Col(Primitive):
    r"""Lays out the patch under each position of a sliding window as a column.

    .. math:: y[n, c, t, o] = x[n, c, o s + t d - p]

    Args:
        ksizes (int or pair): The window's height and width.
        strides (int or pair): The step between windows.
        dilations (int or pair): The step between a window's cells.
        pads (int or pair): The zeros added on both sides of each axis.

    Inputs:
        - **x** (Tensor) - Of shape (N, C, H, W) and any dtype.

    Outputs:
        Tensor of shape (N, C, cells of a window, windows). Both are counted in row-major order.

    Examples:
        >>> import msops as ms
        >>> ms.ops.Im2Col((1, 2))(ms.Tensor([[[[1, 2, 3]]]])).tolist()
        [[[[1, 2], [2, 3]]]]
    """

    @prim_attr_register
    def __init__(
        self, ksizes: Sizes, strides: Sizes = 1, dilations: Sizes = 1, pads: Padding = 0
    ) -> None:
        self.init_prim_io_names(["x"], ["y"])
        given = {"ksizes": ksizes, "strides": strides, "dilations": dilations, "pads": pads}
        self.set_prim_attrs(**_window_attrs(self.name, 2, "pad", **given))


@documented(_RAISES)
class Col2Im(Primitive):
    r"""The transpose of Im2Col: puts columns back as patches, and adds where they overlap.

    .. math:: y[n, c, o s + t d - p] \mathrel{+}= x[n, c, t, o]

    Args:
        kernel_size (int or pair): The window's height and width.
        dilation (int or pair): The step between a window's cells.
        padding (int or pair): The cells dropped on both sides of each axis.
        stride (int or pair): The step between windows.

    Inputs:
        - **x** (Tensor) - Numbers of shape (N, C, cells of a window, windows).
        - **output_size** (tuple or Tensor) - The image's height and width.

    Outputs:
        Tensor of shape (N, C, *output_size).

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Col2Im((1, 2))(ms.Tensor([[[[1.0, 2.0], [2.0, 3.0]]]]), (1, 3)))
        [[[[1. 4. 3.]]]]
    """

    @prim_attr_register
    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Padding = 0, stride: Sizes = 1
    ) -> None:
        op = patches_op(self.name, self.name, kernel_size, stride, dilation, "pad", padding)
        self.set_prim_attrs(**op.attrs)

    def bind(self, x: Operand, output_size: Any) -> Bound:
        return _with_output_size(self.spec, output_size), (as_tensor(x, self.name, "x"),)


def unfold(
    input: Operand, kernel_size: Sizes, dilation: Sizes = 1, padding: Padding = 0, stride: Sizes = 1
) -> Tensor:
    """`Im2Col` of (N, C, H, W) or (C, H, W), with the channels and a window's cells on one axis.

    Examples:
        >>> import msops as ms
        >>> ms.ops.unfold(ms.Tensor([[[[1, 2, 3]]]]), (1, 2)).tolist()
        [[[1, 2], [2, 3]]]
    """
    op = patches_op("Im2Col", "unfold", kernel_size, stride, dilation, "pad", padding)
    x = as_tensor(input, op.label, "input")
    Validator(op.label).check_rank("input", x.shape, 3, 4)
    y = apply(op, x if x.ndim == 4 else x.reshape((1, *x.shape)))
    return y.reshape((*x.shape[:-3], y.shape[1] * y.shape[2], y.shape[3]))


def fold(
    input: Operand,
    output_size: Any,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Padding = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The transpose of `unfold`: adds patches up into an image of `output_size`.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.fold(ms.Tensor([[[1.0, 2.0], [2.0, 3.0]]]), (1, 3), (1, 2)))
        [[[[1. 4. 3.]]]]
    """
    op = patches_op("Col2Im", "fold", kernel_size, stride, dilation, "pad", padding)
    check, x = Validator(op.label), as_tensor(input, op.label, "input")
    op, cells = _with_output_size(op, output_size), math.prod(op.attrs["kernel_size"])
    *batch, rows, windows = check.check_rank("input", x.shape, 2, 3)
    if is_static([rows]) and rows % cells:
        check.fail("input", f"of {cells} rows for each channel", f"shape {x.shape}", ShapeError)
    x = x.reshape((*(batch or [1]), rows // cells, cells, windows))
    y = apply(op, x)
    return y if batch else y.reshape(y.shape[1:])
