"""Swaps an average pooling with a 1 x 1 convolution beside it, where that saves work.

One mixes only pixels and the other only channels, so their order changes nothing but the rounding.
"""

from __future__ import annotations

from collections.abc import Sequence

from msops.common.dim import is_static
from msops.common.dtype import HALVES
from msops.common.spec import OpSpec
from msops.infer.convolution import CONV
from msops.infer.geometry import is_channels_last, split_shape
from msops.infer.pooling import AVG_POOL
from msops.runtime.graph.ir import Node, Value
from msops.runtime.graph.passes.rewriter import Rewriter


def pool_before_convolution(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """After a pooling with a stride, the convolution has fewer pixels to multiply."""
    conv = node.op.name in AVG_POOL and rewriter.sole_producer(node.inputs[0], *CONV)
    if not conv or not _commute(conv, node) or not _has_stride(node.op):
        return None
    epilogue = conv.op.attrs["epilogue"]
    if epilogue and not (epilogue == ("bias",) and _keeps_constants(node.op)):
        return None
    rewriter.note("poolings swapped with a convolution")
    return rewriter.emit(conv.op, *rewriter.emit(node.op, conv.inputs[0]), *conv.inputs[1:])


def pool_after_convolution(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """After a convolution that narrows, a pooling that keeps the size has fewer channels to add."""
    pool = node.op.name in CONV and rewriter.sole_producer(node.inputs[0], *AVG_POOL)
    if not pool or not _commute(node, pool) or node.op.attrs["epilogue"]:
        return None
    x, y = pool.inputs[0], node.outputs[0]
    if x.shape != pool.outputs[0].shape or _has_stride(pool.op) or 2 * y.spec.size > x.spec.size:
        return None
    rewriter.note("poolings swapped with a convolution")
    return rewriter.emit(pool.op, *rewriter.emit(node.op, x, node.inputs[1]))


def _commute(conv: Node, pool: Node) -> bool:
    """A half type would be rounded between the two, and might overflow only in the new order."""
    attrs, weight = conv.op.attrs, conv.inputs[1]
    _, _, taps = split_shape(weight.shape, is_channels_last(attrs["data_format"]))
    return (
        is_static(conv.inputs[0].shape + pool.inputs[0].shape + weight.shape)
        and weight.spec.dtype not in HALVES
        and attrs["data_format"] == pool.op.attrs["data_format"]
        and set(taps) == {1}
        and not (_has_stride(conv.op) or _has_pads(conv.op))
    )


def _has_stride(op: OpSpec) -> bool:
    return any(stride > 1 for stride in op.attrs["strides"])


def _has_pads(op: OpSpec) -> bool:
    return op.attrs["pad_mode"] == "pad" and any(map(any, op.attrs["pads"]))


def _keeps_constants(pool: OpSpec) -> bool:
    """Whether every window divides by the number of cells that it adds."""
    may_pad = _has_pads(pool) or pool.attrs["pad_mode"] == "same"
    return not (pool.attrs["divisor_override"] or (may_pad and pool.attrs["count_include_pad"]))
