"""Pooling and unpooling with PyTorch's arguments."""

from __future__ import annotations

from typing import Any

from msops import ops
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.common.validator import Validator
from msops.ops.pooling import attrs
from msops.ops.sliding import FORMATS, Operand, Padding, Sizes, call_on_images

__all__ = [
    "avg_pool1d", "avg_pool2d", "avg_pool3d", "lp_pool1d", "lp_pool2d", "lp_pool3d", "max_pool1d",
    "max_pool2d", "max_pool3d", "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip


def _step(stride: Any) -> Any:
    """An empty stride, like None, means the window's size."""
    return None if isinstance(stride, tuple | list) and not stride else stride


def max_op(
    label: str,
    rank: int,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Padding,
    dilation: Sizes,
    return_indices: bool,
    ceil_mode: bool,
) -> OpSpec:
    return attrs.max_pool_op(
        label, rank, kernel_size, _step(stride), "pad", padding, dilation, ceil_mode,
        return_indices, FORMATS[rank][0], None,
    )  # fmt: skip


def average_op(
    label: str,
    rank: int,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Padding,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> OpSpec:
    """It takes the divisor's magnitude, and `average` the sign."""
    check, divisor = Validator(label), 0
    if divisor_override is not None:
        divisor = abs(check.check_int("divisor_override", divisor_override))
        if not divisor:
            check.fail("divisor_override", "None or an int other than 0", 0)
    return attrs.avg_pool_op(
        label, rank, kernel_size, _step(stride), "pad", padding, ceil_mode, count_include_pad,
        divisor, FORMATS[rank][0],
    )  # fmt: skip


def average(op: OpSpec, x: Operand, divisor_override: int | None = None) -> Tensor:
    y: Tensor = call_on_images(op, x)
    return -y if (divisor_override or 0) < 0 else y


def max_pool1d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`ops.max_pool1d`, with `ceil_mode` before `return_indices`."""
    op = max_op("max_pool1d", 1, kernel_size, stride, padding, dilation, return_indices, ceil_mode)
    return call_on_images(op, input)


def avg_pool1d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`ops.avg_pool1d`, but the stride is the window's size by default."""
    window = kernel_size, stride, padding, ceil_mode, count_include_pad
    return average(average_op("avg_pool1d", 1, *window), input)


def lp_pool1d(
    input: Operand,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The same as `ops.lp_pool1d`."""
    return ops.lp_pool1d(input, norm_type, kernel_size, _step(stride), ceil_mode)


def max_unpool1d(
    input: Operand,
    indices: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    output_size: Any = None,
) -> Tensor:
    """The same as `ops.max_unpool1d`."""
    return ops.max_unpool1d(input, indices, kernel_size, _step(stride), padding, output_size)


def max_pool2d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`ops.max_pool2d`, with `ceil_mode` before `return_indices`."""
    op = max_op("max_pool2d", 2, kernel_size, stride, padding, dilation, return_indices, ceil_mode)
    return call_on_images(op, input)


def avg_pool2d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`ops.avg_pool2d`, but the stride is the window's size by default."""
    window = kernel_size, stride, padding, ceil_mode, count_include_pad
    return average(average_op("avg_pool2d", 2, *window, divisor_override), input, divisor_override)


def lp_pool2d(
    input: Operand,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The same as `ops.lp_pool2d`."""
    return ops.lp_pool2d(input, norm_type, kernel_size, _step(stride), ceil_mode)


def max_unpool2d(
    input: Operand,
    indices: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    output_size: Any = None,
) -> Tensor:
    """The same as `ops.max_unpool2d`."""
    return ops.max_unpool2d(input, indices, kernel_size, _step(stride), padding, output_size)


def max_pool3d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`ops.max_pool3d`, with `ceil_mode` before `return_indices`."""
    op = max_op("max_pool3d", 3, kernel_size, stride, padding, dilation, return_indices, ceil_mode)
    return call_on_images(op, input)


def avg_pool3d(
    input: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`ops.avg_pool3d`, but the stride is the window's size by default."""
    window = kernel_size, stride, padding, ceil_mode, count_include_pad
    return average(average_op("avg_pool3d", 3, *window, divisor_override), input, divisor_override)


def lp_pool3d(
    input: Operand,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The same as `ops.lp_pool3d`."""
    return ops.lp_pool3d(input, norm_type, kernel_size, _step(stride), ceil_mode)


def max_unpool3d(
    input: Operand,
    indices: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    output_size: Any = None,
) -> Tensor:
    """The same as `ops.max_unpool3d`."""
    return ops.max_unpool3d(input, indices, kernel_size, _step(stride), padding, output_size)
