"""The measurements: layers, functions, networks, and the checks of overhead and scaling."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from benchmarks.cpu.cases import LAYOUTS, TINY, FamilyLayer, Function, Layer
from benchmarks.cpu.race import BenchmarkError, Entrant, Track
from msops.kernels.cpu.limits import PEAK_FLOPS

MSOPS, TORCH, ONNX = "with_msops", "with_torch", "with_onnxruntime"


@dataclass(frozen=True)
class Row:
    """One case's times, in seconds. `limit` is the least that arithmetic and memory allow."""

    name: str
    family: str
    layout: str
    phase: str
    msops: float
    torch: float
    onnxruntime: float | None = None
    limit: float | None = None
    bound: str = ""

    @property
    def ratio(self) -> float:
        return min(self.torch, self.onnxruntime or self.torch) / self.msops


class Check(NamedTuple):
    name: str
    measured: str
    target: str
    met: bool


def peak_flops(track: Track) -> float:
    return PEAK_FLOPS / min(track.race("peak", *[Entrant("limits", "peak")] * 3))


def copy_bandwidth(track: Track) -> float:
    traffic = 1 << 29
    return traffic / track.race("copy", Entrant("limits", "copy", (traffic,)))[0]


def time_layer(track: Track, case: Layer) -> Row:
    """The limits take their turns too, since a shared machine's speed drifts."""
    has_onnx = (case.layout, case.phase) == ("first", "forward")
    entrants = [Entrant(m, "layer", (case,)) for m in (MSOPS, TORCH, ONNX)[: 2 + has_onnx]]
    limits = [Entrant("limits", "copy", (case.traffic,)), Entrant("limits", "peak")]
    times = track.race(case.name, *entrants, *limits[: 1 + bool(case.w)], checked=len(entrants))
    arithmetic = times[-1] * case.flops / PEAK_FLOPS
    limit, bound = max((times[len(entrants)], "copy"), (arithmetic, "peak"))
    row = Row(case.name, case.family, case.layout, case.phase, *times[:2], limit=limit, bound=bound)
    return replace(row, onnxruntime=times[2]) if has_onnx else row


def time_family_layer(track: Track, case: FamilyLayer) -> Row:
    entrants = [Entrant(module, "family_layer", (case,)) for module in (MSOPS, TORCH)]
    times = track.race(case.name, *entrants, checked=2)
    return Row(case.name, case.family, case.layout, case.phase, *times[:2])


def time_function(track: Track, case: Function) -> Row:
    entrants = [Entrant(module, "function", (case,)) for module in (MSOPS, TORCH)]
    entrants.append(Entrant("limits", "copy", (case.traffic,)))
    ours, theirs, copy = track.race(case.name, *entrants, checked=2)
    return Row(case.name, case.family, "first", "forward", ours, theirs, limit=copy, bound="copy")


def time_resnet(track: Track, batch: int, layout: str) -> Row:
    name = f"resnet-18-batch-{batch}"
    entrants = [Entrant(MSOPS, "resnet", (batch, layout))]
    entrants += [Entrant(TORCH, "resnet", (batch, layout, frozen)) for frozen in (False, True)]
    entrants += [Entrant(ONNX, "resnet", (batch,))] if layout == "first" else []
    ours, eager, frozen, *onnx = track.race(name, *entrants, checked=len(entrants))
    return Row(name, "resnet", layout, "forward", ours, min(eager, frozen), *onnx)


def time_lenet(track: Track) -> Row:
    peers = [Entrant(TORCH, "lenet", (layout,)) for layout in LAYOUTS]
    ours, *theirs = track.race("lenet-step", Entrant(MSOPS, "lenet"), *peers, checked=3)
    return Row("lenet-step", "lenet", "first", "train", ours, min(theirs))


def check_tiny_call(track: Track, layers: Sequence[Layer]) -> Iterator[Check]:
    entrants = [Entrant(module, "layer", (TINY,)) for module in (MSOPS, TORCH)]
    ours, theirs = track.race("tiny", *entrants, checked=2)
    measured = f"{ours / theirs:.2f} ({ours * 1e6:.1f} and {theirs * 1e6:.1f} µs)"
    yield Check("A tiny call, over PyTorch's", measured, "at most 3", ours <= 3 * theirs)


def _seconds_in_new_process(setup: str, statement: str, **environment: str) -> float:
    code = f"import time\n{setup}\nt = time.perf_counter()\n{statement}\n"
    code += "print(time.perf_counter() - t)"
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode:
        raise BenchmarkError(f"{statement} failed:\n{done.stderr}")
    return float(done.stdout)


