"""Compares outputs, and says how they differ."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from msops.common import dtype as types
from msops.common.dtype import as_dtype
from msops.testing.case import HostArray
from msops.testing.points import limits
from msops.testing.report import Failure

# As a share of the greatest magnitude in the tensor: a few roundings of each type.
TOLERANCES = {
    types.float16: 2e-3, types.bfloat16: 1.6e-2, types.float32: 2e-5, types.float64: 1e-11,
    types.complex64: 2e-5, types.complex128: 1e-11,
}  # fmt: skip


def _wide(array: HostArray) -> HostArray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _wrong(actual: HostArray, wanted: HostArray, tolerance: float) -> HostArray:
    if tolerance == 0:
        return np.asarray(actual != wanted)
    actual, wanted = _wide(actual), _wide(wanted)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.asarray(~np.isclose(actual, wanted, 0, tolerance * scale, equal_nan=True))


def _permutation(actual: HostArray, wanted: HostArray, tolerance: float) -> tuple[int, ...] | None:
    for order in itertools.permutations(range(wanted.ndim)) if wanted.ndim <= 5 else ():
        if not _wrong(actual.ravel(), wanted.transpose(order).ravel(), tolerance).any():
            return order
    return None


def require_close(
    actual: Sequence[HostArray],
    wanted: Sequence[HostArray],
    fault: str,
    authority: str,
    least_tolerance: float = 0,
    *,
    blame_layout: bool = True,
) -> None:
    """Raises a Failure that starts with `fault` unless the outputs agree with the `authority`."""
    if len(actual) != len(wanted):
        raise Failure(f"{fault}: {len(actual)} outputs where {authority} gives {len(wanted)}.")
    for index, (y, truth) in enumerate(zip(actual, wanted, strict=True)):
        if y.shape != truth.shape:
            raise Failure(
                f"{fault}: output {index} has shape {y.shape} where {authority} gives "
                f"{truth.shape}."
            )
        tolerance = TOLERANCES.get(as_dtype(y.dtype), 0)
        tolerance = tolerance and max(tolerance, least_tolerance)
        wrong = _wrong(y, truth, tolerance)
        if not wrong.any():
            continue
        at = tuple(map(int, np.argwhere(wrong)[0]))
        example = (
            f"{wrong.sum()} of the {y.size} {y.dtype.name} values of output {index} differ; at "
            f"{list(at)} it is {y[at].item()!r} where {authority} gives {truth[at].item()!r}"
        )
        if blame_layout and (order := _permutation(y, truth, tolerance)):
            raise Failure(
                f"{fault}: the values are right, but the output's layout is not the declared "
                f"one. Its axes are written in the order {order} ({example})."
            )
        raise Failure(f"{fault}: {example}.")


def ulps_between(actual: HostArray, exact: HostArray) -> HostArray:
    """The error of each float, in units in the last place of its dtype at the exact value.

    It is infinite where only one of them is NaN, or where an exact infinity is missed.
    """
    kind = limits(as_dtype(actual.dtype))
    got, wanted = actual.astype(np.float64).astype(np.longdouble), exact.astype(np.longdouble)
    with np.errstate(all="ignore"):
        is_same = (got == wanted) | ((got != got) & (wanted != wanted))
        is_missed = np.isinf(wanted)
        beyond = np.ldexp(np.longdouble(1), kind.maxexp)  # Where rounding puts infinity.
        got, wanted = np.clip(got, -beyond, beyond), np.clip(wanted, -beyond, beyond)
        binade = np.frexp(np.clip(np.abs(wanted), float(kind.tiny), float(kind.max)))[1] - 1
        errors = np.abs(got - wanted) / np.ldexp(np.longdouble(1), binade - kind.nmant)
        errors = np.where(is_missed | (errors != errors), np.inf, errors)
        return np.where(is_same, 0, errors).astype(np.float64)


def same_bits(first: Sequence[HostArray], second: Sequence[HostArray]) -> bool:
    return [(a.shape, a.tobytes()) for a in first] == [(b.shape, b.tobytes()) for b in second]
