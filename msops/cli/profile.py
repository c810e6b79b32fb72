"""Count how well CUDA kernels use memory and lanes, line by line, with no GPU."""

from __future__ import annotations

import argparse
import contextlib
import json
import linecache
import math
import re
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

import msops
from msops.cli.bench import grown
from msops.cli.explain import find_callable, parse_argument
from msops.cli.targets import find_operators
from msops.common.dtype import FLOATS, DType, as_dtype
from msops.common.errors import BackendError
from msops.common.validator import Validator
from msops.kernels.gpu.profiling.counts import Counts
from msops.kernels.gpu.profiling.launches import LaunchProfile, profile_launches
from msops.testing.calls import samples_for
from msops.testing.case import Case

_LEGEND = (
    "These are counts, not times.\n"
    "  loads, stores  The 32-byte sectors of global memory used / fetched\n"
    "  conflicts      Extra passes through the banks of shared memory / requests\n"
    "  divergent      How often the lanes of a warp went different ways\n"
    "  lanes          Those active, of 32"
)
_check = Validator("msops profile")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: msops profile max_pool2d 1x64x56x56 kernel_size=3 stride=2"
    parser.add_argument(
        "target",
        help="an operator, a plugin's folder, a function of msops.ops, a function or Cell as "
        "FILE.py:NAME or MODULE:NAME, or a script that launches raw kernels",
    )
    parser.add_argument(
        "arguments",
        nargs="*",
        metavar="ARGUMENT",
        help="as for `msops explain`, or the script's. With none, an operator's largest sample",
    )
    parser.add_argument(
        "--elements",
        type=int,
        default=1 << 15,
        help="grow the sample's first input to about this many (default: %(default)s)",
    )
    parser.add_argument(
        "--dtype",
        default="float32",
        choices=sorted(dtype.name for dtype in FLOATS),
        help="of the sample",
    )
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")


def run(options: argparse.Namespace) -> int:
    _check.check_int("--elements", options.elements, 1, 2**31 - 1)
    # Whatever a kernel or a script prints must not land inside the JSON.
    output = sys.stderr if options.json else sys.stdout
    with contextlib.redirect_stdout(output), profile_launches() as launches:
        if _is_script(Path(options.target)):
            _run_script(options.target, options.arguments)
        elif options.arguments:
            _call(find_callable(options.target), options.arguments)
        else:
            _run_samples(options.target, as_dtype(options.dtype), options.elements)
    if not launches:
        raise ValueError(f"'{options.target}' launched no CUDA kernel, so it has no profile.")
    if options.json:
        print(json.dumps({"launches": list(map(_as_json, launches))}, indent=2))
        return 0
    alike: dict[object, list[LaunchProfile]] = {}
    for launch in launches:
        alike.setdefault((launch.kernel, launch.grid, launch.block, launch.total), []).append(
            launch
        )
    for group in alike.values():
        _show(group[0], len(group))
    print(_LEGEND)
    return 0


def _is_script(path: Path) -> bool:
    """A Python file that registers no operator."""
    is_python = path.suffix == ".py" and path.is_file()
    return is_python and not re.search(rb"\bregister_\w+\(", path.read_bytes())


def _run_script(script: str, arguments: list[str]) -> None:
    from msops.simulator.cupy import installed  # Other commands need not load it.

    sys.argv = [script, *arguments]
    sys.path.insert(0, str(Path(script).resolve().parent))
    with installed():
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise RuntimeError(f"'{script}' exited with {ending.code!r}.") from None


def _call(function: Any, words: list[str]) -> None:
    pairs = [word.rpartition("=") for word in words]
    args = [_filled(value) for name, _, value in pairs if not name]
    kwargs = {name: _filled(value) for name, _, value in pairs if name}
    if isinstance(function, type):
        function, kwargs = function(**kwargs), {}
    function(*args, **kwargs)


def _filled(word: str) -> Any:
    """A tensor holds normal random numbers, or zeros if it is not of a floating type."""
    value = parse_argument(word)
    if not isinstance(value, msops.Tensor):
        return value
    if "?" in word:
        _check.fail("argument", "a tensor whose sizes are known", repr(word))
    data = np.random.default_rng(0).standard_normal(value.shape) * (value.dtype in FLOATS)
    return msops.Tensor(data, value.dtype)


