"""Reads a C++ or CUDA file with the headers that it reaches, so that a cache key covers them."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msops.common.errors import CompileError

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_ONCE = re.compile(r"[ \t]*#[ \t]*pragma[ \t]+once\b")


class Source:
    """A file as it is now. Headers that are not beside it or in `folders` are left to the compiler.

    Attributes:
        contents: The bytes of the file, then of each header.
    """

    def __init__(self, path: Path, folders: Sequence[Path]) -> None:
        self.contents: dict[Path, bytes] = {}
        self._path = path.resolve()
        self._headers: dict[tuple[Path, str], Path] = {}
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._read(self._path, folders)

    def _read(self, file: Path, folders: Sequence[Path]) -> None:
        self._stamps[str(file)] = _stamp(str(file))
        try:
            self.contents[file] = file.read_bytes()
        except OSError as error:
            raise CompileError(f"msops cannot read {file}: {error.strerror}.") from None
        for name in _INCLUDE.findall(self._decoded(file)):
            places = (folder / name for folder in (file.parent, *folders))
            if header := next((place.resolve() for place in places if place.is_file()), None):
                self._headers[file, name] = header
                if header not in self.contents:
                    self._read(header, folders)

    def _decoded(self, file: Path) -> str:
        return self.contents[file].decode("utf-8-sig", errors="replace").replace("\r\n", "\n")

    def edited(self) -> bool:
        return any(_stamp(file) != stamp for file, stamp in self._stamps.items())

    @functools.cached_property
    def own_text(self) -> str:
        return self._decoded(self._path)

    @functools.cached_property
    def text(self) -> str:
        """With each header inlined once, and #line directives that name the author's files."""
        lines: list[str] = []
        seen = set()

        def inline(file: Path) -> None:
            seen.add(file)
            name = json.dumps(str(file), ensure_ascii=False)
            lines.append(f"#line 1 {name}")
            for number, line in enumerate(self._decoded(file).split("\n"), 1):
                match = _INCLUDE.match(line)
                if match and (header := self._headers.get((file, match[1]))):
                    if header not in seen:
                        inline(header)
                    lines.append(f"#line {number + 1} {name}")
                else:
                    lines.append("" if _ONCE.match(line) else line)

        inline(self._path)
        return "\n".join(lines) + "\n"


def _macro_values(defines: Mapping[str, object]) -> list[tuple[str, object]]:
    """In a fixed order, and with 0 or 1 for a bool."""
    return [
        (name, int(value) if isinstance(value, bool) else value)
        for name, value in sorted(defines.items())
    ]


def macro_flags(defines: Mapping[str, object]) -> list[str]:
    return [f"-D{name}={value}" for name, value in _macro_values(defines)]


def macro_text(defines: Mapping[str, object]) -> str:
    return "".join(f"#define {name} {value}\n" for name, value in _macro_values(defines))


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
