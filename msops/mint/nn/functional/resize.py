"""Resizing and adaptive pooling, as PyTorch computes them."""

from __future__ import annotations

from typing import Any

from msops.common.dtype import float32, int64, uint8
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.infer.resize import SAME
from msops.ops import clamp
from msops.ops.adaptive.attrs import maximum
from msops.ops.adaptive.functions import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
)
from msops.ops.arguments import apply
from msops.ops.resize.attrs import frozen, interpolate_op

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "interpolate", "upsample",
]  # fmt: skip


def adaptive_max_pool3d(
    input: Any, output_size: Any, return_indices: bool = False, *, data_format: str = "NCDHW"
) -> Any:
    """`ops.adaptive_max_pool3d`, with int64 indices."""
    return maximum("adaptive_max_pool3d", 3, input, output_size, return_indices, int64, data_format)


def _in_bytes(op: OpSpec, x: Tensor) -> Tensor:
    """As image libraries do it: the width and then the height, each rounded back to bytes."""
    name, unchanged = ("scales", 1.0) if op.attrs["size"] is None else ("size", SAME)
    height, width = op.attrs[name]
    for sizes in (unchanged, width), (height, unchanged):
        y = apply(op.derive(**{name: sizes}), x.astype(float32))
        x = clamp(y + 0.5, 0, 255).astype(uint8)
    return x


def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    data_format: str | None = None,
) -> Tensor:
    """`ops.interpolate` with PyTorch's cubic, its mode "lanczos", and uint8 images.

    With `antialias`, the "bilinear", "bicubic" and "lanczos" filters widen as the image shrinks.

    Examples:
        >>> import msops as ms
        >>> from msops.mint.nn import functional
        >>> x = ms.Tensor([[[[0.0, 0.0, 0.0, 6.0]]]])
        >>> print(functional.interpolate(x, (1, 1), mode="bilinear", antialias=True))
        [[[[1.25]]]]
    """
    x = input if isinstance(input, Tensor) else as_tensor(input, "interpolate", "input")
    op = interpolate_op(
        "interpolate", x.ndim, frozen(size), frozen(scale_factor), mode, align_corners,
        recompute_scale_factor, data_format, True, antialias,
    )  # fmt: skip
    if x.dtype is uint8 and mode in ("bilinear", "bicubic", "lanczos"):
        return _in_bytes(op, x)
    return apply(op, x)


def upsample(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An older name for `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)
