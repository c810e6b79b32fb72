"""Joins elementwise operators into chains, each of which is one launch."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msops.common.dim import broadcast_sizes, is_static, surely_equal
from msops.common.dtype import FLOATS, accumulator
from msops.common.spec import OpSpec
from msops.common.tensor import to_host
from msops.common.tree import leaves
from msops.infer.elementwise.chain import (
    FUSED,
    MOST_OPERANDS,
    MOST_STEPS,
    NUMBER,
    Chain,
    Link,
    chain_for,
    chain_of,
)
from msops.infer.elementwise.record import records
from msops.infer.linear import channel_axis
from msops.kernels.backend import Backend
from msops.kernels.generated import GeneratedKernel
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.graph.passes.rewriter import Rewriter

_ADD = OpSpec("Add")
_PLAIN_NUMBERS = frozenset({-1, -0.5, 0, 0.5, 1, 2, 3, 6})
_COSTLY = re.compile(r"[/%]|\b(?!abs|min|max)\w+\s*\(")  # A division, or a call.
_LAUNCH_ELEMENTS = 1 << 15  # A launch costs about as much as a costly step on so many.


def _is_generated(node: Node, backend: Backend) -> bool:
    """False if a plugin has brought its own kernel, or the dtype has none."""
    return issubclass(node.kernel(backend.name)[0], GeneratedKernel)


def is_fusible(node: Node, backend: Backend) -> bool:
    record = records.entries.get(node.op.name)
    if record is None or node.op.dims() or not _is_generated(node, backend):
        return False
    # In a chain every operand broadcasts, so one that may not is left to be refused.
    shape = node.outputs[0].shape
    return record.broadcasts or all(surely_equal(value.shape, shape) for value in node.inputs)


def lower_bias_add(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    if node.op.name != "BiasAdd" or not _is_generated(node, rewriter.backend):
        return None
    x, bias = node.inputs
    axis = channel_axis(node.op, x.spec.ndim)
    if not surely_equal(bias.shape, [x.shape[axis]]):
        return None
    bias = rewriter.reshape(bias, bias.shape + (1,) * (x.spec.ndim - 1 - axis))
    return rewriter.emit(_ADD, x, bias)


class _Group:
    """The nodes of one chain, last first. It runs in the place of the last."""

    def __init__(self, node: Node) -> None:
        self.nodes, self.outputs = [node], [node.outputs[0]]
        self.inputs = set(node.inputs)
        self.shape = node.outputs[0].shape

    def admit(self, node: Node, *, is_read_elsewhere: bool) -> bool:
        (value,) = node.outputs
        inputs = (self.inputs - {value}).union(node.inputs)
        operands = len(inputs) + len(self.outputs) + is_read_elsewhere
        if operands > MOST_OPERANDS or len(self.nodes) == MOST_STEPS:
            return False
        if not surely_equal(value.shape, self.shape) and (is_read_elsewhere or self._wastes(node)):
            return False
        self.nodes.append(node)
        self.outputs += [value] * is_read_elsewhere
        self.inputs = inputs
        return True

    def _wastes(self, node: Node) -> bool:
        """Whether computing a smaller value again for each element costs more than a launch."""
        if not _COSTLY.search(records.entries[node.op.name].expression):
            return False
        return not is_static(self.shape) or math.prod(self.shape) > _LAUNCH_ELEMENTS

    def fused(self, sources: dict[Value, Value], literals: dict[Value, float]) -> Node:
        """`sources` gives what a broadcast value repeats, which the chain can read in its place.
        `literals` are the constants to write into the code."""
        nodes = self.nodes[::-1]
        operands = dict.fromkeys(v for node in nodes for v in node.inputs if v in self.inputs)
        inputs = [value for value in operands if value not in literals] or list(operands)
        written = [value for value in operands if value not in inputs]
        read = [sources.get(value, value) for value in inputs]
        if not surely_equal(broadcast_sizes(*(value.shape for value in read)), self.shape):
            read = inputs
        if len(nodes) == 1 and read == inputs:
            return nodes[0]
        values = [*inputs, *written, *(node.outputs[0] for node in nodes)]
        numbers = {value: number for number, value in enumerate(values)}
        steps = tuple(Link(NUMBER, (("value", literals[v]),), (), v.spec.dtype) for v in written)
        steps += tuple(
            Link.of(op, tuple(numbers[value] for value in arguments), result.spec.dtype)
            for op, arguments, (result,) in nodes
        )
        outputs = tuple(self.outputs[::-1])
        dtypes = tuple(value.spec.dtype for value in inputs)
        chain = Chain(dtypes, steps, tuple(numbers[value] for value in outputs))
        label = ", ".join(dict.fromkeys(node.op.label for node in nodes))
        return Node(OpSpec(FUSED, {"chain": chain}, label), tuple(read), outputs)


def fuse_chains(graph: Graph, backend: Backend) -> None:
    """Going backwards, a node joins the chain of its first reader. Its other readers all come
    later, so the order stays valid with no search for cycles."""
    readers: dict[Value, set[int]] = defaultdict(set)  # By the place where each will run.
    for value in graph.results():
        readers[value].add(len(graph.nodes))
    due = set(leaves(graph.output[0])) if graph.awaited else ()  # Their readers may run too late.
    places: dict[int, Node | _Group] = {}
    for place, node in reversed(list(enumerate(graph.nodes))):
        if is_fusible(node, backend):
            first = min(own := readers[node.outputs[0]])
            group = None if node.outputs[0] in due else places.get(first)
            if isinstance(group, _Group) and group.admit(node, is_read_elsewhere=len(own) > 1):
                place = first
            else:
                places[place] = _Group(node)
        else:
            places[place] = node
        for value in node.needs():
            readers[value].add(place)
    sources, literals = _broadcast_sources(graph), _literals(graph)
    graph.nodes = [
        each.fused(sources, literals) if isinstance(each, _Group) else each
        for each in reversed(places.values())
    ]
    chains = [each for each in places.values() if isinstance(each, _Group) and each.nodes[1:]]
    graph.notes["elementwise operators fused into chains"] += sum(len(c.nodes) for c in chains)


def _broadcast_sources(graph: Graph) -> dict[Value, Value]:
    sources = {
        node.outputs[0]: node.inputs[0]
        for node in graph.nodes
        # With unknown sizes, it may yet have to be refused.
        if node.op.name == "BroadcastTo" and _surely_broadcasts(node.inputs[0], node.outputs[0])
    }
    for value, array in list(graph.constants.items()):
        if array.size > 1 and 0 in array.strides:
            once = tuple(slice(None) if stride else slice(1) for stride in array.strides)
            if array[once].size < array.size:
                sources[value] = graph.constant(array[once])
    return sources


def _literals(graph: Graph) -> dict[Value, float]:
    """The plainest numbers, which a compiler can do much with, as in x ** 3. Any other stays an
    input, so that a chain is not compiled again whenever a rate or a scale changes."""
    return {
        value: number
        for value, array in graph.constants.items()
        if not value.spec.ndim and value.spec.dtype in FLOATS
        if (number := float(to_host(array))) in _PLAIN_NUMBERS
    }


def _surely_broadcasts(source: Value, target: Value) -> bool:
    return surely_equal(broadcast_sizes(source.shape, target.shape), target.shape)


def chains_in(graph: Graph, backend: Backend) -> Iterator[Chain]:
    """What the graph's generated kernels and epilogues will compute."""
    for node in graph.nodes:
        dtype = node.outputs[0].spec.dtype
        if node.op.name == FUSED or is_fusible(node, backend):
            yield chain_for(node.op, [value.spec for value in node.inputs], dtype)
        elif chain := chain_of(node.op):
            yield chain.reading(accumulator(dtype))
