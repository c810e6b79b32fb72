"""Finding and importing modules."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from pathlib import Path


def import_all(package: str) -> None:
    """Imports the modules of a package and of those inside it, so that their decorators run."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


def folder_of(kind: type) -> Path:
    """The folder of the module that defines a class."""
    try:
        return Path(inspect.getfile(kind)).absolute().parent
    except (TypeError, OSError):  # Defined at a prompt or in a notebook.
        return Path.cwd()
