"""Time an operator on each real back end, against the reference and the memory's bandwidth."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from rich.console import Console
from rich.table import Table

from msops.cli.targets import find_operators
from msops.common.dtype import FLOATS, DType, as_dtype
from msops.common.errors import BackendError
from msops.common.tensor import wrap
from msops.common.validator import Validator
from msops.infer.registry import composites, value_dependent_inputs
from msops.kernels.backend import Backend, get_backend, use_backend
from msops.kernels.cpu.cores import thread_count
from msops.kernels.registry import find_kernel
from msops.testing.calls import samples_for
from msops.testing.case import Case, to_arrays
from msops.testing.compare import require_close
from msops.testing.report import Failure
from msops.testing.subject import has_kernel

_SECONDS = 0.3  # For each figure.
_COPY_BYTES = 1 << 28  # Past the last cache of most machines.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="OPERATOR", help="an operator's name or a plugin's folder"
    )
    parser.add_argument(
        "--elements",
        type=int,
        default=1 << 22,
        help="grow the largest sample's first input to about this many (default: %(default)s)",
    )
    parser.add_argument("--dtype", default="float32", choices=sorted(d.name for d in FLOATS))


def grown(case: Case, dtype: DType, elements: int) -> Case:
    """Inner axes grow to 64 and the first takes the rest, as far as the operator accepts that."""
    if case.data_dtype and case.cast(dtype).is_accepted():
        case = case.cast(dtype)
    if value_dependent_inputs(case.bound[0].name) and [a.size for a in case.arrays] == [1]:
        lengths = (np.full_like(case.arrays[0], elements >> shift) for shift in range(8))
        longer = (Case(case.op, case.with_tensors([length])) for length in lengths)
        return next(filter(Case.is_accepted, longer), case)  # A window's input is its length.
    for axis in reversed(range(case.arrays[0].ndim if case.arrays else 0)):
        first = case.arrays[0]
        room = elements * first.shape[axis] // max(first.size, 1)
        size = max(first.shape[axis], min(room, 64) if axis else room)
        case = next(case.resized(axis, size), case)
    return case


def _seconds(work: Callable[[], object], backend: Backend) -> float:
    """The median time of a call. Short calls are timed in batches."""
    times, repeats, deadline = list[float](), 1, time.perf_counter() + _SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        backend.synchronize()
        times.append((time.perf_counter() - start) / repeats)
        repeats = max(1, int(2e-3 / times[-1]))
    return statistics.median(times)


def _bandwidth(backend: Backend) -> float:
    """The bytes read and written each second by a plain copy, with every thread."""
    source, target = (backend.workspace(_COPY_BYTES)[:_COPY_BYTES] for _ in range(2))
    source.fill(1)
    if backend.on_device:
        return 2 * _COPY_BYTES / _seconds(lambda: np.copyto(target, source), backend)
    parts = [np.array_split(array, thread_count()) for array in (target, source)]
    with ThreadPoolExecutor(thread_count()) as pool:
        return 2 * _COPY_BYTES / _seconds(lambda: list(pool.map(np.copyto, *parts)), backend)


def _time(case: Case, backend: Backend) -> float:
    tensors = [wrap(backend.adopt(array)) for array in case.arrays]
    with use_backend(backend.name):
        try:
            fault = f"The {backend.name} kernel computes wrong values, so it was not timed"
            outputs = to_arrays(case.call(*tensors))
            if has_kernel(case, "reference"):
                require_close(outputs, case.reference, fault, "the reference")
        except Failure as failure:
            raise RuntimeError(f"{failure} Run 'msops check'.") from None
        return _seconds(lambda: case.call(*tensors), backend)


def _bench(case: Case) -> None:
    moved = sum(array.nbytes for array in (*case.bound[1], *case.reference))
    print(f"{type(case.op).__name__} of {', '.join(map(str, case.inputs))}: {moved / 1e6:,.1f} MB")
    table = Table("back end", "ms", "x reference", "GB/s", "of bandwidth", box=None, pad_edge=False)
    notes, baseline = [], 0.0
    bandwidths: dict[bool, float] = {}
    for name in ("reference", "cpu", "cuda"):
        try:
            operator = case.bound[0].name
            if operator not in composites.entries and not find_kernel(operator, name, case.dtype):
                raise BackendError(f"It has no kernel for {case.dtype}.")
            backend = get_backend(name)
        except BackendError as error:
            notes.append(f"{name} was not timed. {error}")
            continue
        if backend.on_device not in bandwidths:
            bandwidths[backend.on_device] = _bandwidth(backend)
            place = "GPU" if backend.on_device else "host"
            notes.append(
                f"A copy in {place} memory moves {bandwidths[backend.on_device] / 1e9:.1f} GB/s."
            )
        seconds = _time(case, backend)
        baseline, rate = baseline or seconds, moved / seconds
        figures = (f"{seconds * 1e3:.3f}", f"{baseline / seconds:.1f}", f"{rate / 1e9:.1f}")
        table.add_row(name, *figures, f"{rate / bandwidths[backend.on_device]:.0%}")
    Console().print(table)
    print(*notes, "Data that fits in cache can pass 100%.", sep="\n")


def run(options: argparse.Namespace) -> int:
    Validator("msops bench").check_int("--elements", options.elements, 1, 2**31 - 1)
    for kind in find_operators(options.target):
        cases = [Case.of(sample) for sample in samples_for(kind) if sample.raises is None]
        if not cases:
            raise ValueError(f"'{kind.__name__}' has no sample to time. See register_samples.")
        largest = max(cases, key=lambda case: sum(s.size for s in case.inputs + case.outputs))
        _bench(grown(largest, as_dtype(options.dtype), options.elements))
    return 0
