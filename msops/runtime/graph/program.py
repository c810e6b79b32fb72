"""An optimised graph, cut into stages and ready to replay on one back end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msops.common.cache import BoundedCache
from msops.common.dim import Dim
from msops.common.spec import UNKNOWN, Array, Arrays, Specs
from msops.common.tensor import wrap
from msops.common.tree import map_leaves
from msops.common.validator import Validator
from msops.infer.registry import value_dependent_inputs
from msops.kernels.backend import Backend
from msops.kernels.kernel_mod import KernelMod
from msops.runtime.dispatch import resident
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.graph.passes.driver import optimize
from msops.runtime.graph.plan import Plan, Stage
from msops.runtime.mutation import overwrite_all
from msops.runtime.prepared import spec_of

PLANS_KEPT = 4  # For each stage with dynamic shapes. Dropping one resets its kernels.


def _valued_inputs(node: Node) -> list[Value]:
    return [node.inputs[i] for i in value_dependent_inputs(node.op.name) if i < len(node.inputs)]


def _is_data_dependent(node: Node, backend: Backend) -> bool:
    kind, _ = node.kernel(backend.name)
    return kind.output_bounds is not KernelMod.output_bounds


def _runs(graph: Graph, backend: Backend) -> Iterator[list[Node]]:
    """Cuts the graph wherever inference has to wait for a launch."""
    run: list[Node] = []
    for node in graph.nodes:
        if any(value in earlier.outputs for value in _valued_inputs(node) for earlier in run):
            yield run
            run = []
        run.append(node)
        if _is_data_dependent(node, backend):
            yield run
            run = []
    if run:
        yield run


def _stages(graph: Graph, backend: Backend) -> list[Stage]:
    stages, needed_later = list[Stage](), set(graph.results())
    for nodes in reversed(list(_runs(graph, backend))):
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        imports = [v for v in dict.fromkeys(v for n in nodes for v in n.needs()) if v not in made]
        valued = {value for node in nodes for value in _valued_inputs(node)}
        stages.append(Stage(nodes, imports, valued, [v for v in made if v in needed_later]))
        needed_later.update(imports)
    return stages[::-1]


class Program:
    def __init__(self, graph: Graph, backend: Backend, *, freeze: bool) -> None:
        optimize(graph, backend, freeze=freeze)
        graph.constants = {value: backend.adopt(a) for value, a in graph.constants.items()}
        self.graph, self.backend = graph, backend
        self._frozen = graph.constants if freeze else {}
        self.stages = _stages(graph, backend)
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
        self._computed = {value for stage in self.stages for value in stage.exports}

    def plan(self, stage: Stage, specs: Specs) -> Plan:
        return Plan(stage, specs, self.backend, self._frozen)

    def run(self, inputs: Arrays) -> Any:
        graph, backend = self.graph, self.backend
        adopt = backend.adopt
        arrays = graph.constants.copy()
        for value, array in zip(graph.inputs, inputs, strict=True):
            arrays[value] = adopt(array)
        for value, parameter in graph.parameters.items():
            arrays[value] = adopt(resident(parameter, backend))
        for stage, plans, varying in zip(self.stages, self._plans, self._varying, strict=True):
            imports = [arrays[value] for value in stage.imports]
            key = tuple(
                [(imports[i].shape, valued and imports[i].tobytes()) for i, valued in varying]
            )
            plan = plans.get(key)
            if plan is None:
                specs = [spec_of(arrays[v], with_value=v in stage.valued) for v in stage.imports]
                plan = plans.put(key, self.plan(stage, specs))
            arrays.update(zip(stage.exports, plan.run(imports), strict=True))
        return self._finish(arrays)

    def _finish(self, arrays: dict[Value, Array]) -> Any:
        unclaimed = self._computed.copy()

        def result(leaf: Any) -> Any:
            if isinstance(leaf, Dim):
                return leaf.evaluate(lambda value: arrays[value].shape)
            if not isinstance(leaf, Value):
                return leaf
            if leaf in unclaimed:
                unclaimed.remove(leaf)
                return wrap(arrays[leaf])
            return wrap(arrays[leaf].copy())  # An input, a Parameter, a constant or a repeat.

        output = map_leaves(result, self.graph.output)
        # Every new value is checked and in hand before the first Parameter changes.
        updates = []
        for parameter, value in self.graph.updates:
            array = arrays[value] if value in self._computed else arrays[value].copy()
            if array.shape != parameter.shape:
                Validator("Assign").check_shape("value", array.shape, parameter.shape)
            updates.append((parameter, array))
        overwrite_all(updates)
        return output