def _run_samples(target: str, dtype: DType, elements: int) -> None:
    for kind in find_operators(target):
        cases = [Case.of(sample) for sample in samples_for(kind) if sample.raises is None]
        if not cases:
            raise ValueError(f"'{kind.__name__}' has no sample to run. See register_samples.")
        largest = max(cases, key=lambda case: sum(s.size for s in case.inputs + case.outputs))
        with msops.use_backend("reference"):
            case = grown(largest, dtype, elements)
        case.run()


def _counts_as_json(counts: Counts) -> dict[str, float]:
    return {**counts._asdict(), "active_lanes": counts.active_lanes}


def _as_json(launch: LaunchProfile) -> dict[str, Any]:
    resources = occupancy = None
    with contextlib.suppress(BackendError):
        resources, occupancy = launch.resources._asdict(), launch.occupancy._asdict()
    return {
        "kernel": launch.kernel,
        "grid": launch.grid,
        "block": launch.block,
        "dynamic_shared_bytes": launch.dynamic_shared_bytes,
        "counted_blocks": launch.counted_blocks,
        "resources": resources,
        "occupancy": occupancy,
        "total": _counts_as_json(launch.total),
        "lines": [
            {"file": line.file, "line": line.number, **_counts_as_json(counts)}
            for line, counts in launch.lines.items()
        ],
    }


def _machine_code(launch: LaunchProfile) -> str:
    try:
        resources, occupancy = launch.resources, launch.occupancy
    except BackendError as error:
        return f"Registers, spills and occupancy were not counted. {error}"
    shared = resources.shared_bytes + launch.dynamic_shared_bytes
    return (
        f"{resources.registers} registers, {resources.spilled_bytes} bytes spilled, "
        f"{resources.local_bytes} bytes of local and {shared:,} of shared memory\n"
        f"Occupancy on an H100: at most {occupancy.fraction:.0%}, with {occupancy.blocks} blocks "
        f"to a multiprocessor, limited by {occupancy.limited_by}"
    )


def _cells(counts: Counts) -> list[Text]:
    def ratio(first: int, second: int, is_poor: bool) -> Text:
        return Text(f"{first:,} / {second:,}" if second else "", "yellow" if is_poor else "")

    loads = counts.load_sectors_used, counts.load_sectors_fetched
    stores = counts.store_sectors_used, counts.store_sectors_fetched
    return [
        *(ratio(used, fetched, 2 * used <= fetched) for used, fetched in (loads, stores)),
        ratio(counts.bank_conflicts, counts.shared_requests, counts.bank_conflicts > 0),
        Text(f"{counts.divergent_branches:,}" if counts.divergent_branches else ""),
        Text(f"{counts.active_lanes:.1f}"),
    ]


def _show(launch: LaunchProfile, times: int) -> None:
    blocks = math.prod(launch.grid)
    print(f"{launch.kernel}: grid {launch.grid}, block {launch.block}", end="")
    print(f", launched {times} times" if times > 1 else "")
    print(_machine_code(launch))
    if launch.counted_blocks < blocks:
        print(f"The counts are of the first {launch.counted_blocks:,} of its {blocks:,} blocks.")
    names = ("loads", "stores", "conflicts", "divergent", "lanes")
    columns = (Column(name, justify="right") for name in names)
    table = Table("line", *columns, "", box=None, pad_edge=False)
    for line, counts in launch.lines.items():
        requests = counts.load_requests + counts.store_requests + counts.shared_requests
        if requests or counts.divergent_branches:
            source = Text(linecache.getline(*line).strip(), "dim")
            source.truncate(48, overflow="ellipsis")
            table.add_row(Text(f"{Path(line.file).name}:{line.number}"), *_cells(counts), source)
    table.add_row("total", *_cells(launch.total), style="bold")
    Console(width=1000).print(table)  # So that no figure is cut short.
    print()
