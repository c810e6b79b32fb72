"""A kernel that reports on the pool, and a way to run code in a process with other settings."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from msops.common.spec import OpSpec
from msops.kernels.cpu.kernel import CpuKernel
from tests.native import exact_bytes

ROOT = Path(__file__).parents[3]


class Probe(CpuKernel):
    file = "pool_probe.cpp"


def visit(chunks, microseconds=0, status=0):
    """The sets of workers and of cores that ran the chunks, once each."""
    kernel = Probe(OpSpec("Probe"))
    kernel.bind("visit", (chunks, microseconds, status))
    rows = np.zeros((chunks, 3), np.int64)
    kernel.launch([], None, [rows])
    assert (rows[:, 0] == 1).all()
    return set(rows[:, 1].tolist()), set(rows[:, 2].tolist())


def commit(bug):
    """Runs one of the bugs that are planted for the sanitizers."""
    kernel = Probe(OpSpec("Probe"))
    kernel.bind(bug, 100)
    kernel.launch([], exact_bytes(100), [])


def start(code, **environment):
    """Starts Python on `code`, with msops and `visit` imported. None unsets a variable."""
    prelude = "import os, numpy as np, msops as ms\nfrom tests.ut.cpu.probe import visit\n"
    settings = {**os.environ, "MSOPS_BACKEND": None, **environment}
    return subprocess.Popen(
        [sys.executable, "-c", prelude + textwrap.dedent(code)],
        cwd=ROOT,
        env={name: str(value) for name, value in settings.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def run(code, status=0, **environment):
    return finish(start(code, **environment), status)
