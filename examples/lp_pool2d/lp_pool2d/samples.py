"""The calls that `msops check` repeats in every dtype, mode and back end."""

from collections.abc import Iterator

import numpy as np

from msops.testing import Sample, register_samples

from .ops import LpPool2d, LpPool2dGrad

X = np.array([[[[3, -4, 0, 0, 1], [0, 12, 0, 0, 1]]]], np.float32)

# Between them, each branch of `power` and `gather`, and rows longer than a vector.
ARGUMENTS = [(1, 2, 1), (2, 3, 2), (3.5, (2, 3), (1, 3))]
SHAPE = (2, 1, 4, 37)


@register_samples("LpPool2d")
def pool_samples() -> Iterator[Sample]:
    yield Sample(LpPool2d(2, 2), X, expected=[[[[13, 0]]]])
    yield Sample(LpPool2d(1, 2, 1), X, expected=[[[[19, 16, 0, 2]]]])
    rng = np.random.default_rng(0)
    for arguments in ARGUMENTS:
        yield Sample(LpPool2d(*arguments), rng.standard_normal(SHAPE, np.float32))
    yield Sample(LpPool2d(2, 3), X, raises=ValueError)
    yield Sample(LpPool2d(2, 2), X[0], raises=ValueError)
    yield Sample(LpPool2d(2, 2), X.astype(np.int32), raises=TypeError)


@register_samples("LpPool2dGrad")
def grad_samples() -> Iterator[Sample]:
    y, dy = np.array([[[[13, 0]]]], np.float32), np.array([[[[26, 5]]]], np.float32)
    yield Sample(LpPool2dGrad(2, 2), X, y, dy, expected=[[[[6, -8, 0, 0, 0], [0, 24, 0, 0, 0]]]])
    rng = np.random.default_rng(0)
    for arguments in ARGUMENTS:
        x = rng.standard_normal(SHAPE, np.float32)
        norms = LpPool2d(*arguments)(x).asnumpy()
        yield Sample(LpPool2dGrad(*arguments), x, norms, rng.random(norms.shape, np.float32))
    yield Sample(LpPool2dGrad(2, 2), X, y, dy[..., :1], raises=ValueError)
