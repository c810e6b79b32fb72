"""Max unpooling layers."""

from __future__ import annotations

from typing import Any

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.nn.layer import Attributes, Configured
from msops.ops.sliding import FORMATS, Operand, Padding, Sizes
from msops.ops.unpooling import unpool, unpool_op

__all__ = ["MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d"]


class _MaxUnpool(Configured):
    _rank: int
    _settings = ("kernel_size", "stride", "padding", "data_format")

    _op: OpSpec

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        *,
        data_format: str | None = None,
    ) -> None:
        layout = FORMATS[self._rank][0] if data_format is None else data_format
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, layout)

    def _derived(self, given: Attributes) -> Attributes:
        return {"_op": unpool_op(f"MaxUnpool{self._rank}d", self._rank, *given.values())}

    def construct(self, x: Operand, indices: Operand, output_size: Any = None) -> Tensor:
        return unpool(self._op, x, indices, output_size)


class MaxUnpool1d(_MaxUnpool):
    """`ops.max_unpool1d` as a layer. Its call takes `(x, indices, output_size=None)`."""

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """`ops.max_unpool2d` as a layer. Its call takes `(x, indices, output_size=None)`."""

    _rank = 2


class MaxUnpool3d(_MaxUnpool):
    """`ops.max_unpool3d` as a layer. Its call takes `(x, indices, output_size=None)`."""

    _rank = 3
