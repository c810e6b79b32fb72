"""Lp pooling: the p-th root of the sum of each window's p-th powers."""

from __future__ import annotations

import math
from typing import Any

from msops.common.dtype import FLOATS, accumulator
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.common.validator import Validator
from msops.ops.arguments import apply
from msops.ops.elementwise.operands import select
from msops.ops.elementwise.promotion import cast
from msops.ops.pooling.attrs import avg_pool_op, max_attrs
from msops.ops.primitive import cached_op
from msops.ops.sliding import Operand, Sizes, call_on_images

__all__ = ["lp_pool1d", "lp_pool2d", "lp_pool3d"]


@cached_op
def lp_pool_op(
    label: str,
    rank: int,
    norm_type: Any,
    kernel_size: Any,
    stride: Any,
    ceil_mode: Any,
    data_format: Any,
) -> OpSpec:
    check = Validator(label)
    if (power := check.check_number("norm_type", norm_type)) == 0:
        check.fail("norm_type", "a number other than 0", norm_type)
    mean = avg_pool_op(label, rank, kernel_size, stride, "pad", 0, ceil_mode, True, 0, data_format)
    return OpSpec("LPPool", {**mean.attrs, "norm_type": power}, label)


def window_norms(op: OpSpec, x: Tensor) -> Tensor:
    """The definition of LPPool."""
    dtype = Validator(op.label).check_type_name("x", x.dtype, FLOATS)
    window = dict(op.attrs)
    power, suffix = window.pop("norm_type"), "3D" * (len(window["strides"]) == 3)
    if math.isinf(power):
        greatest = OpSpec(f"MaxPool{suffix}", max_attrs(window, None), op.label)
        return apply(greatest, abs(x)) if power > 0 else -apply(greatest, -abs(x))
    means = apply(
        OpSpec(f"AvgPool{suffix}", window, op.label), cast(x, accumulator(dtype)) ** power
    )
    # The root has no derivative at 0, so a window of zeros is kept away from it.
    is_zero = means == 0
    roots = select(is_zero, 1.0, means * math.prod(window["kernel_size"])) ** (1 / power)
    return cast(select(is_zero, 0.0 if power > 0 else math.inf, roots), dtype)


def lp_pool1d(
    x: Operand,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
    *,
    data_format: str = "NCW",
) -> Tensor:
    """`lp_pool2d` over one spatial axis."""
    op = lp_pool_op("lp_pool1d", 1, norm_type, kernel_size, stride, ceil_mode, data_format)
    y: Tensor = call_on_images(op, x)
    return y


def lp_pool2d(
    x: Operand,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over each window. A window of zeros has a gradient of 0.

    Args:
        x: Floats of shape (N, C, H, W) or (C, H, W), or the same with C last.
        norm_type: p, other than 0. Infinity gives the greatest magnitude.
        kernel_size: The window's size, as an int or a pair.
        stride: The step between windows. None means `kernel_size`.
        ceil_mode: Whether to round the output size up. The sum of a window that hangs over the
            end is scaled up to that of a whole one.
        data_format: "NCHW" or "NHWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.lp_pool2d(ms.Tensor([[[[3.0, 4.0]]]]), 2, (1, 2)))
        [[[[5.]]]]
    """
    op = lp_pool_op("lp_pool2d", 2, norm_type, kernel_size, stride, ceil_mode, data_format)
    y: Tensor = call_on_images(op, x)
    return y


def lp_pool3d(
    x: Operand,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
    *,
    data_format: str = "NCDHW",
) -> Tensor:
    """`lp_pool2d` over three spatial axes."""
    op = lp_pool_op("lp_pool3d", 3, norm_type, kernel_size, stride, ceil_mode, data_format)
    y: Tensor = call_on_images(op, x)
    return y
