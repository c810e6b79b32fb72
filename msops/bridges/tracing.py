"""Traces a function of operators once for each set of shapes, and runs it on a host's buffers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from msops.common import registry
from msops.common.cache import BoundedCache
from msops.common.parameter import Parameter
from msops.common.spec import Array, Arrays, Specs
from msops.common.tensor import Tensor
from msops.common.validator import Validator
from msops.kernels.backend import select_backend
from msops.runtime.graph.ir import Graph
from msops.runtime.graph.passes.dead_code import remove_dead_code
from msops.runtime.graph.program import Program
from msops.runtime.graph.trace import Tracer
from msops.runtime.prepared import spec_of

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
    remove_dead_code(graph)
    return graph


_programs: BoundedCache[tuple[Any, ...], Program] = BoundedCache(512)
registry.on_override.append(_programs.clear)


def run_traced(function: Function, operands: Arrays, out: Arrays = ()) -> list[Array]:
    """`function`'s results, each dense and its own. Those that can be are written into `out`."""
    backend = select_backend(operands)
    device = backend.device_of(operands)
    key: tuple[Any, ...] = (function, backend, device)
    for x in operands:
        key += (x.shape, x.dtype)
    with backend.scope(device):
        program = _programs.get(key)
        if program is None:
            graph = trace(function, [spec_of(x) for x in operands])
            program = _programs.put(key, Program(graph, backend, freeze=False))
        return [y._data for y in program.run(operands, () if backend.on_device else out)]
