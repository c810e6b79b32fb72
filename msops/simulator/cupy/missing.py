"""Stands for what the simulated CuPy lacks. It may be imported and named, but not used."""

from __future__ import annotations

import functools
from typing import Any, NoReturn


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f"msops's simulated CuPy lacks {what}. It has raw kernels, arrays with NumPy's functions, "
        "devices, streams and events: see docs/cupy.md in the msops repository."
    )


class _Missing(type):
    """It is a class so that it may stand in an annotation, or be asked by `isinstance`."""

    def _refuse(cls, *args: object, **kwargs: object) -> Any:
        refuse(cls.__name__)

    __call__ = __bool__ = __index__ = __iter__ = __getitem__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __getattr__(cls, name: str) -> Any:
        return attribute(cls.__name__, name)


@functools.cache
def missing(name: str) -> Any:
    return _Missing(name, (Exception,), {})  # An `except` clause may name it too.


def attribute(owner: str, name: str) -> Any:
    if name.startswith("_"):  # Tools look for such marks on whatever they meet.
        raise AttributeError(f"msops's simulated CuPy lacks {owner}.{name}.")
    return missing(f"{owner}.{name}")


class Partial:
    """A class of `cupy.cuda` that has only some of the real one's attributes."""

    def __getattr__(self, name: str) -> Any:
        return attribute(f"cupy.cuda.{type(self).__name__}", name)
