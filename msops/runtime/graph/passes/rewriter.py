"""One sweep over a graph, which offers each node to a rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from msops.common.spec import OpSpec
from msops.common.tree import map_leaves
from msops.kernels.backend import Backend
from msops.runtime.graph.ir import Graph, Node, Value

# It returns the values that take the place of the node's outputs, or None to leave the node.
Rule: TypeAlias = Callable[["Rewriter", Node], Sequence[Value] | None]

_RESHAPE = OpSpec("Reshape")


class Rewriter:
    """A rule sees a node whose inputs are already rewritten, and so do the nodes that it emits.

    What a rule replaces stays in the graph, as dead code.
    """

    def __init__(self, graph: Graph, backend: Backend, rule: Rule) -> None:
        self.graph, self.backend, self._rule = graph, backend, rule
        self._nodes: list[Node] = []
        self._producers: dict[Value, Node] = {}
        self._uses = graph.use_counts()
        self._emitted: set[Value] = set()

    def producer(self, value: Value, *names: str) -> Node | None:
        """The node that makes a value, if it is one of these operators or none is named."""
        node = self._producers.get(value)
        return node if node and (not names or node.op.name in names) else None

    def sole_producer(self, value: Value, *names: str) -> Node | None:
        """The same, if only one node reads the value, so that the two can become one."""
        return self.producer(value, *names) if self._uses[value] == 1 else None

    def emit(self, op: OpSpec, *inputs: Value) -> Sequence[Value]:
        node = self.graph.node(op, inputs)
        self._emitted.update(node.outputs)
        return self._offer(node)

    def place(self, op: OpSpec, *inputs: Value) -> Sequence[Value]:
        """Like `emit`, but the rule does not see the new node."""
        node = self.graph.node(op, inputs)
        self._emitted.update(node.outputs)
        self._keep(node)
        return node.outputs

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        return self.emit(_RESHAPE.derive(shape=tuple(shape)), value)[0]

    def note(self, what: str) -> None:
        self.graph.notes[what] += 1

    def _offer(self, node: Node) -> Sequence[Value]:
        replacement = self._rule(self, node)
        self._keep(node)
        return node.outputs if replacement is None else replacement

    def _keep(self, node: Node) -> None:
        self._nodes.append(node)
        self._producers.update(dict.fromkeys(node.outputs, node))

    def sweep(self) -> None:
        graph, new = self.graph, dict[Value, Value]()
        for node in graph.nodes:
            inputs = tuple([new.get(value, value) for value in node.inputs])
            self._emitted.clear()
            outputs = self._offer(node._replace(inputs=inputs))
            for old, value in zip(node.outputs, outputs, strict=True):
                if value is not old:
                    new[old] = value
                    self._uses[value] += self._uses[old]
                    if value in self._emitted and value.spec == old.spec:
                        value.shape = old.shape  # Its unknown sizes keep their identity.
        graph.nodes = self._nodes
        graph.output = map_leaves(
            lambda leaf: new.get(leaf, leaf) if isinstance(leaf, Value) else leaf, graph.output
        )
        graph.updates = [(parameter, new.get(value, value)) for parameter, value in graph.updates]


def rules(*listed: Rule) -> Callable[[Graph, Backend], None]:
    """The pass in which each node is rewritten by the first of these rules that applies."""

    def first(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
        for rule in listed:
            if (replacement := rule(rewriter, node)) is not None:
                return replacement
        return None

    return lambda graph, backend: Rewriter(graph, backend, first).sweep()
