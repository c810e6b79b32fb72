"""An optimised graph, cut into stages and ready to replay on one back end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msops.common.cache import BoundedCache
from msops.common.dim import Dim
from msops.common.spec import UNKNOWN, Array, Arrays, Specs
from msops.common.tensor import wrap
from msops.common.tree import leaves, map_leaves
from msops.common.validator import Validator
from msops.infer.registry import value_dependent_inputs
from msops.kernels.backend import Backend
from msops.kernels.kernel_mod import ViewKernel
from msops.runtime.dispatch import resident
from msops.runtime.graph.arena import Arenas
from msops.runtime.graph.frames import Stage
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.graph.passes.constants import shared
from msops.runtime.graph.passes.driver import optimize
from msops.runtime.graph.passes.fusion import chains_in
from msops.runtime.graph.plan import Plan
from msops.runtime.graph.sizes import Sizes
from msops.runtime.graph.writes import take_draws, write_on_device
from msops.runtime.mutation import overwrite_all
from msops.runtime.prepared import spec_of

PLANS_KEPT = 4  # For each stage with dynamic shapes. Dropping one resets its kernels.


def _valued_inputs(node: Node) -> list[Value]:
    return [node.inputs[i] for i in value_dependent_inputs(node.op.name) if i < len(node.inputs)]


def _runs(graph: Graph) -> Iterator[list[Node]]:
    """Cuts the graph wherever inference has to wait for a launch."""
    run, made = list[Node](), set[Value]()
    for node in graph.nodes:
        if not made.isdisjoint(_valued_inputs(node)):
            yield run
            run, made = [], set()
        run.append(node)
        made.update(node.outputs)
        if node.is_sized_by_data():
            yield run
            run, made = [], set()
    if run:
        yield run


def _bases(graph: Graph, backend: Backend) -> dict[Value, Value]:
    """For each view that keeps the order of its elements, the value whose memory it shares."""
    bases: dict[Value, Value] = {}
    for node in graph.nodes:
        kind, _ = node.kernel(backend.name)
        if issubclass(kind, ViewKernel) and kind.keeps_order:
            bases[node.outputs[0]] = bases.get(node.inputs[0], node.inputs[0])
    return bases


def _stages(graph: Graph, bases: dict[Value, Value]) -> list[Stage]:
    stages, needed_later = list[Stage](), set(graph.results())
    for nodes in reversed(list(_runs(graph))):
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        imports = [v for v in dict.fromkeys(v for n in nodes for v in n.needs()) if v not in made]
        valued = {value for node in nodes for value in _valued_inputs(node)}
        stages.append(Stage(nodes, imports, valued, [v for v in made if v in needed_later], bases))
        needed_later.update(imports)
    return stages[::-1]


class Program:
    """The one runner of graphs: for `jit`, for composites and for the bridges.

    Given `arenas`, it keeps its memory there between replays.
    """

    def __init__(
        self, graph: Graph, backend: Backend, *, freeze: bool, arenas: Arenas | None = None
    ) -> None:
        self._draws = take_draws(graph) if backend.on_device else []
        optimize(graph, backend, freeze=freeze)
        graph.constants = {
            value: shared(backend.adopt(array), backend) if freeze else backend.adopt(array)
            for value, array in graph.constants.items()
        }
        backend.compile_chains(chains_in(graph, backend))
        self.graph, self.backend, self._freeze = graph, backend, freeze
        self._arenas, self._wait_for_constants = arenas, backend.mark()
        self._order_nodes()
        bases = _bases(graph, backend)
        self.stages = _stages(graph, bases)
        self._plans: list[BoundedCache[Any, Plan]] = [BoundedCache(PLANS_KEPT) for _ in self.stages]
        # The imports that can differ between replays in a way that matters to a plan.
        self._varying = [
            [
                (index, value in stage.valued)
                for index, value in enumerate(stage.imports)
                if value not in graph.constants
                and (UNKNOWN in value.spec.shape or value in stage.valued)
            ]
            for stage in self.stages
        ]
        launched = {value for node in graph.nodes for value in node.outputs} - bases.keys()
        # The results that lie in memory which a replay allocates, each with that memory's value.
        homes = {value: bases.get(value, value) for value in graph.results()}
        self._buffers = {value: base for value, base in homes.items() if base in launched}
        if backend.on_device and arenas and self.stages:  # One launch copies them out.
            returned = {leaf for leaf in leaves(graph.output) if isinstance(leaf, Value)}
            self.stages[-1].lent = {value for _, value in graph.updates} - returned

    def _order_nodes(self) -> None:
        """A subclass's chance to move the optimised nodes."""

    def plan(self, stage: Stage, specs: Specs) -> Plan:
        options = {"freeze": self._freeze, "keeps_arena": self._arenas is not None}
        return Plan(self.graph, stage, specs, self.backend, **options)

    def run(self, inputs: Arrays, out: Arrays = ()) -> Any:
        """The function's result, each tensor in memory of its own.

        Contiguous buffers in `out`, one for each tensor, become that memory where they can.
        """
        graph, backend = self.graph, self.backend
        adopt, arenas, arena = backend.adopt, self._arenas, None
        if backend.on_device:
            self._wait_for_constants()
        arrays = graph.constants.copy()
        for value, array in zip(graph.inputs, inputs, strict=True):
            arrays[value] = adopt(array)
        for value, parameter in graph.parameters.items():
            arrays[value] = adopt(resident(parameter, backend))
        into = self._targets(out) if out else {}
        for stage, plans, varying in zip(self.stages, self._plans, self._varying, strict=True):
            imports = [arrays[value] for value in stage.imports]
            key = tuple(
                [(imports[i].shape, valued and imports[i].tobytes()) for i, valued in varying]
            )
            plan = plans.get(key)
            if plan is None:
                specs = [spec_of(arrays[v], with_value=v in stage.valued) for v in stage.imports]
                plan = plans.put(key, self.plan(stage, specs))
            if backend.on_device:
                plan.wait_for_uploads()
            if arenas and arena:
                arenas.give(arena)
            arena = arenas.take(plan.arena_size, backend) if arenas and plan.needs_arena else None
            arrays.update(zip(stage.exports, plan.run(imports, arena, into), strict=True))
        result = self._finish(arrays)
        if arenas and arena:
            arenas.give(arena)
        return result

    def _targets(self, out: Arrays) -> dict[Value, Array]:
        pairs = zip(leaves(self.graph.output), out, strict=True)
        # Reversed, since the first result in a buffer is the one that is not copied.
        return {self._buffers[y]: array for y, array in reversed(list(pairs)) if y in self._buffers}

    def _finish(self, arrays: dict[Value, Array]) -> Any:
        buffers, claimed, copy = self._buffers, set[Value](), self.backend.copy

        def result(leaf: Any) -> Any:
            if isinstance(leaf, Value):
                if leaf in buffers and buffers[leaf] not in claimed:
                    claimed.add(buffers[leaf])
                    return wrap(arrays[leaf])
                return wrap(copy(arrays[leaf]))  # An input, a Parameter, a constant or a repeat.
            return Sizes.among(self.graph, arrays).of(leaf) if isinstance(leaf, Dim) else leaf

        output = map_leaves(result, self.graph.output)
        # Every new value is checked and in hand before the first Parameter changes.
        updates = []
        for parameter, value in self.graph.updates:
            array = arrays[value] if value in buffers else copy(arrays[value])
            if array.shape != parameter.shape:
                Validator("Assign").check_shape("value", array.shape, parameter.shape)
            updates.append((parameter, array))
        if updates and self.backend.on_device:
            write_on_device(updates, self.backend)
        else:
            overwrite_all(updates)
        for word, count in self._draws:
            word.advance(count)
        return output
