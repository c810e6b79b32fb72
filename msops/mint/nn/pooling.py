"""Pooling layers with PyTorch's arguments. The stride is the window's size by default."""

from __future__ import annotations

from typing import Any, ClassVar

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.mint.nn.functional.pooling import average, average_op, max_op
from msops.nn.layer import Attributes, Configured
from msops.nn.lp_pooling import LPPool1d, LPPool2d, LPPool3d
from msops.nn.unpooling import MaxUnpool1d, MaxUnpool2d, MaxUnpool3d
from msops.ops.sliding import Operand, Padding, Sizes, call_on_images

__all__ = [
    "AvgPool1d", "AvgPool2d", "AvgPool3d", "LPPool1d", "LPPool2d", "LPPool3d", "MaxPool1d",
    "MaxPool2d", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d",
]  # fmt: skip


class _MaxPool(Configured):
    _rank: int
    _settings = ("kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode")

    _op: OpSpec

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(kernel_size, stride, padding, dilation, return_indices, ceil_mode)

    def _derived(self, given: Attributes) -> Attributes:
        return {"_op": max_op(f"MaxPool{self._rank}d", self._rank, **given)}

    def construct(self, input: Operand) -> Any:
        return call_on_images(self._op, input)


class _AvgPool(Configured):
    _rank: int
    _settings: ClassVar[tuple[str, ...]] = (
        "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override",
    )  # fmt: skip

    _op: OpSpec
    divisor_override: int | None

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(
            kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        )

    def _derived(self, given: Attributes) -> Attributes:
        return {"_op": average_op(f"AvgPool{self._rank}d", self._rank, **given)}

    def construct(self, input: Operand) -> Tensor:
        return average(self._op, input, self.divisor_override)


class MaxPool1d(_MaxPool):
    """`functional.max_pool1d` as a layer."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """`functional.max_pool2d` as a layer."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """`functional.max_pool3d` as a layer."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """`functional.avg_pool1d` as a layer."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """`functional.avg_pool2d` as a layer."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """`functional.avg_pool3d` as a layer."""

    _rank = 3
