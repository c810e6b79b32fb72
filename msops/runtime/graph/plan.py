"""A stage's plan for one set of input specs: its prepared kernels, and the place of each buffer."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

from msops.common.spec import Array, Arrays, Specs
from msops.common.streams import HostWord
from msops.infer.registry import value_dependent_inputs
from msops.kernels.backend import Backend
from msops.kernels.launches import Frame, getter, one_by_one
from msops.runtime.graph.arena import Arena, Lifetime, plan_offsets
from msops.runtime.graph.frames import Layout, Stage
from msops.runtime.graph.ir import Graph, Value
from msops.runtime.graph.sizes import Sizes
from msops.runtime.graph.slices import Sliced, op_on_slice, slice_of, sliced_runs
from msops.runtime.prepared import Prepared, carve


class Plan:
    def __init__(
        self,
        graph: Graph,
        stage: Stage,
        specs: Specs,
        backend: Backend,
        *,
        freeze: bool,
        keeps_arena: bool,
    ) -> None:
        self.stage, self.backend = stage, backend
        self.specs = dict(zip(stage.imports, specs, strict=True))
        runs: list[Sliced] = []
        if freeze and backend.name == "cpu":  # Otherwise each slice would pack the weights again.
            runs += sliced_runs(stage.nodes[: stage.pause or None], stage.bases)
        self.kernels = self._prepare(graph, graph.constants if freeze else {}, runs)
        layout = self._layout = Layout(stage, self.specs, self.kernels, runs, backend)
        self.slots, self._before, self._after = layout.slots, layout.before, layout.after
        self._offsets, self.arena_size = self._place(layout.lifetimes)
        self.needs_arena = bool(layout.in_arena)
        changing = self._changing_slots(graph) if keeps_arena and backend.on_device else None
        for part in (self._before, self._after):
            part.replay = backend.replay_of(part.launches, changing)
        self.wait_for_uploads = backend.mark()
        self._exports = getter([self.slots[value] for value in stage.exports])
        self._identity = object()  # An arena holds this, and so does not keep the kernels alive.

    def _place(self, buffers: Sequence[Lifetime]) -> tuple[list[int], int]:
        return plan_offsets(buffers)

    def _changing_slots(self, graph: Graph) -> set[int]:
        def stays(value: Value) -> bool:
            if value in graph.parameters:
                return not isinstance(graph.parameters[value], HostWord)
            return value in graph.constants

        given = (self.stage.bases.get(value, value) for value in self.stage.imports)
        return self._layout.slots_of([value for value in given if not stays(value)])

    def _prepare(
        self, graph: Graph, frozen: Mapping[Value, Array], runs: Sequence[Sliced]
    ) -> list[Prepared]:
        specs, kernels = self.specs, []
        sizes, alike = Sizes(graph, specs.get), dict[Any, Prepared]()
        run_of = {step: run for run in runs for step in run.steps}
        for step, node in enumerate(self.stage.nodes):
            op, valued = sizes.resolve(node.op), value_dependent_inputs(node.op.name)
            inputs = [
                specs[value] if index in valued else specs[value]._replace(value=None)
                for index, value in enumerate(node.inputs)
            ]
            constants = [frozen.get(value) for value in node.inputs]
            if run := run_of.get(step):
                op = op_on_slice(op, slice_of(node.outputs[0].spec, run.count))
                for index, is_sliced in enumerate(run.inputs[step - run.steps.start]):
                    if is_sliced:
                        inputs[index], constants[index] = slice_of(inputs[index], run.count), None
            is_view = node.outputs[0] in self.stage.bases
            key = (op, op.label, *inputs, *map(id, constants))
            if (prepared := alike.get(key)) is None:
                prepared = alike[key] = Prepared(op, inputs, self.backend, may_view=is_view)
                if prepared.is_direct and any(constant is not None for constant in constants):
                    prepared.kernel.freeze(constants)
            outputs = [value.spec for value in node.outputs] if run else prepared.outputs
            specs.update(zip(node.outputs, outputs, strict=True))
            kernels.append(prepared)
        return kernels

    def _frame_in(self, block: Array) -> Frame:
        frame: Frame = [None] * self._layout.frame_size
        for slot, spec, home, offset in self._layout.in_arena:
            frame[slot] = carve(block, self._offsets[home] + offset, spec)
        return frame

    def run(self, imports: Arrays, arena: Arena | None, into: Mapping[Value, Array]) -> Arrays:
        """Launches every kernel, and returns the exports.

        Args:
            imports: The stage's imports.
            arena: If None, the back end's pool lends one.
            into: Buffers to use for some of the exports, where their sizes fit.
        """
        if not self.needs_arena:
            frame: Frame = [None] * self._layout.frame_size
        elif arena is None:
            frame = self._frame_in(self.backend.workspace(max(self.arena_size, 1)))
        else:
            frame = self._blank_frame(arena)
        frame[: len(imports)] = imports
        shapes = self._after.run(frame, into)
        if self.kernels[-1].is_data_dependent:
            buffers = getter(self._after.launches[-1].outputs)(frame)
            trimmed = self.kernels[-1].trim(buffers, shapes)
            for value, array in zip(self.stage.nodes[-1].outputs, trimmed, strict=True):
                frame[self.slots[value]] = array
        return self._exports(frame)

    def time(self, imports: Arrays, repeats: int) -> dict[int, list[float]]:
        """By node, its seconds in so many replays, where it finds the caches as in any other."""
        frame = self._frame_in(self.backend.workspace(max(self.arena_size, 1)))
        frame[: len(imports)] = imports
        parts = self._before, self._after
        for part in parts:
            part.allocate(frame, {})
        launches = [
            (one_by_one([launch]), step)
            for part in parts
            for launch, step in zip(part.launches, part.steps, strict=True)
        ]
        seconds = {step: [0.0] * (1 + repeats) for _, step in launches}
        for repeat in range(1 + repeats):
            for replay, step in launches:
                start = time.perf_counter()
                replay(frame)
                seconds[step][repeat] += time.perf_counter() - start
        return {step: times[1:] for step, times in seconds.items()}

    def _blank_frame(self, arena: Arena) -> Frame:
        blank = arena.frames.get(self._identity)
        if blank is None:
            blank = arena.frames.put(self._identity, self._frame_in(arena.block))
        return blank.copy()
