"""Inference for operators whose data decides the length of their output.

Unique        (x) -> (y, idx): the distinct values in order of first appearance, and y[idx] = x
MaskPositions (mask) -> the flat positions of its true elements, as int64
"""

from __future__ import annotations

from msops.common.dtype import DType, int32, int64
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.validator import Validator
from msops.infer.elementwise import BOOLS, ORDERED
from msops.infer.registry import register_infer_shape, register_infer_type


@register_infer_type("Unique")
def unique_type(op: OpSpec, x: TensorSpec) -> tuple[DType, DType]:
    Validator(op.label).check_type_name("input_x", x.dtype, ORDERED)
    return x.dtype, int64 if x.dtype is int64 else int32


@register_infer_shape("Unique")
def unique_shape(op: OpSpec, x: TensorSpec) -> tuple[Shape, Shape]:
    if x.ndim != 1:
        Validator(op.label).fail("input_x", "of rank 1", f"shape {x.shape}", RuntimeError)
    return (0 if x.size == 0 else UNKNOWN,), x.shape


@register_infer_type("MaskPositions")
def mask_positions_type(op: OpSpec, mask: TensorSpec) -> DType:
    Validator(op.label).check_type_name("mask", mask.dtype, BOOLS)
    return int64


@register_infer_shape("MaskPositions")
def mask_positions_shape(op: OpSpec, mask: TensorSpec) -> Shape:
    """The attribute `shape` holds the sizes of the axes that the mask selects from."""
    shape = op.shape_attr("shape")
    if any(a != b and UNKNOWN not in (a, b) for a, b in zip(mask.shape, shape, strict=True)):
        Validator(op.label).fail("mask", f"of shape {shape}", f"shape {mask.shape}")
    return (0 if mask.size == 0 else UNKNOWN,)
