"""Keeps reshapes from standing between operators that could fuse."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msops.common.dim import is_static, surely_equal
from msops.runtime.graph.ir import Node, Value
from msops.runtime.graph.passes.fusion import is_fusible
from msops.runtime.graph.passes.rewriter import Rewriter


def skip_stop_gradient(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """It has done its work once the graph is traced."""
    return node.inputs if node.op.name == "StopGradient" else None


def join_reshapes(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    if node.op.name != "Reshape":
        return None
    (x,), (y,) = node.inputs, node.outputs
    if surely_equal(x.shape, y.shape if is_static(x.shape) else node.op.attrs["shape"]):
        return [x]
    # With unknown sizes, the first may yet have to be refused.
    earlier = rewriter.producer(x, "Reshape")
    if earlier and is_static(earlier.inputs[0].shape + y.shape):
        return [rewriter.reshape(earlier.inputs[0], y.shape)]
    return None


def reshape_later(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """f(reshape(x), 2) becomes reshape(f(x, 2)), where another operator has just made x."""
    shape = node.outputs[0].shape
    tensors = [value for value in node.inputs if value.spec.ndim]
    reshapes = [rewriter.producer(value, "Reshape") for value in tensors]
    bases = {each.outputs[0]: each.inputs[0] for each in reshapes if each}
    if not tensors or not all(reshapes) or not is_fusible(node, rewriter.backend):
        return None
    first = bases[tensors[0]]
    if not rewriter.producer(first) or not all(
        surely_equal(value.shape, shape) and surely_equal(base.shape, first.shape)
        for value, base in bases.items()
    ):
        return None
    (result,) = rewriter.emit(node.op, *(bases.get(value, value) for value in node.inputs))
    assert reshapes[0] is not None
    return rewriter.emit(reshapes[0].op, result)


def join_product(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """A linear layer's result is a reshaped matrix. Takes f(reshape(matrix), y) to that matrix,
    where y is like it or like one of its rows, so that it can become the product's epilogue."""
    shape = node.outputs[0].shape
    reshapes = (rewriter.sole_producer(x, "Reshape") for x in node.inputs)
    matrices = (each.inputs[0] for each in reshapes if each and each.inputs[0].spec.ndim == 2)
    matrix = next((x for x in matrices if rewriter.producer(x)), None)
    if matrix is None or len(shape) < 3 or not is_fusible(node, rewriter.backend):
        return None
    if not is_static(shape) or matrix.spec.shape != (math.prod(shape[:-1]), shape[-1]):
        return None
    if not all(x.shape == shape or math.prod(x.shape[:-1]) == 1 for x in node.inputs):
        return None
    inputs = (
        rewriter.reshape(x, matrix.shape if x.shape == shape else x.shape[-1:]) for x in node.inputs
    )
    return [rewriter.reshape(rewriter.place(node.op, *inputs)[0], shape)]


def even_ranks(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """Lets a reshape add or drop the leading axes of a broadcast, so that the rest can move."""
    if node.op.name not in ("BroadcastTo", "SumToShape"):
        return None
    (x,), shape = node.inputs, node.op.attrs["shape"]
    if not 0 < min(x.spec.ndim, len(shape)) < max(x.spec.ndim, len(shape)):
        return None
    ones = (1,) * abs(len(shape) - x.spec.ndim)
    if node.op.name == "BroadcastTo":
        return rewriter.emit(node.op, rewriter.reshape(x, ones + x.shape))
    (total,) = rewriter.emit(node.op.derive(shape=ones + shape), x)
    return [rewriter.reshape(total, shape)]
