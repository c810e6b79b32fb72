"""The functional forms of resizing."""

from __future__ import annotations

from typing import Any

from msops.common.tensor import Tensor, as_tensor
from msops.ops.arguments import apply
from msops.ops.resize.attrs import frozen, interpolate_op

__all__ = ["interpolate", "upsample"]


def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    data_format: str | None = None,
) -> Tensor:
    """Resizes a batch of images with one to three spatial axes.

    Args:
        input: Floats of shape (N, C, *spatial). The two nearest modes take any dtype.
        size: The output's spatial size: an int, or one for each axis.
        scale_factor: In place of `size`, a number or one for each axis. Sizes are rounded down.
        mode: "nearest", "nearest-exact" or "area"; or "linear" in 1-D, "bilinear" or "bicubic" in
            2-D, and "trilinear" in 3-D. The cubic is MindSpore's, and not PyTorch's.
        align_corners: In the linear and cubic modes, whether the centres of the corner cells
            coincide, and not the images' edges.
        recompute_scale_factor: Whether coordinates come from the rounded size, and not from
            `scale_factor`.
        data_format: "NWC", "NHWC" or "NDHWC" for channels last.

    Examples:
        >>> import msops as ms
        >>> x = ms.Tensor([[[0.0, 4.0]]])
        >>> print(ms.ops.interpolate(x, size=4, mode="linear"))
        [[[0. 1. 3. 4.]]]
    """
    x = input if isinstance(input, Tensor) else as_tensor(input, "interpolate", "input")
    op = interpolate_op(
        "interpolate", x.ndim, frozen(size), frozen(scale_factor), mode, align_corners,
        recompute_scale_factor, data_format,
    )  # fmt: skip
    return apply(op, x)


def upsample(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    data_format: str | None = None,
) -> Tensor:
    """Another name for `interpolate`.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.upsample(ms.Tensor([[[1.0, 2.0]]]), scale_factor=2.0))
        [[[1. 1. 2. 2.]]]
    """
    settings = size, scale_factor, mode, align_corners, recompute_scale_factor
    return interpolate(input, *settings, data_format=data_format)
