"""The bridge with Zig, whose C++ library is not MindSpore's."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.mindspore


def test_the_shim_compiles_and_its_errors_arrive_as_exceptions():
    test = f"{Path(__file__).with_name('test_bridge.py')}::test_what_cannot_be_done_raises"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "mindspore", test],
        env={**os.environ, "CXX": shlex.join([sys.executable, "-m", "ziglang", "c++"])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout + done.stderr
