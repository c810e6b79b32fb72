"""Takes a large batch through several layers a few samples at a time, so that what one layer writes
is still in the cache when the next reads it. Only the geometry decides, never the machine."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msops.common.spec import UNKNOWN, OpSpec, TensorSpec
from msops.common.traits import sliced_inputs
from msops.runtime.graph.ir import Node, Value

_CACHED_BYTES = 6 << 20  # What one layer may read and write of one slice.
_LOOKAHEAD = 8  # Nodes: about one block of a network, whose inner layers may be small.
_SHAPES = ("shape", "input_shape")


@dataclass(frozen=True)
class Sliced:
    """Some neighbouring nodes, which run on each of `count` equal slices of axis 0 in turn."""

    steps: range
    count: int
    inputs: Sequence[Sequence[bool]]  # For each node, the inputs that are sliced.


def slice_of(spec: TensorSpec, count: int) -> TensorSpec:
    return spec._replace(shape=(spec.shape[0] // count, *spec.shape[1:]))


def op_on_slice(op: OpSpec, output: TensorSpec) -> OpSpec:
    return op.derive(**{name: output.shape for name in _SHAPES if op.attrs.get(name)})


class _Candidate(NamedTuple):
    inputs: Sequence[bool]
    rows: int  # What the number of slices must divide.
    size: int  # In bytes, of all that is sliced.
    whole: Sequence[Value]


def _candidate(node: Node, is_view: bool) -> _Candidate | None:
    specs = [value.spec for value in node.inputs]
    if any(UNKNOWN in value.spec.shape for value in node.inputs + node.outputs) or node.op.dims():
        return None
    flags = [True] if is_view else sliced_inputs(node.op, specs, node.outputs[0].spec)
    if not flags or not any(flags):
        return None
    sliced = [x for x, flag in zip(specs, flags, strict=True) if flag]
    sliced += [value.spec for value in node.outputs]
    if not all(spec.ndim and spec.size for spec in sliced):
        return None
    whole = [value for value, flag in zip(node.inputs, flags, strict=True) if not flag]
    size = 0 if is_view else sum(spec.nbytes for spec in sliced)
    return _Candidate(flags, math.gcd(*(spec.shape[0] for spec in sliced)), size, whole)


def _first_run(
    nodes: Sequence[Node], candidates: Sequence[_Candidate | None], start: int
) -> Sliced | None:
    """The run from a node that outgrows the cache to the last near one that fills a fair share."""
    near = list(filter(None, itertools.takewhile(bool, candidates[start : start + _LOOKAHEAD])))
    rows, size = math.gcd(*(each.rows for each in near)), max(each.size for each in near)
    count = next((n for n in range(-(-size // _CACHED_BYTES), rows) if rows % n == 0), rows)
    made: set[Value] = set()
    flags, last = [], start
    for index in range(start, len(nodes)):
        each = candidates[index]
        if each is None or each.rows % count or index > last + _LOOKAHEAD:
            break
        weights = sum(value.spec.nbytes for value in each.whole)  # Each slice reads them again.
        if weights > _CACHED_BYTES // 2 or not made.isdisjoint(each.whole):
            break
        made.update(nodes[index].outputs)
        flags.append(each.inputs)
        if each.size > _CACHED_BYTES * max(count / 4, 1):
            last = index
    return Sliced(range(start, last + 1), count, flags) if count > 1 and last > start else None


def sliced_runs(nodes: Sequence[Node], views: Container[Value]) -> Iterator[Sliced]:
    candidates = [_candidate(node, node.outputs[0] in views) for node in nodes]
    start = 0
    while start < len(nodes):
        each = candidates[start]
        run = _first_run(nodes, candidates, start) if each and each.size > _CACHED_BYTES else None
        if run:
            yield run
        start = run.steps.stop if run else start + 1
