"""The operator under check, with its cases."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from msops.common.dtype import ALL_DTYPES, FLOATS, HALVES, DType
from msops.infer.elementwise.record import Elementwise, records
from msops.infer.registry import composites
from msops.kernels.backend import HOST, get_backend
from msops.kernels.gpu.kernel import CudaKernel, Instantiation
from msops.kernels.kernel_mod import DefinedKernel, KernelMod
from msops.kernels.registry import find_kernel
from msops.ops.primitive import Primitive
from msops.runtime.prepared import Prepared
from msops.testing.case import Case
from msops.testing.growth import Growth, growths
from msops.testing.harness import launch_watched
from msops.testing.report import Skip
from msops.testing.sample import Sample


def is_refusal(error: Exception) -> bool:
    """Whether an operator turned its input down on purpose, as a Validator does."""
    return str(error).startswith("For '")


def written_kernel(name: str, backend: str, dtype: DType) -> bool:
    """Whether the back end has a kernel other than a composite's definition."""
    kernel = find_kernel(name, backend, dtype)
    return kernel is not None and not issubclass(kernel, DefinedKernel)


def has_kernel(case: Case, backend: str) -> bool:
    """A definition runs on every back end. In a half type it rounds after each of its parts, or
    fuses them, so no one result is the right one."""
    name = case.bound[0].name
    is_defined = name in composites.entries and case.dtype not in HALVES
    return is_defined or written_kernel(name, backend, case.dtype)


class Subject:
    """A Primitive and its samples.

    Attributes:
        cases: The samples that should succeed, smallest first, so that failures show small.
        trying: The case that a check has in hand, to blame if it fails.
        is_quick: Whether the costlier sizes are left out.
        planned: The CUDA instantiations that the checks have met, by file.
    """

    def __init__(
        self,
        kind: type[Primitive],
        samples: Sequence[Sample],
        dtypes: Iterable[DType] | None,
        is_quick: bool = False,
    ) -> None:
        self.kind, self.samples, self.is_quick = kind, samples, is_quick
        self.planned: dict[Path, list[Instantiation]] = {}
        # Many checks ask for each of these, and a case keeps the reference kernel's result.
        self.at_other_shapes = cache(_at_other_shapes)
        self.growths = cache(lambda case: list(islice(growths(case), 1 if is_quick else None)))
        self.grown = cache(_grown)
        self.dtypes = ALL_DTYPES if dtypes is None else frozenset(dtypes)
        cases = [Case.of(sample) for sample in samples if sample.raises is None]
        self.cases = sorted(cases, key=lambda case: sum(array.size for array in case.arrays))
        self.trying: Case | None = None

    def each(self, cases: Iterable[Case]) -> Iterator[Case]:
        for case in cases:
            self.trying = case
            yield case
        self.trying = None

    def note_plans(self, kernel: KernelMod) -> None:
        if isinstance(kernel, CudaKernel):
            for each in kernel.planned:
                self.planned.setdefault(kernel.locate(each), []).append(each)

    @cached_property
    def names(self) -> list[str]:
        """The names under which its rules are looked up."""
        return list(dict.fromkeys(case.bound[0].name for case in self.cases))

    @cached_property
    def record(self) -> Elementwise | None:
        """Its elementwise record, if it has one."""
        return next(filter(None, map(records.entries.get, self.names)), None)

    @property
    def is_composite(self) -> bool:
        return any(name in composites.entries for name in self.names)

    def registered(self, backend: str) -> frozenset[DType]:
        """The dtypes in which this back end's kernel is to be checked."""
        pairs = [(name, dtype) for name in self.names for dtype in ALL_DTYPES]
        written = {dtype for name, dtype in pairs if written_kernel(name, backend, dtype)}
        defined = {case.dtype for case in self.cases if self.is_composite}
        if defined & FLOATS:
            defined = (defined | FLOATS) - HALVES
        return frozenset(written | defined)

    def has_code_for(self, backend: str) -> bool:
        """False for a composite that runs there only as its parts."""
        return not self.is_composite or any(
            written_kernel(name, backend, dtype) for name in self.names for dtype in ALL_DTYPES
        )

    def in_every_dtype(self, case: Case) -> list[Case]:
        if case.data_dtype is None:
            return [case]
        others = sorted((self.registered("reference") | FLOATS) & self.dtypes, key=str)
        casts = [case.cast(dtype) for dtype in others if dtype is not case.data_dtype]
        return [case, *(cast for cast in casts if cast.is_accepted())]

    def on(self, backend: str, cases: Iterable[Case]) -> list[Case]:
        """Those cases for which this back end has its own kernel. Skips if there are none."""
        if not self.registered(backend):
            raise Skip(f"no {backend.removesuffix('-sim')} kernel is registered")
        get_backend(backend)
        own = [case for case in cases if has_kernel(case, backend)]
        if not own:
            raise Skip("no sample has a dtype that this kernel is registered for")
        return own

    def plain(self, backend: str) -> list[Case]:
        """Each sample once, in its own dtype if that is wanted and this back end has it."""
        return self.on(backend, [c for case in self.cases for c in self.suited(case, backend)])

    def suited(self, case: Case, backend: str) -> list[Case]:
        """The case in the dtype that suits this back end best, if it has a kernel for any."""
        casts = sorted(self.in_every_dtype(case), key=lambda cast: cast.dtype not in self.dtypes)
        return [cast for cast in casts if has_kernel(cast, backend)][:1]


def _at_other_shapes(case: Case) -> list[Case]:
    """The case grown along its first and last axes, where the operator accepts that."""
    if not case.arrays or not (shape := case.arrays[0].shape):
        return []
    grown = [*case.resized(0, shape[0] + 1), *case.resized(-1, 2 * shape[-1] + 1)]
    return [other for other in grown if _is_not_refused(other)]


def _grown(growth: Growth, copies: int) -> Case | None:
    case = growth.times(copies)
    try:
        case.reference  # noqa: B018
    except Exception as error:  # Any other error is for the checks to explain.
        return None if is_refusal(error) or isinstance(error, MemoryError) else case
    return case


def _is_not_refused(case: Case) -> bool:
    try:
        prepared = Prepared(case.bound[0], case.inputs, HOST)
        launch_watched(case, prepared, prepared.kernel)  # The kernel is not yet trusted.
    except Exception as error:  # Any other error is for the checks to explain.
        return not is_refusal(error)
    return True
