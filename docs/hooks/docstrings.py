"""Turns a docstring into Markdown, with its formulas as MathML."""

from __future__ import annotations

import html
import logging
import re
import textwrap

from latex2mathml.converter import convert

from msops.testing.docstring_checks import sections

log = logging.getLogger("mkdocs.hooks.docstrings")

_INDENTED = r"((?:\n+ +\S.*)*)"
_BLOCK = re.compile(rf"^\.\. math::(.*){_INDENTED}|::$({_INDENTED})", re.MULTILINE)
_INLINE = re.compile(r":math:`([^`]+)`|``(.+?)``|`([^`]+)`|([<*_\[])", re.DOTALL)
_COLUMNS = {"Args": "Argument", "Attributes": "Attribute", "Raises": "Error"}
_ENTRY = re.compile(r"([\w.*, ]+?)(?: \((.*?)\))?: (.*)")

# Where a browser would not space the converter's output as TeX does.
_SPACING = {
    r"<mi>(cos|sin|tanh|exp|ln|log)</mi>": r'<mo lspace="0.17em" rspace="0.17em">\1</mo>',
    r'<mo stretchy="false">&#x0007C;': '<mo stretchy="false" lspace="0" rspace="0">|',
    "<mo><mrow><mo>&#x0002B;</mo></mrow></mo><mo>&#x0003D;</mo>": "<mo>+=</mo>",
}


def mathml(latex: str, display: str) -> str:
    markup: str = convert(" ".join(latex.split()), display=display)
    if "\\" in markup:  # An unknown command is passed through as text.
        log.warning("This formula cannot be rendered: %s", latex)
    for pattern, spaced in _SPACING.items():
        markup = re.sub(pattern, spaced, markup)
    return markup


def _inline(text: str) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[1]:
            return mathml(match[1], "inline")
        if match[4]:
            return html.escape(match[4]) if match[4] == "<" else f"\\{match[4]}"
        return f"`{match[2] or match[3]}`"

    return "".join(
        part if re.fullmatch(r"\*\*\w[\w, ]*\*\*", part) else _INLINE.sub(replace, part)
        for part in re.split(r"(\*\*\w[\w, ]*\*\*)", text)
    )


def _code(text: str, language: str) -> str:
    return f"\n\n```{language}\n{textwrap.dedent(text).strip()}\n```\n\n"


def _prose(text: str) -> str:
    text, parts, end = textwrap.dedent(text), [], 0
    for match in _BLOCK.finditer(text):
        parts.append(_inline(text[end : match.start()]))
        end = match.end()
        if match[1] is None:
            parts.append(":" + _code(match[3], "python"))
            continue
        for latex in (match[1] + match[2]).strip().split("\n\n"):
            parts.append(f'\n\n<div class="formula">{mathml(latex, "block")}</div>\n\n')
    return "".join([*parts, _inline(text[end:])]).strip()


def _entries(heading: str, text: str) -> str:
    """A table of `name (type): meaning` entries."""
    lines = re.sub(r"\n +", " ", textwrap.dedent(text)).strip().splitlines()
    entries = [_ENTRY.fullmatch(line) for line in lines if line]
    if not all(entries):
        return _prose(text)
    rows = [
        f"| {_COLUMNS[heading]} | {'When' if heading == 'Raises' else 'Meaning'} |",
        "|---|---|",
    ]
    for name, kind, meaning in (entry.groups() for entry in entries if entry):
        rows.append(f"| `{name}`{f' ({kind})' if kind else ''} | {_inline(meaning)} |")
    return "\n".join(rows)


def to_markdown(docstring: str, heading_format: str = "## {}") -> str:
    parts = []
    for heading, text in sections(docstring).items():
        if heading:
            parts.append(heading_format.format(heading))
        if heading == "Examples":
            parts.append(_code(text, "pycon"))
        else:
            parts.append(_entries(heading, text) if heading in _COLUMNS else _prose(text))
    return "\n\n".join(parts)


def summary(docstring: str) -> str:
    """The first sentence."""
    paragraph = " ".join(sections(docstring)[""].partition("\n\n")[0].split())
    return _inline(re.split(r"(?<=\.) (?=[A-Z`])", paragraph)[0])
