"""Inference for softmax cross-entropy. The logits are (N, C).

    DENSE   (logits, labels (N, C)) -> (loss (N,), softmax(logits) - labels)
    SPARSE  (logits, labels (N,)) -> the mean loss, of rank 0, or with `is_grad` its gradient,
            (softmax(logits) - one_hot(labels)) / N

A class whose label is 0 adds nothing to the loss, even if its logit is -inf. For a sparse label
outside [0, C), the launch calls `fail_label` with the first one.
"""

from __future__ import annotations

from typing import NoReturn

from msops.common.dtype import FLOATS, INDICES, DType
from msops.common.spec import OpSpec, Shape, TensorSpec
from msops.common.validator import Validator
from msops.infer.registry import register_infer_shape, register_infer_type

DENSE = "SoftmaxCrossEntropyWithLogits"
SPARSE = "SparseSoftmaxCrossEntropyWithLogits"


def fail_label(op: OpSpec, label: int, classes: int) -> NoReturn:
    Validator(op.label).fail("labels", f"in the range [0, {classes})", label, RuntimeError)


def _logits_shape(op: OpSpec, logits: TensorSpec) -> Shape:
    check = Validator(op.label)
    if check.check_rank("logits", logits.shape, 2)[1] == 0:
        check.fail("logits", "of at least one class", f"shape {logits.shape}")
    return logits.shape


@register_infer_type(DENSE)
def dense_type(op: OpSpec, logits: TensorSpec, labels: TensorSpec) -> tuple[DType, DType]:
    check = Validator(op.label)
    dtype = check.check_type_name("logits", logits.dtype, FLOATS)
    return dtype, check.check_same_dtype("labels", labels.dtype, "logits", dtype)


@register_infer_shape(DENSE)
def dense_shape(op: OpSpec, logits: TensorSpec, labels: TensorSpec) -> tuple[Shape, Shape]:
    shape = Validator(op.label).check_shape("labels", labels.shape, _logits_shape(op, logits))
    return shape[:1], shape


@register_infer_type(SPARSE)
def sparse_type(op: OpSpec, logits: TensorSpec, labels: TensorSpec) -> DType:
    check = Validator(op.label)
    check.check_type_name("labels", labels.dtype, INDICES)
    return check.check_type_name("logits", logits.dtype, FLOATS)


@register_infer_shape(SPARSE)
def sparse_shape(op: OpSpec, logits: TensorSpec, labels: TensorSpec) -> Shape:
    Validator(op.label).check_shape("labels", labels.shape, _logits_shape(op, logits)[:1])
    return logits.shape if op.attrs["is_grad"] else ()
