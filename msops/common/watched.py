"""Objects that announce their changes, so that a graph need not look at them on every replay."""

from __future__ import annotations

from typing import Any, ClassVar

from msops.common.stack import top_interpreter


class _Changes:
    """`latest` is another object after each change to any Watched."""

    latest = object()


changes = _Changes()


class Watched:
    """The base of Cell and Parameter."""

    __slots__ = ()

    # The flags that a compiled function may set: its graph sets them again at each replay.
    _replayed: ClassVar[tuple[str, ...]] = ()
    # The attributes that hold a dict which changes only when an attribute does.
    _registries: ClassVar[tuple[str, ...]] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._replayed:
            if (top := top_interpreter.get()) is not None:
                top.note_flag(self, name)
            if name in vars(self) and vars(self)[name] is value:  # Loops call `set_train` often.
                return
        try:
            super().__setattr__(name, value)
        finally:
            changes.latest = object()

    def __delattr__(self, name: str) -> None:
        try:
            super().__delattr__(name)
        finally:
            changes.latest = object()
