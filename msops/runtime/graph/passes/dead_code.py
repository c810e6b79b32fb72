"""Removes what no result needs."""

from __future__ import annotations

from msops.runtime.graph.ir import Graph


def remove_dead_code(graph: Graph) -> int:
    """Returns how many nodes it removed."""
    live, kept, count = set(graph.results()), [], len(graph.nodes)
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs):
            live.update(node.needs())
            kept.append(node)
    graph.nodes = kept[::-1]
    graph.constants = {value: a for value, a in graph.constants.items() if value in live}
    graph.parameters = {value: p for value, p in graph.parameters.items() if value in live}
    return count - len(kept)
