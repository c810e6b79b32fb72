"""Computes once what is written twice."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from msops.kernels.backend import Backend
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.graph.passes.rewriter import Rewriter


def merge_subexpressions(graph: Graph, backend: Backend) -> None:
    numbers: dict[Hashable, Value] = {}
    # Each use of a Python number may have made a constant of its own.
    same = {
        value: numbers.setdefault((value.spec, array.tobytes()), value)
        for value, array in graph.constants.items()
        if isinstance(array, np.ndarray) and array.size == 1
    }
    graph.nodes = [
        node._replace(inputs=tuple([same.get(value, value) for value in node.inputs]))
        for node in graph.nodes
    ]
    seen: dict[Hashable, Node] = {}

    def merge(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
        first = seen.setdefault((node.op, node.inputs), node)
        if first is node:
            return None
        rewriter.note("repeated operators merged")
        return first.outputs

    Rewriter(graph, backend, merge).sweep()
