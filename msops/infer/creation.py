"""Inference for operators with no input.

Fill   () -> y of `shape` and `dtype`, each element `value`
Range  () -> start, start + step, ... up to `stop`, in `dtype`
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msops.common.dtype import ALL_DTYPES, COMPLEXES, INTEGERS, REALS, DType
from msops.common.spec import UNKNOWN, OpSpec, Shape
from msops.common.traits import register_traits, shape_in
from msops.common.validator import Validator
from msops.infer.registry import register_infer_shape, register_infer_type


def scalar_array(value: complex, dtype: DType) -> NDArray[Any]:
    """A number as an array of rank 0, converted as Cast would: integers wrap, floats overflow."""
    if dtype not in COMPLEXES and isinstance(value, complex):
        value = value.real
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        if dtype in INTEGERS or abs(value) > sys.float_info.max:
            Validator("Cast").fail("number", f"in the range of {dtype}", value)
        value = float(value)
    with np.errstate(all="ignore"):
        return np.array(value).astype(dtype.numpy)


@register_infer_type("Fill", "Range")
def creation_type(op: OpSpec) -> DType:
    allowed = ALL_DTYPES if op.name == "Fill" else REALS
    return Validator(op.label).check_type_name("dtype", op.attrs["dtype"], allowed)


@register_infer_shape("Fill")
def fill_shape(op: OpSpec) -> Shape:
    if any(size is not None and size < 0 for size in op.attrs["shape"]):
        Validator(op.label).fail("shape", "free of negative sizes", op.attrs["shape"])
    return op.shape_attr("shape")


def _is_bound(value: Any) -> bool:
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return isinstance(value, float) and math.isfinite(value)


@register_infer_shape("Range")
def range_shape(op: OpSpec) -> Shape:
    start, stop, step = bounds = [op.attrs[name] for name in ("start", "stop", "step")]
    if None in bounds:
        return (UNKNOWN,)
    if step == 0 or not all(map(_is_bound, bounds)) or not math.isfinite((stop - start) / step):
        allowed = "finite, of floats or 64-bit ints, with a step other than 0"
        Validator(op.label).fail("range", allowed, tuple(bounds))
    exact = all(isinstance(bound, int) for bound in bounds)
    return (max(-((start - stop) // step) if exact else math.ceil((stop - start) / step), 0),)


register_traits("Fill", kept_axes=shape_in("shape"))
