"""Finds out whether an operator with no record is elementwise, and then checks each element.

Such an operator states neither a domain nor a tolerance. So it gets more room than a record, but
an element's room depends on that element alone.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from msops.common import dtype as types
from msops.common.dtype import FLOATS, DType, as_dtype
from msops.kernels.backend import use_backend
from msops.testing.case import Case, HostArray, float_positions
from msops.testing.compare import TOLERANCES, require_close
from msops.testing.points import Points, inside, limits, ordinary, points
from msops.testing.report import Failure, Skip
from msops.testing.subject import Subject, is_refusal

_DOMAIN = (-1e4, 1e4)
_LEAST_SATURATED = 2**31 - 1
_NEVER_OVERFLOWS = (-10, 10)  # Even e^x in float16.


def _with_values(case: Case, vectors: Sequence[Points]) -> Case:
    """The call with these in place of its float tensors, in one shape of the sample's rank."""
    leading = (2,) * (max(1, *(array.ndim for array in case.arrays)) - 1)
    shape = (*leading, -(-len(vectors[0]) // 2 ** len(leading)))
    given = dict(zip(float_positions(case.arrays), vectors, strict=True))
    arrays = [np.resize(given.get(i, array), shape) for i, array in enumerate(case.arrays)]
    return Case(case.op, case.with_tensors(arrays))


def is_elementwise(case: Case) -> bool:
    """Whether shuffling the inputs shuffles the outputs, and changing half of their elements
    leaves the other half of the outputs alone."""
    dtypes = [as_dtype(case.arrays[i].dtype) for i in float_positions(case.arrays)]
    if not dtypes or not all(array.size for array in case.arrays):
        return False
    probe = _with_values(case, [ordinary(d, (0.1, 4), 96, seed=i) for i, d in enumerate(dtypes)])
    shape, random = probe.arrays[0].shape, np.random.default_rng(0)
    order, kept = random.permutation(probe.arrays[0].size), random.random(shape) < 0.5

    def shuffled(array: HostArray) -> HostArray:
        return array.ravel()[order].reshape(shape)

    try:
        with np.errstate(all="ignore"):
            outputs = probe.reference
            if any(y.shape != shape for y in outputs):
                return False
            require_close(probe.vary(shuffled).reference, list(map(shuffled, outputs)), "", "")
            changed = probe.vary(lambda array: np.where(kept, array, array.flat[0])).reference
            require_close([y[kept] for y in changed], [y[kept] for y in outputs], "", "")
    except Exception:  # It refuses the probe, or fails it. The other checks find real faults.
        return False
    return True


def elementwise_cases(subject: Subject) -> list[Case]:
    """One sample for each set of attributes with which the operator is elementwise."""
    distinct = {case.bound[0]: case for case in subject.cases if case.data_dtype}
    return [case for case in distinct.values() if is_elementwise(case)]


def _wide(arrays: Sequence[HostArray]) -> list[HostArray]:
    return [a.astype(np.complex128 if a.dtype.kind == "c" else np.float64) for a in arrays]


def _slack(case: Case, precise: Case, dtype: DType) -> list[HostArray]:
    """What rounding may do to each element: to its value, to its inputs, and to a sum that
    cancels, as `exp(x) - 1` does."""
    unit = float(limits(dtype).eps) * (0.5 if dtype in types.HALVES else 4)
    wanted = _wide(precise.reference)
    floats = _wide([case.arrays[i] for i in float_positions(case.arrays)])
    size = np.nan_to_num(np.max(np.abs(floats), axis=0), posinf=0)
    slack = []
    for y, output in zip(wanted, case.outputs, strict=True):
        usual = np.median(np.append(np.abs(y[(size > 0.5) & (size < 2) & np.isfinite(y)]), 0))
        room = TOLERANCES.get(output.dtype, 0) * np.abs(y) + unit * np.maximum(size, max(usual, 1))
        slack.append(room * (output.dtype in TOLERANCES))
    nudge = max(unit, float(limits(precise.data_dtype or dtype).eps))
    for position in float_positions(precise.arrays):
        x = precise.arrays[position]
        underflown = np.where(np.abs(x) < float(limits(dtype).tiny), 0, x)
        for near in (x * (1 - nudge), x * (1 + nudge), underflown):
            arrays = [near.astype(x.dtype) if array is x else array for array in precise.arrays]
            moved = Case(precise.op, precise.with_tensors(arrays)).reference
            for room, y, other in zip(slack, wanted, _wide(moved), strict=True):
                room += np.nan_to_num(np.abs(other - y), posinf=0)
    return slack


def _agrees(got: HostArray, wanted: HostArray, slack: HostArray) -> HostArray:
    is_near = np.isfinite(wanted) & (np.abs(got - wanted) <= slack)
    return np.asarray(is_near | (got == wanted) | ((got != got) & (wanted != wanted)))


def _check(subject: Subject, sample: Case, backend: str) -> bool:
    """Returns whether the kernel was excused for converting through an integer."""
    dtype, positions = sample.data_dtype, float_positions(sample.arrays)
    assert dtype is not None
    dtypes = [as_dtype(sample.arrays[i].dtype) for i in positions]
    case = _with_values(sample, points(dtypes, [_DOMAIN] * len(dtypes)))
    widenings = (case.cast(wider) for wider in (types.float64, types.float32, dtype))
    precise = next(wide for wide in widenings if wide.is_accepted())
    slacks, floats = _slack(case, precise, dtype), [case.arrays[i] for i in positions]
    with use_backend(backend):
        outputs = case.run()
    has_nan = np.any([x != x for x in floats], axis=0)
    is_tame = np.all([inside(x, _NEVER_OVERFLOWS) for x in floats], axis=0)
    is_excused = False
    for index, (y, slack) in enumerate(zip(outputs, slacks, strict=True)):
        exact = precise.reference[index]
        got, wanted, rounded, own = _wide([y, exact, exact.astype(y.dtype), case.reference[index]])
        is_right = _agrees(got, wanted, slack) | _agrees(got, rounded, slack)
        is_right |= (wanted != wanted) & ~has_nan  # Outside its domain.
        # A kernel may overflow where the reference does.
        is_right |= _agrees(got, own, slack) & ((backend != "reference") | ~is_tame)
        if backend.startswith("cuda") and (wanted == wanted.round())[np.isfinite(wanted)].all():
            # CUDA defines the conversion to an integer: it saturates, and gives 0 for NaN.
            is_converted = (wanted != wanted) & (got == 0)
            is_converted |= np.isinf(wanted) & (np.sign(wanted) * got >= _LEAST_SATURATED)
            is_excused |= bool((is_converted & ~is_right).any())
            is_right |= is_converted
        if not is_right.all():
            at = np.unravel_index(np.argmin(is_right), y.shape)
            one = tuple(slice(i, i + 1) for i in at)
            subject.trying = case.vary(operator.itemgetter(one))
            raise Failure(
                f"The {backend} kernel computes wrong values: {(~is_right).sum()} of {y.size} "
                f"{dtype.name} elements. At {', '.join(repr(x[at].item()) for x in floats)} it "
                f"gives {y[at].item()!r} where the reference kernel in {exact.dtype.name} gives "
                f"{exact[at].item()!r}."
            )
    return is_excused


def check_every_element(subject: Subject, backend: str) -> str | None:
    """Each element agrees with the reference kernel in float64."""
    casts = [cast for case in elementwise_cases(subject) for cast in subject.in_every_dtype(case)]
    wanted = [cast for cast in casts if cast.data_dtype in FLOATS & subject.dtypes]
    is_excused = False
    for case in subject.on(backend, wanted or [c for c in casts if c.data_dtype]):
        try:
            with np.errstate(all="ignore"):
                is_excused |= _check(subject, case, backend)
        except ValueError as error:
            if not is_refusal(error):
                raise
            raise Skip(f"it refuses some values, and states no domain: {error}") from None
    if is_excused:
        return "It computes through an integer, so it loses the reference's NaN or infinity."
    return None
