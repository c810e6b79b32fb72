"""The results as Markdown tables. Only those for the console judge them against targets."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.cpu.cases import load_families
from benchmarks.cpu.measure import Check, Row


class Target(NamedTuple):
    """The fastest peer's time over ours: as a geometric mean, and on the worst layer."""

    title: str
    family: str
    phase: str | None  # None for both.
    mean: float
    worst: float | None = None

    def rows(self, rows: Iterable[Row]) -> list[Row]:
        return [r for r in rows if r.family == self.family and self.phase in (None, r.phase)]


TARGETS = (
    Target("Max pooling, forward", "max_pool2d", "forward", 4.5, 1.2),
    Target("Max pooling, training", "max_pool2d", "train", 5, 1.2),
    Target("3-D average pooling, forward", "avg_pool3d", "forward", 10, 1.2),
    Target("3-D average pooling, training", "avg_pool3d", "train", 9, 1.2),
    Target("Convolution, forward", "convolution", "forward", 1.4, 0.9),
    Target("Convolution, training", "convolution", "train", 1.6, 0.95),
    Target("ResNet-18 inference", "resnet", "forward", 1.0),
    Target("LeNet training step", "lenet", "train", 2),
    Target("Sigmoid, tanh and exp", "elementwise", "forward", 1.0, 1.0),
    Target("Softmax", "softmax", "forward", 1.0, 1.0),
    *(Target(f"The {family} family", family, None, 1.5, 0.8) for family in load_families()),
)

_COLUMNS = (
    ("Case", -21), ("Layout", -6), ("Pass", -7), ("msops", 7), ("PyTorch", 7), ("ORT", 7),
    ("Ratio", 6), ("Share of limit", 14),
)  # fmt: skip


def _line(cells: Iterable[str], widths: Iterable[int]) -> str:
    """A negative width aligns to the left."""
    padded = (c.ljust(-w) if w < 0 else c.rjust(w) for c, w in zip(cells, widths, strict=True))
    return f"| {' | '.join(padded)} |"


def _header(titles: Sequence[str], widths: Sequence[int]) -> str:
    rules = ["-" * -width if width < 0 else "-" * (width - 1) + ":" for width in widths]
    return f"{_line(titles, widths)}\n{_line(rules, widths)}"


def table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [-max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    return "\n".join([_header(titles, widths), *(_line(row, widths) for row in rows)])


def rows_header() -> str:
    return _header(*zip(*_COLUMNS, strict=True))


def row_line(row: Row) -> str:
    times = (f"{t * 1e3:.3f}" if t else "" for t in (row.msops, row.torch, row.onnxruntime))
    share = f"{row.limit / row.msops:.0%} of {row.bound}" if row.limit else ""
    cells = (row.name, row.layout, row.phase, *times, f"{row.ratio:.2f}", share)
    return _line(cells, (width for _, width in _COLUMNS))


def mean_ratio(rows: Iterable[Row]) -> float:
    return statistics.geometric_mean(row.ratio for row in rows)


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def verdicts(rows: Sequence[Row], *, hold_means: bool = True) -> str:
    """Layers outside the main list are held only to the bound on the worst one."""
    lines = []
    for target in TARGETS:
        if not (own := target.rows(rows)):
            continue
        mean, worst = mean_ratio(own), min(own, key=lambda row: row.ratio)
        of_mean = f"{target.mean:g}, {_verdict(mean >= target.mean)}" if hold_means else ""
        of_worst = target.worst and f"{target.worst:g}, {_verdict(worst.ratio >= target.worst)}"
        where = f"{worst.ratio:.2f} ({worst.name}, {worst.layout})"
        lines.append((target.title, f"{mean:.2f}", of_mean, where, of_worst or ""))
    return table(("Work", "Mean ratio", "Target", "Worst ratio", "Target"), lines)


def checks_table(checks: Sequence[Check]) -> str:
    lines = [(c.name, c.measured, f"{c.target}, {_verdict(c.met)}") for c in checks]
    return table(("Check", "Measured", "Target"), lines)


def _ratios(rows: Sequence[Row]) -> str:
    lines = []
    for target in TARGETS:
        if own := target.rows(rows):
            worst = min(own, key=lambda row: row.ratio)
            where = f"{worst.ratio:.2f} ({worst.name}, {worst.layout})"
            lines.append((target.title, f"{mean_ratio(own):.2f}", where))
    return table(("Work", "Mean ratio", "Worst ratio"), lines)


def markdown(setting: str, main: Sequence[Row], other: Sequence[Row], checks: list[Check]) -> str:
    def times(rows: Sequence[Row]) -> str:
        return "\n".join([rows_header(), *map(row_line, rows)])

    sections = (
        "### Results", "![Speed beside PyTorch and ONNX Runtime](cpu-speed.svg)",
        setting, _ratios(main), table(("Check", "Measured"), [check[:2] for check in checks]),
        "### Every case", times(main),
        "### Layers outside the main list", _ratios(other), times(other),
    )  # fmt: skip
    return "\n\n".join(sections) + "\n"
