"""The variable that holds the top interpreter. It lies below Tensor, which has to ask for it."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

# `interpreter.current` is this variable with its type.
top_interpreter: ContextVar[Any] = ContextVar("msops_interpreter", default=None)


def is_tracing() -> bool:
    """Whether calls are being recorded in a graph rather than run."""
    top = top_interpreter.get()
    return top is not None and bool(top.builds_graph)
