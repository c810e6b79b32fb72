"""Gives each buffer of a plan its number in the frame, and its lifetime in the arena."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msops.common.dtype import uint8
from msops.common.spec import Array, Shape, TensorSpec
from msops.kernels.backend import Backend
from msops.kernels.launches import Frame, Launch, Replay
from msops.runtime.graph.arena import Lifetime
from msops.runtime.graph.ir import Node, Value
from msops.runtime.graph.slices import Sliced, slice_of
from msops.runtime.prepared import Prepared


@dataclass(eq=False)
class Stage:
    """A run of nodes whose shapes all follow from its imports."""

    nodes: list[Node]
    imports: list[Value]  # Made before the stage.
    valued: set[Value]  # The imports whose values, and not only shapes, inference needs.
    exports: list[Value]  # Needed after it. They get new memory at each replay.
    bases: dict[Value, Value]  # For each view that needs no launch, the value that it reshapes.
    pause: int = 0  # If the graph awaits inputs, the number of nodes that run before they come.
    lent: set[Value] = field(default_factory=set)  # Exports that may stay in the arena.


@dataclass(eq=False)
class Part:
    """What a replay does on one side of the pause."""

    fresh: list[tuple[Value, int, Any, Any, Any]] = field(default_factory=list)
    # The views of buffers outside the arena, each with its base's slot, a shape and an index.
    views: list[tuple[int, int, Shape, Any]] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)  # The node that each launch belongs to.
    replay: Replay = field(init=False)

    def allocate(self, frame: Frame, into: Mapping[Value, Array]) -> Frame:
        for value, slot, empty, shape, dtype in self.fresh:
            if into and value in into and into[value].size == math.prod(shape):
                frame[slot] = into[value].reshape(shape)
            else:
                frame[slot] = empty(shape, dtype)
        for slot, base, shape, index in self.views:
            view = frame[base].reshape(shape)
            frame[slot] = view if index is None else view[index]
        return frame

    def run(self, frame: Frame, into: Mapping[Value, Array]) -> Any:
        return self.replay(self.allocate(frame, into))


class Layout:
    """`specs` has the imports first, and `kernels` one for each node.

    Attributes:
        in_arena: For each buffer there: its slot, its spec, its lifetime's number, and its offset
            in that.
    """

    def __init__(
        self,
        stage: Stage,
        specs: Mapping[Value, TensorSpec],
        kernels: Sequence[Prepared],
        runs: Sequence[Sliced],
        backend: Backend,
    ) -> None:
        self._stage, self._specs, self._kernels, self._backend = stage, specs, kernels, backend
        self.slots = {value: slot for slot, value in enumerate(specs)}
        self._no_workspace = len(self.slots)
        self.frame_size = self._no_workspace + 1
        self.in_arena: list[tuple[int, TensorSpec, int, int]] = []
        self.lifetimes: list[Lifetime] = []
        self.before, self.after = Part(), Part()
        self._homes: dict[Value, int] = {}  # The lifetime of the buffer that holds each value.
        self._exported = {self._base(value) for value in stage.exports if value not in stage.lent}
        self._reads = self._reads_in(stage.nodes) if runs else Counter()
        starts, step = {run.steps.start: run for run in runs}, 0
        while step < len(stage.nodes):
            if run := starts.get(step):
                self._add_sliced(run)
            else:
                self._add(step)
            step = run.steps.stop if run else step + 1
        for value in stage.lent:
            self._keep(value, step)

    def slots_of(self, given: Collection[Value]) -> set[int]:
        """Those of these imports, of the exports in new memory, and of the views of either."""
        outside = {*given, *self._exported}
        return {slot for value, slot in self.slots.items() if self._base(value) in outside}

    def _base(self, value: Value) -> Value:
        return self._stage.bases.get(value, value)

    def _reads_in(self, nodes: Sequence[Node]) -> Counter[Value]:
        return Counter(self._base(value) for node in nodes for value in node.inputs)

    def _part(self, step: int) -> Part:
        return self.before if step < self._stage.pause else self.after

    def _new_slot(self) -> int:
        self.frame_size += 1
        return self.frame_size - 1

    def _reserve(self, slot: int, spec: TensorSpec, step: int) -> int:
        self.in_arena.append((slot, spec, len(self.lifetimes), 0))
        self.lifetimes.append(Lifetime(spec.nbytes, step, step))
        return len(self.lifetimes) - 1

    def _keep(self, value: Value, step: int) -> None:
        if (home := self._homes.get(value)) is not None and self.lifetimes[home].last < step:
            self.lifetimes[home] = self.lifetimes[home]._replace(last=step)

    def _place(self, value: Value, spec: TensorSpec, empty: Any, step: int) -> None:
        if value in self._exported:
            fresh = (value, self.slots[value], empty, spec.shape, spec.dtype.numpy)
            self._part(step).fresh.append(fresh)
        else:
            self._homes[value] = self._reserve(self.slots[value], spec, step)

    def _add_view(self, step: int, spec: TensorSpec) -> None:
        _, (base,), (view,) = self._stage.nodes[step]
        if base in self._homes:
            self._homes[view] = self._homes[base]
            self.in_arena.append((self.slots[view], spec, self._homes[base], 0))
        else:
            self._part(step).views.append((self.slots[view], self.slots[base], spec.shape, None))

    def _workspace(self, step: int) -> int:
        if not (size := self._kernels[step].workspace_size):
            return self._no_workspace
        self._reserve(slot := self._new_slot(), TensorSpec((size,), uint8), step)
        return slot

    def _launch(self, step: int, inputs: list[int], workspace: int, outputs: list[int]) -> None:
        prepared, part = self._kernels[step], self._part(step)
        kernel = prepared.kernel if prepared.is_direct else None
        part.launches.append(
            Launch((kernel or prepared).launch, kernel, inputs, workspace, outputs)
        )
        part.steps.append(step)

    def _add(self, step: int) -> None:
        node, prepared = self._stage.nodes[step], self._kernels[step]
        if node.outputs[0] in self._stage.bases:
            return self._add_view(step, prepared.outputs[0])
        for value in node.inputs:
            self._keep(value, step)
        is_local = prepared.runner.on_device == self._backend.on_device
        for value, spec, (empty, *_) in zip(
            node.outputs, prepared.buffers, prepared.allocations, strict=True
        ):
            self._place(value, spec, empty if is_local else self._backend.empty, step)
        inputs, outputs = ([self.slots[value] for value in each] for each in node[1:])
        return self._launch(step, inputs, self._workspace(step), outputs)

    def _add_sliced(self, run: Sliced) -> None:
        """What only the run reads is as small as a slice. All else lives throughout the run."""
        nodes = [self._stage.nodes[step] for step in run.steps]
        made, reads = {value for node in nodes for value in node.outputs}, self._reads_in(nodes)
        inner = {base for base in made - self._exported if reads[base] == self._reads[base]}
        inner = {value for value in made if self._base(value) in inner}
        workspaces: dict[int, int] = {}
        for step, node in zip(run.steps, nodes, strict=True):
            for value in node.outputs:
                spec = slice_of(value.spec, run.count) if value in inner else value.spec
                if value in self._stage.bases:
                    self._add_view(step, spec)
                    continue
                self._place(
                    value, spec, self._backend.empty, step if value in inner else run.steps[0]
                )
            for value in node.inputs + node.outputs:
                self._keep(value, step if value in inner else run.steps[-1])
            if node.outputs[0] not in self._stage.bases:
                workspaces[step] = self._workspace(step)

        def slot(value: Value, index: int, is_sliced: bool = True) -> int:
            if value in inner or not is_sliced:
                return self.slots[value]
            own, spec = self._new_slot(), slice_of(value.spec, run.count)
            if value in self._homes:
                self.in_arena.append((own, spec, self._homes[value], index * spec.nbytes))
            else:
                view = (own, self.slots[value], (run.count, *spec.shape), index)
                self._part(run.steps[0]).views.append(view)
            return own

        for index in range(run.count):
            for step, node, flags in zip(run.steps, nodes, run.inputs, strict=False):
                if step in workspaces:
                    inputs = [
                        slot(x, index, flag) for x, flag in zip(node.inputs, flags, strict=True)
                    ]
                    outputs = [slot(value, index) for value in node.outputs]
                    self._launch(step, inputs, workspaces[step], outputs)
