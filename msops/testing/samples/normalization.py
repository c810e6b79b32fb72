"""Samples of the normalizations."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from msops import ops
from msops.testing.case import HostArray
from msops.testing.sample import Sample, register_samples
from msops.testing.samples.data import normal, ones, positive


def _floats(*values: object) -> HostArray:
    return np.array(values, np.float32)


@register_samples("LayerNorm")
def layer_norm() -> Iterator[Sample]:
    x, gamma, beta = _floats([1, 5]), _floats(1, 2), _floats(0, 1)
    yield Sample(ops.LayerNorm(epsilon=0.0), x, gamma, beta, expected=[[-1, 3]])
    yield Sample(ops.LayerNorm(-1, -1), normal(2, 3, 37), normal(37), positive(37))
    yield Sample(ops.LayerNorm(), normal(2, 3, 5), normal(3, 5), positive(3, 5))
    yield Sample(ops.LayerNorm(), normal(2, 3), gamma, beta, raises=ValueError)


@register_samples("LayerNormGrad", "LayerNormGradGrad")
def layer_norm_gradients() -> Iterator[Sample]:
    first = _floats([1, 5]), _floats([1, 3]), _floats([4]), _floats([1]), ones(2)
    yield Sample(ops.LayerNormGrad(), *first, expected=([[-0.5, -2.5]], [0, 6], [1, 3]))
    seeds = _floats([0, 0]), _floats(0, 0), _floats(2, 7)
    yield Sample(ops.LayerNormGradGrad(), *first, *seeds, expected=([[0, 0]], [[2, 7]], [0, 0]))
    first = normal(3, 5), normal(3, 5, seed=1), positive(3, 1), normal(3, 1), normal(5)
    yield Sample(ops.LayerNormGrad(), *first)
    yield Sample(ops.LayerNormGradGrad(), *first, positive(3, 5), positive(5), normal(5, seed=1))
    yield Sample(ops.LayerNormGrad(), *first[:4], normal(4), raises=ValueError)


@register_samples("GroupNorm")
def group_norm() -> Iterator[Sample]:
    x, scale = _floats([1, 1, 5, 5]), _floats(1, 2, 3, 4)
    yield Sample(ops.GroupNorm(), x, 1, scale, ones(4), 0.0, expected=[[0, -1, 4, 5]])
    yield Sample(ops.GroupNorm(), normal(2, 6, 4, 5), 2, normal(6), positive(6))
    yield Sample(ops.GroupNorm(), normal(2, 3, 19), 3, normal(3), positive(3))
    yield Sample(ops.GroupNorm(), normal(2, 4, 3), 3, scale, scale, raises=ValueError)


@register_samples("RmsNorm")
def rms_norm() -> Iterator[Sample]:
    yield Sample(ops.RmsNorm(0.0), _floats([2, -2]), _floats(1, 3), expected=[[1, -3]])
    yield Sample(ops.RmsNorm(), normal(2, 3, 37), normal(37))
    yield Sample(ops.RmsNorm(), normal(3), normal(1, 3), raises=ValueError)


@register_samples("LRN", "LRNGrad")
def lrn() -> Iterator[Sample]:
    pair, one = _floats([[[3]], [[4]]]), ones(1, 1, 1, 1)
    yield Sample(ops.LRN(1, bias=0.0), pair, expected=pair / 5)
    yield Sample(ops.LRN(1), normal(2, 5, 2, 3))
    yield Sample(ops.LRN(), normal(2, 5, 3), raises=ValueError)
    yield Sample(ops.LRNGrad(1, bias=3.0), one, one, one / 2, expected=one * 0.375)
    yield Sample(ops.LRNGrad(1), *(normal(2, 5, 2, 3, seed=seed) for seed in range(3)))


@register_samples("L2Normalize", "LpNorm")
def vector_norms() -> Iterator[Sample]:
    yield Sample(ops.L2Normalize(1), _floats([3, 4], [0, 0]), expected=[[0.6, 0.8], [0, 0]])
    yield Sample(ops.L2Normalize(1), normal(2, 5, 3))
    yield Sample(ops.L2Normalize(2), normal(2, 5), raises=ValueError)
    yield Sample(ops.LpNorm(1), _floats([3, 4]), expected=[5])
    yield Sample(ops.LpNorm((1, 2), 3, keep_dims=True), normal(2, 5, 3))
    yield Sample(ops.LpNorm(()), normal(2, 5), raises=ValueError)
