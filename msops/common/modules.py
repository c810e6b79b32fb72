"""Imports the modules of a package, so that their decorators run."""

from __future__ import annotations

import importlib
import pkgutil


def import_all(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
