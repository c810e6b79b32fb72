"""Traces a function of operators once, then runs its kernels on a host framework's buffers.

Unlike a compiled graph, a replay keeps no arena and can write its result where the host wants it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from msops.common import registry
from msops.common.cache import BoundedCache
from msops.common.dim import Dim
from msops.common.parameter import Parameter
from msops.common.spec import UNKNOWN, Array, Arrays, Specs
from msops.common.tensor import Tensor, wrap
from msops.common.validator import Validator
from msops.infer.registry import value_dependent_inputs
from msops.kernels.backend import Backend, select_backend
from msops.kernels.kernel_mod import KernelMod, ViewKernel
from msops.kernels.registry import choose_kernel
from msops.runtime.dispatch import as_outputs, call
from msops.runtime.executor import Executor
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.graph.passes.driver import remove_dead_code
from msops.runtime.graph.trace import Tracer
from msops.runtime.prepared import Prepared, spec_of

Function = Callable[..., Any]  # From tensors to a sequence of them.


def check_operator(primitive: Any) -> str:
    """The name of what is to be wrapped, once it is known to be an operator."""
    if isinstance(primitive, type) or not callable(primitive):
        allowed = "an instance of a Primitive, or a function that calls some"
        Validator("wrap").fail("primitive", allowed, repr(primitive), TypeError)
    return str(getattr(primitive, "name", None) or getattr(primitive, "__name__", "operator"))


def refuse_parameter(parameter: Parameter) -> NoReturn:
    raise TypeError(
        f"A bridged operator cannot use the msops Parameter '{parameter.name}', which the host "
        "would never train. Pass one of the host's tensors as an argument."
    )


def trace(function: Function, specs: Specs) -> Graph:
    stand_ins = [Tensor(shape=spec.shape, dtype=spec.dtype) for spec in specs]
    graph = Tracer().trace(function, (stand_ins, {}), specs)
    for parameter in graph.parameters.values():
        refuse_parameter(parameter)
    # So a gradient repeats the forward pass only if its bprop reads the result.
    remove_dead_code(graph, report=False)
    return graph


def _kernel(node: Node) -> type[KernelMod]:
    return choose_kernel(
        node.op, [v.spec for v in node.inputs], node.outputs[0].spec.dtype, "reference"
    )[0]


def is_sized_by_values(node: Node) -> bool:
    """Whether the shapes of the node's inputs may not be enough to tell those of its outputs."""
    is_data_dependent = _kernel(node).output_bounds is not KernelMod.output_bounds
    return is_data_dependent or bool(value_dependent_inputs(node.op.name))


class Replay:
    """A function's launches for one set of shapes and dtypes, on one back end."""

    def __init__(self, function: Function, specs: Specs, backend: Backend) -> None:
        graph = self._graph = trace(function, specs)
        self._steps = [(node, _prepare(node, backend)) for node in graph.nodes]
        fresh = {
            y for n in graph.nodes if not issubclass(_kernel(n), ViewKernel) for y in n.outputs
        }
        # Any other result would be the memory of an operand, a constant or another result.
        self._results = [
            (y, y in fresh and y not in graph.output[:index])
            for index, y in enumerate(graph.output)
        ]

    def run(self, operands: Arrays, out: Array | None = None) -> list[Array]:
        """The results, each dense and its own. A lone one may be written straight into `out`."""
        graph = self._graph
        values = dict(zip(graph.inputs, operands, strict=True))
        values.update(graph.constants)
        for node, prepared in self._steps:
            inputs = [values[x] for x in node.inputs]
            if prepared is None:
                outputs = _call(node, inputs, values)
            elif out is not None and node.outputs == tuple(graph.output):
                Executor(node.op, [wrap(x) for x in inputs], out).run()
                return [out]
            else:
                outputs = prepared.run(inputs)
            values.update(zip(node.outputs, outputs, strict=True))
        return [values[y] if is_own else values[y].copy() for y, is_own in self._results]


def _prepare(node: Node, backend: Backend) -> Prepared | None:
    """The node's kernel, unless the data or the device has a say in it."""
    is_static = not any(UNKNOWN in x.spec.shape for x in (*node.inputs, *node.outputs))
    if backend.on_device or not is_static or node.op.dims() or is_sized_by_values(node):
        return None
    return Prepared(node.op, [x.spec for x in node.inputs], backend, may_view=True)


def _call(node: Node, inputs: Arrays, values: dict[Value, Array]) -> Arrays:
    def size(dim: Dim) -> Any:
        return dim.evaluate(lambda value: values[value].shape)

    op = node.op.with_dims(size) if node.op.dims() else node.op
    return [y._array() for y in as_outputs(call(op, *map(wrap, inputs)))]


_replays: BoundedCache[tuple[Any, ...], Replay] = BoundedCache(512)
registry.on_override.append(_replays.clear)


def replay(function: Function, operands: Arrays, out: Array | None = None) -> list[Array]:
    """`function`'s results. It is traced only when its operands' shapes and dtypes are new."""
    backend = select_backend(operands)
    key: tuple[Any, ...] = (function, backend)
    for x in operands:
        key += (x.shape, x.dtype)
    found = _replays.get(key)
    if found is None:
        found = _replays.put(key, Replay(function, [spec_of(x) for x in operands], backend))
    return found.run(operands, out)
