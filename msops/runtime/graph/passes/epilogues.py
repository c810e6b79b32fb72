"""Moves what follows a convolution, a matrix product or a normalization into its kernel."""

from __future__ import annotations

from collections.abc import Sequence

from msops.common.dim import surely_equal
from msops.common.spec import OpSpec
from msops.infer.convolution import CONV, CONV_FILTER_GRAD
from msops.infer.elementwise.chain import FUSED, chain_for, chain_of
from msops.infer.geometry import is_channels_last, split_shape
from msops.infer.normalization import FORWARD as NORMALIZATIONS
from msops.kernels.backend import Backend
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.graph.passes.fusion import is_fusible
from msops.runtime.graph.passes.rewriter import Rewriter

_FARTHEST_JOIN = 64  # In nodes, which keeps the search linear.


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
    for result in reversed(node.inputs):
        product = rewriter.sole_producer(result)
        if not product or len(product.outputs) > 1:
            continue
        if fused := _chained(rewriter.graph, rewriter.backend, product, node):
            return rewriter.emit(fused[0], *fused[1])
    return None


def fuse_chains_after_first_outputs(graph: Graph, backend: Backend) -> None:
    """The same after an operator with several outputs, such as a normalization that also gives its
    statistics. A rule could not do it, since the others' readers may already have been swept."""
    uses, swept = graph.use_counts(), list[Node]()
    firsts = {node.outputs[0] for node in graph.nodes if len(node.outputs) > 1}
    for node in graph.nodes:
        results = (value for value in reversed(node.inputs) if value in firsts and uses[value] == 1)
        if not any(_join(graph, backend, swept, result, node) for result in results):
            swept.append(node)
    graph.nodes = swept


def _join(graph: Graph, backend: Backend, swept: list[Node], result: Value, second: Node) -> bool:
    """Makes `second` part of the node that gives `result`, if what lies between them allows it."""
    near = range(len(swept) - 1, -1, -1)[:_FARTHEST_JOIN]
    start = next((index for index in near if swept[index].outputs[0] is result), None)
    if start is None:
        return False
    first, *between = swept[start:]
    operands = set(second.needs())
    awaited = [i for i, node in enumerate(between, 1) if not operands.isdisjoint(node.outputs)]
    place = max(awaited, default=0)
    readers = (second, *between[:place])
    if any(not set(first.outputs[1:]).isdisjoint(node.needs()) for node in readers):
        return False
    if fused := _chained(graph, backend, first, second):
        joined = Node(*fused, (*second.outputs, *first.outputs[1:]))
        swept[start:] = [*between[:place], joined, *between[place:]]
    return bool(fused)


def _chained(
    graph: Graph, backend: Backend, product: Node, node: Node
) -> tuple[OpSpec, tuple[Value, ...]] | None:
    """The operator that does the work of both, and its inputs."""
    if len(node.outputs) > 1 or not (node.op.name == FUSED or is_fusible(node, backend)):
        return None
    result, output = product.outputs[0], node.outputs[0]
    if chain_of(product.op) or result.spec.dtype is not output.spec.dtype:
        return None
    if product.op.name in CONV_FILTER_GRAD:  # Its sums are not finished tile by tile.
        return None
    operands = list(dict.fromkeys([result, *node.inputs]))
    if not (
        product.kernel(backend.name)[0].takes_chain
        and surely_equal(result.shape, output.shape)
        and all(_can_read(product, value) for value in operands[1:])
    ):
        return None
    chain = chain_for(node.op, [value.spec for value in node.inputs], output.spec.dtype)
    chain = chain.with_inputs([operands.index(value) for value in node.inputs])
    kind = "normalization" if product.op.name in NORMALIZATIONS else "product"
    graph.notes[f"chains fused into a {kind}"] += 1
    return product.op.derive(chain=chain), (*product.inputs, *operands[1:])


def _can_read(product: Node, operand: Value) -> bool:
    """A convolution joins spatial axes, so an operand must have all of them or none. A
    normalization joins all axes."""
    if product.op.name in NORMALIZATIONS:
        return operand.spec.size == 1 or surely_equal(operand.shape, product.outputs[0].shape)
    if "strides" not in product.op.attrs:
        return True
    last, shape = is_channels_last(product.op.attrs["data_format"]), product.outputs[0].shape
    aligned = (1,) * (len(shape) - len(operand.shape)) + operand.shape
    own, wanted = split_shape(aligned, last)[2], split_shape(shape, last)[2]
    return surely_equal(own, wanted) or surely_equal(own, [1] * len(own))
