"""Inference for max unpooling. Each group of names is one N-d operator with a `data_format`.

    UNPOOL           (x, argmax) -> y, whose spatial size is the attribute `output_size`
    UNPOOL_GRAD      (dy, argmax) -> dx
    UnpoolPositions  (argmax) -> the flat position in y that each index names, as int64

An index counts the cells of one plane of y. One that is outside it calls `fail_index` at launch.
"""

from __future__ import annotations

from typing import NoReturn

from msops.common.dtype import INDICES, DType, int64
from msops.common.registry import newcomers
from msops.common.spec import OpSpec, Shape, TensorSpec
from msops.common.traits import first_shape, register_traits
from msops.common.validator import Validator
from msops.infer.geometry import is_channels_last, join_shape, split_shape
from msops.infer.registry import register_infer_shape, register_infer_type

UNPOOL = ("MaxUnpool2D", "MaxUnpool3D")
UNPOOL_GRAD = ("MaxUnpool2DGrad", "MaxUnpool3DGrad")
newcomers.update((*UNPOOL, *UNPOOL_GRAD, "UnpoolPositions"))


def fail_index(op: OpSpec, index: int, cells: int) -> NoReturn:
    allowed = f"made of indices from 0 to {cells - 1}, within an output plane"
    Validator(op.label).fail("argmax", allowed, index, RuntimeError)


def unpooled_shape(op: OpSpec, pooled: Shape, sizes: Shape) -> Shape:
    last = is_channels_last(op.attrs["data_format"])
    return join_shape(*split_shape(pooled, last)[:2], sizes, last)


@register_infer_type("UnpoolPositions")
def positions_type(op: OpSpec, argmax: TensorSpec) -> DType:
    Validator(op.label).check_type_name("argmax", argmax.dtype, INDICES)
    return int64


@register_infer_shape("UnpoolPositions")
def positions_shape(op: OpSpec, argmax: TensorSpec) -> Shape:
    return argmax.shape


register_traits("UnpoolPositions", kept_axes=first_shape)
