"""Lp pooling layers."""

from __future__ import annotations

from typing import Any

from msops.common.spec import OpSpec
from msops.nn.layer import Attributes, Configured
from msops.ops.pooling.lp import lp_pool_op
from msops.ops.sliding import FORMATS, Operand, Sizes, call_on_images

__all__ = ["LPPool1d", "LPPool2d", "LPPool3d"]


class _LPPool(Configured):
    _rank: int
    _settings = ("norm_type", "kernel_size", "stride", "ceil_mode", "data_format")

    _op: OpSpec

    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
        *,
        data_format: str | None = None,
    ) -> None:
        layout = FORMATS[self._rank][0] if data_format is None else data_format
        super().__init__(norm_type, kernel_size, stride, ceil_mode, layout)

    def _derived(self, given: Attributes) -> Attributes:
        return {"_op": lp_pool_op(f"LPPool{self._rank}d", self._rank, *given.values())}

    def construct(self, x: Operand) -> Any:
        return call_on_images(self._op, x)


class LPPool1d(_LPPool):
    """`ops.lp_pool1d` as a layer. Channels come first unless `data_format` says otherwise."""

    _rank = 1


class LPPool2d(_LPPool):
    """`ops.lp_pool2d` as a layer. Channels come first unless `data_format` says otherwise."""

    _rank = 2


class LPPool3d(_LPPool):
    """`ops.lp_pool3d` as a layer. Channels come first unless `data_format` says otherwise."""

    _rank = 3
