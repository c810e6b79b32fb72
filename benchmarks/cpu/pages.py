"""Writes results into the docs."""

from __future__ import annotations

import contextlib
import os
import platform
import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def machine(threads: int) -> str:
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            name = found[1]
    return f"{threads} thread{'s' * (threads > 1)} of {name}"


def write(path: Path, content: str) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(content, "utf-8")
    os.replace(draft, path)


def fill(page: Path, section: str, text: str) -> None:
    """Replaces what lies between the two comments that name the section."""
    start, end = f"<!-- {section} -->\n", f"<!-- end of {section} -->"
    before, _, rest = page.read_text("utf-8").partition(start)
    write(page, f"{before}{start}{text}{end}{rest.partition(end)[2]}")
