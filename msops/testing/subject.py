"""The operator under check, with its cases."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from msops.common.dtype import ALL_DTYPES, FLOATS, DType
from msops.kernels.backend import HOST, get_backend
from msops.kernels.registry import find_kernel, supported_dtypes
from msops.ops.primitive import Primitive
from msops.runtime.prepared import Prepared
from msops.testing.case import Case
from msops.testing.harness import launch_watched
from msops.testing.report import Skip
from msops.testing.sample import Sample


def is_refusal(error: Exception) -> bool:
    """Whether an operator turned its input down on purpose, as a Validator does."""
    return str(error).startswith("For '")


class Subject:
    """A Primitive and its samples.

    Attributes:
        cases: The samples that should succeed, smallest first, so that failures show small.
        trying: The case that a check has in hand, to blame if it fails.
    """

    def __init__(
        self, kind: type[Primitive], samples: Sequence[Sample], dtypes: Iterable[DType] | None
    ) -> None:
        self.kind, self.samples = kind, samples
        self.dtypes = ALL_DTYPES if dtypes is None else frozenset(dtypes)
        cases = [Case.of(sample) for sample in samples if sample.raises is None]
        self.cases = sorted(cases, key=lambda case: sum(array.size for array in case.arrays))
        self.trying: Case | None = None

    def each(self, cases: Iterable[Case]) -> Iterator[Case]:
        for case in cases:
            self.trying = case
            yield case
        self.trying = None

    @cached_property
    def names(self) -> list[str]:
        """The names under which its rules are looked up."""
        return list(dict.fromkeys(case.bound[0].name for case in self.cases))

    def registered(self, backend: str) -> frozenset[DType]:
        return frozenset().union(*(supported_dtypes(name, backend) for name in self.names))

    def in_every_dtype(self, case: Case) -> list[Case]:
        if case.data_dtype is None:
            return [case]
        others = sorted((self.registered("reference") | FLOATS) & self.dtypes, key=str)
        casts = [case.cast(dtype) for dtype in others if dtype is not case.data_dtype]
        return [case, *(cast for cast in casts if cast.is_accepted())]

    def at_other_shapes(self, case: Case) -> list[Case]:
        """The case grown along its first and last axes, where the operator accepts that."""
        if not case.arrays or not (shape := case.arrays[0].shape):
            return []
        grown = [*case.resized(0, shape[0] + 1), *case.resized(-1, 2 * shape[-1] + 1)]
        return [other for other in grown if is_not_refused(other)]

    def on(self, backend: str, cases: Iterable[Case]) -> list[Case]:
        """Those cases for which this back end has its own kernel. Skips if there are none."""
        if not self.registered(backend):
            raise Skip(f"no {backend.removesuffix('-sim')} kernel is registered")
        get_backend(backend)
        own = [case for case in cases if find_kernel(case.bound[0].name, backend, case.dtype)]
        if not own:
            raise Skip("no sample has a dtype that this kernel is registered for")
        return own

    def plain(self, backend: str) -> list[Case]:
        """Each sample once, in its own dtype if that is wanted and this back end has it."""
        chosen = []
        for case in self.cases:
            casts = sorted(
                self.in_every_dtype(case), key=lambda cast: cast.dtype not in self.dtypes
            )
            chosen += [c for c in casts if find_kernel(c.bound[0].name, backend, c.dtype)][:1]
        return self.on(backend, chosen)


def is_not_refused(case: Case) -> bool:
    try:
        prepared = Prepared(case.bound[0], case.inputs, HOST)
        launch_watched(case, prepared, prepared.kernel)  # The kernel is not yet trusted.
    except Exception as error:  # Any other error is for the checks to explain.
        return not is_refusal(error)
    return True
