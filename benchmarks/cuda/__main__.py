"""Tests and times msops on a GPU, and writes the docs' table: python -m benchmarks.cuda

It runs from a clone with nothing installed, given CuPy, PyTorch, pytest, ml_dtypes and a C++
compiler. Each part has a share of the time, and what does not fit is reported as left out.
"""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import gpu as layers
from benchmarks.cpu.cases import LAYOUTS, PASSES, load_layers
from benchmarks.cuda import training

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "cuda-kernels.md"
# What is likeliest to differ between the simulator and a device comes first.
TESTS = [
    *(f"tests/ut/gpu/test_{name}.py" for name in (
        "training", "device_replay", "cupy_layer", "real_device", "step_kernels", "data_movement",
    )),
    "tests/st/test_cuda_variants.py",
]  # fmt: skip
DTYPES = ("float32", "float16")
SCALE = 8  # The shortest layer then takes the device ten times as long as a launch.

_TABLE = re.compile(r"(?<=<!-- times -->\n).*(?=<!-- end of times -->)", re.DOTALL)
_TESTS_SHARE = 0.45
_LAST_LAYER_SECONDS = 30  # No layer starts later than this before the end.
_INTERRUPTED = 2  # pytest's exit status.


def run_tests(seconds: float) -> str:
    """pytest's last line. Exits if a test has failed."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "gpu and not slow", *TESTS]
    if importlib.util.find_spec("xdist"):
        command += ["-n", str(min(os.cpu_count() or 1, 8))]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as tests:
        try:
            output, is_late = tests.communicate(timeout=seconds)[0], False
        except subprocess.TimeoutExpired:
            tests.send_signal(signal.SIGINT)  # It then reports what has run.
            output, is_late = tests.communicate()[0], True
    print(output, flush=True)
    last = output.strip().rpartition("\n")[2]
    has_failed = re.search("failed|error", last) or "passed" not in last
    if has_failed or tests.returncode not in (0, is_late * _INTERRUPTED):
        raise SystemExit("The GPU tests failed, so nothing was timed.")
    return last + ", when their time ran out" * is_late


def time_layers(gpu: layers.Gpu, deadline: float) -> tuple[dict[str, list[layers.Row]], int]:
    """The rows of each dtype, and how many were left out."""
    bandwidth, rows = gpu.bandwidth(20 * gpu.cache_bytes), {dtype: [] for dtype in DTYPES}
    cases = list(itertools.product(load_layers("main"), DTYPES, LAYOUTS, PASSES))
    print(layers.HEADER)
    for done, (layer, dtype, layout, phase) in enumerate(cases):
        if time.monotonic() > deadline:
            return rows, len(cases) - done
        layer = replace(layer.with_batch(layer.x[0] * SCALE), layout=layout, phase=phase)
        rows[dtype].append(layers.race(gpu, layer, dtype, bandwidth))
        print(layers.line(rows[dtype][-1]), dtype, flush=True)
    return rows, 0


def _mean_and_worst(values: Sequence[float], style: str) -> str:
    return f"{statistics.geometric_mean(values):{style}} ({min(values):{style}})"


def layer_table(rows: dict[str, list[layers.Row]]) -> Iterator[str]:
    yield "| Work | Speed over PyTorch's | Speed over a copy of the same bytes |\n|---|--:|--:|"
    for family, dtype, phase in itertools.product(("pooling", "convolution"), DTYPES, PASSES):
        if group := [row for row in rows[dtype] if (row.family, row.phase) == (family, phase)]:
            ratio = _mean_and_worst([row.ratio for row in group], ".2f")
            of_a_copy = _mean_and_worst([row.share / row.copy_share for row in group], ".0%")
            work = f"{family.title()}, {dtype}, {'with backward' if phase == 'train' else phase}"
            yield f"| {work} | {ratio} | {of_a_copy if family == 'pooling' else ''} |"


def step_table(seconds: dict[str, float]) -> Iterator[str]:
    peer = min(time for name, time in seconds.items() if name.startswith("PyTorch"))
    yield "| A ResNet-18 training step | ms | Speed over PyTorch's best |\n|---|--:|--:|"
    yield from (
        f"| {name} | {time * 1e3:.1f} | {peer / time:.2f} |" for name, time in seconds.items()
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cuda", description=__doc__)
    parser.add_argument("--minutes", type=float, default=9.5, help="when to have ended")
    parser.add_argument("--page", type=Path, default=PAGE, help="where to write the docs' page")
    options, start = parser.parse_args(arguments), time.monotonic()
    if options.minutes <= 0 or not options.page.parent.is_dir():
        parser.error("--minutes must be positive, and --page in a folder that exists")
    if reason := layers.why_not():
        raise SystemExit(f"Nothing was tested or timed: {reason}.")
    tested = run_tests(60 * options.minutes * _TESTS_SHARE)
    gpu = layers.Gpu()
    steps = "\n".join(step_table(training.race(gpu, training.Workload())))
    print(steps, flush=True)
    rows, left_out = time_layers(gpu, start + 60 * options.minutes - _LAST_LAYER_SECONDS)
    heading = f"On {gpu.name} and PyTorch {sys.modules['torch'].__version__}. Tests: {tested}."
    heading += f" {left_out} of the layers' rows were left out for lack of time." * bool(left_out)
    text = "\n\n".join([heading, "\n".join(layer_table(rows)), steps]) + "\n"
    options.page.write_text(_TABLE.sub(lambda _: text, PAGE.read_text("utf-8")), "utf-8")
    print(f"\n{text}\nWrote {options.page}.")


if __name__ == "__main__":
    main()
