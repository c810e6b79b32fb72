"""A graph: operators in the order they run, over values that are each written once."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msops.common.dim import Dim
from msops.common.errors import TraceError
from msops.common.interpreter import Abstract
from msops.common.parameter import Parameter
from msops.common.spec import UNKNOWN, Array, OpSpec, TensorSpec
from msops.common.tree import leaves
from msops.infer.registry import infer, value_dependent_inputs
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import choose_kernel
from msops.runtime.prepared import spec_of


class Value(Abstract):
    """A tensor in a graph."""

    __slots__ = ("dtype", "graph", "number", "shape", "spec")

    def __init__(self, graph: Graph, spec: TensorSpec) -> None:
        self.graph, self.spec, self.number = graph.identity, spec, next(graph.numbers)
        self.dtype = spec.dtype.numpy
        sizes: Any = (Dim(None, self, i) if n == UNKNOWN else n for i, n in enumerate(spec.shape))
        self.shape = tuple(sizes)

    def concrete(self) -> Array:
        raise TraceError("the value of a tensor")

    def __repr__(self) -> str:
        return f"%{self.number}"


class Node(NamedTuple):
    op: OpSpec
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    def needs(self) -> Iterator[Value]:
        """The values that must exist first: the inputs, and those whose sizes it reads."""
        yield from self.inputs
        for dim in self.op.dims():
            yield from dim.sources()

    def kernel(self, backend: str) -> tuple[type[KernelMod], str]:
        """The kernel that would run it, and that kernel's back end."""
        inputs = [value.spec for value in self.inputs]
        return choose_kernel(self.op, inputs, self.outputs[0].spec.dtype, backend)


@dataclass(eq=False)
class Graph:
    inputs: list[Value] = field(default_factory=list)
    parameters: dict[Value, Parameter] = field(default_factory=dict)  # Read at each replay.
    constants: dict[Value, Array] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    output: Any = None  # What the function returned, with a Value for each tensor.
    updates: list[tuple[Parameter, Value]] = field(default_factory=list)  # Written at the end.
    notes: Counter[str] = field(default_factory=Counter)  # What the passes did, for `explain`.
    numbers: Iterator[int] = field(default_factory=itertools.count)
    identity: object = field(default_factory=object)  # Values hold this, not the whole graph.

    def constant(self, array: Array) -> Value:
        value = Value(self, spec_of(array))
        self.constants[value] = array
        return value

    def node(self, op: OpSpec, inputs: Sequence[Value]) -> Node:
        """A node with inferred outputs. The caller gives it its place in `nodes`."""
        specs = [value.spec for value in inputs]
        for index in value_dependent_inputs(op.name):
            if index < len(inputs) and inputs[index] in self.constants:
                specs[index] = spec_of(self.constants[inputs[index]], with_value=True)
        outputs = infer(op.with_dims(lambda _: None) if op.dims() else op, specs)
        return Node(op, tuple(inputs), tuple(Value(self, spec) for spec in outputs))

    def results(self) -> Iterator[Value]:
        """The values that are needed once the last node has run."""
        for leaf in leaves(self.output):
            if isinstance(leaf, Dim):
                yield from leaf.sources()
            elif isinstance(leaf, Value):
                yield leaf
        yield from (value for _, value in self.updates)

    def use_counts(self) -> Counter[Value]:
        return Counter(itertools.chain(self.results(), *(node.needs() for node in self.nodes)))
