"""The window operators."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import FLOATS, bfloat16
from msops.common.spec import Array, Arrays
from msops.infer.window import WINDOWS, cosine_terms, kaiser_beta, window_span
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_kernel


def _to_bfloat16_precision(x: Array) -> Array:
    """Rounds to 8 bits. A cast would pass through float32, and so round twice."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


def _scaled_i0(x: Array) -> Array:
    """I0(x) / exp(x). Where I0 would overflow, five terms of its expansion in 1 / x are exact."""
    small, large = np.minimum(x, 700), np.maximum(x, 700)
    series = np.ones_like(x)
    for k in range(5, 0, -1):
        series = 1 + series * (2 * k - 1) ** 2 / (8 * k) / large
    return np.where(
        x < 700, np.i0(small) * np.exp(-small), series / np.sqrt(large) / np.sqrt(2 * np.pi)
    )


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
        elif self.op.name == "KaiserWindow":
            beta = np.float64(kaiser_beta(self.op))
            x = beta * (2 * np.sqrt(t * (1 - t)))
            window = _scaled_i0(x) / _scaled_i0(beta) * np.exp(x - beta)
        else:
            a, b, c = cosine_terms(self.op)
            window = a - b * np.cos(2 * np.pi * t) + c * np.cos(4 * np.pi * t)
        y[...] = _to_bfloat16_precision(window) if y.dtype == bfloat16.numpy else window
