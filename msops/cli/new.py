"""Write a plugin package that holds a working operator to edit."""

from __future__ import annotations

import argparse
import keyword
import os
import re
import sys
import tempfile
from pathlib import Path
from string import Template

from msops import nn, ops
from msops.common.registry import newcomers
from msops.common.validator import Validator
from msops.infer.registry import shape_rules

_TEMPLATE = Path(__file__).with_name("template")
_ELEMENTWISE = Path(__file__).with_name("template_elementwise")
_IN_BOTH = ("pyproject.toml.template", "package/__init__.py.template")
_RESERVED = {*sys.stdlib_module_names, "msops", "numpy", "ml_dtypes", "tests", "ms", "np", "ops"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the new folder, such as my_op")
    parser.add_argument(
        "--elementwise",
        action="store_true",
        help="write one short record, from which the kernels and the gradient follow",
    )


def run(options: argparse.Namespace) -> int:
    folder, check = Path(options.name), Validator("msops new")
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]*[A-Za-z0-9])?", folder.name):
        check.fail("NAME", "letters, digits and underscores, a letter first", repr(folder.name))
    package = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", "_", folder.name).replace("-", "_").lower()
    operator = "".join(word[:1].upper() + word[1:] for word in re.split(r"[-_]", folder.name))
    if package in _RESERVED or keyword.iskeyword(package) or keyword.iskeyword(operator):
        check.fail("NAME", "neither a keyword nor a module that Python needs", repr(folder.name))
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"'{folder}' already exists. Nothing was written.")
    taken = {*shape_rules.entries, *ops.__all__, *nn.__all__, "Sample", "Iterator", "Any"}
    if operator in taken - newcomers:  # Those give way to a plugin.
        print(f"The name {operator} is taken, so the operator is called My{operator}.")
        operator = f"My{operator}"
    _write(folder, _sources(options.elementwise), {"package": package, "Operator": operator})
    print(f"Wrote the operator {operator} in {folder}. Edit it, then run: msops check {folder}")
    return 0


def _sources(is_elementwise: bool) -> dict[str, Path]:
    """Each file's template, by its path in the plugin."""
    root = _ELEMENTWISE if is_elementwise else _TEMPLATE
    own = {source.relative_to(root).as_posix(): source for source in root.rglob("*.template")}
    return {name: _TEMPLATE / name for name in _IN_BOTH} | own


def _write(folder: Path, sources: dict[str, Path], names: dict[str, str]) -> None:
    """Writes beside the folder and renames, so that it appears whole or not at all."""
    folder.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".msops-", dir=folder.absolute().parent) as scratch:
        draft = Path(scratch, "plugin")
        for relative, source in sources.items():
            file = draft / relative.removesuffix(".template").replace("package", names["package"])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(Template(source.read_text("utf-8")).substitute(names), "utf-8")
        draft.rename(folder)
