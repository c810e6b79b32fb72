"""The values on which an elementwise operator is tried."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from msops.common import dtype as types
from msops.common.dtype import DType

Points: TypeAlias = NDArray[Any]
Domain: TypeAlias = tuple[float, float] | None

_COUNT = 1500  # Of each kind of random value.
_SMALL = (0.5, 1, 1.5, 2, 3, 7, 10)


def limits(dtype: DType) -> Any:
    """`np.finfo`, for bfloat16 too."""
    import ml_dtypes  # Not at the top: it is slow to load.

    return ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]


def _bounds(dtype: DType, domain: Domain) -> tuple[Any, Any]:
    low, high = domain or (-math.inf, math.inf)
    if dtype in types.INTEGERS:
        whole = np.iinfo(dtype.numpy)
        return math.ceil(max(low, whole.min)), math.floor(min(high, whole.max))
    greatest = float(limits(dtype).max)
    return max(low, -greatest), min(high, greatest)


def inside(values: Points, domain: Domain) -> Points:
    low, high = domain or (-math.inf, math.inf)
    with np.errstate(invalid="ignore"):  # A signalling NaN.
        wide = values.astype(np.float64)
    return np.asarray(np.isfinite(wide) & (wide >= low) & (wide <= high))


def edges(dtype: DType, domain: Domain) -> Points:
    """The ends of the domain and small numbers. Floats also get NaN, infinities, both zeros and
    subnormals, whatever their domain."""
    if dtype is types.bool_:
        return np.array([False, True])
    if dtype in types.COMPLEXES:
        return np.array([1, -1, 1j, 2 - 1j], dtype.numpy)
    low, high = _bounds(dtype, domain)
    if dtype in types.INTEGERS:
        whole = (low, low + 1, -7, -3, -2, -1, 0, 1, 2, 3, 7, high - 1, high)
        return np.array(sorted({n for n in whole if low <= n <= high}), dtype.numpy)
    least, normal = float(limits(dtype).smallest_subnormal), float(limits(dtype).tiny)
    always = [0.0, least, normal - least, normal, math.inf]
    small = [n for size in _SMALL for n in (size, -size) if low <= n <= high]
    values = [math.nan, *always, *(-n for n in always), *small, low, high]
    return np.array(values).astype(dtype.numpy)


def scattered(dtype: DType, domain: Domain, seed: int = 0) -> Points:
    """Random values of the domain: of every magnitude, over all of it, and near 0."""
    random, count = np.random.default_rng(seed), 4 * _COUNT
    if dtype is types.bool_:
        return random.random(count) < 0.5
    if dtype in types.COMPLEXES:
        return (random.uniform(-4, 4, (count, 2)) @ [1, 1j]).astype(dtype.numpy)
    low, high = _bounds(dtype, domain)
    if dtype in types.INTEGERS:
        anywhere = random.integers(low, high, count, dtype.numpy, endpoint=True)
        shifts = random.integers(0, 8 * dtype.itemsize, count).astype(dtype.numpy)
        return np.asarray(np.clip(anywhere >> shifts, low, high), dtype.numpy)
    least = math.log2(max(float(limits(dtype).smallest_subnormal), low, -high))
    greatest = math.log2(max(high, -low, 2.0**least))
    with np.errstate(over="ignore"):
        magnitudes = 2 ** random.uniform(least, greatest, _COUNT)
    share = random.random(_COUNT)
    anywhere = low * (1 - share) + high * share
    near = [random.uniform(-reach, reach, _COUNT) for reach in (8, 128)]
    values = np.concatenate([magnitudes * random.choice([-1, 1], _COUNT), anywhere, *near])
    values = np.where(inside(values, (low, high)), values, -values)
    values = np.where(inside(values, (low, high)), values, np.resize(anywhere, count))
    if domain is None:  # Spread evenly over all floats, nearly every value would be huge.
        values[_COUNT : 2 * _COUNT] = random.uniform(-1024, 1024, _COUNT)
    return values.astype(dtype.numpy)


def points(dtypes: Sequence[DType], domains: Sequence[Domain]) -> list[Points]:
    """A vector for each input: every combination of their edges, then random values."""
    pairs = list(zip(dtypes, domains, strict=True))
    corners = [edges(*pair) for pair in pairs]
    sizes = [len(values) for values in corners]
    if math.prod(sizes) <= 4 * _COUNT:
        choices = np.array(list(itertools.product(*map(range, sizes))))
    else:
        choices = np.random.default_rng(0).integers(0, sizes, (4 * _COUNT, len(sizes)))
    vectors = []
    for number, (dtype, domain) in enumerate(pairs):
        spread = scattered(dtype, domain, number)
        # In order, inputs meet others of their own kind. Shuffled, they meet every kind.
        parts = [corners[number][choices[:, number]], spread]
        if len(pairs) > 1:
            parts.append(np.random.default_rng(number).permutation(spread))
        elif dtype in types.HALVES:
            every = np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy)
            parts.append(every[inside(every, domain)])
        vectors.append(np.concatenate(parts))
    return vectors


def ordinary(dtype: DType, domain: Domain, *shape: int, seed: int = 0) -> Points:
    """Values of the domain that are neither large nor near 0, where it has such."""
    random = np.random.default_rng([seed, *shape])
    if dtype is types.bool_:
        return random.random(shape) < 0.5
    low, high = domain or (-math.inf, math.inf)
    values = random.uniform(0.5, 3, shape) * random.choice([-1, 1], shape)
    values = np.where(inside(values, domain), values, -values)
    start = max(low, min(0, high - 3))
    within = start + (min(high, start + 3) - start) * random.uniform(0.1, 0.9, shape)
    values = np.where(inside(values, domain), values, within)
    return (np.ceil(np.abs(values)) if dtype in types.INTEGERS else values).astype(dtype.numpy)
