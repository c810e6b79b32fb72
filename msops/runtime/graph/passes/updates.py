"""Joins the optimizer updates of several weights, where a kernel takes them in one launch."""

from __future__ import annotations

from collections.abc import Hashable

from msops.infer.optimizer import UPDATES, split_inputs
from msops.kernels.backend import Backend
from msops.runtime.graph.ir import Graph, Node, Value


def join_updates(graph: Graph, backend: Backend) -> None:
    """An update waits for others like it, until the kernel is full or its result is needed."""
    nodes: list[Node] = []
    waiting: dict[Hashable, list[Node]] = {}
    awaited: dict[Value, Hashable] = {}

    def release(key: Hashable) -> None:
        group = waiting.pop(key)
        nodes.append(_joined(graph, group))
        for value in nodes[-1].outputs:
            del awaited[value]

    for node in graph.nodes:
        for value in node.needs():
            if value in awaited:
                release(awaited[value])
        is_update = node.op.name in UPDATES and not any(value.roots for value in node.inputs)
        most = getattr(node.kernel(backend.name)[0], "most_weights", 1) if is_update else 1
        if most == 1:
            nodes.append(node)
            continue
        key = (node.op, node.outputs[0].dtype, *split_inputs(node.op, node.inputs)[1].values())
        waiting.setdefault(key, []).append(node)
        awaited.update(dict.fromkeys(node.outputs, key))
        if len(waiting[key]) == most:
            release(key)
    for each in list(waiting):
        release(each)
    graph.nodes = nodes


def _joined(graph: Graph, group: list[Node]) -> Node:
    first = group[0]
    if len(group) == 1:
        return first
    graph.notes["updates joined"] += len(group)
    tensors = [value for node in group for value in split_inputs(node.op, node.inputs)[0][0]]
    inputs = (*tensors, *split_inputs(first.op, first.inputs)[1].values())
    outputs = tuple(value for node in group for value in node.outputs)
    return Node(first.op.derive(weights=len(group)), inputs, outputs)
