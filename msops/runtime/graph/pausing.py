"""A graph that pauses for more inputs, as a training step waits for the gradient of its loss.

Both halves are optimised and planned as one. So what the second reads of the first keeps its
layout, stays in the arena, and makes room there as soon as it has been read.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from msops.common.interrupts import when_dropped
from msops.common.spec import Array, Arrays
from msops.kernels.backend import Backend
from msops.runtime.graph.arena import Arenas
from msops.runtime.graph.frames import Stage
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.graph.program import Program
from msops.runtime.prepared import spec_of


class PausingProgram(Program):
    """Runs a graph of known shapes on the host. Its output is two lists of values.

    Attributes:
        read_late: The positions of the inputs that are still read after the pause.
    """

    def __init__(self, graph: Graph, backend: Backend, *, freeze: bool, arenas: Arenas) -> None:
        super().__init__(graph, backend, freeze=freeze)
        self._lender = arenas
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
        self.only_plan = self.plan(stage, specs)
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
        arena, adopt = self._lender.take(self.only_plan.arena_size), self.backend.adopt
        frame = self.only_plan.start([*map(adopt, inputs), *self._rest], arena)
        lease = when_dropped(functools.partial(self._lender.give, arena))
        return _picked(frame, self._early), Paused(frame, lease)

    def resume(self, paused: Paused, awaited: Arrays) -> list[Array]:
        """The second list. It uses `paused` up."""
        frame, first = paused.frame, len(self.graph.inputs)
        frame[first : first + len(awaited)] = map(self.backend.adopt, awaited)
        self.only_plan.resume(frame)
        return _picked(frame, self._late)


class Paused:
    """The buffers of one replay. Their arena is lent again when this is dropped."""

    __slots__ = ("_lease", "frame")

    def __init__(self, frame: list[Array], lease: object) -> None:
        self.frame, self._lease = frame, lease


def _picked(frame: list[Array], picks: Sequence[tuple[int, bool]]) -> list[Array]:
    return [frame[slot].copy() if is_shared else frame[slot] for slot, is_shared in picks]
