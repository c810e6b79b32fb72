"""How the dtypes and shapes of operands meet."""

from __future__ import annotations

import functools
from itertools import zip_longest

import numpy as np

from msops.common import dtype as types
from msops.common.dtype import COMPLEXES, FLOATS, INTEGERS, REALS, DType
from msops.common.spec import UNKNOWN, Array, Shape
from msops.common.validator import Validator

BOOLS = frozenset({types.bool_})
INEXACT = FLOATS | COMPLEXES
NUMBERS = REALS | COMPLEXES
ORDERED = REALS | BOOLS


def kind(dtype: DType) -> int:
    """0 for bool, 1 for integers, 2 for floats and 3 for complex numbers."""
    return 2 if dtype in FLOATS else 1 if dtype in INTEGERS else 3 if dtype in COMPLEXES else 0


@functools.cache
def promote(operator: str, first: DType, second: DType) -> DType:
    """The dtype in which two tensors meet: the higher kind, and then the wider of that kind."""
    low, high = sorted((first, second), key=lambda dtype: (kind(dtype), dtype.itemsize))
    if low is types.float64 and high is types.complex64:
        return types.complex128
    if low is high or kind(low) < kind(high):
        return high
    if high not in INTEGERS:
        return types.float32 if high in types.HALVES else high
    common = types.as_dtype(np.promote_types(low.numpy, high.numpy))
    if common not in INTEGERS:
        allowed = "of dtypes that one integer type can hold"
        Validator(operator).fail("inputs", allowed, f"{first} and {second}", TypeError)
    return common


def broadcast_shapes(operator: str, *shapes: Shape) -> Shape:
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        known = set(sizes) - {1, UNKNOWN}
        if len(known) > 1:
            given = " and ".join(map(str, shapes))
            Validator(operator).fail("inputs", "of shapes that broadcast together", given)
        result.append(known.pop() if known else min(sizes))
    return tuple(reversed(result))


def divide_toward_zero(x: Array, y: Array) -> Array:
    """The quotient of two arrays of integers, as C rounds it."""
    floor = np.floor_divide(x, y)  # Not through fmod, which CuPy computes in float64.
    return floor + ((floor < 0) & (floor * y != x))
