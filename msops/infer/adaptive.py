"""Inference for adaptive max pooling. The adaptive average is a method of `resize`'s operator.

    AdaptiveMaxPool      (x) -> y, or (y, indices) unless the attribute `index_dtype` is None
    AdaptiveMaxPoolGrad  (dy, indices) -> dx: adds each dy at its index. It has `input_shape`

Both have `size`, `data_format` and `batch_ranks` as resizing does. An index is the winner's flat
spatial position in x. The gradient treats indices as GatherD does.
"""

from __future__ import annotations

import math

import numpy as np

from msops.common.dtype import FLOATS, INDICES, REALS, DType
from msops.common.registry import newcomers
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.traits import register_traits, shape_in
from msops.common.validator import Validator
from msops.infer.registry import register_infer_shape, register_infer_type
from msops.infer.resize import extents_of, in_channels_last, resample_grad_shape, resized_axes

ADAPTIVE_MAX, ADAPTIVE_MAX_GRAD = "AdaptiveMaxPool", "AdaptiveMaxPoolGrad"

newcomers.update((ADAPTIVE_MAX, ADAPTIVE_MAX_GRAD))


@register_infer_type(ADAPTIVE_MAX)
def adaptive_max_type(op: OpSpec, x: TensorSpec) -> DType | tuple[DType, DType]:
    dtype = Validator(op.label).check_type_name("x", x.dtype, REALS)
    return dtype if op.attrs["index_dtype"] is None else (dtype, op.attrs["index_dtype"])


@register_infer_shape(ADAPTIVE_MAX)
def adaptive_max_shape(op: OpSpec, x: TensorSpec) -> Shape | tuple[Shape, Shape]:
    extents, dtype = extents_of(op, x.shape), op.attrs["index_dtype"]
    if dtype is None:
        return extents.output_shape
    if UNKNOWN not in extents.inputs and math.prod(extents.inputs) - 1 > np.iinfo(dtype.numpy).max:
        Validator(op.label).fail("x", f"small enough for {dtype} indices", f"shape {x.shape}")
    return extents.output_shape, extents.output_shape


@register_infer_type(ADAPTIVE_MAX_GRAD)
def adaptive_max_grad_type(op: OpSpec, grad: TensorSpec, argmax: TensorSpec) -> DType:
    check = Validator(op.label)
    check.check_type_name("argmax", argmax.dtype, INDICES)
    return check.check_type_name("grad", grad.dtype, FLOATS)


@register_infer_shape(ADAPTIVE_MAX_GRAD)
def adaptive_max_grad_shape(op: OpSpec, grad: TensorSpec, argmax: TensorSpec) -> Shape:
    Validator(op.label).check_shape("argmax", argmax.shape, grad.shape)
    return resample_grad_shape(op, grad)


register_traits(ADAPTIVE_MAX, ADAPTIVE_MAX_GRAD, channels_last=in_channels_last)
register_traits(ADAPTIVE_MAX, kept_axes=resized_axes)
register_traits(ADAPTIVE_MAX_GRAD, kept_axes=shape_in("input_shape"))
