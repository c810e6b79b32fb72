"""Maps a simulated kernel's code back to source lines."""

from __future__ import annotations

import functools
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msops.common.errors import CompileError
from msops.kernels.cpu.toolchain import run_compiler
from msops.kernels.gpu.source import INCLUDE_FOLDER

_SIMULATOR = str(Path(__file__).resolve().parent)
_MOST_AT_ONCE = 4096


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def is_cudas(self) -> bool:
        """Whether it is in the simulator's stand-in for one of CUDA's own functions."""
        return self.file.startswith(_SIMULATOR)

    @property
    def is_authors(self) -> bool:
        is_ours = self.is_cudas or self.file.startswith(str(INCLUDE_FOLDER.resolve()))
        return not is_ours and Path(self.file).is_file()


@functools.cache
def symbolizer() -> str | None:
    return shutil.which("addr2line") or shutil.which("llvm-addr2line")


def lines_of(library: Path, stacks: Iterable[Sequence[int]]) -> list[list[Line]]:
    """Each call stack's lines, innermost first. There are none without addr2line."""
    stacks = list(stacks)
    offsets = sorted({offset for stack in stacks for offset in stack if offset})
    found: dict[int, list[Line]] = {}
    for first in range(0, len(offsets), _MOST_AT_ONCE):
        found |= _look_up(library, offsets[first : first + _MOST_AT_ONCE])
    return [[line for offset in stack for line in found.get(offset, ())] for stack in stacks]


def _look_up(library: Path, offsets: Sequence[int]) -> dict[int, list[Line]]:
    if not (tool := symbolizer()):
        return {}
    try:
        listing = run_compiler([tool, "-aie", str(library), *map(hex, offsets)], "find a line")
    except CompileError:
        return {}
    _, *parts = re.split(r"^0x([0-9a-f]+)$", listing, flags=re.MULTILINE)
    return {
        int(offset, 16): [
            Line(file, int(number))
            for file, number in re.findall(r"^(.+):([1-9]\d*)", part, re.MULTILINE)
        ]
        for offset, part in zip(parts[::2], parts[1::2], strict=True)
    }


def authors_line(lines: Iterable[Line]) -> Line | None:
    """The innermost that the kernel's author wrote."""
    return next((line for line in lines if line.is_authors), None)
