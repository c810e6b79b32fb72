"""Takes transposes away, or lets a matrix product do them as it reads."""

from __future__ import annotations

from collections.abc import Sequence

from msops.common.dim import surely_equal
from msops.runtime.graph.ir import Node, Value
from msops.runtime.graph.passes.rewriter import Rewriter


def moves_nothing(shape: Sequence[int], perm: Sequence[int]) -> bool:
    """Whether a transpose keeps the order of the elements, as it moves only axes of size 1."""
    moved = [axis for axis in perm if not surely_equal([shape[axis]], [1])]
    return moved == sorted(moved)


def simplify_transpose(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    if node.op.name != "Transpose":
        return None
    (x,), perm = node.inputs, node.op.attrs["perm"]
    if earlier := rewriter.producer(x, "Transpose"):
        rewriter.note("transposes joined")
        both = tuple(earlier.op.attrs["perm"][axis] for axis in perm)
        return rewriter.emit(node.op.derive(perm=both), *earlier.inputs)
    if moves_nothing(x.shape, perm):
        return [rewriter.reshape(x, [x.shape[axis] for axis in perm])]
    return None


def transposes_into_flags(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    if node.op.name not in ("MatMul", "BatchMatMul"):
        return None
    for index, flag in enumerate(("transpose_a", "transpose_b")):
        rank, inputs = node.inputs[index].spec.ndim, list(node.inputs)
        earlier = rewriter.producer(inputs[index], "Transpose")
        if earlier and earlier.op.attrs["perm"] == (*range(rank - 2), rank - 1, rank - 2):
            rewriter.note("transposes read by a matrix product")
            inputs[index] = earlier.inputs[0]
            return rewriter.emit(node.op.derive(**{flag: not node.op.attrs[flag]}), *inputs)
    return None
