"""Layers that encode indices."""

from __future__ import annotations

from typing import Any

from msops import ops
from msops.common.dtype import DType, float32
from msops.common.validator import Validator
from msops.nn.cell import Cell

__all__ = ["OneHot"]


class OneHot(Cell):
    """`ops.one_hot` as a layer, with its result in `dtype`."""

    def __init__(
        self,
        axis: int = -1,
        depth: int = 1,
        on_value: float = 1.0,
        off_value: float = 0.0,
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        self.axis = Validator("OneHot").check_int("axis", axis, -1)
        self.depth = Validator("OneHot").check_int("depth", depth, 0)
        self.on_value, self.off_value, self.dtype = on_value, off_value, dtype

    def construct(self, indices: Any) -> Any:
        on, off = ops.cast(self.on_value, self.dtype), ops.cast(self.off_value, self.dtype)
        return ops.one_hot(indices, self.depth, on, off, self.axis)