def check_import(track: Track, layers: Sequence[Layer]) -> Iterator[Check]:
    with tempfile.TemporaryDirectory() as folder:  # An installed package has its bytecode.
        bytecode = {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        seconds = min(_seconds_in_new_process("", "import msops", **bytecode) for _ in range(6))
    yield Check("Import, NumPy included", f"{seconds:.2f} s", "under 0.3 s", seconds < 0.3)


def check_first_result(track: Track, layers: Sequence[Layer]) -> Iterator[Check]:
    for fn in dict.fromkeys(layer.fn for layer in layers):
        case = max((layer for layer in layers if layer.fn == fn), key=lambda layer: layer.flops)
        setup = f"from benchmarks.cpu.{MSOPS} import Layer, layer\njob = layer({case!r})"
        with tempfile.TemporaryDirectory() as empty:
            seconds = _seconds_in_new_process(setup, "job.run()", MSOPS_CACHE_DIR=empty)
        yield Check(f"First `{fn}`, empty cache", f"{seconds:.1f} s", "under 5 s", seconds < 5)


def check_half_types(track: Track, layers: Sequence[Layer]) -> Iterator[Check]:
    dtypes = ("float32", "float16", "bfloat16")
    times = {
        f"{case.name}, {case.layout}": track.race(
            case.name, *(Entrant(MSOPS, "layer", (case, dtype)) for dtype in dtypes)
        )
        for case in layers
        if not case.w
    }
    for index in (1, 2) if times else ():
        ratios = {name: each[0] / each[index] for name, each in times.items()}
        yield _summary(f"{dtypes[index]} pooling, speed over float32's", ratios, 1)


def check_bfloat16(track: Track, layers: Sequence[Layer]) -> Iterator[Check]:
    ratios = {}
    for case in (case for case in layers if case.w):
        entrants = [Entrant(module, "layer", (case, "bfloat16")) for module in (MSOPS, TORCH)]
        ours, theirs = track.race(case.name, *entrants, checked=2, tolerance=2**-7)
        ratios[f"{case.name}, {case.layout}"] = theirs / ours
    if ratios:
        yield _summary("bfloat16 convolution, speed over PyTorch's", ratios, 1)


def check_batch(track: Track, layers: Sequence[Layer]) -> Iterator[Check]:
    """A larger batch may leave the cache, so the fair measure of growth is a copy's."""
    ratios = {}
    first_layout = layers[0].layout if layers else ""
    for case in (case for case in layers if case.layout == first_layout):
        pair = case, case.with_batch(10 * case.x[0])
        entrants = [Entrant(MSOPS, "layer", (each,)) for each in pair]
        entrants += [Entrant("limits", "copy", (each.traffic,)) for each in pair]
        small, large, small_copy, large_copy = track.race(case.name, *entrants)
        growth = max(10, large_copy / small_copy)
        ratios[f"{case.name}, {large / small:.1f} times the time"] = growth * small / large
    if ratios:
        yield _summary("Ten times the batch: the limit's growth over ours", ratios, 0.8)


def check_second_core(track: Track, layers: Sequence[Layer]) -> Iterator[Check]:
    ratios = {}
    for case in (case for case in layers if case.w and track.threads > 1):
        entrants = [Entrant(MSOPS, "on_cores", (case, mask)) for mask in (1, 3)]
        entrants += [Entrant("limits", "peak", (mask,)) for mask in (1, 3)]
        one, two, peak_one, peak_two = track.race(case.name, *entrants)
        ratios[f"{case.name}, {case.layout}"] = (one / two) / (peak_one / peak_two)
    if ratios:
        yield _summary("Convolution's speed-up on two cores, over the peak loop's", ratios, 0.85)


def check_chains(rows: Sequence[Row]) -> Iterator[Check]:
    shares = {
        row.name: row.limit / row.msops for row in rows if row.family == "chain" and row.limit
    }
    if shares:
        yield _summary("A fused chain's rate, over a copy's", shares, 0.7)


def _summary(name: str, ratios: dict[str, float], least: float) -> Check:
    worst = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    measured = f"mean {mean:.2f}, worst {ratios[worst]:.2f} ({worst})"
    return Check(name, measured, f"each at least {least}", ratios[worst] >= least)


CHECKS = {
    "tiny": check_tiny_call,
    "import": check_import,
    "cold": check_first_result,
    "half": check_half_types,
    "bfloat16": check_bfloat16,
    "batch": check_batch,
    "cores": check_second_core,
}
