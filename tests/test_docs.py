"""Every example in the README and the docs runs, and the site builds."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from msops.testing.sample import is_built_in, primitives
from tests import docs_runner

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_page(page, folder):
    site = folder / "site-packages"
    (work := folder / "work").mkdir()
    env = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(site), str(ROOT)]),
        # `pip install` builds a real wheel, but offline and into a folder of this test's own.
        "PIP_TARGET": str(site),
        "PIP_NO_DEPS": "1",
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # To pip, 0 turns isolation off.
    }
    command = [sys.executable, "-m", docs_runner.__name__, str(page)]
    return subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)


def as_parameter(page):
    code = "".join(block.text for block in docs_runner.examples(page))
    needs_mindspore = re.search(r"^(import|from) mindspore\b", code, re.MULTILINE)
    return pytest.param(page, id=page.stem, marks=[pytest.mark.mindspore] * bool(needs_mindspore))


@pytest.mark.parametrize("page", [as_parameter(p) for p in PAGES if docs_runner.examples(p)])
def test_the_examples_run(page, tmp_path):
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_block_escapes_the_runner(page):
    found = docs_runner.blocks(page)
    assert 2 * len(found) == len(re.findall(r"^ *```", page.read_text("utf-8"), re.MULTILINE))
    assert not {block.language for block in found} & {"py", "pycon", "python3", "console"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\n\n1 / 0\n```", 'page.md", line 3'),
        ('```python\nprint(2)\n```\n```text title="Output"\n3\n```', "page.md:1 printed:\n2"),
        ("```sh\nmsops frobnicate\n```", "page.md:1: exit 2"),
    ],
)
def test_a_wrong_example_fails(tmp_path, text, complaint):
    (tmp_path / "page.md").write_text(text)
    assert complaint in run_page(tmp_path / "page.md", tmp_path).stderr


def test_the_architecture_page_names_real_files():
    rows = (ROOT / "docs/architecture.md").read_text("utf-8").splitlines()
    cells = [row.split("|")[3] for row in rows if row.count("|") == 5]
    paths = re.findall(r"`(\w+/[\w/.]+)`", "".join(cells))
    assert len(paths) > 10
    assert [path for path in paths if not (ROOT / "msops" / path).is_file()] == []


def test_the_site_builds_with_every_formula_and_nothing_from_other_hosts(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", str(tmp_path)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    support = (tmp_path / "support.html").read_text("utf-8").partition("<article")[2]
    for name in (name for name, kind in primitives().items() if is_built_in(kind)):
        page = (tmp_path / "ops" / f"{name}.html").read_text("utf-8")
        assert '<div class="formula"><math' in page, name
        assert f'href="ops/{name}.html"' in support
    for file in tmp_path.rglob("*.html"):
        page = file.read_text("utf-8")
        assert not re.search(r'<(script|link|img)\b[^>]*(src|href)="(https?:)?//', page), file
