"""Convolution layers. Each takes a batch, or one image with no batch axis."""

from __future__ import annotations

import math
from typing import Any

from msops.common.dtype import DType, float32
from msops.common.initializer import HeUniform, Uniform, initializer
from msops.common.parameter import Parameter
from msops.common.spec import Shape
from msops.common.tensor import Tensor, is_tensor_like
from msops.infer.geometry import is_channels_last, join_shape
from msops.nn.cell import Cell
from msops.ops.convolution.attrs import conv_op
from msops.ops.convolution.functions import convolve, convolve_transposed
from msops.ops.pad import Pad
from msops.ops.sliding import Operand, Padding, Sizes, WindowValidator

__all__ = ["Conv1d", "Conv2d", "Conv2dTranspose", "Conv3d"]


class _Conv(Cell):
    _label: str
    _operator = "Conv2D"
    _rank = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        pad_mode: str,
        padding: Padding,
        dilation: Sizes,
        group: int,
        has_bias: bool,
        weight_init: Any,
        bias_init: Any,
        data_format: str,
        dtype: DType,
    ) -> None:
        super().__init__()
        check = WindowValidator(self._label, self._rank, repeats=True)
        self.in_channels = check.check_int("in_channels", in_channels, 1)
        self.out_channels = check.check_int("out_channels", out_channels, 1)
        self.kernel_size = check.sizes("kernel_size", kernel_size)
        self.group = check.check_int("group", group, 1)
        self.has_bias = check.check_bool("has_bias", has_bias)
        if in_channels % group or out_channels % group:
            allowed = (
                f"a divisor of 'in_channels', {in_channels}, and 'out_channels', {out_channels}"
            )
            check.fail("group", allowed, group)
        fuses_bias = self.has_bias and self._operator != "Conv2DTranspose"
        self._op = conv_op(
            self._operator, self._label, self._rank, fuses_bias, stride, pad_mode, padding,
            dilation, group, data_format,
        )  # fmt: skip
        self.stride, self.dilation = self._op.attrs["strides"], self._op.attrs["dilation"]
        self.pad_mode, self.padding, self.data_format = pad_mode, padding, data_format

        shape = self._weight_shape()
        self.weight_init = HeUniform(math.sqrt(5)) if weight_init is None else weight_init
        self.weight = Parameter(initializer(self.weight_init, shape, dtype), name="weight")
        self.bias_init, self.bias = bias_init, None
        if has_bias:
            if bias_init is None:
                self.bias_init = Uniform(1 / math.sqrt(math.prod(shape[1:])))
            self.bias = Parameter(initializer(self.bias_init, (out_channels,), dtype), name="bias")

    def _filters(self, count: int, channels: int, size: Shape) -> Shape:
        return join_shape(count, channels // self.group, size, is_channels_last(self.data_format))

    def _weight_shape(self) -> Shape:
        return self._filters(self.out_channels, self.in_channels, self.kernel_size)

    def construct(self, x: Operand) -> Tensor:
        return convolve(self._op, x, self.weight, self.bias)

    def extend_repr(self) -> str:
        return (
            f"input_channels={self.in_channels}, output_channels={self.out_channels}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}, "
            f"padding={self.padding}, dilation={self.dilation}, group={self.group}, "
            f"has_bias={self.has_bias}, format={self.data_format}"
        )


class Conv1d(_Conv):
    """`Conv2d` over one spatial axis. The format is "NCW" or "NWC".

    As in MindSpore, the weight has a height of 1: it is (O, C / group, 1, k), or
    (O, 1, k, C / group). A `weight_init` tensor may leave that axis out.

    Examples:
        >>> import msops as ms
        >>> conv = ms.nn.Conv1d(1, 1, 3, weight_init="ones")
        >>> print(conv(ms.Tensor([[[1.0, 2.0, 3.0]]])))
        [[[3. 6. 5.]]]
    """

    _label, _rank = "Conv1d", 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        pad_mode: str = "same",
        padding: Padding = 0,
        dilation: int = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: DType = float32,
        *,
        data_format: str = "NCW",
    ) -> None:
        if is_tensor_like(weight_init) and weight_init.ndim == 3:
            shape, height = weight_init.shape, 1 if data_format == "NWC" else 2
            weight_init = weight_init.reshape((*shape[:height], 1, *shape[height:]))
        super().__init__(
            in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group,
            has_bias, weight_init, bias_init, data_format, dtype,
        )  # fmt: skip

    def _weight_shape(self) -> Shape:
        return self._filters(self.out_channels, self.in_channels, (1, *self.kernel_size))

    def construct(self, x: Operand) -> Tensor:
        return convolve(self._op, x, self.weight.reshape(super()._weight_shape()), self.bias)


