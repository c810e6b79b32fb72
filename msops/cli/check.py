"""Test operators as a reviewer would."""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import json
import multiprocessing
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

from rich.console import Console
from rich.table import Table

from msops.cli.targets import find_operators
from msops.kernels.backend import BACKENDS
from msops.ops.primitive import Primitive
from msops.testing.checker import run_checks
from msops.testing.report import Report, Result

_MOST_IN_FULL = 3  # With more operators, each gets one row.
_MARKS = {
    "passed": "[green]passed[/]",
    "failed": "[bold red]FAILED[/]",
    "skipped": "[yellow]skipped[/]",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        metavar="OPERATOR | FOLDER",
        help="an operator's name, or a plugin's folder or name (default: every operator)",
    )
    parser.add_argument(
        "--backend", action="append", choices=BACKENDS, help="check only this one; may be repeated"
    )
    parser.add_argument(
        "--strict", action="store_true", help="fail if a CUDA kernel could not be checked at all"
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def run(options: argparse.Namespace) -> int:
    # Whatever a plugin or its kernels print must not land inside the JSON.
    output = os.fdopen(os.dup(1), "w") if options.json else sys.stdout
    if options.json:
        os.dup2(2, 1)
    kinds, results = find_operators(options.target), list[Result]()
    for kind in kinds:
        if len(kinds) > 1 and sys.stderr.isatty():
            print(f"\rChecking {kind.__name__}\033[K", end="", file=sys.stderr, flush=True)
        results += _in_a_child(kind, options.backend or BACKENDS, options.strict)
    report = Report(results)
    if options.json:
        listed = [dataclasses.asdict(result) for result in report]
        print(json.dumps({"ok": report.ok, "results": listed}, indent=2), file=output, flush=True)
    else:
        _show(report)
    return 0 if report.ok else 1


def _in_a_child(kind: type[Primitive], backends: Sequence[str], strict: bool) -> Iterator[Result]:
    """A C++ kernel under development can crash its process, and that is a result too."""
    if not hasattr(os, "fork"):
        yield from run_checks(kind, backends=backends, strict=strict)
        return

    def work(pipe: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        results = run_checks(
            kind, backends=backends, on_start=lambda *step: pipe.send(step), strict=strict
        )
        for result in results:
            pipe.send(result)

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work, args=(sender,), daemon=True)
    child.start()
    sender.close()
    check, backend = "samples", ""
    while True:
        try:
            message = receiver.recv()
        except EOFError:
            break
        if isinstance(message, Result):
            yield message
        else:
            check, backend = message
    child.join()
    if code := child.exitcode:
        cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        text = (
            f"The process died ({cause}), and the later checks did not run. In a C++ kernel, look "
            "for an access out of bounds, a division by zero, or a tuple given to `bind` whose "
            "order or types are not those of the struct."
        )
        yield Result(kind.__name__, check, backend, "failed", text)


def _table(report: Report) -> Table:
    operators = list(dict.fromkeys(result.operator for result in report))
    columns = ["", *dict.fromkeys(result.backend for result in report if result.backend)]
    in_full = len(operators) <= _MOST_IN_FULL
    rows: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for result in report:
        row = (result.operator, result.check) if in_full else ("operator", result.operator)
        rows[row][result.backend].append(result.status)
    table = Table(box=None, show_header=False, pad_edge=False)
    for heading, group in itertools.groupby(rows, key=lambda row: row[0]):
        if table.rows:
            table.add_row()
        table.add_row(heading, "any", *columns[1:], style="bold")
        for row in group:
            table.add_row(row[1], *(_cell(rows[row][column]) for column in columns))
    return table


def _cell(statuses: list[str]) -> str:
    worst = next((s for s in ("failed", "passed", "skipped") if s in statuses), None)
    if worst is None:
        return ""
    count = statuses.count(worst)
    return _MARKS[worst] + (f" {count}/{len(statuses)}" if count < len(statuses) else "")


def _show(report: Report) -> None:
    Console().print(_table(report))
    skipped: dict[str, list[Result]] = defaultdict(list)
    for result in report:
        if result.status == "skipped":
            skipped[result.message].append(result)
    if skipped:
        print("\nSkipped:")
    for reason, results in skipped.items():
        checks = list(dict.fromkeys(result.check for result in results))
        backends = ", ".join(dict.fromkeys(result.backend for result in results if result.backend))
        what = ", ".join(checks) if len(checks) <= 3 else f"{len(results)} checks"
        print(f"  {what}{f' on {backends}' if backends else ''}: {reason}")
    notes = [line for r in report if r.status == "passed" for line in r.message.splitlines()]
    if notes:
        print("\nPassed, but:", *dict.fromkeys(notes), sep="\n  ")
    for failure in report.failures:
        print(f"\n{failure}")
    print(f"\n{report.summary}")
