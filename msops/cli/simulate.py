"""Run Python with a simulated CuPy, whose raw kernels are checked as they run."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from msops.common.validator import Validator
from msops.kernels.backend import get_backend

_SITE = Path(__file__).parents[1] / "simulator" / "site"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--devices N] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument("--devices", type=int, default=1, metavar="N", help="GPUs (default: 1)")
    parser.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does"
    )
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a file and its arguments")


def run(options: argparse.Namespace) -> int:
    """Becomes Python, so that the exit status and signals are the program's own."""
    if not options.script and not options.module:
        raise ValueError("'msops simulate' needs a script, or -m and a module.")
    devices = Validator("msops simulate").check_int("--devices", options.devices, 1)
    get_backend("cuda-sim")
    path = os.pathsep.join(filter(None, [str(_SITE), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, "MSOPS_SIMULATOR_DEVICES": str(devices)}
    # argparse ends -m at a "--", and gives the rest to the positional.
    words = [*(["-m", *options.module] if options.module else []), *options.script]
    os.execve(sys.executable, [sys.executable, *words], environment)
