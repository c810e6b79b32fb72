"""Inference for activations.

ReLU                 (x) -> max(x, 0); NaN stays NaN
ReluGrad             (dy, y) -> dy where y > 0, and exactly 0 elsewhere
Sigmoid              (x) -> 1 / (1 + exp(-x))
Softmax, LogSoftmax  (x) -> y, along the int `axis`
"""

from __future__ import annotations

from msops.common.dtype import FLOATS, REALS, DType
from msops.common.spec import OpSpec, Shape, TensorSpec
from msops.common.validator import Validator
from msops.infer.registry import register_infer_shape, register_infer_type


@register_infer_type("ReLU", "Sigmoid", "Softmax", "LogSoftmax")
def activation_type(op: OpSpec, x: TensorSpec) -> DType:
    return Validator(op.label).check_type_name("x", x.dtype, REALS if op.name == "ReLU" else FLOATS)


@register_infer_shape("ReLU", "Sigmoid", "Softmax", "LogSoftmax")
def activation_shape(op: OpSpec, x: TensorSpec) -> Shape:
    if "axis" in op.attrs:
        Validator(op.label).check_axis("axis", op.attrs["axis"], max(x.ndim, 1))
    return x.shape


@register_infer_type("ReluGrad")
def relu_grad_type(op: OpSpec, dy: TensorSpec, y: TensorSpec) -> DType:
    check = Validator(op.label)
    return check.check_same_dtype("dy", dy.dtype, "y", check.check_type_name("y", y.dtype, REALS))


@register_infer_shape("ReluGrad")
def relu_grad_shape(op: OpSpec, dy: TensorSpec, y: TensorSpec) -> Shape:
    return Validator(op.label).check_shape("dy", dy.shape, y.shape)
