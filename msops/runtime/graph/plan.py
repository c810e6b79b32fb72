"""A run of nodes whose shapes all follow from its inputs, and its plan for one set of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from msops.common.dtype import uint8
from msops.common.spec import Array, Arrays, Specs, TensorSpec
from msops.infer.registry import value_dependent_inputs
from msops.kernels.backend import Backend
from msops.runtime.graph.arena import Lifetime, plan_offsets
from msops.runtime.graph.ir import Node, Value
from msops.runtime.prepared import Prepared, carve


@dataclass(eq=False)
class Stage:
    nodes: list[Node]
    imports: list[Value]  # Made before the stage.
    valued: set[Value]  # The imports whose values, and not only shapes, inference needs.
    exports: list[Value]  # Needed after it. They get new memory at each replay.


def _getter(slots: Sequence[int]) -> Callable[[list[Array]], Arrays]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


class Plan:
    """A stage's prepared kernels and the place of each buffer, for one set of input specs.

    Buffers are numbered: a frame is the list that holds them during one replay.
    """

    def __init__(
        self, stage: Stage, specs: Specs, backend: Backend, frozen: Mapping[Value, Array]
    ) -> None:
        self.stage, self._backend = stage, backend
        self.specs = dict(zip(stage.imports, specs, strict=True))
        self.kernels = [self._prepare(node, frozen) for node in stage.nodes]
        self._slots = {value: slot for slot, value in enumerate(self.specs)}
        self._no_workspace = len(self._slots)
        self._frame_size = self._no_workspace + 1
        self._in_arena: list[tuple[int, TensorSpec]] = []
        self._fresh: list[tuple[int, Any, Any, Any]] = []
        self._steps: list[tuple[Any, Any, int, Any]] = []
        self._offsets, self.arena_size = plan_offsets(self._lay_out())
        self._exports = _getter([self._slots[value] for value in stage.exports])
        self._idle_frames: list[list[Array]] = []

    def _prepare(self, node: Node, frozen: Mapping[Value, Array]) -> Prepared:
        op, specs = node.op, self.specs
        if op.dims():
            op = op.with_dims(lambda dim: dim.evaluate(lambda value: specs[value].shape))
        valued = value_dependent_inputs(op.name)
        inputs = [
            specs[value] if index in valued else specs[value]._replace(value=None)
            for index, value in enumerate(node.inputs)
        ]
        prepared = Prepared(op, inputs, self._backend)
        constants = [frozen.get(value) for value in node.inputs]
        if prepared.is_direct and any(constant is not None for constant in constants):
            prepared.kernel.freeze(constants)
        specs.update(zip(node.outputs, prepared.outputs, strict=True))
        return prepared

    def _lay_out(self) -> list[Lifetime]:
        slots, exports = self._slots, set(self.stage.exports)
        lifetimes: list[Lifetime] = []
        homes: dict[Value, int] = {}  # The lifetime of the arena buffer that holds each value.

        def reserve(slot: int, spec: TensorSpec, step: int) -> int:
            self._in_arena.append((slot, spec))
            lifetimes.append(Lifetime(spec.nbytes, step, step))
            return len(lifetimes) - 1

        for step, (node, prepared) in enumerate(zip(self.stage.nodes, self.kernels, strict=True)):
            for value in node.inputs:
                if value in homes:
                    lifetimes[homes[value]] = lifetimes[homes[value]]._replace(last=step)
            inputs = _getter([slots[value] for value in node.inputs])
            kernel: Any = prepared.kernel
            if prepared.keeps_order and node.outputs[0] not in exports:
                if node.inputs[0] in homes:
                    homes[node.outputs[0]] = homes[node.inputs[0]]
                self._steps.append((kernel.view, inputs, slots[node.outputs[0]], None))
                continue
            for value, spec, allocation in zip(
                node.outputs, prepared.buffers, prepared.allocations, strict=True
            ):
                if value in exports:
                    is_local = prepared.runner.on_device == self._backend.on_device
                    empty = allocation[0] if is_local else self._backend.empty
                    self._fresh.append((slots[value], empty, *allocation[1:]))
                else:
                    homes[value] = reserve(slots[value], spec, step)
            workspace = self._no_workspace
            if prepared.workspace_size:
                workspace, self._frame_size = self._frame_size, self._frame_size + 1
                reserve(workspace, TensorSpec((prepared.workspace_size,), uint8), step)
            launch = kernel.launch if prepared.is_direct else prepared.launch
            self._steps.append(
                (launch, inputs, workspace, _getter([slots[v] for v in node.outputs]))
            )
        return lifetimes

    def _new_frame(self) -> list[Array]:
        frame: list[Array] = [None] * self._frame_size
        if self._in_arena:
            arena = self._backend.workspace(max(self.arena_size, 1))
            for (slot, spec), offset in zip(self._in_arena, self._offsets, strict=True):
                frame[slot] = carve(arena, offset, spec)
        return frame

    def run(self, imports: Arrays) -> Arrays:
        """Launches every kernel, and returns the exports. Each thread takes an arena of its own."""
        try:
            blank = self._idle_frames.pop()
        except IndexError:
            blank = self._new_frame()
        frame = blank.copy()
        frame[: len(imports)] = imports
        for slot, empty, shape, dtype in self._fresh:
            frame[slot] = empty(shape, dtype)
        shapes = None
        for launch, inputs, slot, outputs in self._steps:
            if outputs is None:
                frame[slot] = launch(*inputs(frame))
            else:
                shapes = launch(inputs(frame), frame[slot], outputs(frame))
        if self.kernels[-1].is_data_dependent:
            trimmed = self.kernels[-1].trim(self._steps[-1][3](frame), shapes)
            for value, array in zip(self.stage.nodes[-1].outputs, trimmed, strict=True):
                frame[self._slots[value]] = array
        # A device may still be using the arena. Its own pool knows when, stream by stream.
        if not self._backend.on_device:
            self._idle_frames.append(blank)
        return self._exports(frame)
