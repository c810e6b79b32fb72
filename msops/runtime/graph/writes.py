"""Gives Parameters their new values at the end of a replay on a GPU, without waiting for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msops.common.deferred import raise_deferred
from msops.common.parameter import Parameter
from msops.common.spec import Array
from msops.common.streams import HostWord
from msops.runtime.dispatch import resident
from msops.runtime.graph.ir import Graph
from msops.runtime.mutation import overwrite_all, writable


def take_draws(graph: Graph) -> list[tuple[HostWord, int]]:
    """Removes the updates that only count random draws, since the host can make those itself."""
    producers = {node.outputs[0]: node for node in graph.nodes}
    draws = []
    for word, value in graph.updates:
        count = 0
        while isinstance(word, HostWord) and (node := producers.get(value)):
            if node.op.name != "Add" or node.inputs[1] not in graph.constants:
                break
            value, count = node.inputs[0], count + int(graph.constants[node.inputs[1]])
        if isinstance(word, HostWord) and graph.parameters.get(value) is word:
            draws.append((word, count))
    counted = {id(word) for word, _ in draws}
    graph.updates = [update for update in graph.updates if id(update[0]) not in counted]
    return draws


def write_on_device(updates: Sequence[tuple[Parameter, Array]], backend: Any) -> None:
    arrays: list[Array] = []
    for parameter, array in updates:
        target = resident(parameter, backend)
        if isinstance(parameter, HostWord) or not target.flags.c_contiguous:
            raise_deferred()
            return overwrite_all(updates)
        arrays += writable(parameter, "Assign"), array
    backend.write_all(arrays)
