"""Finds the unknown sizes in a graph's attributes, once the shapes of its roots are known."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from msops.common.dim import Dim
from msops.common.spec import UNKNOWN, Array, OpSpec, Shape, TensorSpec
from msops.infer.registry import infer
from msops.runtime.graph.ir import Graph, Value
from msops.runtime.prepared import spec_of


class Sizes:
    """A size names a value as it was traced. If a pass has fused that value away or moved its
    axes, its shape is inferred from the nodes that it came from, which need not run."""

    def __init__(self, graph: Graph, known: Callable[[Value], TensorSpec | None]) -> None:
        self._origins, self._known = graph.origins, known
        self._inferred: dict[Value, TensorSpec] = {}

    @staticmethod
    def among(graph: Graph, arrays: Mapping[Value, Array]) -> Sizes:
        return Sizes(graph, lambda value: spec_of(arrays[value]) if value in arrays else None)

    def of(self, dim: Dim) -> Any:
        return dim.evaluate(self._shape)

    def resolve(self, op: OpSpec) -> OpSpec:
        """The operator with numbers for the unknown sizes in its attributes."""
        return op.with_dims(self.of) if op.dims() else op

    def _found(self, value: Value) -> TensorSpec | None:
        if UNKNOWN not in value.spec.shape:
            return value.spec
        return self._inferred.get(value) or self._known(value)

    def _shape(self, wanted: Value) -> Shape:
        pending = [wanted]  # Not by recursion: a network is deeper than Python's stack.
        while pending:
            if self._found(pending[-1]):
                pending.pop()
                continue
            op, inputs, outputs = self._origins[pending[-1]]
            sources = (source for dim in op.dims() for source in dim.sources())
            if missing := [value for value in (*inputs, *sources) if not self._found(value)]:
                pending += missing
            else:
                specs = [spec for value in inputs if (spec := self._found(value))]
                self._inferred.update(zip(outputs, infer(self.resolve(op), specs), strict=True))
        spec = self._found(wanted)
        assert spec is not None
        return spec.shape
