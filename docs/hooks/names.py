"""Generates the list of every name that msops offers, from the package itself."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Iterable, Iterator
from types import ModuleType

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import msops
from msops.testing.sample import primitives

_MODULES = ("", ".ops", ".nn", ".mint", ".numpy", ".common.dtype", ".common.initializer")
_CLASSES = {
    "Tensor": msops.Tensor,
    "Parameter": msops.Parameter,
    "nn.Cell": msops.nn.Cell,
    "ops.Primitive": msops.ops.Primitive,
}
_INTRODUCTION = """# Supported names

This list is generated from the package. A name of MindSpore's that is not here raises an error that
says so. [Porting from MindSpore](mindspore.md) has the differences in behaviour.
"""


def _listed(title: str, names: Iterable[str], linked: Iterable[str] = ()) -> Iterator[str]:
    pages = set(linked)
    entries = [
        f"[`{name}`](ops/{name}.md)" if name in pages else f"`{name}`"
        for name in sorted(names, key=str.lower)
    ]
    if entries:
        yield f"\n**{title}:** {' '.join(entries)}"


def _module(module: ModuleType, path: str) -> Iterator[str]:
    """Its names by kind, then the modules among them that are not listed by themselves."""
    values = {name: getattr(module, name) for name in module.__all__}
    classes = {name for name, value in values.items() if inspect.isclass(value)}
    functions = {name for name, value in values.items() if callable(value)} - classes
    modules = {name for name, value in values.items() if inspect.ismodule(value)}
    operators = primitives()
    yield f"\n## {path}"
    yield from _listed("Classes", classes, (n for n in classes if operators.get(n) is values[n]))
    yield from _listed("Functions", functions)
    yield from _listed("Others", values.keys() - classes - functions)
    for name in sorted(modules):
        inner = values[name]
        if inner.__name__.removeprefix("msops") not in _MODULES and hasattr(inner, "__all__"):
            yield from _module(inner, f"{path}.{name}")


def _page() -> Iterator[str]:
    yield _INTRODUCTION
    for suffix in _MODULES:
        module = importlib.import_module(f"msops{suffix}")
        yield from _module(module, module.__name__)
    for path, kind in _CLASSES.items():
        inherited = set(dir(msops.Tensor)) if kind is msops.Parameter else set()
        public = {name for name in dir(kind) if not name.startswith("_")} - inherited
        members = {name: getattr(kind, name) for name in public}
        yield f"\n## {path}"
        yield from _listed("Methods", (n for n in public if callable(members[n])))
        yield from _listed("Properties", (n for n in public if isinstance(members[n], property)))


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, "names.md", content="\n".join(_page())))
    return files
