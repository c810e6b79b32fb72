"""A run of nodes whose shapes all follow from its inputs, and its plan for one set of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from msops.common.dtype import uint8
from msops.common.spec import Array, Arrays, Shape, Specs, TensorSpec
from msops.infer.registry import value_dependent_inputs
from msops.kernels.backend import Backend
from msops.runtime.graph.arena import Arenas, Lifetime, plan_offsets
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.graph.sizes import Sizes
from msops.runtime.prepared import Prepared, carve


@dataclass(eq=False)
class Stage:
    nodes: list[Node]
    imports: list[Value]  # Made before the stage.
    valued: set[Value]  # The imports whose values, and not only shapes, inference needs.
    exports: list[Value]  # Needed after it. They get new memory at each replay.
    bases: dict[Value, Value]  # For each view that needs no launch, the value that it reshapes.


def _getter(slots: Sequence[int]) -> Callable[[list[Array]], Arrays]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


class Plan:
    """A stage's prepared kernels and the place of each buffer, for one set of input specs.

    Buffers are numbered: a frame is the list that holds them during one replay.
    """

    def __init__(
        self, graph: Graph, stage: Stage, specs: Specs, backend: Backend, *, freeze: bool
    ) -> None:
        self.stage, self._backend = stage, backend
        self.specs = dict(zip(stage.imports, specs, strict=True))
        self.kernels = self._prepare(graph, graph.constants if freeze else {})
        self._slots = {value: slot for slot, value in enumerate(self.specs)}
        self._no_workspace = len(self._slots)
        self._frame_size = self._no_workspace + 1
        self._in_arena: list[tuple[int, TensorSpec, int]] = []  # With the number of a Lifetime.
        self._fresh: list[tuple[Value, int, Any, Any, Any]] = []
        self._reshapes: list[tuple[int, int, Shape]] = []  # Of imports and of fresh buffers.
        self._steps: list[tuple[Any, Any, int, Any]] = []
        self._offsets, self.arena_size = plan_offsets(self._lay_out())
        self._exports = _getter([self._slots[value] for value in stage.exports])
        self._identity = object()  # An arena holds this, and so does not keep the kernels alive.

    def _prepare(self, graph: Graph, frozen: Mapping[Value, Array]) -> list[Prepared]:
        specs, kernels = self.specs, []
        sizes, alike = Sizes(graph, specs.get), dict[Any, Prepared]()
        for node in self.stage.nodes:
            op, valued = sizes.resolve(node.op), value_dependent_inputs(node.op.name)
            inputs = [
                specs[value] if index in valued else specs[value]._replace(value=None)
                for index, value in enumerate(node.inputs)
            ]
            constants = [frozen.get(value) for value in node.inputs]
            is_view = node.outputs[0] in self.stage.bases
            key = (op, op.label, *inputs, *map(id, constants))
            if (prepared := alike.get(key)) is None:
                prepared = alike[key] = Prepared(op, inputs, self._backend, may_view=is_view)
                if prepared.is_direct and any(constant is not None for constant in constants):
                    prepared.kernel.freeze(constants)
            specs.update(zip(node.outputs, prepared.outputs, strict=True))
            kernels.append(prepared)
        return kernels

    def _lay_out(self) -> list[Lifetime]:
        slots, bases = self._slots, self.stage.bases
        exported = {bases.get(value, value) for value in self.stage.exports}
        lifetimes: list[Lifetime] = []
        homes: dict[Value, int] = {}  # The lifetime of the arena buffer that holds each value.

        def reserve(slot: int, spec: TensorSpec, step: int) -> int:
            self._in_arena.append((slot, spec, len(lifetimes)))
            lifetimes.append(Lifetime(spec.nbytes, step, step))
            return len(lifetimes) - 1

        for step, (node, prepared) in enumerate(zip(self.stage.nodes, self.kernels, strict=True)):
            if (view := node.outputs[0]) in bases:
                (base,), spec = node.inputs, prepared.outputs[0]
                if base in homes:
                    homes[view] = homes[base]
                    self._in_arena.append((slots[view], spec, homes[base]))
                else:
                    self._reshapes.append((slots[view], slots[base], spec.shape))
                continue
            for value in node.inputs:
                if value in homes:
                    lifetimes[homes[value]] = lifetimes[homes[value]]._replace(last=step)
            for value, spec, allocation in zip(
                node.outputs, prepared.buffers, prepared.allocations, strict=True
            ):
                if value in exported:
                    is_local = prepared.runner.on_device == self._backend.on_device
                    empty = allocation[0] if is_local else self._backend.empty
                    self._fresh.append((value, slots[value], empty, *allocation[1:]))
                else:
                    homes[value] = reserve(slots[value], spec, step)
            workspace = self._no_workspace
            if prepared.workspace_size:
                workspace, self._frame_size = self._frame_size, self._frame_size + 1
                reserve(workspace, TensorSpec((prepared.workspace_size,), uint8), step)
            launch = prepared.kernel.launch if prepared.is_direct else prepared.launch
            inputs, outputs = (_getter([slots[value] for value in each]) for each in node[1:])
            self._steps.append((launch, inputs, workspace, outputs))
        return lifetimes

    def _frame_in(self, block: Array) -> list[Array]:
        frame: list[Array] = [None] * self._frame_size
        for slot, spec, home in self._in_arena:
            frame[slot] = carve(block, self._offsets[home], spec)
        return frame

    def run(self, imports: Arrays, arenas: Arenas | None, into: Mapping[Value, Array]) -> Arrays:
        """Launches every kernel, and returns the exports.

        Args:
            imports: The stage's imports.
            arenas: Where to find an arena and to leave it. If None, the back end's pool lends one.
            into: Buffers to use for some of the exports, where their sizes fit.
        """
        if not self._in_arena:
            return self._launch([None] * self._frame_size, imports, into)
        if arenas is None:
            block = self._backend.workspace(max(self.arena_size, 1))
            return self._launch(self._frame_in(block), imports, into)
        arena = arenas.take(self.arena_size)
        blank = arena.frames.get(self._identity)
        if blank is None:
            blank = arena.frames.put(self._identity, self._frame_in(arena.block))
        exports = self._launch(blank.copy(), imports, into)
        arenas.give(arena)
        return exports

    def _launch(self, frame: list[Array], imports: Arrays, into: Mapping[Value, Array]) -> Arrays:
        frame[: len(imports)] = imports
        for value, slot, empty, shape, dtype in self._fresh:
            if into and value in into and into[value].size == self.specs[value].size:
                frame[slot] = into[value].reshape(shape)
            else:
                frame[slot] = empty(shape, dtype)
        for slot, base, shape in self._reshapes:
            frame[slot] = frame[base].reshape(shape)
        shapes = None
        for launch, inputs, workspace, outputs in self._steps:
            shapes = launch(inputs(frame), frame[workspace], outputs(frame))
        if self.kernels[-1].is_data_dependent:
            trimmed = self.kernels[-1].trim(self._steps[-1][3](frame), shapes)
            for value, array in zip(self.stage.nodes[-1].outputs, trimmed, strict=True):
                frame[self._slots[value]] = array
        return self._exports(frame)
