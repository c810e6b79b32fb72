"""Cuts a recording into as few pieces for msops as the nodes left to PyTorch allow.

In a piece every tensor is a value with no memory of its own to share. So where a program could
tell that two tensors share memory, their views and writes stay with PyTorch.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msops.bridges.torch.compile.calls import Fake, tensors_in
from msops.bridges.torch.compile.recording import Recording, Step

_GENERATOR = object()  # Each draw writes it, as if it were a tensor's memory.


def memory_of(x: Fake) -> Any:
    return x.untyped_storage()


def memory_order(x: Fake) -> tuple[int, ...]:
    """The axes from the slowest to the fastest. One of size 1 stays where it is."""
    long = [axis for axis in range(x.ndim) if x.shape[axis] > 1]
    moved = iter(sorted(long, key=lambda axis: -x.stride()[axis]))
    return tuple(next(moved) if axis in long else axis for axis in range(x.ndim))


def is_dense(x: Fake) -> bool:
    """Whether it fills its memory, in any order of axes."""
    order = [axis for axis in memory_order(x) if x.shape[axis] > 1]
    steps = (math.prod(x.shape[a] for a in order[i + 1 :]) for i in range(len(order)))
    has_no_gaps = all(x.stride(axis) == step for axis, step in zip(order, steps, strict=True))
    return has_no_gaps and memory_of(x).nbytes() == x.numel() * x.element_size()


def _events(recording: Recording) -> Iterator[tuple[Iterable[Fake], Iterable[Fake]]]:
    """In order, the tensors that are used or made, each time with those that are then written."""
    yield recording.inputs, ()
    for step in recording.steps:
        if step.reason:
            yield step.reads + step.results, step.writes
            continue
        for call in step.calls:
            yield (*tensors_in(call.arguments), *call.results), call.writes
    yield recording.inputs + recording.outputs, ()


def _written_through_aliases(recording: Recording) -> Iterator[Any]:
    """The memory of each write that another tensor will show."""
    live: dict[Any, set[Fake]] = defaultdict(set)  # By memory, the tensors that are up to date.
    outdated: set[Fake] = set()
    for used, written in _events(recording):
        for x in used:
            if x in outdated:
                yield memory_of(x)
            live[memory_of(x)].add(x)
        for x in written:
            outdated |= live[memory_of(x)] - {x}
            live[memory_of(x)] = {x}


def _viewed(step: Step) -> set[Any]:
    """The memory of its operands that it makes another tensor of."""
    made = (x for x in step.results if x not in set(step.reads))
    return set(map(memory_of, made)).intersection(map(memory_of, step.reads))


def _leave_shared_memory(recording: Recording) -> None:
    shared = set(_written_through_aliases(recording))
    outputs, owners = set(recording.outputs), dict[Any, Fake]()
    for x in (*recording.inputs, *outputs):
        if owners.setdefault(memory_of(x), x) is not x and x in outputs:
            shared.add(memory_of(x))
    seen_by_pytorch = outputs.union(*(step.reads for step in recording.steps if step.reason))
    shared.update(memory_of(x) for x in seen_by_pytorch - set(recording.inputs) if not is_dense(x))
    shared.update(*(_viewed(step) for step in recording.steps if step.reason))
    for step in recording.steps:
        if not step.reason and not shared.isdisjoint(
            {*_viewed(step), *map(memory_of, step.writes)}
        ):
            step.reason = "PyTorch needs it to share memory with another tensor"


def _dependencies(steps: Sequence[Step]) -> dict[Step, set[Step]]:
    earlier: dict[Step, set[Step]] = {}
    makers: dict[Fake, Step] = {}
    writers: dict[Any, Step] = {}
    readers: dict[Any, list[Step]] = defaultdict(list)
    barrier, since_barrier = list[Step](), list[Step]()
    for step in steps:
        written = {*map(memory_of, step.writes), *[_GENERATOR] * bool(step.draws)}
        touched = written.union(map(memory_of, step.reads))
        earlier[step] = {
            *barrier,
            *(since_barrier if step.is_barrier else ()),
            *(makers[x] for x in step.reads if x in makers),
            *(writers[memory] for memory in touched if memory in writers),
            *(reader for memory in written for reader in readers.pop(memory, ())),
        }
        for x in set(step.results).difference(step.reads):
            makers[x] = step
        for memory in touched - written:
            readers[memory].append(step)
        writers.update(dict.fromkeys(written, step))
        since_barrier.append(step)
        if step.is_barrier:
            barrier, since_barrier = [step], []
    return earlier


def partition(recording: Recording) -> list[list[Step]]:
    """Runs of steps, in an order that keeps the results. All in a run have a reason, or none."""
    _leave_shared_memory(recording)
    steps, earlier = recording.steps, _dependencies(recording.steps)
    turns: dict[Step, int] = {}  # PyTorch has the even ones.
    for step in steps:
        soonest = max((turns[each] for each in earlier[step]), default=0)
        turns[step] = soonest + (soonest % 2 == bool(step.reason))
    # Each of msops's then waits for the first that needs it, so that fewer tensors leave a piece.
    deadlines: dict[Step, int] = {}
    for step in reversed(steps):
        if not step.reason and step in deadlines:
            turns[step] = deadlines[step] - 1 + deadlines[step] % 2
        for each in earlier[step]:
            deadlines[each] = min(deadlines.get(each, turns[step]), turns[step])
    in_turn = sorted(steps, key=turns.__getitem__)
    return [list(run) for _, run in itertools.groupby(in_turn, lambda step: bool(step.reason))]
