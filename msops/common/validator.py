"""Checks of arguments, with errors that name the operator, the argument, the rule and the value."""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from msops.common.dim import require_static
from msops.common.dtype import DType, describe
from msops.common.errors import ShapeError
from msops.common.spec import UNKNOWN, Shape

T = TypeVar("T")


def is_int(value: object) -> bool:
    """Whether `value` is a Python or NumPy integer, and not a bool."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _range_text(kind: str, low: float | None, high: float | None) -> str:
    if low is not None and high is not None:
        return f"{kind} from {low} to {high}"
    if low is not None:
        return f"{kind} of at least {low}"
    return kind if high is None else f"{kind} of at most {high}"


def _within(value: float, low: float | None, high: float | None) -> bool:
    return (low is None or value >= low) and (high is None or value <= high)


def _fits_a_float(value: Any) -> bool:
    return bool(abs(int(value)) <= sys.float_info.max if is_int(value) else not math.isnan(value))


class Validator:
    """Checks one operator's arguments. Each check returns the value in its canonical form.

    A value of the wrong type raises TypeError, and a wrong value of the right type ValueError.

    Examples:
        >>> from msops import Validator
        >>> check = Validator("MaxPool")
        >>> check.check_ints("strides", 2, length=2, low=1)
        (2, 2)
        >>> check.check_choice("pad_mode", "full", ("valid", "same"))
        Traceback (most recent call last):
        ValueError: For 'MaxPool', the 'pad_mode' must be one of 'valid', 'same', but got 'full'.
    """

    __slots__ = ("operator",)

    def __init__(self, operator: str) -> None:
        self.operator = operator

    def fail(
        self, name: str, allowed: str, given: object, error: type[Exception] = ValueError
    ) -> NoReturn:
        """Raises "For 'Op', the 'name' must be <allowed>, but got <given>."."""
        raise error(f"For '{self.operator}', the '{name}' must be {allowed}, but got {given}.")

    def check_value_type(self, name: str, value: T, types: type | Sequence[type]) -> T:
        """Requires an instance of one of `types`. A bool does not count as an int."""
        kinds = (types,) if isinstance(types, type) else tuple(types)
        if not isinstance(value, kinds) or (isinstance(value, bool) and bool not in kinds):
            allowed = "of type " + " or ".join(kind.__name__ for kind in kinds)
            self.fail(name, allowed, f"{value!r} of type {type(value).__name__}", TypeError)
        return value

    def check_type_name(self, name: str, dtype: Any, dtypes: Collection[DType]) -> DType:
        """Requires one of `dtypes`."""
        if not isinstance(dtype, DType) or dtype not in dtypes:
            self.fail(name, f"of a dtype among {describe(frozenset(dtypes))}", dtype, TypeError)
        return dtype

    def check_same_dtype(self, name: str, dtype: DType, other: str, expected: DType) -> DType:
        """Requires the dtype of the input called `other`."""
        if dtype is not expected:
            self.fail(name, f"of the same dtype as '{other}', {expected}", dtype, TypeError)
        return dtype

    def check_bool(self, name: str, value: Any) -> bool:
        if not isinstance(value, bool | np.bool_):
            self.fail(name, "a bool", repr(value), TypeError)
        return bool(value)

    def check_int(
        self, name: str, value: Any, low: int | None = None, high: int | None = None
    ) -> int:
        """Requires an int from `low` to `high`, both included."""
        if not is_int(value) or not _within(value, low, high):
            require_static(value)
            error = ValueError if is_int(value) else TypeError
            self.fail(name, _range_text("an int", low, high), repr(value), error)
        return int(value)

    def check_number(
        self, name: str, value: Any, low: float | None = None, high: float | None = None
    ) -> float:
        """Requires an int or a float from `low` to `high`, both included. NaN is refused."""
        is_number = is_int(value) or isinstance(value, float | np.floating)
        if not is_number or not _fits_a_float(value) or not _within(value, low, high):
            require_static(value)
            error = ValueError if is_number else TypeError
            self.fail(name, _range_text("a number", low, high), repr(value), error)
        return float(value)

    def check_ints(
        self, name: str, value: Any, length: int, low: int | None = None, high: int | None = None
    ) -> tuple[int, ...]:
        """Requires one int, which is repeated, or `length` of them."""
        values = value if isinstance(value, tuple | list) else (value,) * length
        all_ints = all(is_int(item) for item in values)
        if not all_ints or len(values) != length or not all(_within(v, low, high) for v in values):
            require_static(value)
            allowed = f"{_range_text('an int', low, high)}, or a tuple of {length} of them"
            self.fail(name, allowed, repr(value), ValueError if all_ints else TypeError)
        return tuple(int(item) for item in values)

    def check_choice(
        self, name: str, value: Any, choices: Sequence[str], *, any_case: bool = False
    ) -> str:
        """Requires one of `choices`, and returns it as it is spelled there."""
        if isinstance(value, str):
            for choice in choices:
                if value == choice or (any_case and value.lower() == choice.lower()):
                    return choice
        allowed = "one of " + ", ".join(map(repr, choices))
        self.fail(name, allowed, repr(value), ValueError if isinstance(value, str) else TypeError)

    def check_axis(self, name: str, axis: Any, rank: int) -> int:
        """Requires an axis of a tensor of this rank, and counts it from the front."""
        if rank == 0:
            self.fail(name, "an axis of the tensor", f"{axis!r} for one of rank 0")
        return self.check_int(name, axis, -rank, rank - 1) % rank

    def check_rank(self, name: str, shape: Shape, *ranks: int) -> Shape:
        if len(shape) not in ranks:
            self.fail(name, f"of rank {' or '.join(map(str, ranks))}", f"shape {shape}")
        return shape

    def check_shape(self, name: str, shape: Shape, expected: Shape) -> Shape:
        """Requires `expected`. An unknown size matches any, and the result keeps the known one."""
        pairs = list(zip(shape, expected, strict=False))
        if len(shape) != len(expected) or any(a != b and UNKNOWN not in (a, b) for a, b in pairs):
            self.fail(name, f"of shape {expected}", f"shape {shape}", ShapeError)
        return tuple(max(pair) for pair in pairs)
