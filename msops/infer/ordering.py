"""Inference for operators that go along one `axis` in order.

CumSum         (x) -> running sums, `exclusive` of each element or not, and perhaps in `reverse`
SortPositions  (x) -> int64 positions that sort x, stably, with NaN as the greatest
"""

from __future__ import annotations

from msops.common.dtype import DType, int64
from msops.common.registry import newcomers
from msops.common.spec import OpSpec, Shape, TensorSpec
from msops.common.traits import first_shape, register_traits
from msops.common.validator import Validator
from msops.infer.channels_last import with_moved_axis
from msops.infer.elementwise import NUMBERS, ORDERED
from msops.infer.registry import register_infer_shape, register_infer_type

ALONG_AXIS = ("CumSum", "SortPositions")
newcomers.update(ALONG_AXIS)


@register_infer_type("CumSum")
def running_sum_type(op: OpSpec, x: TensorSpec) -> DType:
    return Validator(op.label).check_type_name("input", x.dtype, NUMBERS)


@register_infer_type("SortPositions")
def positions_type(op: OpSpec, x: TensorSpec) -> DType:
    Validator(op.label).check_type_name("input", x.dtype, ORDERED)
    return int64


@register_infer_shape(*ALONG_AXIS)
def same_shape(op: OpSpec, x: TensorSpec) -> Shape:
    Validator(op.label).check_int("axis", op.attrs["axis"], 0, x.ndim - 1)
    return x.shape


register_traits(*ALONG_AXIS, channels_last=with_moved_axis, kept_axes=first_shape)
