"""Convolution layers. Each takes a batch, or one image with no batch axis."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from msops.common.dtype import DType, float32
from msops.common.initializer import HeUniform, Uniform, initializer
from msops.common.parameter import Parameter
from msops.common.spec import OpSpec, Shape
from msops.common.tensor import Tensor, is_tensor_like
from msops.infer.geometry import is_channels_last, join_shape
from msops.nn.layer import Attributes, HeldPrimitive, Layer, unshared
from msops.ops.convolution.attrs import conv_op
from msops.ops.convolution.forward import Conv2D, Conv3D
from msops.ops.convolution.functions import convolve
from msops.ops.convolution.transposed import TRANSPOSED, checked_output_padding, convolve_transposed
from msops.ops.pad import Pad
from msops.ops.sliding import Operand, Padding, Sizes, WindowValidator

__all__ = ["Conv1d", "Conv1dTranspose", "Conv2d", "Conv2dTranspose", "Conv3d", "Conv3dTranspose"]


class _Conv(Layer):
    _label: str
    _operator = "Conv2D"
    _rank = 2
    _configuration: ClassVar[tuple[str, ...]] = (
        "in_channels", "out_channels", "kernel_size", "stride", "pad_mode", "padding", "dilation",
        "group", "has_bias", "data_format",
    )  # fmt: skip
    _settings: ClassVar[tuple[str, ...]] = (*_configuration, "bias", "format")
    _initial_only: ClassVar[tuple[str, ...]] = ("weight_init", "bias_init", "dtype")
    _last_attribute = "bias"

    _op: OpSpec
    data_format: str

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
        *more: Any,
    ) -> None:
        super().__init__()
        given = (
            in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group,
            has_bias, data_format, *more,
        )  # fmt: skip
        self._store(self._configured(dict(zip(self._configuration, given, strict=True))))

        shape = self._weight_shape(vars(self))
        self.weight_init = HeUniform(math.sqrt(5)) if weight_init is None else weight_init
        self.weight = Parameter(initializer(self.weight_init, shape, dtype), name="weight")
        if has_bias and bias_init is None:
            bias_init = Uniform(1 / math.sqrt(math.prod(shape[1:])))
        self.bias_init = bias_init
        self.bias = (
            Parameter(initializer(bias_init, (out_channels,), dtype), "bias") if has_bias else None
        )

    def _configured(self, given: Attributes) -> Attributes:
        """The settings, checked, with the operator that they make."""
        check = WindowValidator(self._label, self._rank, repeats=True)
        sizes = {n: check.check_int(n, given[n], 1) for n in ("in_channels", "out_channels")}
        kernel_size = check.sizes("kernel_size", given["kernel_size"])
        group = check.check_int("group", given["group"], 1)
        has_bias = check.check_bool("has_bias", given["has_bias"])
        if any(size % group for size in sizes.values()):
            allowed = "a divisor of 'in_channels', {}, and 'out_channels', {}"
            check.fail("group", allowed.format(*sizes.values()), group)
        fuses_bias = has_bias and self._operator not in TRANSPOSED.values()
        op = conv_op(
            self._operator, self._label, self._rank, fuses_bias, given["stride"], given["pad_mode"],
            given["padding"], given["dilation"], group, given["data_format"],
        )  # fmt: skip
        return given | sizes | {
            "kernel_size": kernel_size, "group": group, "padding": unshared(given["padding"]),
            "stride": op.attrs["strides"], "dilation": op.attrs["dilation"], "_op": op,
        }  # fmt: skip

    def _changed(self, name: str, value: Any) -> Attributes:
        name = "data_format" if name == "format" else name
        change = self._bias_changed(name, value) if name.endswith("bias") else {name: value}
        old = {setting: getattr(self, setting) for setting in self._configuration}
        new = self._configured(old | change)
        # Axis by axis, so that after `weight` is replaced its sizes can be set one at a time.
        shapes = self._weight_shape(old), self._weight_shape(new), self.weight.shape
        if any(after not in (before, held) for before, after, held in zip(*shapes, strict=False)):
            allowed = f"one that fits 'weight', of shape {shapes[2]}, so replace that first"
            WindowValidator(self._label, self._rank).fail(name, allowed, repr(value))
        return new

    def _weight_shape(self, settings: Attributes) -> Shape:
        return _filters(settings, "out_channels", "in_channels", settings["kernel_size"])

    def construct(self, x: Operand) -> Tensor:
        return convolve(self._op, x, self.weight, self.bias)

    def extend_repr(self) -> str:
        return (
            "input_channels={in_channels}, output_channels={out_channels}, "
            "kernel_size={kernel_size}, stride={stride}, pad_mode={pad_mode}, padding={padding}, "
            "dilation={dilation}, group={group}, has_bias={has_bias}, format={data_format}"
        ).format_map(vars(self))


def _filters(settings: Attributes, count: str, channels: str, size: Shape) -> Shape:
    last = is_channels_last(settings["data_format"])
    return join_shape(settings[count], settings[channels] // settings["group"], size, last)


def _with_height(weight_init: Any, data_format: str) -> Any:
    if not is_tensor_like(weight_init) or weight_init.ndim != 3:
        return weight_init
    shape, height = weight_init.shape, 1 if data_format == "NWC" else 2
    return weight_init.reshape((*shape[:height], 1, *shape[height:]))


def _without_bias(layer: Any) -> tuple[Any, ...]:
    """The arguments of the layer's Primitive."""
    attrs = layer._op.attrs
    return (
        layer.out_channels, layer.kernel_size, 1, attrs["pad_mode"], attrs["pads"],
        attrs["strides"], attrs["dilation"], attrs["groups"], attrs["data_format"],
    )  # fmt: skip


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
        super().__init__(
            in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group,
            has_bias, _with_height(weight_init, data_format), bias_init, data_format, dtype,
        )  # fmt: skip

    def _weight_shape(self, settings: Attributes) -> Shape:
        return _filters(settings, "out_channels", "in_channels", (1, *settings["kernel_size"]))

    def construct(self, x: Operand) -> Tensor:
        weight = self.weight.reshape(super()._weight_shape(vars(self)))
        return convolve(self._op, x, weight, self.bias)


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
    _initial_only = (*_Conv._initial_only, "conv2d")
    conv2d = HeldPrimitive(Conv2D, _without_bias)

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
    _initial_only = (*_Conv._initial_only, "conv3d")
    conv3d = HeldPrimitive(Conv3D, _without_bias)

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