class Conv2d(_Conv):
    """Cross-correlates images with learned filters.

    Args:
        in_channels: The input's channels, C.
        out_channels: The output's channels, O.
        kernel_size: The filter's size, as an int or a pair.
        stride: The step between windows.
        pad_mode: "same" for ceil(size / stride) outputs, "valid" for no padding, or "pad".
        padding: In "pad" mode: an int, one for each axis, or (top, bottom, left, right).
        dilation: The step between a filter's cells.
        group: The number of groups into which the input and output channels are split.
        has_bias: Whether to add a learned bias.
        weight_init: An initializer, its name, a number or a tensor. None is uniform within
            1 / sqrt(fan-in).
        bias_init: Likewise, for the bias.
        data_format: "NCHW" with a weight of (O, C / group, kh, kw), or "NHWC" with one of
            (O, kh, kw, C / group).
        dtype: The dtype of the parameters.

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> ms.nn.Conv2d(3, 8, 3, stride=2)(np.ones((1, 3, 9, 9), np.float32)).shape
        (1, 8, 5, 5)
    """

    _label = "Conv2d"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str = "same",
        padding: Padding = 0,
        dilation: Sizes = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCHW",
        dtype: DType = float32,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group,
            has_bias, weight_init, bias_init, data_format, dtype,
        )  # fmt: skip


class Conv3d(_Conv):
    """`Conv2d` over three spatial axes. The format is "NCDHW" or "NDHWC".

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> ms.nn.Conv3d(2, 4, 3, pad_mode="valid")(np.ones((1, 2, 3, 4, 5), np.float32)).shape
        (1, 4, 1, 2, 3)
    """

    _label, _operator, _rank = "Conv3d", "Conv3D", 3

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str = "same",
        padding: Padding = 0,
        dilation: Sizes = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCDHW",
        dtype: DType = float32,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group,
            has_bias, weight_init, bias_init, data_format, dtype,
        )  # fmt: skip


class Conv2dTranspose(_Conv):
    """Transposed convolution with a weight of (C, O / group, kh, kw), or (C, kh, kw, O / group).

    With e = dilation * (k - 1) + 1, an axis of n cells becomes n * stride in "same" mode,
    (n - 1) * stride + max(e, stride) in "valid" mode, and (n - 1) * stride + e, less the padding,
    in "pad" mode. There `output_padding` then appends zeros, with no bias, as MindSpore does;
    `ops.conv_transpose2d` computes those cells instead. The other arguments are `Conv2d`'s.

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> ms.nn.Conv2dTranspose(8, 3, 3, stride=2)(np.ones((1, 8, 5, 5), np.float32)).shape
        (1, 3, 10, 10)
    """

    _label, _operator = "Conv2dTranspose", "Conv2DTranspose"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str = "same",
        padding: Padding = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: DType = float32,
        *,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group,
            has_bias, weight_init, bias_init, data_format, dtype,
        )  # fmt: skip
        check, mode = WindowValidator(self._label, 2), self._op.attrs["pad_mode"]
        self.output_padding = output_padding
        self._appended = check.check_ints("output_padding", output_padding, 2, low=0)
        if mode != "pad" and any(self._appended):
            check.fail("output_padding", "0 unless 'pad_mode' is 'pad'", output_padding)
        limits = tuple(map(max, self.stride, self.dilation))
        if any(n >= limit for n, limit in zip(self._appended, limits, strict=True)):
            check.fail(
                "output_padding", f"below the stride or the dilation, {limits}", output_padding
            )
        axes = zip(self.kernel_size, self.stride, self.dilation, strict=True)
        self._gaps = [max(s - d * (k - 1) - 1, 0) if mode == "valid" else 0 for k, s, d in axes]

    def _weight_shape(self) -> Shape:
        return self._filters(self.in_channels, self.out_channels, self.kernel_size)

    def construct(self, x: Operand) -> Tensor:
        y = convolve_transposed(self._op, x, self.weight, self.bias, self._gaps)
        if any(self._appended):
            ends = [(0, n) for n in self._appended]
            paddings = join_shape((0, 0), (0, 0), ends, is_channels_last(self.data_format))
            y = Pad(paddings[-y.ndim :])(y)
        return y
