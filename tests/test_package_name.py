"""msops is not on PyPI, so nothing may send pip, or a reader, there for a package of that name."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TEXT_SUFFIXES = {"", ".md", ".py", ".template", ".toml", ".yml"}

BY_NAME = re.compile(
    r"""
      (?<![\w./-])msops\s?\[[\w,\ -]+\]                          # With extras.
    | \b(?:pip3?|pipx|uv|conda)\ (?:install|add)\ (?:[^\s`:]+\ )*?["']?msops(?![\w./-])
    | \b(?:dependencies|requires)\s*=\s*\[(?:[^\]]|\](?=\S*["']))*?["']msops(?![\w./-])
    """,
    re.VERBOSE,
)


@pytest.mark.parametrize(
    "text",
    [
        "run: pip install 'msops[compiler]'",
        "pip install -U numpy msops",
        'dependencies = [\n  "cupy[ctk]",\n  "msops>=0.1",\n]',
        'dev = ["msops[docs,nvrtc]"]',
    ],
)
def test_the_search_finds_each_form(text):
    assert BY_NAME.search(text)


def test_nothing_installs_msops_by_name():
    folders = [ROOT / name for name in ("msops", "docs", "examples", "benchmarks", ".ci")]
    files = [*ROOT.iterdir(), *(file for folder in folders for file in folder.rglob("*"))]
    texts = {
        file: file.read_text(errors="replace")
        for file in files
        if file.is_file() and file.suffix in TEXT_SUFFIXES
    }
    assert ROOT / "msops/cli/template/pyproject.toml.template" in texts
    assert [(file, found) for file, text in texts.items() for found in BY_NAME.findall(text)] == []


def test_the_dev_extra_repeats_the_extras_that_the_tests_need():
    text = (ROOT / "pyproject.toml").read_text()

    def extra(name):
        listing = re.search(rf"^{name} = \[(.*?)\]$", text, re.MULTILINE | re.DOTALL)[1]
        return set(re.findall(r'"([^"]+)"', listing))

    assert extra("docs") | extra("examples") | extra("nvrtc") < extra("dev")
