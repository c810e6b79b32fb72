"""Inference for operators that compute each element from the same element of their inputs.

    UNARY       (x) -> y
    BINARY      (x, y) -> z, broadcast
    COMPARISONS (x, y) -> bool, broadcast
    Select      (condition, x, y) -> z, broadcast
    Cast        (x) -> y, with the attribute `dtype`

The front end has promoted the operands already, so a kernel sees them in one dtype.
"""

from __future__ import annotations

import functools
from itertools import zip_longest

import numpy as np

from msops.common import dtype as types
from msops.common.dtype import ALL_DTYPES, COMPLEXES, FLOATS, INTEGERS, REALS, DType
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.validator import Validator
from msops.infer.registry import register_infer_shape, register_infer_type

BOOLS = frozenset({types.bool_})
INEXACT = FLOATS | COMPLEXES
NUMBERS = REALS | COMPLEXES
ORDERED = REALS | BOOLS

# Each operator, with the dtypes that it takes.
UNARY = {
    "Identity": ALL_DTYPES,
    "StopGradient": ALL_DTYPES,
    "Neg": NUMBERS,
    "Square": NUMBERS,
    "Abs": REALS,
    "Sign": REALS,
    "Sqrt": INEXACT,
    "Exp": INEXACT,
    "Log": INEXACT,
    "Tanh": INEXACT,
    "LogicalNot": BOOLS,
}
BINARY = {
    "Add": ALL_DTYPES,
    "Sub": NUMBERS,
    "Mul": ALL_DTYPES,
    "Div": INEXACT,
    "RealDiv": NUMBERS,
    "FloorDiv": REALS,
    "FloorMod": REALS,
    "Pow": NUMBERS,
    "Maximum": ORDERED,
    "Minimum": ORDERED,
    "LogicalAnd": BOOLS,
    "LogicalOr": BOOLS,
}
COMPARISONS = {
    "Equal": ALL_DTYPES,
    "NotEqual": ALL_DTYPES,
    "Less": ORDERED,
    "LessEqual": ORDERED,
    "Greater": ORDERED,
    "GreaterEqual": ORDERED,
}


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


@register_infer_type(*UNARY)
def unary_type(op: OpSpec, x: TensorSpec) -> DType:
    return Validator(op.label).check_type_name("input", x.dtype, UNARY[op.name])


@register_infer_type(*BINARY, *COMPARISONS)
def binary_type(op: OpSpec, x: TensorSpec, y: TensorSpec) -> DType:
    check = Validator(op.label)
    check.check_type_name("input", x.dtype, BINARY.get(op.name) or COMPARISONS[op.name])
    check.check_same_dtype("other", y.dtype, "input", x.dtype)
    return types.bool_ if op.name in COMPARISONS else x.dtype


@register_infer_type("Select")
def select_type(op: OpSpec, condition: TensorSpec, x: TensorSpec, y: TensorSpec) -> DType:
    check = Validator(op.label)
    check.check_type_name("condition", condition.dtype, BOOLS)
    return check.check_same_dtype("other", y.dtype, "input", x.dtype)


@register_infer_type("Cast")
def cast_type(op: OpSpec, x: TensorSpec) -> DType:
    return Validator(op.label).check_type_name("dtype", op.attrs["dtype"], ALL_DTYPES)


@register_infer_shape(*UNARY, *BINARY, *COMPARISONS, "Select", "Cast")
def elementwise_shape(op: OpSpec, *inputs: TensorSpec) -> Shape:
    return broadcast_shapes(op.label, *(spec.shape for spec in inputs))
