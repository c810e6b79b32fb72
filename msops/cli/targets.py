"""Finds the operators that a command's argument names."""

from __future__ import annotations

import difflib
import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType

from msops.common.errors import is_in_package
from msops.common.registry import load_plugins
from msops.ops.primitive import Primitive
from msops.testing.checker import operators
from msops.testing.sample import StandIn


def import_path(path: Path) -> ModuleType:
    """Imports a package's folder or a .py file, ahead of any installed copy."""
    path = path.resolve()
    sys.path.insert(0, str(path.parent))
    # A cached file is trusted if its size and second match, which a quick edit can arrange.
    sys.dont_write_bytecode = True
    return import_named(path.stem)


def import_named(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not is_in_package(f.filename) and "importlib" not in f.filename]
        lines = [*traceback.format_list(own), *traceback.format_exception_only(error)]
        raise RuntimeError(f"'{name}' cannot be imported.\n{''.join(lines).rstrip()}") from error


def _packages(path: Path) -> list[Path]:
    if path.is_file() or (path / "__init__.py").exists():
        return [path]
    marks = sorted([*path.glob("*/__init__.py"), *path.glob("src/*/__init__.py")])
    return [mark.parent for mark in marks if mark.parent.name not in ("tests", "test")]


def _defined_in(packages: list[str]) -> list[type[Primitive]]:
    return [k for k in operators().values() if k.__module__.partition(".")[0] in packages]


def find_operators(target: str | None) -> list[type[Primitive]]:
    """Those in a folder or file, those of an installed plugin, one by name, or else all."""
    if target is not None and Path(target).exists():
        before = operators()
        found = _defined_in([import_path(path).__name__ for path in _packages(Path(target))])
        found += [k for n, k in operators().items() if n not in before and issubclass(k, StandIn)]
        if found:
            return found
        if target not in operators():
            raise ValueError(
                f"'{target}' holds no Python package that defines an operator. "
                "'msops new NAME' writes one."
            )
    plugins = load_plugins()
    if target is None:
        return list(operators().values())
    for plugin in plugins:
        if plugin.name == target and plugin.error:
            raise RuntimeError(f"The plugin '{target}' failed to load: {plugin.error}")
        if plugin.name == target and (found := _defined_in([plugin.package])):
            return found
    known, spelling = operators(), target.replace("_", "").lower()
    spellings = {name.lower(): kind for name, kind in known.items()}
    if kind := known.get(target) or spellings.get(spelling):
        return [kind]
    near = [spellings[name].__name__ for name in difflib.get_close_matches(spelling, spellings)]
    raise ValueError(
        f"'{target}' is not a folder, a file, an installed plugin or an operator."
        + (f" Did you mean {' or '.join(near)}?" if near else "")
    )
