"""Joins the pieces and the nodes left to PyTorch into the function that runs at each call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from msops.bridges.torch.compile.calls import Fake, as_constant, tensors_in
from msops.bridges.torch.compile.partition import memory_of, partition
from msops.bridges.torch.compile.piece import Piece, Port
from msops.bridges.torch.compile.recording import Recording, Step
from msops.bridges.torch.compile.report import note_piece
from msops.common.tensor import Tensor, wrap
from msops.runtime.graph.arena import Arenas


def _needed_from_outside(steps: Sequence[Step]) -> list[Fake]:
    made: set[Fake] = set()
    needed: dict[Fake, None] = {}
    for step in steps:
        made.update(x for x, _ in step.draws)
        for call in step.calls:
            needed.update(
                (x, None) for x in tensors_in((call.arguments, call.writes)) if x not in made
            )
            made.update(call.results)
    return list(needed)


class Assembly:
    """`weights` holds the frozen value of each input that has one, and `arenas` one for each piece.

    Attributes:
        module: Takes the arguments of Dynamo's graph, and gives its results.
    """

    def __init__(
        self,
        original: fx.GraphModule,
        recording: Recording,
        weights: Mapping[Fake, torch.Tensor],
        arenas: Mapping[int, Arenas],
    ) -> None:
        self._recording, self._weights, self._graph = recording, weights, fx.Graph()
        self._holders: dict[Fake, fx.Node] = {}  # The node that gives each tensor at run time.
        self._objects: dict[fx.Node, fx.Node] = {}  # The same for what is no tensor or constant.
        runs = partition(recording)
        self._written = {memory_of(x) for step in recording.steps for x in step.writes}
        if not self._written.isdisjoint(map(memory_of, weights)):
            raise RuntimeError(
                "For 'torch.compile', a model with the option 'freeze' cannot update its "
                "parameters or buffers. Call eval() on it, or leave 'freeze' off."
            )
        for node in original.graph.nodes:
            if node.op in ("placeholder", "get_attr"):
                self._copy(node)
        last_reads = {x: i for i, run in enumerate(runs) for step in run for x in step.reads}
        last_reads.update(dict.fromkeys(recording.outputs, len(runs)))
        for number, run in enumerate(runs):
            if run[0].reason:
                for step in run:
                    self._copy(step.node)
                continue
            results = dict.fromkeys(x for step in run for x in step.results)
            kept = [x for x in results if last_reads.get(x, 0) > number and x not in self._holders]
            self._add_piece(run, kept, arenas[number])
        self._copy(next(reversed(original.graph.nodes)))
        self.module = fx.GraphModule(original, self._graph)

    def _copy(self, node: fx.Node) -> None:
        def held(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            if (weight := self._weights.get(value)) is None:
                return self._holders[value]

            def frozen_weight() -> torch.Tensor:
                return weight

            return self._graph.call_function(frozen_weight)

        def argument(source: fx.Node) -> Any:
            value = self._recording.values[source]
            return self._objects.get(source) or fx.node.map_aggregate(value, held)

        copy = self._graph.node_copy(node, argument)
        copy.type = None
        if node.op != "output" and not self._hold(self._recording.values[node], copy):
            self._objects[node] = copy

    def _hold(self, value: Any, holder: fx.Node) -> bool:
        """Notes where the tensors in a value are, and returns whether it has any."""
        if isinstance(value, torch.Tensor):
            self._holders[value] = holder
            return True
        items = enumerate(value) if isinstance(value, tuple | list) else ()
        return any([self._hold(item, self._item(holder, i)) for i, item in items])  # noqa: C419

    def _item(self, holder: fx.Node, index: int) -> fx.Node:
        return self._graph.call_function(operator.getitem, (holder, index))

    def _add_piece(self, steps: Sequence[Step], kept: Sequence[Fake], arenas: Arenas) -> None:
        needed = _needed_from_outside(steps)
        constants = {x: self._weights[x] for x in needed if x in self._weights}
        taken = [x for x in needed if x not in constants]
        changed = {x for step in steps for call in step.calls for x in call.writes}
        written = [x for x in taken if x in changed]
        draws = dict(draw for step in steps for draw in step.draws)
        inputs, outputs = [*taken, *draws], [*written, *kept]
        calls = [call for step in steps for call in step.calls]

        def function(operands: Sequence[Tensor]) -> list[Tensor]:
            values = {x: as_constant(weight) for x, weight in constants.items()}
            values.update(zip(inputs, operands, strict=True))
            for call in calls:
                call.replay(values)
            return [wrap(values[x]._data) for x in outputs]

        entries, exits = (list(map(Port.of, each)) for each in (inputs, outputs))
        piece = Piece(function, entries, exits, arenas, is_frozen=bool(self._weights))
        fleeting = [i for i, x in enumerate(taken) if memory_of(x) in self._written]
        targets = [i for i, x in enumerate(taken) if x in changed]
        run = _runner(piece, list(draws.values()), fleeting, targets)
        node = self._graph.call_function(run, ([self._holders[x] for x in taken],))
        self._holders.update((x, self._item(node, i)) for i, x in enumerate(kept, len(written)))


def _runner(
    piece: Piece,
    draws: Sequence[Callable[[], torch.Tensor]],
    fleeting: Sequence[int],
    written: Sequence[int],
) -> Callable[..., Any]:
    """`fleeting` are the operands that the graph changes, and `written` those that this does."""

    def msops_piece(given: list[torch.Tensor]) -> Sequence[torch.Tensor]:
        operands = [*given, *[draw() for draw in draws]]
        if torch.is_grad_enabled():  # The backward pass needs them as they were.
            for index in fleeting:
                operands[index] = operands[index].clone()
        note_piece(piece, operands)
        results = piece(operands)
        for index, result in zip(written, results, strict=False):
            given[index].copy_(result)
        return results

    return msops_piece
