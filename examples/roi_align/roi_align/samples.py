"""The calls that `msops check` repeats in every dtype, mode and back end."""

from collections.abc import Iterator

import numpy as np

from msops.testing import Sample, register_samples

from .ops import RoIAlign, RoIAlignGrad

# On a ramp, a bin's value is the ramp's at its centre.
RAMP = np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4)
BOX = np.array([[0, 1, 0.5, 3, 2.5]], np.float32)

SHAPE = (2, 3, 7, 9)
ARGUMENTS = ((4, 3), 0.5, 2)
# Two that overlap, one that leaves the image on every side, one with no area, one upside down.
BOXES = np.array(
    [
        [0, 1.3, 2.1, 11.7, 9.4],
        [0, 4.2, 0.6, 16.1, 12.9],
        [1, -7.3, -6.2, 25.4, 21.1],
        [1, 5.5, 5.5, 5.5, 5.5],
        [1, 14.2, 10.3, 3.1, 1.7],
    ],
    np.float32,
)
BAD_BOXES = [np.array([[0, 0, 0, 1, 1], bad], np.float32) for bad in (
    [1, 0, 0, 1, 1], [-1, 0, 0, 1, 1], [0.5, 0, 0, 1, 1], [0, 0, np.nan, 1, 1],
)]  # fmt: skip


@register_samples("RoIAlign")
def align_samples() -> Iterator[Sample]:
    yield Sample(RoIAlign(2), RAMP, BOX, expected=[[[[3, 4], [7, 8]]]])
    yield Sample(RoIAlign(*ARGUMENTS), np.random.default_rng(0).random(SHAPE, np.float32), BOXES)
    for boxes in BAD_BOXES:
        yield Sample(RoIAlign(2), RAMP, boxes, raises=ValueError)
    yield Sample(RoIAlign(2), RAMP, BOX[:, 1:], raises=ValueError)
    yield Sample(RoIAlign(2), RAMP, BOX.astype(np.float16), raises=TypeError)


@register_samples("RoIAlignGrad")
def grad_samples() -> Iterator[Sample]:
    eight = np.full((1, 1, 1, 1), 8, np.float32)
    spread = [[[[0, 1, 1, 0], [0, 2, 2, 0], [0, 1, 1, 0]]]]
    yield Sample(RoIAlignGrad(1), RAMP, BOX, eight, expected=spread)
    dy = np.random.default_rng(0).standard_normal((len(BOXES), SHAPE[1], *ARGUMENTS[0]), np.float32)
    yield Sample(RoIAlignGrad(*ARGUMENTS), np.zeros(SHAPE, np.float32), BOXES, dy)
    for boxes in BAD_BOXES:
        yield Sample(RoIAlignGrad(1), RAMP, boxes, eight.repeat(2, 0), raises=ValueError)
    yield Sample(RoIAlignGrad(2), RAMP, BOX, eight, raises=ValueError)
