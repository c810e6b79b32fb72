"""A training step's peak memory and time, at batch 4 and at ten times that. It needs Linux.

python -m benchmarks.models.memory [MODEL ...]
"""

from __future__ import annotations

import importlib
import multiprocessing
import os
import re
import sys
import timeit
from pathlib import Path

from benchmarks.cpu.report import table
from benchmarks.models.works import MODELS, WORKS
from msops.kernels.cpu.cores import thread_count


def _mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(module: str, name: str, batch: int) -> tuple[float, float]:
    """How far a new process grows beyond its imports and its model, and a step's seconds."""
    WORKS["training"] = WORKS["training"]._replace(batch=batch)
    importlib.import_module("torch._dynamo")
    layout = ("last",) if module == "with_torch" else ()
    job = importlib.import_module(f"benchmarks.models.{module}").model(name, "training", *layout)
    before = _mebibytes("VmRSS")
    seconds = min(timeit.repeat(job.run, number=1, repeat=3))
    return _mebibytes("VmHWM") - before, seconds


def main() -> None:
    os.environ["MSOPS_NUM_THREADS"] = str(thread_count())
    rows = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in sys.argv[1:] or MODELS:
            for batch in (4, 40):
                ours, theirs = (
                    pool.apply(measure, (module, name, batch))
                    for module in ("with_msops", "with_torch")
                )
                cells = (batch, ours[0], theirs[0], ours[1] * 1e3, theirs[1] * 1e3)
                rows.append([name, *(f"{cell:.0f}" for cell in cells)])
    titles = ("Model", "Batch", "msops, MiB", "PyTorch, MiB", "msops, ms", "PyTorch, ms")
    print(table(titles, rows))


if __name__ == "__main__":
    main()
