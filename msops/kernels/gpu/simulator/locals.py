"""Rewrites a kernel's source so that the runtime can check its local variables.

No compiler says where they lie or when they begin, so each array, and each variable that is
declared with no value, is renamed, and its name is given to a place that the runtime keeps:

    float sum, row[4] = {};
    float msops_sim_was_sum, msops_sim_was_row[4] = {}; MSOPS_SIM_LOCAL(sum, false) ...

Lines keep their numbers. A declaration that is not recognised is left as it is.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msops.common.errors import is_in_package
from msops.kernels.gpu.source import read_source

_HEADER = Path(__file__).resolve().with_name("include") / "locals.h"

_FILE_START = re.compile(r'^(?=#line \d+ ")', re.MULTILINE)
_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<!\d)'(?:\\.|[^'\\\n])+'"""
    r"|^[ \t]*\#(?:\\\n|[^\n])*",
    re.DOTALL | re.MULTILINE,
)
_ALIGNMENT = r"(?:alignas|__align__)\s*\((?:[^()]|\([^()]*\))*\)"
_HOLDS_MEMBERS = re.compile(
    rf"\b(?:struct|class|union|enum|namespace|extern)\b(?:{_ALIGNMENT}|[^()]|<[^;]*>(?=[^()]*$))*$"
)
_CONSTEXPR_FUNCTION = re.compile(r"\bconstexpr\b(?!\s*\()")
_TEMPLATE_ARGUMENTS = r"(?:\s*<[^;={}]*>)?"
_TYPE = re.compile(
    r"\s*(?!(?:return|goto|else|do|delete|throw|case|using|struct|class|union|enum)\b)"
    rf"(?:(?:(?:const|volatile|unsigned|signed|long|short|typename)\b|{_ALIGNMENT})\s*)*"
    rf"\w+{_TEMPLATE_ARGUMENTS}(?:::\w+{_TEMPLATE_ARGUMENTS})*(?=[\s*]+[A-Za-z_])"
)
_DECLARATOR = re.compile(
    r"[\s*]*(?:__restrict(?:__)?\s+)?([A-Za-z_]\w*)\s*(\[[^=]*\])?\s*([={].*)?", re.DOTALL
)
_ASKS_FOR_TYPE = r"\b(?:decltype|typeof|__typeof__)\s*\("


@dataclass
class _Scope:
    """The inside of a pair of braces."""

    start: int  # Of its current statement.
    has_locals: bool = False
    is_constexpr: bool = False
    parentheses: int = 0


def track_locals(text: str) -> str:
    """`text` has its headers inlined. Those that are msops's own are not changed."""
    blanked = "".join(
        " " * len(part) if is_in_package(part.partition('"')[2]) else part
        for part in _FILE_START.split(text)
    )
    # A moved variable is a reference, and a macro could declare another from its type.
    arrays_only = bool(re.search(rf"#\s*define(?:\\\n|.)*{_ASKS_FOR_TYPE}", blanked))
    code = _NOT_CODE.sub(lambda match: " " * len(match[0]), blanked)
    typed = set(re.findall(rf"{_ASKS_FOR_TYPE}\s*(\w+)\s*\)", code))
    insertions: list[tuple[int, str]] = []
    for start, end in _statements(code):
        uses = ""
        for match in _declarators(code, start, end):
            name, is_array, has_value = match[1], bool(match[2]), bool(match[3])
            is_wanted = is_array or not (has_value or arrays_only)
            is_used_here = len(re.findall(rf"\b{name}\b", code[start:end])) > 1
            if is_wanted and not is_used_here and name not in typed:
                insertions.append((match.start(1), "msops_sim_was_"))
                uses += f" MSOPS_SIM_LOCAL({name}, {str(has_value).lower()})"
        if uses:
            insertions.append((end + 1, uses))
    for position, addition in reversed(insertions):
        text = text[:position] + addition + text[position:]
    return read_source(_HEADER).text + text if insertions else text


def _statements(code: str) -> Iterator[tuple[int, int]]:
    """Where each statement of a function starts, and where its semicolon is."""
    scopes = [_Scope(0)]
    for match in re.finditer(r"[(){};]", code):
        scope, mark, at = scopes[-1], match[0], match.start()
        if mark in "()":
            scope.parentheses += 1 if mark == "(" else -1
        elif mark == "{":
            head = code[scope.start : at]
            is_constexpr = scope.is_constexpr or bool(_CONSTEXPR_FUNCTION.search(head))
            # A case label may not jump over what tracks a variable.
            is_barred = is_constexpr or re.search(r"\bswitch\b", head)
            scopes.append(
                _Scope(at + 1, not (is_barred or _HOLDS_MEMBERS.search(head)), is_constexpr)
            )
            if not scope.parentheses and not head.rstrip().endswith(("=", "]")):
                scope.start = -1  # The closing brace ends the statement.
        elif mark == "}" and len(scopes) > 1:
            scopes.pop()
            if scopes[-1].start < 0:
                scopes[-1].start = at + 1
        elif mark == ";" and not scope.parentheses:
            if scope.has_locals:
                yield scope.start, at
            scope.start = at + 1


def _declarators(code: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """The name, array bounds and initial value of each variable, if this is a declaration."""
    if not (kind := _TYPE.match(code, start, end)):
        return
    start, depth = kind.end(), 0
    for at in range(start, end + 1):
        depth += (code[at] in "([{") - (code[at] in ")]}")
        if at == end or (code[at] == "," and not depth):
            if not (match := _DECLARATOR.fullmatch(code, start, at)):
                return
            yield match
            if "<" in (match[3] or ""):  # The next comma may be among template arguments.
                return
            start = at + 1
