"""Moves what follows a convolution or a matrix product into its kernel."""

from __future__ import annotations

from collections.abc import Sequence

from msops.common.dim import surely_equal
from msops.infer.convolution import CONV, CONV_FILTER_GRAD
from msops.infer.elementwise.chain import FUSED, chain_for, chain_of
from msops.infer.geometry import is_channels_last, split_shape
from msops.runtime.graph.ir import Node, Value
from msops.runtime.graph.passes.fusion import is_fusible
from msops.runtime.graph.passes.rewriter import Rewriter


def follows_channels(conv: Node, user: Node) -> bool:
    """Whether `user` takes the convolution's result first, and reads its channels as such."""
    layouts = {is_channels_last(node.op.attrs["data_format"]) for node in (conv, user)}
    return user.inputs[0] is conv.outputs[0] and len(layouts) == 1


def fuse_fixed_step(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """A bias, a residual and a ReLU are built into the kernels, and need no compile."""
    for result in node.inputs:
        conv = rewriter.sole_producer(result, *CONV)
        if conv and node.inputs.count(result) == 1:
            others = [value for value in node.inputs if value is not result]
            if step := _fixed_step(conv, node, others):
                rewriter.note(f"{step} fused into a convolution")
                op = conv.op.derive(epilogue=(*conv.op.attrs["epilogue"], step))
                return rewriter.emit(op, *conv.inputs, *others)
    return None


def _fixed_step(conv: Node, user: Node, others: Sequence[Value]) -> str | None:
    done, name = conv.op.attrs["epilogue"], user.op.name
    if "relu" in done:
        return None
    if name == "BiasAdd" and not done and follows_channels(conv, user):
        return "bias"
    if name == "Add" and "residual" not in done:
        return "residual" if surely_equal(conv.outputs[0].shape, others[0].shape) else None
    return "relu" if name == "ReLU" else None


def fuse_chain(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    """Any other chain with one output runs on each tile of the product that feeds it."""
    if len(node.outputs) > 1 or not (node.op.name == FUSED or is_fusible(node, rewriter.backend)):
        return None
    (output,) = node.outputs
    for result in reversed(node.inputs):
        product = rewriter.sole_producer(result)
        if not product or chain_of(product.op) or result.spec.dtype is not output.spec.dtype:
            continue
        if product.op.name in CONV_FILTER_GRAD:  # Its sums are not finished tile by tile.
            continue
        operands = list(dict.fromkeys([result, *node.inputs]))
        if (
            product.kernel(rewriter.backend.name)[0].takes_chain
            and surely_equal(result.shape, output.shape)
            and all(_can_read(product, value) for value in operands[1:])
        ):
            chain = chain_for(node.op, [value.spec for value in node.inputs], output.spec.dtype)
            chain = chain.with_inputs([operands.index(value) for value in node.inputs])
            rewriter.note("chains fused into a product")
            return rewriter.emit(product.op.derive(chain=chain), *product.inputs, *operands[1:])
    return None


def _can_read(product: Node, operand: Value) -> bool:
    """A convolution joins spatial axes, so an operand must have all of them or none."""
    if "strides" not in product.op.attrs:
        return True
    last, shape = is_channels_last(product.op.attrs["data_format"]), product.outputs[0].shape
    aligned = (1,) * (len(shape) - len(operand.shape)) + operand.shape
    own, wanted = split_shape(aligned, last)[2], split_shape(shape, last)[2]
    return surely_equal(own, wanted) or surely_equal(own, [1] * len(own))
