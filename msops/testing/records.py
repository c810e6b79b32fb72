"""What the checker works out from an elementwise record: its calls, and its exact values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from msops.common import dtype as types
from msops.common.dtype import DType, as_dtype
from msops.common.spec import OpSpec
from msops.infer.elementwise.record import Elementwise
from msops.testing.points import Points

_PREFERRED = (types.float32, types.float64, types.int32)


def usual_dtype(dtypes: Iterable[DType]) -> DType:
    listed = sorted(dtypes, key=str)
    return next((dtype for dtype in _PREFERRED if dtype in listed), listed[0])


def input_dtypes(record: Elementwise, dtype: DType) -> list[DType]:
    return [types.bool_ if name in record.conditions else dtype for name in record.inputs]


def evaluate(record: Elementwise, op: OpSpec, inputs: Sequence[Points]) -> Points:
    """The record's NumPy function, as it is."""
    with np.errstate(all="ignore"):
        return np.asarray(record.numpy(*inputs, **record.attributes_of(op)))


def _widened(x: Points, widest: Any) -> Points:
    dtype = as_dtype(x.dtype)
    if dtype in types.COMPLEXES:
        return x.astype(np.complex128)
    return x.astype(widest) if dtype in types.FLOATS else x


def widest_type(record: Elementwise, op: OpSpec, inputs: Sequence[Points]) -> Any:
    """The float type in which the function's result for these inputs is as good as exact."""
    if all(x.dtype != np.float64 for x in inputs):
        return np.float64
    try:
        evaluate(record, op, [_widened(x[:1], np.longdouble) for x in inputs])
    except TypeError:  # Some libraries stop at float64.
        return np.float64
    return np.longdouble


def exact(record: Elementwise, op: OpSpec, inputs: Sequence[Points]) -> Points:
    """The record's NumPy function in higher precision."""
    widest = widest_type(record, op, inputs)
    return evaluate(record, op, [_widened(x, widest) for x in inputs])
