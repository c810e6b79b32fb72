"""Works out what each warp did together, from the paths of threads that ran one at a time.

Steps are ranked so that a branch comes before its arms, the arms before their join, and a loop's
body before what follows it. Of a warp's lanes, those at the lowest rank go next. So lanes that have
parted join again as early as they can, which is what NVIDIA's compiler arranges.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

WARP_SIZE = 32

Indices: TypeAlias = NDArray[np.int64]
_Graph: TypeAlias = Mapping[int, Sequence[int]]
_START = -1


class Lockstep(NamedTuple):
    """A warp's instructions. Each is one step, made by some of its lanes at once.

    Attributes:
        instruction: For each event, the number of the one that it is part of.
        parts: For each event, whether the lanes of its instruction go different ways after it.
    """

    instruction: Indices
    parts: NDArray[np.bool_]


def lockstep(threads: Indices, steps: Indices) -> Lockstep:
    """Takes the events of thread after thread, each in its own order."""
    is_first = np.diff(threads, prepend=-1) != 0
    previous = np.where(is_first, _START, np.roll(steps, 1))
    ranks, waits = _rank(previous, steps)
    # A lane that is about to repeat a loop first waits, at its end, for those still in its body.
    repeats = np.flatnonzero(waits >= 0)
    is_event = np.insert(np.ones(steps.size, bool), repeats, False)
    ranks = np.insert(ranks, repeats, waits[repeats])
    threads = np.insert(threads, repeats, threads[repeats])

    starts = np.flatnonzero(np.diff(threads, prepend=-1))
    warps: dict[int, list[bytes]] = defaultdict(list)
    for start, path in zip(starts, np.split(ranks, starts[1:]), strict=True):
        warps[threads[start] // WARP_SIZE].append(path.tobytes())
    known: dict[tuple[bytes, ...], Lockstep] = {}  # Most warps repeat another's paths.
    instructions, parts, count = [], [], 0
    for paths in map(tuple, warps.values()):
        warp = known.get(paths) or known.setdefault(paths, _run_warp(paths))
        instructions.append(warp.instruction + count)
        parts.append(warp.parts)
        count += int(warp.instruction.max()) + 1
    return Lockstep(np.concatenate(instructions)[is_event], np.concatenate(parts)[is_event])


def _run_warp(lanes: Sequence[bytes]) -> Lockstep:
    paths = {lane: np.frombuffer(lane, np.int64).tolist() for lane in dict.fromkeys(lanes)}
    numbers: dict[bytes, list[int]] = {lane: [] for lane in paths}
    waiting = defaultdict(list)  # By the rank of their next step.
    for lane, path in paths.items():
        waiting[path[0]].append((path, numbers[lane]))
    parted: list[bool] = []
    while waiting:
        targets = set()
        for path, done in waiting.pop(min(waiting)):
            done.append(len(parted))
            target = path[len(done)] if len(done) < len(path) else None
            targets.add(target)
            if target is not None:
                waiting[target].append((path, done))
        parted.append(len(targets) > 1)
    arrays = {lane: np.array(done, np.int64) for lane, done in numbers.items()}
    instruction = np.concatenate([arrays[lane] for lane in lanes])
    return Lockstep(instruction, np.array(parted)[instruction])


def _rank(previous: Indices, steps: Indices) -> tuple[Indices, Indices]:
    """For each event, its step's rank, and that of a loop's end if it repeats one, or else -1."""
    count = int(steps.max()) + 1
    codes, edge_of = np.unique((previous + 1) * count + steps, return_inverse=True)
    edges = [(code // count - 1, code % count) for code in codes.tolist()]
    successors, predecessors = defaultdict(list), defaultdict(list)
    for source, target in edges:
        successors[source].append(target)
        predecessors[target].append(source)
    position = _positions(successors)
    # Each edge that closes a loop leads, in the graph that is ranked, to that loop's end instead.
    closing = [edge for edge in edges if position[edge[1]] <= position[edge[0]]]
    closing.sort(key=lambda edge: position[edge[0]])
    ends = {edge: count + number for number, edge in enumerate(closing)}
    forward, latches = defaultdict(list), defaultdict(list)
    for edge in edges:
        forward[edge[0]].append(ends.get(edge, edge[1]))
    for (latch, header), end in ends.items():
        latches[header].append(latch)  # Of loops that start at one step, the first is innermost.
        body = _loop_body(header, latches[header], predecessors, position)
        inside = body | {other for edge, other in ends.items() if edge[1] in body and other <= end}
        forward[end] = [after for step in body for after in forward[step] if after not in inside]
    rank = _positions(forward)
    ranks = np.array([rank[target] for _, target in edges])
    waits = np.array([rank[ends[edge]] if edge in ends else -1 for edge in edges])
    return ranks[edge_of], waits[edge_of]


def _loop_body(
    header: int, latches: Sequence[int], predecessors: _Graph, position: Mapping[int, int]
) -> set[int]:
    body, pending = {header}, list(latches)
    while pending:
        if (step := pending.pop()) not in body and position[step] > position[header]:
            body.add(step)
            pending += predecessors[step]
    return body


def _positions(successors: _Graph) -> dict[int, int]:
    """In reverse postorder, where only an edge that closes a loop points backward."""
    finished, seen = [], {_START}
    stack: list[tuple[int, Iterator[int]]] = [(_START, iter(successors[_START]))]
    while stack:
        node, rest = stack[-1]
        if (child := next((each for each in rest if each not in seen), None)) is None:
            finished.append(node)
            stack.pop()
        else:
            seen.add(child)
            stack.append((child, iter(successors.get(child, ()))))
    return {node: position for position, node in enumerate(reversed(finished))}
