"""The stack of interpreters that `grad`, `jit` and `vmap` put between a call and its kernel.

The stack lives in a context variable, so transformations nest and threads stay apart.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from msops.common.parameter import Parameter
from msops.common.spec import OpSpec
from msops.common.stack import is_tracing as is_tracing
from msops.common.stack import top_interpreter
from msops.common.tensor import Abstract as Abstract
from msops.common.tensor import Tensor
from msops.common.views import VIEW_OPERATORS, Views


class Interpreter(ABC):
    """One level of the stack. Its methods run with the level below it as the current one."""

    def __init__(self) -> None:
        self.parent = current.get()
        self.builds_graph: bool = self.parent is not None and self.parent.builds_graph
        self.views: Views = Views() if self.parent is None else self.parent.views

    def __enter__(self) -> None:
        self._token = current.set(self)

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)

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
        if op.name in VIEW_OPERATORS:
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