class _Transposed(_Conv):
    _configuration = (*_Conv._configuration, "output_padding")
    _settings = (*_Conv._settings, "output_padding")

    _appended: Shape

    def _configured(self, given: Attributes) -> Attributes:
        settings, output_padding = super()._configured(given), given["output_padding"]
        appended = checked_output_padding(settings["_op"], output_padding)
        return settings | {"output_padding": unshared(output_padding), "_appended": appended}

    def _weight_shape(self, settings: Attributes) -> Shape:
        return _filters(settings, "in_channels", "out_channels", settings["kernel_size"])

    def construct(self, x: Operand) -> Tensor:
        return convolve_transposed(self._op, x, self.weight, self.bias, self._appended)


class Conv1dTranspose(_Transposed):
    """`Conv2dTranspose` over one spatial axis. The format is "NCW" or "NWC".

    As in MindSpore, the weight has a height of 1: it is (C, O / group, 1, k), or
    (C, 1, k, O / group). A `weight_init` tensor may leave that axis out.

    Examples:
        >>> import msops as ms
        >>> conv = ms.nn.Conv1dTranspose(1, 1, 2, stride=2, weight_init="ones")
        >>> print(conv(ms.Tensor([[[1.0, 2.0]]])))
        [[[1. 1. 2. 2.]]]
    """

    _label, _operator, _rank = "Conv1dTranspose", TRANSPOSED[1], 1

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
        output_padding: int = 0,
        data_format: str = "NCW",
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group,
            has_bias, _with_height(weight_init, data_format), bias_init, data_format, dtype,
            output_padding,
        )  # fmt: skip

    def _weight_shape(self, settings: Attributes) -> Shape:
        return _filters(settings, "in_channels", "out_channels", (1, *settings["kernel_size"]))

    def construct(self, x: Operand) -> Tensor:
        weight = self.weight.reshape(super()._weight_shape(vars(self)))
        return convolve_transposed(self._op, x, weight, self.bias, self._appended)


class Conv2dTranspose(_Transposed):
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

    _label, _operator = "Conv2dTranspose", TRANSPOSED[2]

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
            has_bias, weight_init, bias_init, data_format, dtype, output_padding,
        )  # fmt: skip

    def construct(self, x: Operand) -> Tensor:
        y = convolve_transposed(self._op, x, self.weight, self.bias, (0, 0))
        if any(self._appended):
            ends = [(0, n) for n in self._appended]
            paddings = join_shape((0, 0), (0, 0), ends, is_channels_last(self.data_format))
            y = Pad(paddings[-y.ndim :])(y)
        return y


class Conv3dTranspose(_Transposed):
    """`Conv2dTranspose` over three spatial axes, but `output_padding` computes its cells.

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> ms.nn.Conv3dTranspose(4, 2, 3, stride=2)(np.ones((1, 4, 2, 3, 4), np.float32)).shape
        (1, 2, 4, 6, 8)
    """

    _label, _operator, _rank = "Conv3dTranspose", TRANSPOSED[3], 3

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
        output_padding: Sizes = 0,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCDHW",
        dtype: DType = float32,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group,
            has_bias, weight_init, bias_init, data_format, dtype, output_padding,
        )  # fmt: skip
