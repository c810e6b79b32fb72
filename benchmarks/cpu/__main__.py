"""Times the cpu back end beside PyTorch and ONNX Runtime. Run nothing else meanwhile.

python -m benchmarks.cpu                       everything, in about five minutes
python -m benchmarks.cpu --write-docs          the same, into docs/performance.md
python -m benchmarks.cpu stem 3x3 --layout last --pass forward
python -m benchmarks.cpu avg_pool3d --part other --rounds 1
python -m benchmarks.cpu --part functions      activations, softmax and fused chains
python -m benchmarks.cpu --family resize       one list of benchmarks/families.json
"""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.cpu import measure, pages, report
from benchmarks.cpu.cases import (
    FUNCTIONS,
    LAYOUTS,
    LISTS,
    PASSES,
    FamilyLayer,
    Layer,
    load_families,
    load_layers,
)
from benchmarks.cpu.measure import CHECKS, Check, Row
from benchmarks.cpu.pages import machine
from benchmarks.cpu.race import BenchmarkError, Track
from msops.kernels.cpu.cores import thread_count

PARTS = ("main", "models", "other", "functions", "families", *CHECKS)


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.cpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", help="only the cases whose name or function contains one of these")
    add("--layout", choices=LAYOUTS, help="channels first, or channels last")
    add("--pass", dest="phase", choices=PASSES, help="train is forward with backward")
    add("--part", nargs="+", choices=PARTS, help="with names, the default leaves out the checks")
    add("--family", nargs="+", choices=load_families(), help="only these, and no other part")
    add("--threads", type=int, default=thread_count())
    add("--rounds", type=int, default=4)
    add("--seconds", type=float, default=0.03, help="for each library in each round")
    add("--write-docs", action="store_true", help="rewrite the docs' table and chart")
    args = parser.parse_args(argv)
    if args.threads < 1 or args.rounds < 1 or not 0 <= args.seconds < 1e3:
        parser.error("--threads and --rounds must be at least 1, and --seconds from 0 to 1000")
    if args.write_docs and (args.names or args.layout or args.phase or args.part or args.family):
        parser.error("--write-docs needs the whole benchmark, without filters")
    if args.family:
        args.part = [*(args.part or ()), "families"]
    args.part = args.part or (PARTS[: -len(CHECKS)] if args.names else PARTS)
    return args


def wanted(args: argparse.Namespace, name: str, layout: str, phase: str) -> bool:
    is_named = not args.names or any(word in name for word in args.names)
    return is_named and args.layout in (None, layout) and args.phase in (None, phase)


def chosen_layers(args: argparse.Namespace, list_name: str) -> list[Layer]:
    return [
        replace(layer, layout=layout, phase=phase)
        for layer in load_layers(list_name)
        for phase in PASSES
        for layout in LAYOUTS
        if wanted(args, f"{layer.name} {layer.fn}", layout, phase)
    ]


def chosen_family_layers(args: argparse.Namespace) -> list[FamilyLayer]:
    families = load_families() if "families" in args.part else {}
    return [
        replace(layer, layout=layout, phase=phase)
        for family in args.family or families
        for layer in families[family]
        for phase in PASSES
        for layout in layer.layouts
        if wanted(args, f"{layer.name} {layer.fn}", layout, phase)
    ]


def chosen_models(args: argparse.Namespace) -> Iterator[Callable[[Track], Row]]:
    for batch in (1, 8):
        for layout in LAYOUTS:
            if wanted(args, f"resnet-18-batch-{batch}", layout, "forward"):
                yield partial(measure.time_resnet, batch=batch, layout=layout)
    if wanted(args, "lenet-step", "first", "train"):
        yield measure.time_lenet


def write_docs(results: str, rows: list[Row], threads: int) -> None:
    from benchmarks.cpu import chart

    groups = [(t.title, [r.ratio for r in own]) for t in report.TARGETS if (own := t.rows(rows))]
    title = "Speed over the faster of PyTorch and ONNX Runtime"
    pages.write(pages.DOCS / "cpu-speed.svg", chart.draw(groups, title, "cases", machine(threads)))
    pages.fill(pages.DOCS / "performance.md", "cpu results", results)


def run(args: argparse.Namespace, track: Track) -> None:
    layers = {name: chosen_layers(args, name) if name in args.part else [] for name in LISTS}
    models = list(chosen_models(args)) if "models" in args.part else []
    functions = [
        case
        for case in FUNCTIONS
        if "functions" in args.part and wanted(args, f"{case.name} {case.fn}", "first", "forward")
    ]
    family_layers = chosen_family_layers(args)
    has_rows = bool(models or functions or family_layers or any(layers.values()))
    checkers = [CHECKS[name] for name in args.part if name in CHECKS]
    if not (has_rows or checkers):
        cases = [*(layer for name in LISTS for layer in load_layers(name)), *FUNCTIONS]
        cases += [layer for family in load_families().values() for layer in family]
        known = ", ".join(case.name for case in cases)
        raise BenchmarkError(f"Nothing matches. The cases are {known}, resnet-18 and lenet-step.")

    if has_rows:
        needs_onnx = bool(models or any(layers.values()))
        track.start(measure.MSOPS, measure.TORCH, "limits", *[measure.ONNX] * needs_onnx)
    peak, bandwidth = measure.peak_flops(track), measure.copy_bandwidth(track)
    setting = (
        f"{machine(track.threads)}: {peak / 1e9:.0f} GFLOP/s at the peak, and a copy in memory "
        f"reads and writes {bandwidth / 1e9:.0f} GB/s. Times are in milliseconds."
    )
    print(f"{setting}\n\n{report.rows_header()}" if has_rows else setting, flush=True)

    def shown(row: Row) -> Row:
        print(report.row_line(row), flush=True)
        return row

    main = [shown(measure.time_layer(track, case)) for case in layers["main"]]
    main += [shown(time_model(track)) for time_model in models]
    main += [shown(measure.time_function(track, case)) for case in functions]
    main += [shown(measure.time_family_layer(track, case)) for case in family_layers]
    other = [shown(measure.time_layer(track, case)) for case in layers["other"]]
    if main:
        print(f"\n{report.verdicts(main)}", flush=True)
    if other:
        print(f"\nOutside the main list:\n{report.verdicts(other, hold_means=False)}", flush=True)

    one_pass = [c for c in chosen_layers(args, "main") if c.phase == (args.phase or "forward")]
    checks: list[Check] = [check for checker in checkers for check in checker(track, one_pass)]
    checks += measure.check_chains(main)
    if checks:
        print(f"\n{report.checks_table(checks)}")
    if args.write_docs:
        versions = [track.ask(m, "version") for m in (measure.MSOPS, measure.TORCH, measure.ONNX)]
        setting = f"{', '.join(versions)}. {setting}"
        write_docs(report.markdown(setting, main, other, checks), main, track.threads)


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    with contextlib.closing(Track(args.threads, args.rounds, args.seconds)) as track:
        try:
            run(args, track)
        except BenchmarkError as error:
            sys.exit(f"error: {error}")
        except KeyboardInterrupt:
            sys.exit(130)


if __name__ == "__main__":
    main()
