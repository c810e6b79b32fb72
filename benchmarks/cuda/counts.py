"""Counts how the benchmark's layers use a GPU's memory: python -m benchmarks.cuda.counts

It needs no GPU. Each layer runs in the simulator, forward and backward, on one sample.
"""

from __future__ import annotations

import argparse
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cpu.cases import LAYOUTS, Layer, load_layers
from benchmarks.gpu import msops_calls
from msops.kernels import LaunchProfile, profile_launches
from msops.kernels.gpu import convolution
from msops.kernels.gpu.profiling.counts import Counts

DTYPES = ("float32", "float16")

_PRODUCTS = {"conv_gemm": "gemm.cu", "conv_pipelined": "pipelined.cu"}
_HELPERS = ("conv_repack", "conv_add_splits")


class Use(NamedTuple):
    """Of one kernel's main loop. `sectors` is the share of the fetched ones that it uses."""

    kernel: str
    sectors: float
    conflicts: int
    registers: int
    occupancy: float


def main_loop(launch: LaunchProfile) -> Counts:
    """A product's loop over its terms. Any other kernel is all one loop."""
    file = _PRODUCTS.get(launch.kernel.partition("<")[0])
    if file is None:
        return launch.total
    lines = Path(convolution.__file__).with_name(file).read_text().splitlines()
    first = next(n for n, line in enumerate(lines) if line.startswith("    for (int k = first_k"))
    fetches = [n for n, line in enumerate(lines[:first]) if line == "    fetch(first_k);"]
    spans = [(first, lines.index("    }", first)), *((n, n) for n in fetches)]
    return Counts.total(launch.within(file, start + 1, end + 1) for start, end in spans)


def uses(layer: Layer, dtype: str) -> Iterator[Use]:
    """The forward kernel's, then those of the gradients."""
    host: Any = SimpleNamespace(arrays=np)
    (call,) = msops_calls(host, replace(layer, phase="train"), dtype, 1)
    with profile_launches() as launches:
        call()
    for launch in launches:
        if launch.kernel.startswith(("conv_", "pool_")) and not launch.kernel.startswith(_HELPERS):
            counts = main_loop(launch)
            yield Use(
                launch.kernel.partition("<")[0],
                counts.load_sectors_used / counts.load_sectors_fetched,
                counts.bank_conflicts,
                launch.resources.registers,
                launch.occupancy.fraction,
            )


def line(layer: Layer) -> str:
    """Where a cell has two figures, they are for float32 and float16."""
    found = [list(uses(layer, dtype)) for dtype in DTYPES]
    cells = [
        layer.name,
        layer.layout,
        *(", ".join(f"{use.sectors:.0%}" for use in passes) for passes in found),
        str(sum(use.conflicts for passes in found for use in passes)),
        " / ".join(str(passes[0].registers) for passes in found),
        " / ".join(f"{passes[0].occupancy:.0%}" for passes in found),
    ]
    return f"| {' | '.join(cells)} |"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cuda.counts", description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the layers' names or functions")
    pattern = parser.parse_args(arguments).only
    print("| Layer | Channels | Sectors used, float32 | float16 | Bank conflicts | Registers "
          "| Occupancy |\n|---|---|--:|--:|--:|--:|--:|")  # fmt: skip
    for layer, layout in itertools.product(load_layers("main"), LAYOUTS):
        if re.search(pattern, f"{layer.name} {layer.fn}"):
            print(line(replace(layer.with_batch(1), layout=layout)), flush=True)


if __name__ == "__main__":
    main()
