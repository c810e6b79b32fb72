"""Inference for matrix products and bias.

MatMul       (a, b) -> a @ b for matrices, with `transpose_a` and `transpose_b`
BatchMatMul  (a, b) -> the same on the last two axes; the others broadcast
BiasAdd      (x, bias) -> x + bias along the channel axis of `data_format`
BiasAddGrad  (dy) -> the sum over every axis but that one

A graph may give a product a `chain` of elementwise operators, which runs on its result.
"""

from __future__ import annotations

from typing import Any

from msops.common.dim import broadcast_sizes
from msops.common.dtype import DType
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.traits import first_shape, register_traits
from msops.common.validator import Validator
from msops.infer.channels_last import with_moved_format
from msops.infer.elementwise import NUMBERS, broadcast_shapes
from msops.infer.elementwise.chain import own_inputs
from msops.infer.registry import register_infer_shape, register_infer_type


def channel_axis(op: OpSpec, rank: int) -> int:
    """The axis that a bias runs along."""
    return rank - 1 if op.attrs["data_format"].endswith("C") else 1


def _at_least_a_matrix(op: OpSpec, name: str, shape: Shape) -> Shape:
    if len(shape) < 2:
        Validator(op.label).fail(name, "of rank 2 or more", f"shape {shape}")
    return shape


@register_infer_type("MatMul", "BatchMatMul")
def matmul_type(op: OpSpec, a: TensorSpec, b: TensorSpec, *chained: TensorSpec) -> DType:
    check = Validator(op.label)
    if own_inputs(op, chained):
        check.fail("inputs", "(a, b)", f"{2 + len(chained)} of them", TypeError)
    return check.check_same_dtype("b", b.dtype, "a", check.check_type_name("a", a.dtype, NUMBERS))


@register_infer_shape("MatMul", "BatchMatMul")
def matmul_shape(op: OpSpec, a: TensorSpec, b: TensorSpec, *chained: TensorSpec) -> Shape:
    check = Validator(op.label)
    sides = []
    for name, shape in (("a", a.shape), ("b", b.shape)):
        if op.name == "MatMul":
            check.check_rank(name, shape, 2)
        matrix = _at_least_a_matrix(op, name, shape)[-2:]
        sides.append(matrix[::-1] if op.attrs[f"transpose_{name}"] else matrix)
    (rows, inner), (other_inner, columns) = sides
    if inner != other_inner and UNKNOWN not in (inner, other_inner):
        allowed = f"of inner size {inner}, to match 'a' of shape {a.shape}"
        check.fail("b", allowed, f"{other_inner} in shape {b.shape}")
    return (*broadcast_shapes(op.label, a.shape[:-2], b.shape[:-2]), rows, columns)


@register_infer_type("BiasAdd")
def bias_add_type(op: OpSpec, x: TensorSpec, bias: TensorSpec) -> DType:
    check = Validator(op.label)
    check.check_type_name("input_x", x.dtype, NUMBERS)
    return check.check_same_dtype("bias", bias.dtype, "input_x", x.dtype)


@register_infer_shape("BiasAdd")
def bias_add_shape(op: OpSpec, x: TensorSpec, bias: TensorSpec) -> Shape:
    channels = _at_least_a_matrix(op, "input_x", x.shape)[channel_axis(op, x.ndim)]
    Validator(op.label).check_shape("bias", bias.shape, (channels,))
    return x.shape


@register_infer_type("BiasAddGrad")
def bias_add_grad_type(op: OpSpec, dout: TensorSpec) -> DType:
    return Validator(op.label).check_type_name("dout", dout.dtype, NUMBERS)


@register_infer_shape("BiasAddGrad")
def bias_add_grad_shape(op: OpSpec, dout: TensorSpec) -> Shape:
    return (_at_least_a_matrix(op, "dout", dout.shape)[channel_axis(op, dout.ndim)],)


def _kept_by_product(op: OpSpec, a: TensorSpec, b: TensorSpec, *chained: TensorSpec) -> list[Any]:
    rows = a.shape[-1 if op.attrs["transpose_a"] else -2]
    columns = b.shape[-2 if op.attrs["transpose_b"] else -1]
    return [*broadcast_sizes(a.shape[:-2], b.shape[:-2]), rows, columns]


register_traits(
    "MatMul", "BatchMatMul", autocast="half", complex_gradient=False, kept_axes=_kept_by_product
)
register_traits("BiasAdd", "BiasAddGrad", channels_last=with_moved_format)
register_traits("BiasAdd", kept_axes=first_shape)
register_traits("MatMul", by_sample=lambda op, *inputs: None if op.attrs["transpose_a"] else (1,))
