"""A run of nodes whose shapes all follow from its inputs, and its plan for one set of them."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msops.common.dtype import uint8
from msops.common.spec import Array, Arrays, Shape, Specs, TensorSpec
from msops.infer.registry import value_dependent_inputs
from msops.kernels.backend import Backend
from msops.kernels.launches import Frame, Launch, Replay, getter, one_by_one
from msops.runtime.graph.arena import Arena, Arenas, Lifetime, plan_offsets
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
    pause: int = 0  # If the graph awaits inputs, the number of nodes that run before they come.


@dataclass(eq=False)
class _Part:
    """What a replay does on one side of the pause."""

    fresh: list[tuple[Value, int, Any, Any, Any]] = field(default_factory=list)
    reshapes: list[tuple[int, int, Shape]] = field(default_factory=list)  # Outside the arena.
    launches: list[Launch] = field(default_factory=list)
    replay: Replay = field(init=False)

    def allocate(self, frame: Frame, into: Mapping[Value, Array]) -> Frame:
        for value, slot, empty, shape, dtype in self.fresh:
            if into and value in into and into[value].size == math.prod(shape):
                frame[slot] = into[value].reshape(shape)
            else:
                frame[slot] = empty(shape, dtype)
        for slot, base, shape in self.reshapes:
            frame[slot] = frame[base].reshape(shape)
        return frame

    def run(self, frame: Frame, into: Mapping[Value, Array]) -> Any:
        return self.replay(self.allocate(frame, into))


class Plan:
    """A stage's prepared kernels and the place of each buffer, for one set of input specs."""

    def __init__(
        self, graph: Graph, stage: Stage, specs: Specs, backend: Backend, *, freeze: bool
    ) -> None:
        self.stage, self.backend = stage, backend
        self.specs = dict(zip(stage.imports, specs, strict=True))
        self.kernels = self._prepare(graph, graph.constants if freeze else {})
        self.slots = {value: slot for slot, value in enumerate(self.specs)}
        self._no_workspace = len(self.slots)
        self._frame_size = self._no_workspace + 1
        self._in_arena: list[tuple[int, TensorSpec, int]] = []  # With the number of a Lifetime.
        self._before, self._after = _Part(), _Part()
        self._offsets, self.arena_size = plan_offsets(self._lay_out())
        for part in (self._before, self._after):
            part.replay = backend.replay_of(part.launches)
        self._exports = getter([self.slots[value] for value in stage.exports])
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
                prepared = alike[key] = Prepared(op, inputs, self.backend, may_view=is_view)
                if prepared.is_direct and any(constant is not None for constant in constants):
                    prepared.kernel.freeze(constants)
            specs.update(zip(node.outputs, prepared.outputs, strict=True))
            kernels.append(prepared)
        return kernels

    def _lay_out(self) -> list[Lifetime]:
        slots, bases = self.slots, self.stage.bases
        exported = {bases.get(value, value) for value in self.stage.exports}
        lifetimes: list[Lifetime] = []
        homes: dict[Value, int] = {}  # The lifetime of the arena buffer that holds each value.

        def reserve(slot: int, spec: TensorSpec, step: int) -> int:
            self._in_arena.append((slot, spec, len(lifetimes)))
            lifetimes.append(Lifetime(spec.nbytes, step, step))
            return len(lifetimes) - 1

        for step, (node, prepared) in enumerate(zip(self.stage.nodes, self.kernels, strict=True)):
            part = self._before if step < self.stage.pause else self._after
            if (view := node.outputs[0]) in bases:
                (base,), spec = node.inputs, prepared.outputs[0]
                if base in homes:
                    homes[view] = homes[base]
                    self._in_arena.append((slots[view], spec, homes[base]))
                else:
                    part.reshapes.append((slots[view], slots[base], spec.shape))
                continue
            for value in node.inputs:
                if value in homes:
                    lifetimes[homes[value]] = lifetimes[homes[value]]._replace(last=step)
            for value, spec, allocation in zip(
                node.outputs, prepared.buffers, prepared.allocations, strict=True
            ):
                if value in exported:
                    is_local = prepared.runner.on_device == self.backend.on_device
                    empty = allocation[0] if is_local else self.backend.empty
                    part.fresh.append((value, slots[value], empty, *allocation[1:]))
                else:
                    homes[value] = reserve(slots[value], spec, step)
            workspace = self._no_workspace
            if prepared.workspace_size:
                workspace, self._frame_size = self._frame_size, self._frame_size + 1
                reserve(workspace, TensorSpec((prepared.workspace_size,), uint8), step)
            kernel = prepared.kernel if prepared.is_direct else None
            inputs, outputs = ([slots[value] for value in each] for each in node[1:])
            launch = Launch((kernel or prepared).launch, kernel, inputs, workspace, outputs)
            part.launches.append(launch)
        return lifetimes

    def _frame_in(self, block: Array) -> Frame:
        frame: Frame = [None] * self._frame_size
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
        arena = None
        if not self._in_arena:
            frame: Frame = [None] * self._frame_size
        elif arenas is None:
            frame = self._frame_in(self.backend.workspace(max(self.arena_size, 1)))
        else:
            frame = self._blank_frame(arena := arenas.take(self.arena_size))
        frame[: len(imports)] = imports
        shapes = self._after.run(frame, into)
        if self.kernels[-1].is_data_dependent:
            buffers = getter(self._after.launches[-1].outputs)(frame)
            trimmed = self.kernels[-1].trim(buffers, shapes)
            for value, array in zip(self.stage.nodes[-1].outputs, trimmed, strict=True):
                frame[self.slots[value]] = array
        if arenas and arena:
            arenas.give(arena)
        return self._exports(frame)

    def start(self, imports: Arrays, arena: Arena) -> Frame:
        """Launches the kernels before the pause, and returns the frame."""
        frame = self._blank_frame(arena)
        frame[: len(imports)] = imports
        self._before.run(frame, {})
        return frame

    def resume(self, frame: Frame) -> None:
        """Launches the others, once the awaited inputs are in the frame."""
        self._after.run(frame, {})

    def time(self, imports: Arrays, repeats: int) -> list[tuple[Prepared, list[float]]]:
        """Each launch's seconds in so many replays, where it finds the caches as in any other."""
        frame = self._frame_in(self.backend.workspace(max(self.arena_size, 1)))
        frame[: len(imports)] = imports
        parts = self._before, self._after
        for part in parts:
            part.allocate(frame, {})
        steps = [(one_by_one([x]), list[float]()) for part in parts for x in part.launches]
        for _ in range(1 + repeats):
            for replay, times in steps:
                start = time.perf_counter()
                replay(frame)
                times.append(time.perf_counter() - start)
        pairs = zip(self.stage.nodes, self.kernels, strict=True)
        kernels = [kernel for node, kernel in pairs if node.outputs[0] not in self.stage.bases]
        return [(kernel, times[1:]) for kernel, (_, times) in zip(kernels, steps, strict=True)]

    def _blank_frame(self, arena: Arena) -> Frame:
        blank = arena.frames.get(self._identity)
        if blank is None:
            blank = arena.frames.put(self._identity, self._frame_in(arena.block))
        return blank.copy()
