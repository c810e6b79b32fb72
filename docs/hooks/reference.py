"""Generates the operators' pages, the support table and the API pages from the package itself."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import docstrings
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import msops
import msops.bridges.aclnn
import msops.kernels
import msops.simulator
import msops.testing
from msops.common.dtype import ALL_DTYPES, FLOATS, INTEGERS, DType
from msops.grad.registry import batching_rules, bprops
from msops.infer.elementwise.record import records
from msops.infer.registry import shape_rules
from msops.kernels.kernel_mod import ArrayKernel, ViewKernel
from msops.kernels.registry import find_kernel, supported_dtypes
from msops.testing.case import Case
from msops.testing.sample import is_built_in, primitives, samples_of

OPERATORS = {name: kind for name, kind in primitives().items() if is_built_in(kind)}
MODULES = (
    msops,
    msops.ops,
    msops.nn,
    msops.kernels,
    msops.testing,
    msops.simulator,
    msops.bridges.aclnn,
)
BACKENDS = ("reference", "cpu", "cuda")

_COMPLEX = frozenset({msops.complex64, msops.complex128})
_GROUPS = {"all": ALL_DTYPES, "floats": FLOATS, "integers": INTEGERS, "complex": _COMPLEX}
# By the file or folder in `ops/`, where its name would not do.
_FAMILIES = {
    "creation": "Shapes and creation", "layout": "Shapes and creation", "linear": "Linear algebra",
    "gather": "Pad and Gather", "pad": "Pad and Gather", "unique": "Pad and Gather",
    "structure": "State and control", "window": "Windows",
}  # fmt: skip
_SUPPORT_HEADER = "| `reference` | `cpu` | `cuda` | Gradient | `vmap` |"
_SUPPORT = """# Supported operators

This table is generated from the registries. It gives the dtypes for which each back end has its
own kernel: the inputs' for an elementwise operator, and the output's for any other. Where it has
none the `reference` kernel runs, on the GPU's own arrays if the cell says "CuPy" and otherwise on
the host. "Floats" are float16, bfloat16, float32 and float64. `cuda-sim` runs the `cuda` kernels.
Under `vmap`, an operator has a batching rule or is called in a loop.
"""


def _dtypes(dtypes: frozenset[DType]) -> str:
    names = []
    for name, group in _GROUPS.items():
        if group <= dtypes:
            names.append(name)
            dtypes -= group
    return ", ".join([*names, *sorted(dtype.name for dtype in dtypes)]) or "none"


def _own_dtypes(name: str, backend: str) -> frozenset[DType]:
    """Those of the inputs for an elementwise operator, and of the output for any other."""
    if (record := records.entries.get(name)) is None:
        return supported_dtypes(name, backend)
    return record.dtypes if backend == "reference" else record.dtypes - _COMPLEX


def _support(operator: str) -> str | None:
    """The cells of an operator's row. None if it is made of other operators."""
    bound = [Case.of(s).bound[0].name for s in samples_of(operator) if s.raises is None]
    name = operator if operator in shape_rules.entries else next(iter(bound), None)
    if name is None:
        return None
    cells = [_dtypes(_own_dtypes(name, backend)) for backend in BACKENDS]
    kernel = find_kernel(name, "reference", msops.float32)
    if kernel and issubclass(kernel, ViewKernel):
        cells = ["a view" if cell == "none" else cell for cell in cells]
    elif kernel and issubclass(kernel, ArrayKernel) and cells[-1] == "none":
        cells[-1] = "none (CuPy)"
    cells += ["yes" if bprops.find(name) else "no", "rule" if batching_rules.find(name) else "loop"]
    return f"| {' | '.join(cells)} |"


def _family(value: Any) -> str:
    module = str(value.__module__).split(".")[2]
    return _FAMILIES.get(module, module.capitalize())


def _support_page() -> Iterator[str]:
    yield _SUPPORT
    rows = {name: _support(name) for name in OPERATORS}
    yield f"| Operator {_SUPPORT_HEADER}\n|{'---|' * 6}"
    yield from (f"| [{name}](ops/{name}.md) {row}" for name, row in rows.items() if row)
    if others := [f"[{name}](ops/{name}.md)" for name, row in rows.items() if not row]:
        yield f"\nThese have no kernel of their own: {', '.join(others)}."


def _signature(name: str, value: Any) -> str:
    """Without annotations, and wrapped to fit the page."""
    try:
        signature = inspect.signature(value)
    except ValueError:  # An exception class.
        return ""
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    plain = str(inspect.Signature([p for p in parameters if p.name != "self"]))
    first, *rest = plain.split(", ")
    lines = [name + first]
    for part in rest:
        if len(lines[-1]) + len(part) > 80:
            lines[-1] += ","
            lines.append(f"    {part}")
        else:
            lines[-1] += f", {part}"
    return "```python\n{}\n```\n".format("\n".join(lines))


def _operator_page(name: str) -> Iterator[str]:
    yield f"# {name}\n"
    yield _signature(f"msops.ops.{name}", OPERATORS[name])
    yield docstrings.to_markdown(OPERATORS[name].__doc__ or "")
    if row := _support(name):
        yield f"\n## Kernels and rules\n\n{_SUPPORT_HEADER}\n|{'---|' * 5}\n{row}"


def _index_page() -> Iterator[str]:
    yield "# Operators by family"
    for family in sorted({_family(kind) for kind in OPERATORS.values()}):
        yield f"\n## {family}\n\n| Operator | Purpose |\n|---|---|"
        for name, kind in OPERATORS.items():
            if _family(kind) == family:
                yield f"| [{name}]({name}.md) | {docstrings.summary(kind.__doc__ or '')} |"


def _members(name: str, kind: type) -> Iterator[str]:
    undescribed = []
    for member, value in vars(kind).items():
        value = getattr(value, "__func__", value)
        is_method = inspect.isfunction(value)
        if member[0] == "_" or not (is_method or isinstance(value, property)):
            continue
        if not value.__doc__:
            undescribed.append(f"`{member}{'()' * is_method}`")
            continue
        yield f"\n#### {name}.{member}\n"
        yield _signature(member, value) if is_method else ""
        yield docstrings.to_markdown(value.__doc__, "**{}**")
    if undescribed:
        yield f"\n`{name}` also has {', '.join(undescribed)}."


def _api_page(module: ModuleType) -> Iterator[str]:
    yield f"# {module.__name__}\n\n{docstrings.to_markdown(module.__doc__ or '')}"
    if module is msops.ops:
        yield "\nEach Primitive has [a page of its own](../ops/index.md)."
    constants = []
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        if not callable(value) or isinstance(value, DType):
            constants += [] if inspect.ismodule(value) else [f"`{name}`"]
        elif OPERATORS.get(name) is not value:
            yield f"\n## {name}\n"
            yield _signature(f"{module.__name__}.{name}", value)
            yield docstrings.to_markdown(value.__doc__ or "", "**{}**")
            yield from _members(name, value) if isinstance(value, type) else ()
    if constants:
        yield f"\n## Constants\n\n{', '.join(constants)}"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {"support.md": _support_page(), "ops/index.md": _index_page()}
    pages |= {f"ops/{name}.md": _operator_page(name) for name in OPERATORS}
    pages |= {f"api/{module.__name__}.md": _api_page(module) for module in MODULES}
    for path, lines in pages.items():
        files.append(File.generated(config, path, content="\n".join(lines)))
    return files
