"""Runs chains of convolutions, and what lies between them, with channels last.

That is their kernels' best layout. A transpose back follows each node that is moved, and all but
those at the ends of a chain are then dead code.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from msops.common.spec import OpSpec
from msops.common.traits import traits_of
from msops.infer.channels_last import IMAGE_RANK, to_first, to_last
from msops.kernels.backend import Backend
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.graph.passes.dead_code import remove_dead_code
from msops.runtime.graph.passes.reshapes import even_ranks
from msops.runtime.graph.passes.rewriter import Rewriter
from msops.runtime.graph.passes.transposes import moves_nothing

_TRANSPOSE = OpSpec("Transpose")
_DEEPEST_RECIPE = 16
_THIN_CHANNELS = 16  # So few leave vectors across channels part empty, and rows of them short.
_LARGE = 1 << 17  # Elements.


def _images(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.spec.ndim >= IMAGE_RANK]


def _form(node: Node) -> OpSpec | None:
    """The operator that does the node's work on channels-last images."""
    traits = traits_of(node.op.name)
    if not _images(node.inputs + node.outputs):
        return None
    if traits.channels_last:
        return traits.channels_last(node.op, *(value.symbolic for value in node.inputs))
    return node.op if traits.elementwise else None


def _is_transpose(node: Node, order: Callable[[range], tuple[int, ...]]) -> bool:
    rank = node.outputs[0].spec.ndim
    is_image = node.op.name == "Transpose" and rank >= IMAGE_RANK
    return is_image and node.op.attrs["perm"] == order(range(rank))


def _chains(nodes: Sequence[Node], ends: set[Value]) -> list[list[Node]]:
    """The nodes that prefer channels last, for each connected part that repeats one of them or
    meets one of the `ends`, which are channels-last anyway. A lone convolution, even with its
    gradients, would spend on transposes all that it gained."""
    leaders: dict[Value, Value] = {}

    def leader(value: Value) -> Value:
        while (above := leaders.setdefault(value, value)) is not value:
            leaders[value] = leaders[above]
            value = above
        return value

    made = {value for node in nodes for value in _images(node.outputs)}
    for node in nodes:
        for value in made.intersection(node.inputs + node.outputs):
            leaders[leader(value)] = leader(node.outputs[0])
    parts: dict[Value, list[Node]] = defaultdict(list)
    for node in nodes:
        if traits_of(node.op.name).prefers_channels_last:
            parts[leader(node.outputs[0])].append(node)
    open_ended = {leader(n.outputs[0]) for n in nodes if not ends.isdisjoint(n.inputs + n.outputs)}
    return [
        part
        for head, part in parts.items()
        if head in open_ended or len({node.op.name for node in part}) < len(part)
    ]


def _is_faster_in_planes(chain: Sequence[Node], graph: Graph) -> bool:
    """On a CPU, whether the chain is mostly large images of few channels, as LeNet is. With
    constant weights it moves all the same: nothing then needs transposing but its ends."""
    if all(not graph.constants.keys().isdisjoint(_images(node.inputs)) for node in chain):
        return False
    images = [node.outputs[0].spec for node in chain]
    thin = sum(spec.size for spec in images if spec.shape[1] <= _THIN_CHANNELS)
    return thin > max(_LARGE, sum(spec.size for spec in images) / 2)


class _Mover:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._constants = graph.constants
        movable = [node for node in graph.nodes if _form(node)]
        arrivals = {node.outputs[0] for node in graph.nodes if _is_transpose(node, to_first)}
        departures = {node.inputs[0] for node in graph.nodes if _is_transpose(node, to_last)}
        self.anchors = {
            node.outputs
            for chain in _chains(movable, arrivals | departures)
            if not (backend.name == "cpu" and _is_faster_in_planes(chain, graph))
            for node in chain
        }
        self._wanted = departures  # And what flows into those, or into an anchor.
        for node in reversed(movable):
            if node.outputs in self.anchors or not self._wanted.isdisjoint(node.outputs):
                self._wanted.update(node.inputs)
        self._twins: dict[Value, Value] = {}  # Each value's channels-last form.
        self._moved: set[Value] = set()  # Those that are made in that form.
        # The nodes that could make their output in either form at no cost, as a broadcast can.
        self._recipes: dict[Value, tuple[Node, OpSpec, int]] = {}

    def rule(self, rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
        if _is_transpose(node, to_first):
            self._twins[node.outputs[0]] = node.inputs[0]
            self._moved.add(node.outputs[0])
        if (op := _form(node)) is None:
            return None
        needs_no_transpose = all(self._is_at_hand(node, value) for value in node.inputs)
        is_worth_it = needs_no_transpose or not self._wanted.isdisjoint(node.outputs)
        follows = is_worth_it and not self._moved.isdisjoint(node.inputs)
        if follows or node.outputs in self.anchors:
            rewriter.note("operators moved to channels-last")
            return [self._moved_back(rewriter, twin) for twin in self._move(rewriter, node, op)]
        if needs_no_transpose and len(node.outputs) == 1:
            depths = [self._recipes[value][2] for value in node.inputs if value in self._recipes]
            if (depth := max(depths, default=0)) < _DEEPEST_RECIPE:
                self._recipes[node.outputs[0]] = node, op, depth + 1
        return None

    def _is_at_hand(self, node: Node, value: Value) -> bool:
        shape = _aligned(node, value)
        is_alike = moves_nothing(shape, to_last(range(len(shape))))
        is_known = shape is value.shape and (value in self._twins or value in self._recipes)
        return is_alike or is_known or value in self._constants

    def _move(self, rewriter: Rewriter, node: Node, op: OpSpec) -> Sequence[Value]:
        inputs = []
        for value in node.inputs:
            shape = _aligned(node, value)
            value = value if shape is value.shape else rewriter.reshape(value, shape)
            inputs.append(self._twin(rewriter, value))
        outputs = rewriter.place(op, *inputs)
        for old, new in zip(node.outputs, outputs, strict=True):
            new.shape = to_last(old.shape)
        return outputs

    def _twin(self, rewriter: Rewriter, value: Value) -> Value:
        rank = value.spec.ndim
        if rank >= IMAGE_RANK and value not in self._twins:
            perm = to_last(range(rank))
            if value in self._recipes and not moves_nothing(value.shape, perm):
                (twin,) = self._move(rewriter, *self._recipes[value][:2])
            else:
                (twin,) = rewriter.place(_TRANSPOSE.derive(perm=perm), value)
            self._twins[value] = twin
        return self._twins.get(value, value)

    def _moved_back(self, rewriter: Rewriter, twin: Value) -> Value:
        rank = twin.spec.ndim
        if rank < IMAGE_RANK:
            return twin
        (back,) = rewriter.place(_TRANSPOSE.derive(perm=to_first(range(rank))), twin)
        self._twins[back] = twin
        self._moved.add(back)
        return back


def _aligned(node: Node, value: Value) -> tuple[int, ...]:
    """An input's shape, with the leading axes that broadcasting gives it."""
    missing = node.outputs[0].spec.ndim - value.spec.ndim
    broadcasts = traits_of(node.op.name).elementwise and value.spec.ndim and missing
    return (1,) * missing + value.shape if broadcasts else value.shape


def move_channels_last(graph: Graph, backend: Backend) -> None:
    if any(traits_of(node.op.name).prefers_channels_last for node in graph.nodes):
        Rewriter(graph, backend, even_ranks).sweep()
        remove_dead_code(graph)
        if (mover := _Mover(graph, backend)).anchors:
            Rewriter(graph, backend, mover.rule).sweep()
