"""Checks that each back end's kernel goes through."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from msops.common.dtype import HALVES, DType, describe, float32
from msops.common.errors import BackendError
from msops.common.tensor import Tensor
from msops.kernels.backend import get_backend, use_backend
from msops.kernels.cpu.cores import thread_count
from msops.kernels.cpu.elementwise.library import compile_together
from msops.kernels.gpu.inspection import compile_instantiations
from msops.runtime.composite import outputs_of
from msops.runtime.prepared import Prepared
from msops.testing.case import Case, HostArray, to_arrays
from msops.testing.compare import require_close
from msops.testing.harness import launch_watched
from msops.testing.inference_checks import check_reference_kernel
from msops.testing.record_checks import trials
from msops.testing.report import Failure, Skip
from msops.testing.subject import Subject, is_refusal


def _prepare(case: Case, backend: str) -> Prepared:
    return Prepared(case.bound[0], case.inputs, get_backend(backend))


def _wanted_cases(subject: Subject, backend: str) -> list[Case]:
    cases = [cast for case in subject.cases for cast in subject.in_every_dtype(case)]
    wanted = [case for case in cases if case.dtype in subject.dtypes] or cases
    grown = [other for case in subject.plain(backend) for other in subject.at_other_shapes(case)]
    return subject.on(backend, wanted + grown)


def compile_ahead(subject: Subject, backends: Sequence[str]) -> None:
    """Builds each dtype's code on every core at once. The checks meet any error again."""
    jobs = {}
    if subject.record and "cpu" in backends:
        with contextlib.suppress(Exception):
            get_backend("cpu")
            compile_together(trial.chain for trial in trials(subject, "cpu"))
    for backend in {"cpu", "cuda-sim"}.intersection(backends):
        with contextlib.suppress(Exception):
            jobs.update({(backend, case.dtype): case for case in _wanted_cases(subject, backend)})
    with ThreadPoolExecutor(thread_count()) as pool:
        for (backend, _), case in jobs.items():
            pool.submit(_prepare, case, backend)


def check_kernel(subject: Subject, backend: str) -> None:
    """In each dtype, it treats its buffers properly and agrees with the reference."""
    if backend == "reference":
        check_reference_kernel(subject)
        if not subject.is_composite:
            return
    for case in subject.each(_wanted_cases(subject, backend)):
        prepared = _prepare(case, backend)
        outputs = launch_watched(case, prepared, prepared.kernel)
        fault = f"The {backend} kernel computes wrong values"
        if subject.is_composite:
            require_close(outputs, _by_definition(case), fault, "the definition")
        else:
            require_close(outputs, case.reference, fault, "the reference")


def _by_definition(case: Case) -> list[HostArray]:
    """A composite's outputs from its parts. Half types are computed in float32."""
    wide = case.cast(float32) if case.data_dtype in HALVES else case
    op, inputs = (wide if wide.is_accepted() else case).bound
    with use_backend("reference"):
        return to_arrays(outputs_of(op, [Tensor(x) for x in inputs]))


def check_dtypes_reached(subject: Subject, backend: str) -> None:
    """The samples reach every dtype that the kernel is registered for."""
    reached: set[DType] = {case.dtype for case in _wanted_cases(subject, backend)}
    if subject.record:
        reached |= {trial.output_dtype for trial in trials(subject, backend)}
    if missed := subject.registered(backend) - reached:
        raise Skip(f"not run for {describe(missed)}")


