"""The suite's own guard: a test that did not run is no pass."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TESTS = """
import pytest

def test_skips_itself():
    pytest.skip("there is no compiler")

@pytest.mark.skipif(True, reason="there is no GPU")
def test_is_not_marked_for_a_gpu():
    pass

@pytest.mark.gpu
def test_is_listed():
    pytest.skip("there is no GPU")
"""


def test_only_a_listed_skip_is_a_skip(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_whole.py").write_text("import pytest\npytest.importorskip('absent')")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.skips"]
    done = subprocess.run(
        [*command, "--continue-on-collection-errors", "--disable-warnings"],
        cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)}, capture_output=True, text=True,
    )  # fmt: skip
    assert "1 failed, 1 skipped" in done.stdout
    assert "2 errors" in done.stdout
    assert "does not list: there is no compiler" in done.stdout


def test_the_guard_is_on(pytestconfig):
    hooks = pytestconfig.hook.pytest_runtest_makereport.get_hookimpls()
    assert "tests.skips" in {hook.function.__module__ for hook in hooks}
