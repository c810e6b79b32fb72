"""A graph that pauses for more inputs, as a training step waits for the gradient of its loss.

Both halves are optimised and planned as one. So what the second reads of the first keeps its
layout, stays in the arena, and makes room there as soon as it has been read. What neither half
leaves for the other lies in scratch memory, which all such graphs share.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence

from msops.common.interrupts import when_dropped
from msops.common.spec import Array, Arrays, TensorSpec
from msops.kernels.backend import Backend
from msops.kernels.launches import Frame
from msops.runtime.graph.arena import Arena, Arenas, Lifetime, plan_offsets_around
from msops.runtime.graph.frames import Stage
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.graph.plan import Plan
from msops.runtime.graph.program import Program
from msops.runtime.prepared import carve, spec_of

# One entry, whose memory is freed with the last graph that uses it.
_scratch: weakref.WeakValueDictionary[None, Arenas] = weakref.WeakValueDictionary()


class _Region:
    """Those of a plan's buffers that lie in one block, each with its slot and its offset there."""

    def __init__(self, size: int, buffers: Sequence[tuple[int, TensorSpec, int]]) -> None:
        self.size, self._buffers, self._identity = size, buffers, object()
        self._slots = [slot for slot, *_ in buffers]

    def lend(self, arena: Arena, frame: Frame) -> None:
        if (views := arena.frames.get(self._identity)) is None:
            views = [carve(arena.block, offset, spec) for _, spec, offset in self._buffers]
            arena.frames.put(self._identity, views)
        for slot, view in zip(self._slots, views, strict=True):
            frame[slot] = view

    def withdraw(self, frame: Frame) -> None:
        for slot in self._slots:
            frame[slot] = None


class _PausingPlan(Plan):
    """`kept` has what lasts from one half to the other, with whatever fits in its place at other
    times. `scratch` has the rest."""

    def _place(self, buffers: Sequence[Lifetime]) -> tuple[list[int], int]:
        offsets, boundary, size = plan_offsets_around(self.stage.pause, buffers)
        placed = [(slot, x, offsets[home] + at) for slot, x, home, at in self._layout.in_arena]
        self.kept = _Region(boundary, [each for each in placed if each[2] < boundary])
        above = [(slot, x, at - boundary) for slot, x, at in placed if at >= boundary]
        self.scratch = _Region(size - boundary, above)
        return offsets, size

    def frame_of(self, imports: Arrays) -> Frame:
        return [*imports, *[None] * (self._layout.frame_size - len(imports))]

    def run_half(self, frame: Frame, lender: Arenas, *, is_first: bool) -> None:
        arena = lender.take(self.scratch.size)
        self.scratch.lend(arena, frame)
        (self._before if is_first else self._after).run(frame, {})
        if is_first and self._after.launches:  # A paused frame must not keep an outgrown arena.
            self.scratch.withdraw(frame)
        lender.give(arena)


class PausingProgram(Program):
    """Runs a graph of known shapes on the host. Its output is two lists of values.

    Attributes:
        read_late: The positions of the inputs that are still read after the pause.
    """

    def __init__(self, graph: Graph, backend: Backend, *, freeze: bool, arenas: Arenas) -> None:
        super().__init__(graph, backend, freeze=freeze)
        self._lender, self._scratch = arenas, _scratch.setdefault(None, Arenas())
        (stage,) = self.stages = self.stages or [Stage([], [], set(), [], {})]
        stage.pause, constants = self._pause, graph.constants
        results = [value for value in graph.results() if value not in stage.exports]
        stage.imports = list(
            dict.fromkeys([*graph.inputs, *graph.awaited, *stage.imports, *results])
        )
        specs = [
            spec_of(constants[value], with_value=True) if value in stage.valued else value.spec
            for value in stage.imports
        ]
        self.only_plan = _PausingPlan(
            graph, stage, specs, backend, freeze=freeze, keeps_arena=False
        )
        self._rest = [constants.get(value) for value in stage.imports[len(graph.inputs) :]]
        needed = [
            *graph.output[1],
            *(v for node in stage.nodes[stage.pause :] for v in node.inputs),
        ]
        late = {stage.bases.get(value, value) for value in needed}
        self.read_late = [index for index, value in enumerate(graph.inputs) if value in late]
        self._early = self._picks(graph.output[0], late)
        self._late = self._picks(graph.output[1], set())

    def _order_nodes(self) -> None:
        graph, before, after = self.graph, list[Node](), list[Node]()
        needed = set(graph.output[0])
        for node in reversed(graph.nodes):
            if needed.isdisjoint(node.outputs):
                after.append(node)
            else:
                before.append(node)
                needed.update(node.inputs)
        assert needed.isdisjoint(graph.awaited)
        graph.nodes, self._pause = before[::-1] + after[::-1], len(before)

    def _picks(self, results: Sequence[Value], taken: set[Value]) -> list[tuple[int, bool]]:
        """Each result's slot, and whether it must be copied to have memory of its own."""
        picks, taken = [], taken.copy()
        for value in results:
            buffer = self._buffers.get(value)
            picks.append((self.only_plan.slots[value], buffer is None or buffer in taken))
            taken.add(buffer or value)
        return picks

    def start(self, inputs: Arrays) -> tuple[list[Array], Paused]:
        """The first list of results, and what `resume` needs."""
        plan = self.only_plan
        frame = plan.frame_of([*map(self.backend.adopt, inputs), *self._rest])
        plan.kept.lend(arena := self._lender.take(plan.kept.size), frame)
        plan.run_half(frame, self._scratch, is_first=True)
        lease = when_dropped(functools.partial(self._lender.give, arena))
        return _picked(frame, self._early), Paused(frame, lease)

    def resume(self, paused: Paused, awaited: Arrays) -> list[Array]:
        """The second list. It uses `paused` up."""
        frame, first = paused.frame, len(self.graph.inputs)
        frame[first : first + len(awaited)] = map(self.backend.adopt, awaited)
        self.only_plan.run_half(frame, self._scratch, is_first=False)
        return _picked(frame, self._late)


class Paused:
    """The buffers of one replay. Their arena is lent again when this is dropped."""

    __slots__ = ("_lease", "frame")

    def __init__(self, frame: list[Array], lease: object) -> None:
        self.frame, self._lease = frame, lease


def _picked(frame: list[Array], picks: Sequence[tuple[int, bool]]) -> list[Array]:
    return [frame[slot].copy() if is_shared else frame[slot] for slot, is_shared in picks]
