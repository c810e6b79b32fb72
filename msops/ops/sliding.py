"""Turns the many spellings of a sliding window into the attributes that `infer.geometry` reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from msops.common.dim import Dim, require_static
from msops.common.errors import ShapeError
from msops.common.spec import OpSpec, Shape
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator, is_int
from msops.infer.geometry import MAX_EXTENT
from msops.runtime.dispatch import as_outputs, as_result, call

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int] | Sequence[Sequence[int]]
Pads: TypeAlias = tuple[tuple[int, int], ...]
Operand: TypeAlias = Any  # A Tensor, or a NumPy or CuPy array.
Bound: TypeAlias = tuple[OpSpec, Sequence[Tensor]]  # What `Primitive.bind` returns.

FORMATS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
PAD_MODES = ("valid", "same", "pad")


class ArgumentError(TypeError, ValueError):
    """An argument of the wrong type, where MindSpore's operators disagree on what that raises."""


class WindowValidator(Validator):
    """Checks the arguments of a window over `rank` spatial axes.

    With `repeats`, a tuple of one size stands for every axis, as it does in functions and layers.
    """

    __slots__ = ("rank", "repeats")

    def __init__(self, operator: str, rank: int, *, repeats: bool = False) -> None:
        super().__init__(operator)
        self.rank, self.repeats = rank, repeats

    def sizes(self, name: str, value: Any, *, full: bool = False) -> Shape:
        """One positive int for each axis. `full` admits the form with (1, 1) for N and C first."""
        is_sequence = isinstance(value, tuple | list)
        sizes = tuple(value) if is_sequence else (value,)
        all_ints = all(map(is_int, sizes))
        if all_ints and full and len(sizes) == self.rank + 2 and sizes[:2] == (1, 1):
            sizes = sizes[2:]
        if len(sizes) == 1 and (self.repeats or not is_sequence):
            sizes *= self.rank
        if not all_ints or len(sizes) != self.rank or not all(0 < n <= MAX_EXTENT for n in sizes):
            require_static(value)
            allowed = f"an int from 1 to {MAX_EXTENT}, or a tuple of {self.rank} of them"
            error = ValueError if all_ints else ArgumentError if is_sequence else TypeError
            if self.operator in ("AvgPool", "AvgPoolGrad"):  # MindSpore checks these two in C++.
                error = ShapeError if all_ints else ArgumentError
            self.fail(name, allowed, repr(value), error)
        return tuple(map(int, sizes))

    def pads(self, name: str, value: Any) -> Pads:
        """An int, one for each axis, or start and end pairs, nested or flat."""
        items = list(value) if isinstance(value, tuple | list) else [value]
        if len(items) == 1:
            items *= self.rank
        if len(items) == 2 * self.rank:
            items = [items[i : i + 2] for i in range(0, len(items), 2)]
        pairs = [item if isinstance(item, tuple | list) else (item, item) for item in items]
        all_ints = all(is_int(n) for pair in pairs for n in pair)
        if (
            not all_ints
            or len(pairs) != self.rank
            or not all(
                len(pair) == 2 and 0 <= min(pair) <= max(pair) <= MAX_EXTENT for pair in pairs
            )
        ):
            require_static(value)
            allowed = (
                f"an int from 0 to {MAX_EXTENT}, a tuple of {self.rank} of them, "
                f"or a start and an end for each of the {self.rank} spatial axes"
            )
            self.fail(name, allowed, repr(value), ValueError if all_ints else TypeError)
        return tuple((int(start), int(end)) for start, end in pairs)

    def padding(
        self, pad_mode: Any, name: str = "pad", value: Any = 0, modes: Sequence[str] = PAD_MODES
    ) -> dict[str, Any]:
        """The attributes `pad_mode` and `pads`."""
        mode = self.check_choice("pad_mode", pad_mode, modes, any_case=True)
        pads = self.pads(name, value)
        if mode != "pad" and any(map(any, pads)):
            self.fail(name, "0 unless 'pad_mode' is 'pad'", f"{value!r} with {pad_mode!r}")
        return {"pad_mode": mode, "pads": pads}

    def layout(self, data_format: Any) -> str:
        formats = FORMATS[self.rank]
        if not isinstance(data_format, str):
            self.fail("data_format", f"one of {formats}", repr(data_format), ArgumentError)
        return self.check_choice("data_format", data_format, formats)


def at_least(size: Any, least: int) -> Any:
    """`max`, for a size that may be unknown."""
    return Dim(max, size, least) if isinstance(size, Dim) else max(size, least)


def shape_argument(op: OpSpec, name: str, value: Any) -> Shape:
    """A shape given as a tuple or as an integer tensor, of the rank that `op` works on."""
    check, rank = Validator(op.label), len(op.attrs["data_format"])
    allowed, sizes = f"a tuple of {rank} ints, none of them negative", value
    if isinstance(value, Tensor | np.ndarray):
        if value.shape != (rank,):
            check.fail(name, allowed, f"a tensor of shape {value.shape}")
        sizes = value.tolist()
    if not isinstance(sizes, tuple | list) or not all(is_int(n) or type(n) is Dim for n in sizes):
        check.fail(name, allowed, repr(sizes), TypeError)
    if len(sizes) != rank or any(is_int(n) and n < 0 for n in sizes):
        check.fail(name, allowed, repr(sizes))
    return tuple(sizes)


def call_on_images(op: OpSpec, x: Operand, *others: Tensor) -> Any:
    """Applies `op` to a batch of images, or to one image that has no batch axis."""
    if not isinstance(x, Tensor):
        x = as_tensor(x, op.label, "x")
    rank = len(op.attrs["data_format"])
    if len(x._data.shape) == rank:
        return call(op, x, *others)
    Validator(op.label).check_rank("x", x.shape, rank - 1, rank)
    outputs = as_outputs(call(op, x.reshape((1, *x.shape)), *others))
    return as_result([y.reshape(y.shape[1:]) for y in outputs])
