"""The window operators."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import FLOATS, bfloat16
from msops.common.spec import Array, Arrays
from msops.infer.window import WINDOWS, cosine_terms, window_span
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_kernel


def _to_bfloat16_precision(x: Array) -> Array:
    """Rounds to 8 bits. A cast would pass through float32, and so round twice."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


@register_kernel(*WINDOWS, backend="reference", dtypes=FLOATS)
class WindowKernel(KernelMod):
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (y,) = outputs
        if y.size == 1:
            y.fill(1)
            return
        t = np.arange(y.size, dtype=np.float64) / window_span(self.op, y.size)
        if self.op.name == "BartlettWindow":
            window = 1 - np.absolute(2 * t - 1)
        else:
            a, b, c = cosine_terms(self.op)
            window = a - b * np.cos(2 * np.pi * t) + c * np.cos(4 * np.pi * t)
        y[...] = _to_bfloat16_precision(window) if y.dtype == bfloat16.numpy else window
