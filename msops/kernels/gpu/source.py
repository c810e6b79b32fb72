"""A .cu file as one text, with its headers inlined, so that a cache key covers them all."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msops.common.errors import CompileError
from msops.kernels.build.structs import describing_text

INCLUDE_FOLDER = Path(__file__).with_name("include")

_INCLUDE = re.compile(r'[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]')
_ONCE = re.compile(r"[ \t]*#[ \t]*pragma[ \t]+once\b")

_LAYOUTS = """
namespace msops_layout {{
template <class... P> struct Each {{ unsigned end = 1; }};
template <class P, class... Rest>
struct Each<P, Rest...> {{ Layout<P> first; Each<Rest...> rest; }};
template <class Kernel> struct Layouts;
template <class... P> struct MSOPS_ABI_EXPORT Layouts<void (*)(P...)> : Each<P...> {{}};
}}
extern "C" {{
__device__ MSOPS_ABI_EXPORT msops_layout::Layouts<decltype(&{0})> msops_layouts{{}};
}}
"""


class Source(NamedTuple):
    """`text` has #line directives, so that compilers still name the author's file and line."""

    text: str
    own_text: str
    stamps: dict[str, tuple[int, int] | None]


_sources: dict[tuple[Path, tuple[Path, ...]], Source] = {}


def read_source(path: Path, folders: Sequence[Path] = ()) -> Source:
    """The file as it is now. Headers that are not beside it or in `folders` are left to NVRTC."""
    key = (path, tuple(folders))
    source = _sources.get(key)
    if source is None or any(_stamp(file) != stamp for file, stamp in source.stamps.items()):
        source = _sources[key] = _inline(path, (*folders, INCLUDE_FOLDER))
    return source


class Setup(NamedTuple):
    """What a file is compiled with: the text of its macros, and the named structs it may take."""

    macros: str = ""
    structs: tuple[type, ...] = ()


PLAIN = Setup()


def macro_text(defines: Mapping[str, object]) -> str:
    return "".join(
        f"#define {name} {int(value) if isinstance(value, bool) else value}\n"
        for name, value in sorted(defines.items())
    )


def program_text(path: Path, expression: str, setup: Setup, folders: Sequence[Path] = ()) -> str:
    """The file with its macros, and the variables from which `Signature` is read."""
    text = setup.macros + read_source(path, folders).text + _signature_text(expression)
    if setup.structs:
        text += describing_text(setup.structs) + _LAYOUTS.format(expression)
    return text


def _signature_text(expression: str) -> str:
    return (
        f"{read_source(INCLUDE_FOLDER / 'signature.cuh').text}\n"
        f'#line 1 "the instantiation {expression}"\n'
        'extern "C" { __device__ MSOPS_ABI_EXPORT '
        f"msops_abi::Signature<decltype(&{expression})> msops_signature{{}}; }}\n"
    )


def _inline(path: Path, folders: Sequence[Path]) -> Source:
    lines: list[str] = []
    stamps: dict[str, tuple[int, int] | None] = {}

    def visit(file: Path) -> str:
        stamps[str(file)] = _stamp(str(file))
        try:
            text = file.read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise CompileError(f"msops cannot read {file}: {error.strerror}.") from None
        name = json.dumps(str(file), ensure_ascii=False)
        lines.append(f"#line 1 {name}")
        for number, line in enumerate(text.split("\n"), 1):
            match = _INCLUDE.match(line)
            places = [folder / match[1] for folder in (file.parent, *folders)] if match else []
            if header := next((place.resolve() for place in places if place.is_file()), None):
                if str(header) not in stamps:
                    visit(header)
                lines.append(f"#line {number + 1} {name}")
            else:
                lines.append("" if _ONCE.match(line) else line)
        return text

    own_text = visit(path.resolve())
    return Source("\n".join(lines) + "\n", own_text, stamps)


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
