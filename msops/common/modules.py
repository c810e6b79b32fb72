"""Finding and importing modules."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from msops.common.errors import UnsupportedError


def import_all(package: str) -> None:
    """Imports the modules of a package and of those inside it, so that their decorators run."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


def public_names(package: str, *modules: str) -> list[str]:
    """The `__all__` of a package's imported modules, even those that a function hides in it."""
    return [name for module in modules for name in sys.modules[f"{package}.{module}"].__all__]


def offer(module: str, table: Mapping[str, Any]) -> list[str]:
    """Gives a module the names in a table, and returns them. Any other says that msops lacks it."""

    def lacks(name: str) -> NoReturn:
        raise AttributeError(UnsupportedError(f"'{module}.{name}'"))

    for name, value in table.items():
        if getattr(value, "__name__", "") == "<lambda>":  # For error messages, and for pickle.
            value.__name__ = value.__qualname__ = name
    vars(sys.modules[module]).update(table, __getattr__=lacks)
    return sorted(table)


def gather(package: str) -> list[str]:
    """Makes a package `offer` the public names of its modules."""
    found: dict[str, Any] = {}
    for entry in pkgutil.iter_modules(sys.modules[package].__path__, f"{package}."):
        if not entry.ispkg:
            module = importlib.import_module(entry.name)
            for name in getattr(module, "__all__", ()):
                if found.setdefault(name, getattr(module, name)) is not getattr(module, name):
                    raise ImportError(f"Two modules of {package} define {name!r}.")
    return offer(package, found)


def import_on_first_use(package: str, *modules: str) -> None:
    """Makes these modules attributes of a package that already has a `__getattr__`."""
    scope = vars(sys.modules[package])
    others = scope["__getattr__"]
    scope["__getattr__"] = lambda name: (
        importlib.import_module(f"{package}.{name}") if name in modules else others(name)
    )


def folder_of(kind: type) -> Path:
    """The folder of the module that defines a class."""
    try:
        return Path(inspect.getfile(kind)).absolute().parent
    except (TypeError, OSError):  # Defined at a prompt or in a notebook.
        return Path.cwd()
