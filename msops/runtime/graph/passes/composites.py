"""Puts a composite's definition in its place, so that the parts fuse with their neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, wrap
from msops.infer.registry import composites
from msops.kernels.kernel_mod import DefinedKernel
from msops.runtime.dispatch import as_outputs, as_result
from msops.runtime.graph.ir import Node, Value
from msops.runtime.graph.passes.rewriter import Rewriter
from msops.runtime.graph.trace import Tracer


class _Inliner(Tracer):
    def __init__(self, rewriter: Rewriter) -> None:
        super().__init__()
        self.graph, self._rewriter = rewriter.graph, rewriter

    def apply(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        outputs = self._rewriter.emit(op, *map(self._value, inputs))
        return as_result([wrap(value) for value in outputs])

    def inline(self, node: Node) -> list[Value]:
        definition = composites.entries[node.op.name]
        result = self.run(lambda: definition(node.op, *map(wrap, node.inputs)))
        return [self._value(y) for y in as_outputs(result)]


def inline_composite(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    if node.op.name not in composites.entries:
        return None
    if not issubclass(node.kernel(rewriter.backend.name)[0], DefinedKernel):
        return None  # It has a native kernel.
    rewriter.note("composites expanded")
    return _Inliner(rewriter).inline(node)
