"""The interpreters that record a graph and that freeze Parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from msops.common.dim import Dim
from msops.common.dtype import DType
from msops.common.errors import TraceError
from msops.common.interpreter import Transformation, current
from msops.common.interrupts import finish_all
from msops.common.parameter import Parameter
from msops.common.spec import Array, OpSpec, TensorSpec
from msops.common.tensor import Tensor, is_tensor_like, wrap
from msops.common.tree import map_leaves
from msops.common.validator import Validator
from msops.common.watched import Watched
from msops.runtime.dispatch import as_result, call, present
from msops.runtime.graph.ir import Graph, Value
from msops.runtime.graph.reads import Reads
from msops.runtime.mutation import may_overlap
from msops.runtime.prepared import spec_of


def depend_on(thing: object) -> None:
    """Makes the graph being traced, if there is one, valid only while `thing` is unchanged."""
    if (tracer := _tracer()) is not None:
        tracer.reads.add(thing)


def note_creation(thing: object) -> None:
    """Says that `thing` is new, so that a trace in progress may change it freely."""
    if (tracer := _tracer()) is not None:
        tracer.created[id(thing)] = thing


def check_change(thing: object, name: str) -> None:
    """Stops a trace that sets an attribute of an older object: a replay would not set it."""
    if (tracer := _tracer()) is not None and id(thing) not in tracer.created:
        raise TraceError(f"the value to keep in the attribute '{name}' at each call")


def _tracer() -> Tracer | None:
    level = current.get()
    while level is not None and level.parent is not None:
        level = level.parent
    return level if isinstance(level, Tracer) else None


def is_graph_input(leaf: object) -> bool:
    return is_tensor_like(leaf) and not isinstance(leaf, Parameter)


class Tracer(Transformation):
    """Infers each operator and records it. It is always the bottom of the stack."""

    def __init__(self, reads: Reads | None = None) -> None:
        super().__init__()
        self.builds_graph = True
        self.graph = Graph()
        self.reads = reads or Reads()
        self._flags: dict[tuple[int, str], tuple[Watched, str, Any]] = {}  # As they were.
        self.created: dict[int, object] = {}
        self._held: dict[int, Value] = {}  # By Parameter: the value that it holds by now.
        self._assigned: dict[int, Parameter] = {}
        self._captured: dict[int, tuple[Array, Value]] = {}

    def _value(self, tensor: Tensor) -> Value:
        data = tensor._data
        if isinstance(data, Value) and data.graph is self.graph.identity:
            return data
        if id(data) not in self._captured:
            self._captured[id(data)] = data, self.graph.constant(tensor._array().copy())
        return self._captured[id(data)][1]

    def apply(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        node = self.graph.node(op, [self._value(x) for x in inputs])
        self.graph.nodes.append(node)
        return as_result([wrap(value) for value in node.outputs])

    def value_of(self, parameter: Parameter) -> Tensor:
        if id(parameter) not in self._held:
            value = self._held[id(parameter)] = Value(self.graph, spec_of(parameter._data))
            self.graph.parameters[value] = parameter
        return wrap(self._held[id(parameter)])

    def assign(self, parameter: Parameter, value: Tensor) -> None:
        new = self._value(value)
        Validator("Assign").check_shape("value", new.spec.shape, parameter.shape)
        self._held[id(parameter)] = new
        self._assigned[id(parameter)] = parameter

    def note_flag(self, owner: Watched, name: str) -> None:
        if id(owner) not in self.created and name in vars(owner):
            self.reads.add(owner)
            self._flags.setdefault((id(owner), name), (owner, name, vars(owner)[name]))

    def take_back_flags(self) -> list[tuple[Watched, str, Any]]:
        """Undoes `set_train` and the like, and returns the changes for a replay to make."""
        changed = [
            (owner, name, old) for owner, name, old in self._flags.values()
            if getattr(owner, name) is not old
        ]  # fmt: skip
        made = [(owner, name, getattr(owner, name)) for owner, name, _ in changed]
        finish_all(setattr, changed)
        return made

    def captured(self) -> list[Array]:
        """The arrays from outside whose present values are in the graph."""
        return [array for array, _ in self._captured.values()]

    def trace(self, fn: Callable[..., Any], arguments: Any, specs: Sequence[TensorSpec]) -> Graph:
        """Records `fn(*args, **kwargs)`, with a spec in place of each tensor in `arguments`."""
        graph = self.graph
        graph.inputs = [Value(graph, spec) for spec in specs]
        inputs = [wrap(value) for value in graph.inputs]
        pending = iter(inputs)
        args, kwargs = map_leaves(lambda x: next(pending) if is_graph_input(x) else x, arguments)
        graph.output = self.run(lambda: map_leaves(self.result, fn(*args, **kwargs)))
        if any(x._data is not value for x, value in zip(inputs, graph.inputs, strict=True)):
            raise TraceError("the memory of an argument that it writes to")
        graph.updates = [(weight, self._held[key]) for key, weight in self._assigned.items()]
        return graph

    def result(self, leaf: Any) -> Any:
        """What stands for a function's result in the graph's output."""
        if isinstance(leaf, Tensor):
            return self._value(present(leaf))
        if leaf is not None and not isinstance(leaf, Number | np.generic | str | DType | Dim):
            raise TraceError(f"the contents of the {type(leaf).__name__} that it returns")
        return leaf


def frozen_copy(array: Array) -> Array:
    copy = array.copy()
    if isinstance(copy, np.ndarray):
        copy.flags.writeable = False
    return copy


class Freezer(Transformation):
    """Reads each Parameter from a snapshot, which its first read takes."""

    def __init__(self, snapshot: dict[int, tuple[Parameter, Array]]) -> None:
        super().__init__()
        self._snapshot = snapshot

    def apply(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        return call(op, *inputs)

    def value_of(self, parameter: Parameter) -> Tensor:
        if id(parameter) not in self._snapshot:
            self._snapshot.setdefault(id(parameter), (parameter, frozen_copy(parameter._data)))
        return wrap(self._snapshot[id(parameter)][1])

    def _shared_with(self, array: Array) -> Parameter | None:
        held = tuple(self._snapshot.values())
        return next((parameter for parameter, copy in held if may_overlap(array, copy)), None)

    def check_write(self, array: Array) -> None:
        if (parameter := self._shared_with(array)) is not None:
            self.assign(parameter, wrap(array))
        super().check_write(array)

    def export(self, leaf: Any) -> Any:
        """A result that the caller may write to without reaching the snapshot."""
        if not isinstance(leaf, Tensor):
            return leaf
        leaf = present(leaf)
        return leaf if self._shared_with(leaf._data) is None else wrap(leaf._data.copy())

    def assign(self, parameter: Parameter, value: Tensor) -> None:
        raise RuntimeError(
            f"For 'jit', a function with freeze=True cannot update the Parameter "
            f"'{parameter.name}'. Call set_train(False), or leave 'freeze' off."
        )
