"""Padding, unfold and fold with PyTorch's arguments."""

from __future__ import annotations

from typing import Any

from msops.common.tensor import Tensor
from msops.ops.pad import padded
from msops.ops.patches import fold, unfold
from msops.ops.sliding import Operand

__all__ = ["fold", "pad", "unfold"]


def pad(input: Operand, pad: Any, mode: str = "constant", value: Any = None) -> Tensor:
    """`ops.pad`, where a `value` of 0 may be given in any mode."""
    is_unused = mode != "constant" and isinstance(value, int | float) and value == 0
    return padded("pad", input, pad, mode, None if is_unused else value)
