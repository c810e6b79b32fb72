"""Runs one page's examples in order, in the current folder: `python -m tests.docs_runner PAGE`.

| Block | What is done |
|---|---|
| `title="a/b.py"` | It is written to that file. |
| `python` | It runs, in one namespace for the page. |
| `sh` | Its `msops` commands run. On a page that writes files, all of it runs. |
| `text title="Output"` | It must match what the block before it printed; `...` is a wildcard. |
"""

import contextlib
import doctest
import importlib
import io
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

FENCE = re.compile(r'^( *)```(\w*)(?: title="(.*?)")?\n(.*?)^\1```$', re.DOTALL | re.MULTILINE)
SHELLS = ("sh", "bash", "shell")
COMMANDS = "".join(
    f'{name}() {{ "$0" -m {name} "$@"; }}\n' for name in ("msops", "pip", "pytest")
)  # So that the tools are this interpreter's, whatever is on the PATH.


class Block(NamedTuple):
    line: int
    language: str
    title: str
    text: str

    @property
    def is_file(self):
        return self.title not in ("", "Output")


def blocks(page):
    text = page.read_text("utf-8")
    return [
        Block(text.count("\n", 0, m.start()) + 1, m[2], m[3] or "", textwrap.dedent(m[4]))
        for m in FENCE.finditer(text)
    ]


def examples(page):
    """The blocks that are run, written or compared."""
    found = blocks(page)
    if not any(block.is_file for block in found):
        found = [
            block._replace(text="\n".join(re.findall(r"^msops .*", block.text, re.MULTILINE)))
            if block.language in SHELLS
            else block
            for block in found
        ]
    return [b for b in found if b.text and (b.title or b.language in ("python", *SHELLS))]


def run_python(page, block, scope):
    importlib.invalidate_caches()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile("\n" * block.line + block.text, str(page), "exec"), scope)
    return printed.getvalue()


def run_shell(page, block, status):
    command = ["bash", "-ec", COMMANDS + block.text, sys.executable]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    assert done.returncode == status, f"{page}:{block.line}: exit {done.returncode}\n{done.stdout}"
    return done.stdout


def run(page):
    steps, scope = examples(page), {"__name__": "__main__"}
    for block, following in zip(steps, [*steps[1:], None], strict=True):
        wanted = following.text if following and following.title == "Output" else "..."
        if block.is_file:
            Path(block.title).parent.mkdir(parents=True, exist_ok=True)
            Path(block.title).write_text(block.text, "utf-8")
        elif not block.title:
            if block.language == "python":
                printed = run_python(page, block, scope)
            else:
                printed = run_shell(page, block, int("FAILED" in wanted))
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(wanted, printed, flags), (
                f"{page}:{block.line} printed:\n{printed}"
            )


if __name__ == "__main__":
    run(Path(sys.argv[1]))
