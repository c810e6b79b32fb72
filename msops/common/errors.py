"""The errors and warnings that msops adds to Python's own."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Hashable

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class MsopsWarning(UserWarning):
    """msops took a slower path than the one expected, or skipped a broken plugin."""


class BackendError(RuntimeError):
    """A back end cannot run on this machine."""


class CompileError(RuntimeError):
    """A kernel's compiler failed. The message holds its output."""


class ShapeError(ValueError, RuntimeError):
    """Shapes do not fit together. MindSpore raises either type for that, by operator."""


class UnsupportedError(NotImplementedError, ValueError):
    """MindSpore has this name or option and msops does not."""

    def __init__(self, what: str) -> None:
        super().__init__(what)

    def __str__(self) -> str:
        return (
            f"msops does not support {self.args[0]}. "
            "docs/mindspore.md in the msops repository lists what is supported."
        )


class TraceError(RuntimeError):
    """Python asked for a value or a size that is unknown while a graph is being traced."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.location = user_frame()[1]

    def __str__(self) -> str:
        return f"{self.location} needs {self.args[0]}, which is unknown while a graph is traced"


def is_in_package(file: str) -> bool:
    return file.startswith(_PACKAGE_FOLDER)


def user_frame() -> tuple[int, str]:
    """The nearest frame outside msops: its stack level, seen from the caller, and `file:line`."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and is_in_package(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    return level, f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str) -> None:
    """Warns at the user's line."""
    warnings.warn(message, MsopsWarning, stacklevel=user_frame()[0])


_warned: dict[Hashable, int] = {}


def warn_once(key: Hashable, message: str) -> None:
    """Warns the first time that `key` is seen in this process."""
    me = threading.get_ident()
    if key not in _warned and _warned.setdefault(key, me) == me:
        warn(message)
