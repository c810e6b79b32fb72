"""Seeded values for samples."""

from __future__ import annotations

import math

import numpy as np

from msops.testing.case import HostArray


def normal(*shape: int, seed: int = 0) -> HostArray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def positive(*shape: int, seed: int = 0) -> HostArray:
    return np.asarray(np.abs(normal(*shape, seed=seed)) + np.float32(0.5))


def counting(*shape: int) -> HostArray:
    """0, 1, 2 and so on, for results that can be worked out on paper."""
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


def ones(*shape: int) -> HostArray:
    return np.ones(shape, np.float32)
