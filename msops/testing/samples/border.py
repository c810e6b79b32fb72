"""Samples of the padding that copies cells, and of unfold and fold."""

from __future__ import annotations

from collections.abc import Iterator

from msops import ops
from msops.infer.border import BORDER, BORDER_GRAD
from msops.testing.sample import Sample, register_samples
from msops.testing.samples.data import counting, normal


@register_samples(*BORDER, *BORDER_GRAD)
def border() -> Iterator[Sample]:
    row = counting(3)
    yield Sample(ops.PadV3("reflect"), normal(2, 3, 4, 5), (2, 1, -1, 3))
    yield Sample(ops.PadV3("edge"), row, (2, -1), expected=[0, 0, 0, 1])
    yield Sample(ops.PadV3("circular"), row, (2, 1), expected=[1, 2, 0, 1, 2, 0])
    yield Sample(ops.PadV3("reflect"), row, (3, 0), raises=ValueError)
    yield Sample(ops.PadV3Grad("edge"), normal(2, 3, 6, 5), (2, 1, -1, 3))
    yield Sample(ops.PadV3Grad("circular"), counting(5), (1, 1), expected=[5, 2, 3])
    yield Sample(ops.MirrorPad(), normal(2, 3, 4), ((0, 0), (2, 1), (0, 0)))
    yield Sample(ops.MirrorPad("SYMMETRIC"), row, ((1, 2),), expected=[0, 0, 1, 2, 2, 1])
    yield Sample(ops.MirrorPadGrad(), normal(2, 6, 4), ((0, 0), (2, 1), (0, 0)))
    yield Sample(ops.MirrorPadGrad("SYMMETRIC"), counting(5), ((1, 1),), expected=[1, 2, 7])


@register_samples("Im2Col", "Col2Im")
def patches() -> Iterator[Sample]:
    yield Sample(ops.Im2Col((2, 3), (2, 1), (1, 2), 1), normal(2, 3, 5, 6))
    yield Sample(ops.Im2Col((1, 2)), counting(1, 1, 1, 3), expected=[[[[0, 1], [1, 2]]]])
    yield Sample(ops.Im2Col(3), counting(1, 1, 2, 3), raises=ValueError)
    yield Sample(ops.Col2Im((2, 3), (1, 2), 1, (2, 1)), normal(2, 3, 6, 12), (5, 6))
    yield Sample(ops.Col2Im((1, 2)), counting(1, 1, 2, 2), (1, 3), expected=[[[[0, 3, 3]]]])
    yield Sample(ops.Col2Im((1, 2)), counting(1, 1, 2, 2), (1, 4), raises=ValueError)
