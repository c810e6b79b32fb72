"""Times whole models through torch.compile(backend="msops"), beside PyTorch, ONNX Runtime and
OpenVINO. Run nothing else meanwhile.

python -m benchmarks.models                    every model in benchmarks/models.json
python -m benchmarks.models --write-docs       the same, into docs/performance.md
python -m benchmarks.models resnet50 regnety_032 --work batch-1 training     any of timm's
"""

from __future__ import annotations

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.cpu import pages
from benchmarks.cpu.cases import LAYOUTS
from benchmarks.cpu.race import BenchmarkError, Entrant, Track
from benchmarks.cpu.report import table
from benchmarks.models.works import MODELS, WORKS
from msops.kernels.cpu.cores import thread_count

MSOPS, TORCH, ONNX, OPENVINO = "with_msops", "with_torch", "with_onnxruntime", "with_openvino"
TITLES = {"batch-1": "Inference, batch 1", "batch-8": "Inference, batch 8", "training": "Training"}
# In training, rounding tips a few ReLUs the other way, and BatchNorm spreads that.
TOLERANCES = {False: 1e-4, True: 1e-2}


class Row(NamedTuple):
    """Times in seconds. The peers are PyTorch in its better layout, ONNX Runtime and OpenVINO."""

    name: str
    work: str
    msops: float
    peers: Sequence[float]

    @property
    def ratio(self) -> float:
        return min(self.peers) / self.msops

    def cells(self) -> list[str]:
        times = [f"{seconds * 1e3:.1f}" for seconds in (self.msops, *self.peers)]
        return [self.name, self.work, *times, *[""] * (4 - len(times)), f"{self.ratio:.2f}"]


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.models",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", help="models from the list, or from timm")
    add("--work", nargs="+", choices=WORKS)
    add("--threads", type=int, default=thread_count())
    add("--rounds", type=int, default=3)
    add("--write-docs", action="store_true", help="rewrite the docs' table and chart")
    args = parser.parse_args(argv)
    if args.threads < 1 or args.rounds < 1:
        parser.error("--threads and --rounds must be at least 1")
    if args.write_docs and (args.names or args.work):
        parser.error("--write-docs needs the whole benchmark, without filters")
    return args


def time_model(track: Track, name: str, work: str) -> Row:
    trains = WORKS[work].trains
    entrants = [Entrant(MSOPS, "model", (name, work))]
    entrants += [Entrant(TORCH, "model", (name, work, layout)) for layout in LAYOUTS]
    with tempfile.TemporaryDirectory() as folder:
        if not trains:
            track.ask(TORCH, "load", 0, Entrant(TORCH, "export", (name, work, folder)), False)
            entrants += [Entrant(peer, "model", (name, work, folder)) for peer in (ONNX, OPENVINO)]
        ours, first, last, *others = track.race(
            name, *entrants, checked=len(entrants), tolerance=TOLERANCES[trains]
        )
    return Row(name, work, ours, [min(first, last), *others])


def by_work(rows: Sequence[Row]) -> dict[str, list[Row]]:
    groups = {TITLES[work]: [row for row in rows if row.work == work] for work in WORKS}
    return {title: own for title, own in groups.items() if own}


def markdown(rows: Sequence[Row]) -> str:
    means = []
    for title, own in by_work(rows).items():
        worst = min(own, key=lambda row: row.ratio)
        mean = geometric_mean(row.ratio for row in own)
        means.append((title, f"{mean:.2f}", f"{worst.ratio:.2f} ({worst.name})"))
    titles = ("Model", "Work", "msops", "PyTorch", "ORT", "OpenVINO", "Ratio")
    ratios = table(("Work", "Mean ratio", "Worst ratio"), means)
    return f"{ratios}\n\n{table(titles, [row.cells() for row in rows])}\n"


def write_docs(track: Track, rows: Sequence[Row]) -> None:
    from benchmarks.cpu import chart

    machine = pages.machine(track.threads)
    groups = [(title, [row.ratio for row in own]) for title, own in by_work(rows).items()]
    heading = "Speed over the fastest of PyTorch, ONNX Runtime and OpenVINO"
    pages.write(pages.DOCS / "model-speed.svg", chart.draw(groups, heading, "models", machine))
    versions = ", ".join(track.ask(module, "version") for module in (MSOPS, TORCH, ONNX, OPENVINO))
    setting = f"{versions}. {machine}. Times are in milliseconds."
    pages.fill(pages.DOCS / "performance.md", "model results", f"{setting}\n\n{markdown(rows)}")


def main(argv: list[str] | None = None) -> None:
    args, rows = parse(argv), []
    with contextlib.closing(Track(args.threads, args.rounds, 0.15, "benchmarks.models")) as track:
        try:
            track.start(MSOPS, TORCH)
            for work in args.work or WORKS:
                for name in args.names or MODELS:
                    rows.append(time_model(track, name, work))
                    print(*rows[-1].cells(), file=sys.stderr, flush=True)
            print(markdown(rows))
            if args.write_docs:
                write_docs(track, rows)
        except BenchmarkError as error:
            sys.exit(f"error: {error}")
        except KeyboardInterrupt:
            sys.exit(130)


if __name__ == "__main__":
    main()
