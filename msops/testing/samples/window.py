"""Samples of the window functions."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from msops import ops
from msops.common.dtype import bfloat16, float16, float32, float64
from msops.infer.window import WINDOWS
from msops.testing.sample import Sample, register_samples


@register_samples(*WINDOWS)
def windows() -> Iterator[Sample]:
    for kind, halves in (
        (ops.BartlettWindow, [0, 0.5, 1, 0.5]),
        (ops.BlackmanWindow, [0, 0.34, 1, 0.34]),
        (ops.HammingWindow, [0.08, 0.54, 1, 0.54]),
        (ops.KaiserWindow, [5.2773441320e-05, 0.21567274448, 1, 0.21567274448]),
    ):
        for dtype in (float32, float64, float16, bfloat16):
            yield Sample(kind(dtype=dtype), np.array(4), expected=halves)
        yield Sample(kind(), np.array(0), expected=[])
        yield Sample(kind(), np.array(1), expected=[1])
        yield Sample(kind(periodic=False), np.array(1001, np.int32))
        yield Sample(kind(), np.array(-1), raises=ValueError)
