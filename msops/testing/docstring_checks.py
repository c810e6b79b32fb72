"""Checks of the Primitive's docstring."""

from __future__ import annotations

import doctest
import inspect
import re

from msops.ops.primitive import Primitive
from msops.testing.report import Failure, Skip
from msops.testing.sample import StandIn, examples_of
from msops.testing.subject import Subject

SECTIONS = ("Args", "Inputs", "Outputs", "Raises", "Supported Platforms", "Examples")


def sections(docstring: str) -> dict[str, str]:
    """The text under each heading, in order. The opening text is under ""."""
    parts = re.split(r"^([A-Z][A-Za-z ]+):$", inspect.cleandoc(docstring), flags=re.MULTILINE)
    return dict(zip(["", *parts[1::2]], parts[::2], strict=True))


def check_docstring(subject: Subject) -> None:
    """It has a purpose, a formula and every section in order, and describes each argument."""
    if issubclass(subject.kind, StandIn):
        raise Skip("it has no Primitive")
    if escape := re.search(r"[\a\b\f\r\v][a-z]+|(?<![\n\t])\t[a-z]+", subject.kind.__doc__ or ""):
        raise Failure(f'Python reads {escape[0]!r} as an escape. Start the docstring with r""".')
    found = sections(subject.kind.__doc__ or "")
    has_init = subject.kind.__init__ is not Primitive.__init__
    parameters = inspect.signature(subject.kind).parameters.values() if has_init else ()
    arguments = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    needed = [name for name in SECTIONS if name != "Args" or arguments]
    missing = [f"the section '{name}:'" for name in needed if not found.get(name, "").strip()]
    if not found[""].partition(".. math::")[0].strip():
        missing.insert(0, "an opening sentence that gives its purpose")
    if ".. math::" not in found[""]:
        missing.append("a formula under '.. math::'")
    if "Args" in found:
        undescribed = [name for name in arguments if not re.search(rf"\b{name}\b", found["Args"])]
        missing += [f"the argument '{name}' under 'Args:'" for name in undescribed]
    if missing:
        raise Failure(f"The docstring of {subject.kind.__name__} lacks {', '.join(missing)}.")
    if [name for name in found if name in needed] != needed:
        raise Failure(f"The docstring's sections must come in the order {', '.join(needed)}.")


def check_examples(subject: Subject) -> None:
    test = examples_of(subject.kind)
    if not test.examples:
        raise Skip("the docstring has no example")
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    )
    output: list[str] = []
    if runner.run(test, out=output.append).failed:
        raise Failure("An example in the docstring fails.\n" + output[0].lstrip("*\n").rstrip())
