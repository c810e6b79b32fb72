"""Samples of the operators that move elements: Gather, Pad and Unique."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from msops import ops
from msops.testing.sample import Sample, register_samples
from msops.testing.samples.data import counting, normal


@register_samples("Gather", "GatherGrad", "GatherD", "GatherDGradV2")
def gather() -> Iterator[Sample]:
    x, picks = counting(2, 3), np.array([[2, 2], [0, -2]], np.int32)
    yield Sample(ops.Gather(), x, np.array([-1, 0]), 1, expected=[[2, 0], [5, 3]])
    yield Sample(ops.Gather(), normal(4, 3, 5), picks, 0)
    yield Sample(ops.Gather(batch_dims=1), x, picks, 1, expected=[[2, 2], [3, 4]])
    yield Sample(ops.Gather(), x, np.array([2]), 0, raises=RuntimeError)
    yield Sample(ops.GatherGrad(), counting(3), np.array([1, 0, -1]), 0, (2,), expected=[1, 2])
    yield Sample(ops.GatherGrad(1), normal(2, 2, 5), picks, 1, (2, 3, 5))
    yield Sample(ops.GatherD(), x, 1, picks, expected=[[2, 2], [3, 4]])
    yield Sample(ops.GatherDGradV2(), x, 1, picks, counting(2, 2), expected=[[0, 0, 1], [2, 3, 0]])


@register_samples("Pad")
def pad() -> Iterator[Sample]:
    yield Sample(ops.Pad(((1, 2),)), counting(2) + 1, expected=[0, 1, 2, 0, 0])
    yield Sample(ops.Pad(((0, 0), (2, 1), (0, 3))), normal(2, 3, 4))
    yield Sample(ops.Pad(((1, 2),)), counting(2, 2), raises=ValueError)


@register_samples("Unique")
def unique() -> Iterator[Sample]:
    yield Sample(
        ops.Unique(), np.array([5, 2, 5, 1], np.float32), expected=([5, 2, 1], [0, 1, 0, 2])
    )
