"""Checks of what goes wrong only at size, or only in another order of threads."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

from msops.common.dtype import FLOATS, float32, float64
from msops.common.traits import traits_of
from msops.kernels.backend import get_backend, use_backend
from msops.kernels.cpu.cores import use_cores
from msops.kernels.gpu import simulator
from msops.kernels.gpu.errors import KernelFault, LaunchError
from msops.kernels.gpu.kernel import CudaKernel
from msops.runtime.prepared import Prepared
from msops.testing.case import Case, HostArray
from msops.testing.compare import require_close, same_bits
from msops.testing.growth import Growth
from msops.testing.harness import launch_watched
from msops.testing.points import limits
from msops.testing.report import Failure, Skip
from msops.testing.subject import Subject, is_refusal

# At the first of these sizes a kernel shares its work out. At the last, the product of two indices
# overflows an int. The steps between show whether the next one can be afforded.
_ELEMENTS = {"cpu": (200_000,)}
_STEP = 6
_ELEMENTS_IN_CUDA = tuple(3_000 * _STEP**power for power in range(3))
_MOST_QUICK_COPIES = 10_001
_MOST_SECONDS = 20
_PLANNED_LENGTH = 1 << 17  # Twice the blocks that a grid may have along y or z.
_OTHER_SCHEDULES = (1, 2)


class _Large(NamedTuple):
    """`slack` is the error that longer sums excuse, as a share of the greatest magnitude."""

    case: Case
    how: str = ""
    slack: float = 0


def _sizes(subject: Subject, backend: str) -> tuple[int, ...]:
    return _ELEMENTS.get(backend, _ELEMENTS_IN_CUDA)[: 1 if subject.is_quick else None]


def _growths(subject: Subject, backend: str) -> list[Growth]:
    """Those of the largest sample that has any."""
    for sample in sorted(subject.plain(backend), key=lambda case: -case.size):
        if found := subject.growths(sample):
            return found
    return []


def _enlarged(subject: Subject, growth: Growth, backend: str, elements: int) -> Iterator[_Large]:
    """The call at about that size, unless the operator refuses it."""
    copies = growth.copies_for(elements)
    copies = min(copies, _MOST_QUICK_COPIES) if subject.is_quick else copies
    case = subject.grown(growth, copies)
    if case is not None:
        # Repeated values round the same way each time, so a plain sum errs in step with its length.
        is_double = all(spec.dtype is float64 for spec in case.outputs if spec.dtype in FLOATS)
        slack = case.size * float(limits(float64 if is_double else float32).eps) / 8
        is_exact = growth.is_the_batch and elements == _sizes(subject, backend)[0]
        yield _Large(
            case, f" ({growth} grown to {copies * growth.length:,})", slack * (not is_exact)
        )


def _first_sizes(subject: Subject, backend: str) -> Iterator[_Large]:
    for growth in _growths(subject, backend):
        yield from _enlarged(subject, growth, backend, _sizes(subject, backend)[0])


def _check_at_size(subject: Subject, large: _Large, backend: str, try_few_blocks: bool) -> bool:
    """Returns whether each grid that `grid_for` gave has now been tried with too few blocks."""
    case = subject.trying = large.case
    prepared = Prepared(case.bound[0], case.inputs, get_backend(backend))
    kernel = prepared.kernel

    def compare(context: str) -> None:
        try:
            outputs = launch_watched(case, prepared, kernel, large.slack)
            fault = "It computes wrong values"
            require_close(outputs, case.reference, fault, "the reference", large.slack)
        except (Failure, KernelFault) as failure:
            raise Failure(f"{context} {failure}") from failure

    sharers = "threads" if backend == "cpu" else "blocks"
    compare(
        f"The kernel is right on small inputs, but not when {sharers} share the work{large.how}."
    )
    if not isinstance(kernel, CudaKernel) or prepared.is_empty:
        return True
    subject.note_plans(kernel)
    if not try_few_blocks:
        return True
    needed = []

    def too_few(count: int, block: int = 256) -> int:
        """`grid_for` caps the grid only at millions of items, too many to simulate."""
        needed.append(blocks := -(-count // block))
        return min(blocks, 2 if blocks > 2 else 1)

    vars(kernel)["grid_for"] = too_few
    kernel.reset_resource()
    kernel.resize(case.inputs, case.outputs)
    if max(needed, default=0) > 1:
        compare(
            "The kernel fails with fewer threads than items, which `grid_for` gives for large "
            "inputs. It needs a loop that steps by the size of the whole grid."
        )
    return 1 not in needed


def _check_plan(growth: Growth, backend: str) -> None:
    """A launch that no device accepts shows when it is planned, which costs no memory."""
    copies = -(-_PLANNED_LENGTH // growth.length)
    case = growth.times(copies, filled=False)
    try:
        Prepared(case.bound[0], case.inputs, get_backend(backend))
    except LaunchError as error:
        raise Failure(
            f"The kernel cannot be launched with {growth} grown to {copies * growth.length:,}. "
            f"{error} Plan for that size, or refuse it in inference."
        ) from error
    except Exception as error:
        if not is_refusal(error):
            raise


def _check_growth(subject: Subject, growth: Growth, backend: str) -> int:
    """Returns the size, of those asked for, that there was time for."""
    sizes, has_loops, before = _sizes(subject, backend), False, None
    for elements in sizes:
        start = time.perf_counter()
        for large in _enlarged(subject, growth, backend, elements):
            compiling = time.perf_counter()
            subject.trying = large.case
            Prepared(large.case.bound[0], large.case.inputs, get_backend(backend))
            start += time.perf_counter() - compiling
            has_loops = _check_at_size(subject, large, backend, not has_loops)
        seconds = time.perf_counter() - start
        # The work may grow with the square of the size.
        if before and seconds * min(max(seconds / before, _STEP), _STEP**2) > _MOST_SECONDS:
            break
        before = seconds
    if backend != "cpu" and not subject.is_quick:
        subject.trying = None
        _check_plan(growth, backend)
    return elements


def check_large_input(subject: Subject, backend: str) -> str | None:
    """It is right when threads or blocks share the work, and on a grid that is too small."""
    sizes = _sizes(subject, backend)
    if not any(_first_sizes(subject, backend)):
        largest = max(subject.plain(backend), key=lambda case: case.size)
        _check_at_size(subject, _Large(largest), backend, try_few_blocks=True)
        if largest.size < sizes[0]:
            raise Skip("no sample can be made larger, so give one that is large")
        return None
    reached = [_check_growth(subject, growth, backend) for growth in _growths(subject, backend)]
    if min(reached) < sizes[-1]:
        return f"It stopped at {min(reached):,} elements, since more would take too long."
    return None


def _other_runs(case: Case, backend: str) -> Iterator[tuple[str, list[HostArray]]]:
    """What changed, with the outputs, for each run after the first."""
    yield "Two calls with the same inputs give different bits", case.run()
    if backend == "cuda-sim":
        for number in _OTHER_SCHEDULES:
            with simulator.schedule(number):
                outputs = case.run()
            yield "The bits depend on the order in which blocks and threads are scheduled", outputs
    else:
        with use_cores(1):
            outputs = case.run()
        yield "One core and several give different bits", outputs


def check_repeatability(subject: Subject, backend: str) -> None:
    """Results are the same to the bit from run to run, on any number of cores, and in any order
    of CUDA threads. An operator that declares otherwise may differ by rounding."""
    calls = [_Large(case) for case in subject.plain(backend)]
    if backend == "cpu" or (backend != "reference" and not subject.is_quick):
        calls += _first_sizes(subject, backend)
    with use_backend(backend):
        for case, _, slack in calls:
            subject.trying = case
            first = case.run()
            for change, outputs in _other_runs(case, backend):
                if same_bits(first, outputs):
                    continue
                fault = f"{change}, and by more than rounding"
                require_close(outputs, first, fault, "the first run", slack, blame_layout=False)
                if traits_of(name := case.bound[0].name).repeatable:
                    raise Failure(
                        f"{change}, as when floats are added atomically. Add them in a fixed "
                        f"order, or declare register_traits({name!r}, repeatable=False)."
                    )
    if not all(traits_of(name).repeatable for name in subject.names):
        raise Skip("the operator declares that it is not repeatable; it differs only by rounding")
