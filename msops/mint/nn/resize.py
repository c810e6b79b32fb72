"""Layers that resize or pool adaptively, as PyTorch's do."""

from __future__ import annotations

from typing import Any

from msops.common.dtype import int64
from msops.common.tensor import Tensor
from msops.mint.nn.functional.resize import interpolate
from msops.nn import adaptive, resize
from msops.nn.adaptive import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
)

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d", "AdaptiveMaxPool3d", "Upsample", "UpsamplingBilinear2d",
    "UpsamplingNearest2d",
]  # fmt: skip


class AdaptiveMaxPool3d(adaptive.AdaptiveMaxPool3d):
    """`nn.AdaptiveMaxPool3d`, with int64 indices."""

    _index_dtype = int64


class Upsample(resize.Upsample):
    """`mint.nn.functional.interpolate` as a layer."""

    def construct(self, input: Any) -> Tensor:
        return interpolate(input, *self._arguments(), data_format=self.data_format)


class UpsamplingNearest2d(Upsample):
    """`Upsample` in the mode "nearest"."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in the mode "bilinear", with aligned corners."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
