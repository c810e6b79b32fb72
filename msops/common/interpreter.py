"""The stack of interpreters that `grad`, `jit` and `vmap` put between a call and its kernel.

The stack lives in a context variable, so transformations nest and threads stay apart.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from msops.common.parameter import Parameter
from msops.common.spec import Array, OpSpec
from msops.common.stack import is_tracing as is_tracing
from msops.common.stack import top_interpreter
from msops.common.tensor import Abstract as Abstract
from msops.common.tensor import Tensor
from msops.common.traits import traits_of
from msops.common.views import Views
from msops.common.watched import Watched

T = TypeVar("T")


class Interpreter(ABC):
    """One level of the stack. Its methods run with the level below it as the current one."""

    def __init__(self) -> None:
        self.parent = current.get()
        self.builds_graph: bool = self.parent is not None and self.parent.builds_graph
        self.views: Views = Views() if self.parent is None else self.parent.views

    def run(self, function: Callable[[], T]) -> T:
        """Calls `function` with this interpreter on top of the stack."""
        # Not `with`: Ctrl-C can land inside __enter__ or __exit__, and leave this one on top.
        try:
            try:
                current.set(self)
                return function()
            finally:
                current.set(self.parent)
        finally:
            current.set(self.parent)  # In case it landed in the clause above.

    def note_flag(self, owner: Watched, name: str) -> None:
        """Hears that a flag such as `training` is about to be set."""
        if self.parent is not None:
            self.parent.note_flag(owner, name)

    def check_write(self, array: Array) -> None:
        """Raises if this interpreter, or one below it, needs the array's memory unchanged."""
        if self.parent is not None:
            self.parent.check_write(array)

    @abstractmethod
    def process(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        """Applies an operator to tensors, none of them a Parameter."""

    @abstractmethod
    def read(self, parameter: Parameter) -> Tensor:
        """The Parameter's present value."""

    @abstractmethod
    def assign(self, parameter: Parameter, value: Tensor) -> None:
        """Gives the Parameter a new value of the same shape and dtype."""


class Transformation(Interpreter):
    """An interpreter whose tensors share no memory. It notes which would, for writes to check."""

    def process(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        result = self.apply(op, inputs)
        if traits_of(op.name).view:
            self.views.link(result, inputs[0])
        return result

    def read(self, parameter: Parameter) -> Tensor:
        value = self.value_of(parameter)
        self.views.link(value, parameter)
        return value

    @abstractmethod
    def apply(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        """Does the work of `process`."""

    @abstractmethod
    def value_of(self, parameter: Parameter) -> Tensor:
        """Does the work of `read`."""


current: ContextVar[Interpreter | None] = top_interpreter
