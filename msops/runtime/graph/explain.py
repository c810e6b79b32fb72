"""`explain`: what a function compiles to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msops.common.spec import UNKNOWN, Array, OpSpec, TensorSpec
from msops.common.tensor import Placeholder, Tensor
from msops.common.validator import Validator
from msops.infer.elementwise.chain import chain_of
from msops.kernels.registry import choose_kernel
from msops.runtime.graph.frames import Stage
from msops.runtime.graph.ir import Node, Value
from msops.runtime.graph.jit import Compiled
from msops.runtime.graph.plan import Plan
from msops.runtime.graph.program import Program
from msops.runtime.graph.timing import Timing, time_plans
from msops.runtime.prepared import spec_of


@dataclass(frozen=True)
class Step:
    """One launch: a view has none. `workspace_size` is None if it is planned only at run time."""

    op: OpSpec
    outputs: tuple[TensorSpec, ...]
    backend: str
    kernel: str
    workspace_size: int | None
    source: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """A compiled graph. Print it, `time` it, or read its `steps`, `arena_size` and `source`."""

    steps: tuple[Step, ...]
    arena_size: int
    _text: str
    _time: Callable[[int], Timing] = field(compare=False)

    def time(self, repeats: int = 9) -> Timing:
        """Runs the graph on `cpu`, and gives each step's median time and share of the machine's
        limit. No Parameter is written. Inputs that are only shapes get numbers of their own."""
        return self._time(repeats)

    @property
    def source(self) -> str:
        """The C++ or CUDA that the steps compile, each text once."""
        return "\n".join(dict.fromkeys(step.source for step in self.steps if step.source))

    def __repr__(self) -> str:
        return self._text


def explain(fn: Callable[..., Any], *inputs: Any, **kwargs: Any) -> Explanation:
    """Compiles `fn` for these inputs, without running it, and describes the result.

    Args:
        fn: A function, a Cell, a Primitive, or what `jit` returned.
        inputs: Its arguments. A Tensor made from only a shape and a dtype will do.

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor(shape=[1, 3, 8, 8], dtype=ms.float32)
        >>> step, = ms.explain(lambda x: ms.ops.max_pool2d(x, 2), x).steps
        >>> print(step.op.name, *step.outputs)
        MaxPool float32[1, 3, 4, 4]
    """
    if not callable(fn):
        Validator("explain").fail("fn", "callable", type(fn).__name__, TypeError)
    construct = getattr(fn, "construct", None)
    compiled = next((f for f in (fn, construct) if isinstance(f, Compiled)), None) or Compiled(fn)
    program, tensors, device = compiled.compile(inputs, kwargs)
    assert program is not None
    with program.backend.scope(device):
        arrays = _known_arrays(program, tensors)
        return describe(program, list(_plans(program, tensors, arrays)), arrays)


def describe(
    program: Program, plans: Sequence[Plan | None], arrays: Mapping[Value, Array]
) -> Explanation:
    """`plans` has one for each stage, or None for a stage that is planned only at run time."""
    steps = {
        node.outputs: _step(program, node, plan, index)
        for stage, plan in zip(program.stages, plans, strict=True)
        for index, node in enumerate(stage.nodes)
        if node.outputs[0] not in stage.bases
    }
    arena_size = max((plan.arena_size for plan in plans if plan), default=0)
    text = "\n".join(_lines(program, steps, arena_size))
    return Explanation(tuple(steps.values()), arena_size, text, partial(time_plans, plans, arrays))


def _known_arrays(program: Program, inputs: list[Tensor]) -> dict[Value, Array]:
    graph = program.graph
    held = {**dict(zip(graph.inputs, inputs, strict=True)), **graph.parameters}
    arrays = {v: x._data for v, x in held.items() if not isinstance(x._data, Placeholder)}
    return arrays | graph.constants


def _plans(
    program: Program, inputs: list[Tensor], arrays: Mapping[Value, Array]
) -> Iterator[Plan | None]:
    """Plans each stage that needs no launch to be planned."""
    pairs = zip(program.graph.inputs, inputs, strict=True)
    specs = {value: TensorSpec(x.shape, x.dtype) for value, x in pairs}

    def known_spec(stage: Stage, value: Value) -> TensorSpec | None:
        if value in arrays:
            return spec_of(arrays[value], with_value=value in stage.valued)
        spec = specs.get(value, value.spec)
        return None if UNKNOWN in spec.shape or value in stage.valued else spec

    for stage in program.stages:
        known = [spec for value in stage.imports if (spec := known_spec(stage, value))]
        plan = program.plan(stage, known) if len(known) == len(stage.imports) else None
        if plan:
            specs.update(plan.specs)
        yield plan


def _step(program: Program, node: Node, plan: Plan | None, index: int) -> Step:
    outputs = tuple(value.spec for value in node.outputs)
    if plan is None:
        kind, backend = choose_kernel(
            node.op, [v.spec for v in node.inputs], outputs[0].dtype, program.backend.name
        )
        return Step(node.op, outputs, backend, kind.__name__, None, "")
    prepared = plan.kernels[index]
    kernel = prepared.kernel
    name = kernel.variant or type(kernel).__name__
    return Step(node.op, outputs, kernel.backend, name, prepared.workspace_size, kernel.source)


def _lines(program: Program, steps: dict[Any, Step], arena_size: int) -> Iterator[str]:
    graph = program.graph
    yield f"graph on {program.backend.name}"
    yield from (f"  {value}: {value.spec} = input {i}" for i, value in enumerate(graph.inputs))
    yield from (f"  {v}: {v.spec} = parameter {p.name}" for v, p in graph.parameters.items())
    yield from (f"  {value}: {value.spec} = constant" for value in graph.constants)
    for number, stage in enumerate(program.stages):
        if number:
            yield "  -- inference resumes here, with the values computed so far"
        for index, node in enumerate(stage.nodes):
            if graph.awaited and index == stage.pause:
                yield f"  -- waits for {', '.join(f'{v}: {v.spec}' for v in graph.awaited)}"
            results = ", ".join(f"{value}: {value.spec}" for value in node.outputs)
            yield f"  {results} = {node.op.name}({', '.join(map(repr, node.inputs))})"
            shown = {k: v for k, v in node.op.attrs.items() if repr(v) not in ("None", "()")}
            chain = shown.pop("chain", None)
            if shown:
                yield "      " + ", ".join(f"{name}={value!r}" for name, value in shown.items())
            if chain:
                yield f"      chain {chain_of(node.op)}"
            if (step := steps.get(node.outputs)) is None:
                yield "      a view, with no launch"
                continue
            size = step.workspace_size
            workspace = "planned at run time" if size is None else f"workspace {size:,} bytes"
            yield f"      kernel {step.kernel} on {step.backend}, {workspace}"
    yield from (f"  parameter {parameter.name} <- {value}" for parameter, value in graph.updates)
    yield f"  return {graph.output!r}"
    yield from (f"{note}: {count}" for note, count in graph.notes.items() if count)
    yield f"arena: {arena_size:,} bytes for intermediates and workspace"
