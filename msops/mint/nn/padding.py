"""The padding layers, which are those of `msops.nn`, and PyTorch's Unfold and Fold."""

from __future__ import annotations

from msops.common.tensor import Tensor
from msops.common.validator import Validator
from msops.nn.layer import Attributes, Configured, unshared
from msops.nn.padding import (
    CircularPad1d,
    CircularPad2d,
    CircularPad3d,
    ConstantPad1d,
    ConstantPad2d,
    ConstantPad3d,
    ReflectionPad1d,
    ReflectionPad2d,
    ReflectionPad3d,
    ReplicationPad1d,
    ReplicationPad2d,
    ReplicationPad3d,
    ZeroPad1d,
    ZeroPad2d,
    ZeroPad3d,
)
from msops.ops.patches import fold, patches_op, unfold
from msops.ops.sliding import Operand, Padding, Sizes

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d",
    "ConstantPad3d", "Fold", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d",
    "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d", "Unfold", "ZeroPad1d", "ZeroPad2d",
    "ZeroPad3d",
]  # fmt: skip


class _Patches(Configured):
    _arguments: tuple[Sizes, ...]

    def _derived(self, given: Attributes) -> Attributes:
        label = type(self).__name__
        window = given["kernel_size"], given["stride"], given["dilation"]
        patches_op("Im2Col", label, *window, "pad", given["padding"])  # It checks them.
        if "output_size" in given:
            Validator(label).check_ints("output_size", given["output_size"], 2, low=1)
        return {"_arguments": unshared(list(given.values()))}


class Unfold(_Patches):
    """`ops.unfold` as a layer."""

    _settings = ("kernel_size", "dilation", "padding", "stride")

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Padding = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)

    def construct(self, input: Operand) -> Tensor:
        return unfold(input, *self._arguments)


class Fold(_Patches):
    """`ops.fold` as a layer."""

    _settings = ("output_size", "kernel_size", "dilation", "padding", "stride")

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Padding = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__(output_size, kernel_size, dilation, padding, stride)

    def construct(self, input: Operand) -> Tensor:
        return fold(input, *self._arguments)
