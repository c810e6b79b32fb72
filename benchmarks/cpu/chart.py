"""A chart of ratios: a bar for each mean ratio, and a dot for each case behind it."""

from __future__ import annotations

import io
from collections.abc import Sequence
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure


def draw(groups: Sequence[tuple[str, list[float]]], heading: str, dots: str, machine: str) -> str:
    """The chart as SVG. Each group is a title with its ratios."""
    figure = Figure(figsize=(8, 0.36 * len(groups) + 1.1), layout="constrained")
    axes = figure.subplots()
    for place, (_, own) in enumerate(groups):
        mean = geometric_mean(own)
        axes.barh(place, mean - 1, 0.62, left=1, color="#8ec0ea" if mean >= 1 else "#f0a79a")
        axes.plot(own, [place] * len(own), "o", ms=3.5, color="#17375e")
    ratios = [ratio for _, own in groups for ratio in own]
    low, high = min(*ratios, 1) / 1.2, max(*ratios, 1) * 1.2
    ticks = [2.0**power for power in range(-6, 10) if low <= 2.0**power <= high]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set(xlim=(low, high), ylim=(len(groups) - 0.5, -0.5))
    axes.set_yticks(range(len(groups)), [title for title, _ in groups])
    means = axes.secondary_yaxis("right")
    means.set_yticks(range(len(groups)), [f"{geometric_mean(own):.1f}x" for _, own in groups])
    means.tick_params(length=0, labelsize=11)
    means.spines[:].set_visible(False)
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.axvline(1, color="#444444", linewidth=1)
    axes.set_title(heading, loc="left", weight="bold")
    axes.set_xlabel(f"Bars are geometric means, dots are {dots}. float32, {machine}.", size=9)
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": "msops", "svg.fonttype": "none"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
