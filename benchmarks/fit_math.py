"""Fits the polynomials of <msops/math.h>, and writes them to <msops/detail/fits.h>.

Run `python -m benchmarks.fit_math`. Each polynomial has the least greatest weighted error for
its degree, found by Remez's exchange on a grid. The weight turns an error of the polynomial into
the relative error of the function that uses it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np

HEADER = Path(__file__).parents[1] / "msops/kernels/cpu/include/msops/detail/fits.h"
GRID_POINTS = 600
BITS = 200


@dataclass(frozen=True)
class Fit:
    """A polynomial P that stands for `target` from `low` to `high`."""

    name: str
    meaning: str
    target: Callable[[Any], Any]
    weight: Callable[[Any], Any]
    low: float
    high: float
    degree: int


def fits(single: bool) -> list[Fit]:
    """Those of float if `single`, and otherwise those of double."""
    # Each range is a little wider than in theory, since the choice of a multiple is rounded.
    half_log2, quarter_turn = 0.3467, 0.86 if single else 0.7855
    root = mp.sqrt

    def exp_tail(r: Any) -> Any:
        return (mp.expm1(r) - r) / r**2

    return [
        Fit("kExp", "exp(r) = 1 + r + r^2 P(r)", exp_tail, lambda r: r**2 / mp.exp(r),
            -half_log2, half_log2, 4 if single else 9),
        Fit("kExpm1", "expm1(r) = r + r^2 P(r)", exp_tail, lambda r: r**2 / abs(mp.expm1(r)),
            -half_log2, half_log2, 4 if single else 10),
        Fit("kLog", "2 atanh(s) = 2 s + s^3 P(s^2)",
            lambda z: 2 * (mp.atanh(root(z)) / root(z) - 1) / z, lambda z: z / 2,
            0, 0.02944, 2 if single else 6),
        Fit("kSin", "sin(r) = r + r^3 P(r^2)", lambda z: (mp.sinc(root(z)) - 1) / z,
            lambda z: z / mp.sinc(root(z)), 0, quarter_turn**2, 2 if single else 5),
        Fit("kCos", "cos(r) = 1 - r^2 / 2 + r^4 P(r^2)",
            lambda z: (mp.cos(root(z)) - 1 + z / 2) / z**2, lambda z: z**2 / mp.cos(root(z)),
            0, quarter_turn**2, 2 if single else 5),
        Fit("kErfNear", "erf(x) = x + x P(x^2)", lambda z: mp.erf(root(z)) / root(z) - 1,
            lambda z: root(z) / mp.erf(root(z)), 0, 1, 6 if single else 11),
        Fit("kErfFar", "erf(1 + t) = 1 - exp(P(t))", lambda t: mp.log(mp.erfc(1 + t)),
            lambda t: mp.erfc(1 + t) + (1e-6 if single else 1e-14),
            0, 3 if single else 5, 6 if single else 16),
    ]  # fmt: skip


def remez(fit: Fit) -> tuple[list[Any], Any]:
    """The coefficients from the constant one up, and the greatest weighted error."""
    middle, radius = (mp.mpf(fit.high) + fit.low) / 2, (mp.mpf(fit.high) - fit.low) / 2
    grid = [middle - radius * mp.cospi((i + 0.5) / mp.mpf(GRID_POINTS)) for i in range(GRID_POINTS)]
    targets, weights = [fit.target(x) for x in grid], [fit.weight(x) for x in grid]
    count = fit.degree + 2
    nodes = [int((i + 0.3) * GRID_POINTS / count) for i in range(count)]
    for _ in range(100):
        rows = [
            [*(grid[node] ** power for power in range(count - 1)), (-1) ** i / weights[node]]
            for i, node in enumerate(nodes)
        ]
        *coefficients, level = mp.lu_solve(rows, [targets[node] for node in nodes])
        errors = [
            weight * (mp.polyval(coefficients[::-1], x) - target)
            for x, target, weight in zip(grid, targets, weights, strict=True)
        ]
        worst = max(map(abs, errors))
        if worst < 1.001 * abs(level):
            return coefficients, worst
        nodes = peaks(errors, count)
    raise ArithmeticError(f"The fit of {fit.name} does not settle.")


def peaks(errors: list[Any], count: int) -> list[int]:
    """The places of `count` extremes of alternating sign, the greatest among them."""
    runs = itertools.groupby(range(len(errors)), lambda i: errors[i] > 0)
    places = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(places) > count:
        places.pop(0 if abs(errors[places[0]]) < abs(errors[places[-1]]) else -1)
    return places


def pieces(value: Any, *bits: int) -> list[Any]:
    """Numbers that sum to `value`. Each but the last ends `bits` places after the point."""
    parts: list[Any] = []
    for places in bits:
        parts.append(mp.nint((value - sum(parts)) * 2**places) / 2**places)
    return [*parts, value - sum(parts)]


def array(name: str, comment: str, values: list[Any], single: bool) -> list[str]:
    literals = [f"{np.float32(float(x))!s}f" if single else repr(float(x)) for x in values]
    return [
        f"  // {comment}",
        f"  static constexpr {'float' if single else 'double'} {name}[] = {{",
        *(f"      {', '.join(literals[i : i + 3])}," for i in range(0, len(literals), 3)),
        "  };",
    ]


def header() -> str:
    lines = [
        "// Written by benchmarks/fit_math.py. Polynomials start at their constant term.",
        "#pragma once", "", "// clang-format off", "namespace msops::detail {", "",
        "template <class T> struct Fits;",
    ]  # fmt: skip
    with mp.workprec(BITS):
        for single in (True, False):
            lines += ["", "template <>", f"struct Fits<{'float' if single else 'double'}> {{"]
            for fit in fits(single):
                coefficients, error = remez(fit)
                comment = f"{fit.meaning}, to 2^{float(mp.log(error, 2)):.1f}"
                lines += array(fit.name, comment, coefficients, single)
            exact = "in pieces. A small multiple of any but the last is exact"
            lines += array("kLog2", f"log(2) {exact}", pieces(mp.ln2, 15 if single else 40), single)
            if not single:
                lines += array("kHalfPi", f"pi / 2 {exact}", pieces(mp.pi / 2, 32, 64), single)
            lines.append("};")
    return "\n".join([*lines, "", "}  // namespace msops::detail", "// clang-format on", ""])


if __name__ == "__main__":
    HEADER.write_text(header())
