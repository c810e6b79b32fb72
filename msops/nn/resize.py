"""The layer that resizes."""

from __future__ import annotations

from typing import Any

from msops.common.tensor import Tensor
from msops.nn.cell import Cell
from msops.nn.layer import unshared
from msops.ops.resize.functions import interpolate

__all__ = ["Upsample"]


class Upsample(Cell):
    """`ops.interpolate` as a layer. Its arguments are checked at the call, where the rank is known.

    Examples:
        >>> import msops as ms
        >>> print(ms.nn.Upsample(size=4, mode="linear")(ms.Tensor([[[0.0, 4.0]]])))
        [[[0. 1. 3. 4.]]]
    """

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
        *,
        data_format: str | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = unshared(size), unshared(scale_factor), mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor
        self.data_format = data_format

    def _arguments(self) -> tuple[Any, ...]:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return self.size, self.scale_factor, *options

    def construct(self, x: Any) -> Tensor:
        return interpolate(x, *self._arguments(), data_format=self.data_format)

    def extend_repr(self) -> str:
        return f"size={self.size}, scale_factor={self.scale_factor}, mode={self.mode}"
