"""A graph: operators in the order they run, over values that are each written once."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msops.common.dim import Dim, broadcast_sizes
from msops.common.errors import TraceError
from msops.common.interpreter import Abstract
from msops.common.parameter import Parameter
from msops.common.spec import UNKNOWN, Array, OpSpec, TensorSpec
from msops.common.traits import traits_of
from msops.common.tree import leaves
from msops.infer.registry import composites, infer, value_dependent_inputs
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import choose_kernel, find_kernel
from msops.runtime.prepared import spec_of


class Value(Abstract):
    """A tensor in a graph.

    Attributes:
        shape: As `Tensor.shape` gives it, with a Dim for each unknown size.
        roots: The values from whose shapes this one's follows. Each is an input of the graph or
            was sized by data, so no pass can take it away.
    """

    __slots__ = ("dtype", "graph", "number", "roots", "shape", "spec")

    def __init__(self, graph: Graph, spec: TensorSpec) -> None:
        self.graph, self.spec, self.number = graph.identity, spec, next(graph.numbers)
        self.dtype = spec.dtype.numpy
        sizes: Any = (Dim(None, self, i) if n == UNKNOWN else n for i, n in enumerate(spec.shape))
        self.shape = tuple(sizes)
        self.roots: tuple[Value, ...] = (self,) if UNKNOWN in spec.shape else ()

    @property
    def symbolic(self) -> TensorSpec:
        """Its spec as the rule of a trait gets it."""
        return TensorSpec(self.shape, self.spec.dtype)

    def concrete(self) -> Array:
        raise TraceError("the value of a tensor")

    def __repr__(self) -> str:
        return f"%{self.number}"


def _roots_of(dims: Iterable[Dim]) -> Iterator[Value]:
    return (root for dim in dims for source in dim.sources() for root in source.roots)


class Node(NamedTuple):
    op: OpSpec
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    def needs(self) -> Iterator[Value]:
        """The values that must exist first: the inputs, and those that tell the sizes it reads."""
        yield from self.inputs
        yield from _roots_of(self.op.dims())

    def kernel(self, backend: str) -> tuple[type[KernelMod], str]:
        """The kernel that would run it, and that kernel's back end."""
        inputs = [value.spec for value in self.inputs]
        return choose_kernel(self.op, inputs, self.outputs[0].spec.dtype, backend)

    def is_sized_by_data(self) -> bool:
        """Whether only its launch finds its outputs' shapes."""
        kind = find_kernel(self.op.name, "reference", self.outputs[0].spec.dtype) or KernelMod
        return kind.output_bounds is not KernelMod.output_bounds

    def is_sized_by_values(self) -> bool:
        """Whether the shapes of its inputs may not be enough to tell those of its outputs."""
        return bool(value_dependent_inputs(self.op.name)) or self.is_sized_by_data()


@dataclass(eq=False)
class Graph:
    inputs: list[Value] = field(default_factory=list)
    # Inputs that come after a pause. `output` is then a pair, and its first half needs none.
    awaited: list[Value] = field(default_factory=list)
    parameters: dict[Value, Parameter] = field(default_factory=dict)  # Read at each replay.
    constants: dict[Value, Array] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    output: Any = None  # What the function returned, with a Value for each tensor.
    updates: list[tuple[Parameter, Value]] = field(default_factory=list)  # Written at the end.
    # The node that first made each value of unknown shape. It may no longer be among `nodes`.
    origins: dict[Value, Node] = field(default_factory=dict)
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
        # A composite's definition can compute with unknown sizes, as any traced function can.
        hides_dims = op.dims() and op.name not in composites.entries
        outputs = infer(op.with_dims(lambda _: None) if hides_dims else op, specs)
        node = Node(op, tuple(inputs), tuple(Value(self, spec) for spec in outputs))
        if any(value.roots for value in node.outputs):
            self._relate_sizes(node)
        return node

    def _relate_sizes(self, node: Node) -> None:
        first, kept = node.outputs[0], _kept_sizes(node)
        first.shape = tuple(
            same if isinstance(own, Dim) and isinstance(same, Dim) else own
            for own, same in zip(first.shape, [*kept, *[None] * first.spec.ndim], strict=False)
        )
        if not node.is_sized_by_values():
            roots = (root for value in node.inputs for root in value.roots)
            inherited = tuple(dict.fromkeys([*roots, *_roots_of(node.op.dims())]))
            for value in node.outputs:
                value.roots, self.origins[value] = inherited, node

    def results(self) -> Iterator[Value]:
        """The values that are needed once the last node has run."""
        for leaf in leaves(self.output):
            if isinstance(leaf, Dim):
                yield from _roots_of([leaf])
            elif isinstance(leaf, Value):
                yield leaf
        yield from (value for _, value in self.updates)

    def held(self) -> list[Array]:
        """The arrays that it reads or writes besides its inputs."""
        read, written = self.parameters.values(), [parameter for parameter, _ in self.updates]
        return [*self.constants.values(), *[parameter._data for parameter in (*read, *written)]]

    def use_counts(self) -> Counter[Value]:
        """For each value, the nodes that read it, and one more if it is a result."""
        readers = (set(node.needs()) for node in self.nodes)
        return Counter(itertools.chain(set(self.results()), *readers))


def _kept_sizes(node: Node) -> Sequence[Any]:
    traits = traits_of(node.op.name)
    if traits.elementwise:
        return broadcast_sizes(*(value.shape for value in node.inputs))
    if callable(traits.kept_axes):
        return traits.kept_axes(node.op, *(value.symbolic for value in node.inputs))
    shape = node.inputs[0].shape if node.inputs else ()
    return [size if axis in traits.kept_axes else None for axis, size in enumerate(shape)]