def check_resize(subject: Subject, backend: str) -> None:
    """One kernel, resized from shape to shape and back, gives what a new one gives."""
    pairs = [
        (case, other) for case in subject.plain(backend) for other in subject.at_other_shapes(case)
    ]
    pairs += itertools.permutations(subject.plain(backend), 2)
    pairs = [
        (case, other)
        for case, other in pairs
        if case.bound[0] == other.bound[0]
        and [(s.dtype, s.ndim) for s in case.inputs] == [(s.dtype, s.ndim) for s in other.inputs]
        and all(spec.size for spec in case.outputs + other.outputs)
    ]
    if not pairs:
        raise Skip("no two samples differ only in shape")
    for first, second in pairs[:6]:
        original = _prepare(first, backend)
        for case in subject.each((second, first)):
            original.kernel.reset_resource()
            original.kernel.resize(case.inputs, case.outputs)
            fresh = _prepare(case, backend)
            fault = "A kernel that is resized keeps something of its last shape"
            try:
                reused = launch_watched(case, fresh, original.kernel)
            except Exception as error:
                raise Failure(f"{fault}: {error}") from error
            require_close(reused, launch_watched(case, fresh, fresh.kernel), fault, "a new kernel")


def check_empty_inputs(subject: Subject, backend: str) -> None:
    checked = False
    cases = subject.plain(backend)
    empties = [empty for case in cases for empty in case.resized(0, 0)]
    if not subject.is_quick:  # No boxes, say, with images as usual.
        others = [g for g in subject.growths(cases[-1]) if 0 in g.axes.values() and 0 not in g.axes]
        empties += filter(Case.is_accepted, (growth.times(0) for growth in others))
    for case in subject.each(empties):
        try:
            wanted = case.reference
        except Exception as error:
            if is_refusal(error):
                continue
            raise
        prepared, checked = _prepare(case, backend), True
        outputs = launch_watched(case, prepared, prepared.kernel)
        require_close(outputs, wanted, "The kernel mishandles an empty input", "the reference")
    if not checked:
        raise Skip("the operator accepts no sample with an empty first axis")


def _layouts(array: HostArray) -> Iterator[tuple[str, HostArray]]:
    """The same values, lying otherwise. Each has room around it, for a kernel that reads on."""
    size, itemsize = array.size, array.itemsize
    gapped = np.ones(2 * size, array.dtype)[::2].reshape(array.shape)
    reverse = np.ones(2 * size, array.dtype)[:size][::-1].reshape(array.shape)
    unaligned = np.ndarray(array.shape, array.dtype, bytearray(size * itemsize + 1), 1)
    for name, view in (("with gaps", gapped), ("reversed", reverse), ("unaligned", unaligned)):
        view[...] = array
        view.flags.writeable = False
        yield name, view
    yield "in column-major order", np.array(array, order="F")
    is_swappable = array.dtype.kind != "V"  # bfloat16 has one byte order.
    yield "byte-swapped", array.astype(array.dtype.newbyteorder()) if is_swappable else array


def check_strided_inputs(subject: Subject, backend: str) -> None:
    cases = [case for case in subject.plain(backend) if case.arrays]
    if not cases:
        raise Skip("the operator has no tensor input")
    with use_backend(backend):
        for case in subject.each(cases):
            wanted = case.run()
            for layouts in zip(*map(_layouts, case.arrays), strict=True):
                fault = f"The kernel ignores strides, as an input {layouts[0][0]} shows"
                try:
                    result = case.call(*(Tensor.from_numpy(view) for _, view in layouts))
                except Exception as error:
                    raise Failure(f"{fault}: {type(error).__name__}: {error}") from error
                require_close(
                    to_arrays(result), wanted, fault, "a contiguous input", blame_layout=False
                )


def check_nvrtc(subject: Subject, backend: str) -> None:
    """NVIDIA's compiler takes each instantiation that the samples plan, for sm_90."""
    for case in _wanted_cases(subject, backend):
        prepared = _prepare(case, backend)  # It resets the kernel once it is dropped.
        subject.note_plans(prepared.kernel)
    planned = subject.planned
    if not planned:
        raise Skip("the kernel has no .cu file")
    try:
        reports = [
            r for path, each in planned.items() for r in compile_instantiations(path, each, 90)
        ]
    except BackendError as error:
        raise Skip(str(error)) from None
    if problems := [problem for report in reports for problem in report.problems]:
        raise Failure("\n".join(problems))
