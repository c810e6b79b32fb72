"""What a composite's definition supplies below the gradient: inference and a kernel."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from msops.common.cache import BoundedCache
from msops.common.dim import Dim
from msops.common.dtype import DType
from msops.common.registry import on_override
from msops.common.spec import UNKNOWN, Array, Arrays, OpSpec, Shape, Specs, TensorSpec
from msops.common.tensor import Tensor, wrap
from msops.common.validator import Validator
from msops.infer.registry import composites
from msops.kernels.backend import get_backend
from msops.kernels.kernel_mod import DefinedKernel
from msops.runtime.dispatch import as_outputs
from msops.runtime.graph.ir import Graph, Value
from msops.runtime.graph.program import Program
from msops.runtime.graph.trace import Tracer
from msops.runtime.mutation import copy_into, may_overlap

# An attribute may hold another graph's unknown sizes, which must not pass for these graphs'.
_numbers = itertools.count(-1, -1)
_inferred: BoundedCache[tuple[Any, ...], tuple[TensorSpec, ...]] = BoundedCache(256)
on_override.append(_inferred.clear)


def outputs_of(op: OpSpec, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Calls the definition."""
    outputs = tuple(as_outputs(composites.entries[op.name](op, *inputs)))
    if not outputs or not all(isinstance(y, Tensor) for y in outputs):
        given = ", ".join(type(y).__name__ for y in outputs) or "nothing"
        allowed = "a Tensor made by operators, or a tuple of them"
        Validator(op.label).fail("definition's result", allowed, given, TypeError)
    return outputs


def _trace(op: OpSpec, inputs: Specs) -> Graph:
    """The definition's graph. A Dim in the inputs' shapes stays the size that it is."""
    tracer, check = Tracer(), Validator(op.label)
    graph = tracer.graph
    graph.numbers = _numbers
    for spec in inputs:
        sizes = tuple(UNKNOWN if isinstance(n, Dim) else n for n in spec.shape)
        graph.inputs.append(value := Value(graph, TensorSpec(sizes, spec.dtype)))
        pairs = zip(spec.shape, value.shape, strict=True)
        value.shape = tuple(given if isinstance(given, Dim) else own for given, own in pairs)
    outputs = tracer.run(lambda: outputs_of(op, [wrap(value) for value in graph.inputs]))
    graph.output = tuple(map(tracer._value, outputs))
    for parameter in graph.parameters.values():
        given = f"one that reads the Parameter '{parameter.name}'"
        check.fail("definition", "a function of its inputs alone", given, TypeError)
    for node in graph.nodes:
        if node.outputs[0] in node.outputs[0].roots:
            given = f"one that calls {node.op.label}"
            check.fail("definition", "one whose shapes follow from its inputs' shapes", given)
    return graph


def _infer(op: OpSpec, inputs: Specs) -> tuple[TensorSpec, ...]:
    key = (op, *inputs)
    return _inferred.get(key) or _inferred.put(
        key, tuple(y.spec for y in _trace(op, inputs).output)
    )


def infer_type(op: OpSpec, *inputs: TensorSpec) -> tuple[DType, ...]:
    return tuple(spec.dtype for spec in _infer(op, inputs))


def infer_shape(op: OpSpec, *inputs: TensorSpec) -> tuple[Shape, ...]:
    return tuple(spec.shape for spec in _infer(op, inputs))


def kept_axes(op: OpSpec, *inputs: TensorSpec) -> list[Any]:
    given = {id(size) for spec in inputs for size in spec.shape}
    return [size if id(size) in given else None for size in _trace(op, inputs).output[0].shape]


class CompositeKernel(DefinedKernel):
    """Runs the definition as a graph, so its parts are fused even in pynative mode."""

    variant = "definition"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.program = Program(_trace(self.op, inputs), get_backend(self.backend), freeze=False)

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        for output, result in zip(outputs, self.program.run(inputs, outputs), strict=True):
            if not may_overlap(output, result._data):
                copy_into(output, result._data)
