"""Inference for Softmax and LogSoftmax: (x) -> y, along the int `axis`."""

from __future__ import annotations

from msops.common.dtype import FLOATS, DType
from msops.common.spec import OpSpec, Shape, TensorSpec
from msops.common.traits import first_shape, register_traits
from msops.common.validator import Validator
from msops.infer.channels_last import off_axis_0, with_moved_axis
from msops.infer.registry import register_infer_shape, register_infer_type


@register_infer_type("Softmax", "LogSoftmax")
def softmax_type(op: OpSpec, x: TensorSpec) -> DType:
    return Validator(op.label).check_type_name("x", x.dtype, FLOATS)


@register_infer_shape("Softmax", "LogSoftmax")
def softmax_shape(op: OpSpec, x: TensorSpec) -> Shape:
    Validator(op.label).check_axis("axis", op.attrs["axis"], max(x.ndim, 1))
    return x.shape


register_traits("Softmax", "LogSoftmax", channels_last=with_moved_axis, kept_axes=first_shape)
register_traits("Softmax", "LogSoftmax", by_sample=off_axis_0)
