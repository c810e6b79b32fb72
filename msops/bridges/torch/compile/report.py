"""`explain`: what the back end made of a model, and what it left to PyTorch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from textwrap import indent
from typing import Any, NamedTuple

import torch

from msops.bridges.torch.compile.piece import Piece
from msops.common.validator import Validator
from msops.runtime.graph.explain import Explanation


class Left(NamedTuple):
    """A node of Dynamo's graph that PyTorch runs."""

    operator: str
    reason: str


@dataclass(frozen=True)
class GraphReport:
    """One run of one of Dynamo's graphs. `taken` counts the nodes that are in `plans`."""

    taken: int
    left: Sequence[Left]
    plans: list[Explanation] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Report:
    """Print it for a summary, or print each of its `plans` for every launch."""

    graphs: list[GraphReport]

    @property
    def left(self) -> list[Left]:
        return [left for graph in self.graphs for left in graph.left]

    @property
    def plans(self) -> list[Explanation]:
        return [plan for graph in self.graphs for plan in graph.plans]

    @property
    def share(self) -> float:
        """The share of the nodes that msops took."""
        taken = sum(graph.taken for graph in self.graphs)
        return taken / (taken + len(self.left)) if self.left else 1.0

    def _lines(self) -> Iterator[str]:
        for number, graph in enumerate(self.graphs, 1):
            total = graph.taken + len(graph.left)
            yield f"graph {number}: msops took {graph.taken} of {total} nodes"
            for plan in graph.plans:
                names = Counter(step.op.name for step in plan.steps).most_common()
                launches = ", ".join(f"{count} {name}" for name, count in names)
                yield indent(f"an msops graph of {len(plan.steps)} launches: {launches}", "  ")
            for (name, reason), count in Counter(graph.left).items():
                yield f"  left to PyTorch: {count} x {name}: {reason}"

    def __repr__(self) -> str:
        return "\n".join(self._lines())


_collecting: ContextVar[Report | None] = ContextVar("msops_torch_report", default=None)


def note_graph(graph: GraphReport) -> None:
    if (report := _collecting.get()) is not None:
        report.graphs.append(replace(graph, plans=[]))


def note_piece(piece: Piece, operands: Sequence[torch.Tensor]) -> None:
    if (report := _collecting.get()) is not None:
        report.graphs[-1].plans.append(piece.explanation(operands))


def explain(compiled: Callable[..., Any], *args: Any, **kwargs: Any) -> Report:
    """Calls a compiled model once, and reports what msops ran and what it left to PyTorch.

    Args:
        compiled: What `torch.compile(model, backend="msops")` returned.
        args, kwargs: Its arguments. With gradients enabled, each plan has its backward pass too.
    """
    report = Report([])
    token = _collecting.set(report)
    try:
        compiled(*args, **kwargs)
    finally:
        _collecting.reset(token)
    if not report.graphs:
        allowed = 'a result of torch.compile(..., backend="msops") in which Dynamo finds a graph'
        Validator("explain").fail("compiled", allowed, type(compiled).__name__)
    return report
