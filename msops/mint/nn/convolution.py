"""Convolution layers with PyTorch's arguments, weight shapes and defaults."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from msops.common.dtype import DType, float32
from msops.common.initializer import HeUniform, Uniform, initializer
from msops.common.parameter import Parameter
from msops.common.spec import OpSpec, Shape
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.mint.nn.functional.convolution import convolution_op
from msops.nn.layer import Attributes, Configured
from msops.ops.arguments import as_sizes
from msops.ops.convolution.attrs import conv_op
from msops.ops.convolution.functions import convolve
from msops.ops.convolution.transposed import (
    TRANSPOSED,
    checked_output_padding,
    convolve_transposed,
    least_sizes,
)
from msops.ops.pad import padded
from msops.ops.sliding import FORMATS, Operand, Padding, Sizes, WindowValidator

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _Filters(Configured):
    _rank: int
    _modes: ClassVar[tuple[str, ...]]
    _channels: ClassVar[tuple[str, str]]  # The settings that give the weight's first two sizes.
    _settings: ClassVar[tuple[str, ...]] = (
        "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups",
        "padding_mode",
    )  # fmt: skip
    _initial_only = ("dtype",)

    _op: OpSpec
    _weight_shape: Shape
    out_channels: int
    kernel_size: Shape
    padding_mode: str

    def __init__(self, bias: bool, dtype: DType | None, *settings: Any) -> None:
        super().__init__(*settings)
        dtype, shape = dtype or float32, self._weight_shape
        self.weight = Parameter(initializer(HeUniform(math.sqrt(5)), shape, dtype), "weight")
        self.bias = None
        if Validator(type(self).__name__).check_bool("bias", bias):
            within = Uniform(1 / math.sqrt(math.prod(shape[1:])))
            self.bias = Parameter(initializer(within, (self.out_channels,), dtype), "bias")

    def _operation(self, given: Attributes) -> Attributes:
        raise NotImplementedError

    def _derived(self, given: Attributes) -> Attributes:
        check = WindowValidator(type(self).__name__, self._rank, repeats=True)
        count, channels = (check.check_int(name, given[name], 1) for name in self._channels)
        groups = check.check_int("groups", given["groups"], 1)
        if count % groups or channels % groups:
            check.fail("groups", "a divisor of 'in_channels' and 'out_channels'", groups)
        check.check_choice("padding_mode", given["padding_mode"], self._modes)
        size = {"kernel_size": check.sizes("kernel_size", given["kernel_size"])}
        derived: Attributes = self._operation(given | size) | size
        attrs, shape = derived["_op"].attrs, (count, channels // groups, *size["kernel_size"])
        steps = {"stride": attrs["strides"], "dilation": attrs["dilation"]}
        return derived | steps | {"_weight_shape": shape}

    def _changed(self, name: str, value: Any) -> Attributes:
        new = super()._changed(name, value)
        # Axis by axis, so that after `weight` is replaced its sizes can be set one at a time.
        shapes = self._weight_shape, new["_weight_shape"], self.weight.shape
        if any(after not in (before, held) for before, after, held in zip(*shapes, strict=False)):
            allowed = f"one that fits 'weight', of shape {shapes[2]}, so replace that first"
            Validator(type(self).__name__).fail(name, allowed, repr(value))
        return new


class _Conv(_Filters):
    _modes = ("zeros", "reflect", "replicate", "circular")
    _channels = ("out_channels", "in_channels")

    _border: Shape  # The widths for `ops.pad`, unless the padding is of zeros.

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            bias, dtype, in_channels, out_channels, kernel_size, stride, padding, dilation, groups,
            padding_mode,
        )  # fmt: skip

    def _operation(self, given: Attributes) -> Attributes:
        window = (given[name] for name in ("stride", "padding", "dilation", "groups"))
        op = convolution_op(type(self).__name__, self._rank, False, *window)
        if given["padding_mode"] == "zeros":
            return {"_op": op, "_border": ()}
        pads = op.attrs["pads"]
        if op.attrs["pad_mode"] == "same":
            axes = zip(given["kernel_size"], op.attrs["dilation"], strict=True)
            pads = [(d * (k - 1) // 2, (d * (k - 1) + 1) // 2) for k, d in axes]
        unpadded = op.derive(pad_mode="valid", pads=((0, 0),) * self._rank)
        return {"_op": unpadded, "_border": tuple(n for pair in pads[::-1] for n in pair)}

    def construct(self, input: Operand) -> Tensor:
        op = self._op if self.bias is None else self._op.derive(epilogue=("bias",))
        if any(self._border):
            input = padded(op.label, input, self._border, self.padding_mode, None)
        return convolve(op, input, self.weight, self.bias)


class _ConvTranspose(_Filters):
    _modes = ("zeros",)
    _channels = ("in_channels", "out_channels")
    _settings = (*_Filters._settings, "output_padding")

    output_padding: Shape

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            bias, dtype, in_channels, out_channels, kernel_size, stride, padding, dilation, groups,
            padding_mode, output_padding,
        )  # fmt: skip

    def _operation(self, given: Attributes) -> Attributes:
        op = conv_op(
            TRANSPOSED[self._rank], type(self).__name__, self._rank, False, given["stride"], "pad",
            given["padding"], given["dilation"], given["groups"], FORMATS[self._rank][0],
        )  # fmt: skip
        return {"_op": op, "output_padding": checked_output_padding(op, given["output_padding"])}

    def _padding_for(self, x: Tensor, output_size: Any) -> list[Any]:
        check, rank = Validator(self._op.label), self._rank
        check.check_rank("input", x.shape, rank + 1, rank + 2)
        wanted = as_sizes(check.operator, "output_size", output_size)
        if len(wanted) not in (rank, x.ndim):
            check.fail("output_size", f"of {rank} or {x.ndim} sizes", wanted)
        least = least_sizes(self._op, x.shape[-rank:], self.kernel_size)
        extra = [size - low for size, low in zip(wanted[-rank:], least, strict=True)]
        strides = self._op.attrs["strides"]
        if not all(0 <= more < stride for more, stride in zip(extra, strides, strict=True)):
            check.fail("output_size", f"{tuple(least)}, plus less than the stride", wanted)
        return extra

    def construct(self, input: Operand, output_size: Any = None) -> Tensor:
        x = as_tensor(input, self._op.label, "input")
        extra = self.output_padding if output_size is None else self._padding_for(x, output_size)
        return convolve_transposed(self._op, x, self.weight, self.bias, extra)


class Conv1d(_Conv):
    """`functional.conv1d` with a learned weight of (O, C / groups, *kernel_size) and a bias.

    `padding_mode` is "zeros", "reflect", "replicate" or "circular".

    Examples:
        >>> from msops import Tensor, mint
        >>> conv = mint.nn.Conv1d(1, 4, 3, padding="same", padding_mode="circular")
        >>> conv(Tensor([[[1.0, 2.0, 3.0]]])).shape
        (1, 4, 3)
    """

    _rank = 1


class Conv2d(_Conv):
    """`functional.conv2d` with a learned weight of (O, C / groups, *kernel_size) and a bias.

    `padding_mode` is "zeros", "reflect", "replicate" or "circular".
    """

    _rank = 2


class Conv3d(_Conv):
    """`functional.conv3d` with a learned weight of (O, C / groups, *kernel_size) and a bias.

    `padding_mode` is "zeros", "reflect", "replicate" or "circular".
    """

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """`functional.conv_transpose1d` as a layer. Its call may name an `output_size`."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """`functional.conv_transpose2d` as a layer. Its call may name an `output_size`."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`functional.conv_transpose3d` as a layer. Its call may name an `output_size`."""

    _rank = 3
