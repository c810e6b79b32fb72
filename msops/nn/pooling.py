"""Pooling layers. Each takes a batch, or one image with no batch axis."""

from __future__ import annotations

from typing import Any, ClassVar

from msops.common.spec import OpSpec
from msops.common.validator import Validator
from msops.nn.layer import Attributes, Layer, unshared
from msops.ops.pooling.attrs import avg_pool_op, max_pool_op
from msops.ops.sliding import PAD_MODES, Operand, Padding, Sizes, call_on_images

__all__ = ["AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d"]


class _Pool(Layer):
    _rank: int
    _configuration: ClassVar[tuple[str, ...]]  # The arguments of `__init__`, in order.
    _last_attribute = "_op"

    _op: OpSpec
    kernel_size: Sizes
    stride: Sizes
    pad_mode: str

    def __init__(self, *settings: Any) -> None:
        super().__init__()
        self._store(self._configured(dict(zip(self._configuration, settings, strict=True))))

    def _operator(self, given: Attributes) -> OpSpec:
        raise NotImplementedError

    def _configured(self, given: Attributes) -> Attributes:
        op = self._operator(given)
        derived = {"pad_mode": op.attrs["pad_mode"].upper(), "format": op.attrs["data_format"]}
        return {name: unshared(value) for name, value in given.items()} | derived | {"_op": op}

    def _changed(self, name: str, value: Any) -> Attributes:
        # A layer that msops 0.1 pickled has some of its settings only in its operator.
        attrs = self._op.attrs
        known = {**attrs, "divisor_override": attrs.get("divisor_override") or None, **vars(self)}
        given = {setting: known[setting] for setting in self._configuration}
        return self._configured(given | {"data_format" if name == "format" else name: value})

    def construct(self, x: Operand) -> Any:
        return call_on_images(self._op, x)

    def extend_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}"


class _MaxPool(_Pool):
    _configuration = (
        "kernel_size", "stride", "pad_mode", "padding", "dilation", "return_indices", "ceil_mode",
        "data_format",
    )  # fmt: skip
    _settings = (*_configuration, "format")

    def _operator(self, given: Attributes) -> OpSpec:
        op = max_pool_op(
            f"MaxPool{self._rank}d", self._rank, given["kernel_size"], given["stride"],
            given["pad_mode"], given["padding"], given["dilation"], given["ceil_mode"],
            given["return_indices"], given["data_format"], None,
        )  # fmt: skip
        if op.attrs["pad_mode"] != "pad" and (
            max(op.attrs["dilation"]) > 1 or given["return_indices"] or given["ceil_mode"]
        ):
            allowed = "'pad' when 'dilation', 'return_indices' or 'ceil_mode' is set"
            Validator(op.label).fail("pad_mode", allowed, repr(given["pad_mode"]))
        return op


class MaxPool1d(_MaxPool):
    """`MaxPool2d` over one spatial axis. The format is "NCW" or "NWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.nn.MaxPool1d(2, 2)(ms.Tensor([[[1.0, 4.0, 3.0, 2.0]]])))
        [[[4. 3.]]]
    """

    _rank = 1

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Padding = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        data_format: str = "NCW",
    ) -> None:
        super().__init__(
            kernel_size, stride, pad_mode, padding, dilation, return_indices, ceil_mode, data_format
        )


class MaxPool2d(_MaxPool):
    """Takes the greatest value in each window.

    Args:
        kernel_size: The window's size, as an int or a pair.
        stride: The step between windows. The default is 1, not the window's size.
        pad_mode: "valid", "same" or "pad". The next four arguments need "pad".
        padding: An int, one for each axis, or a start and an end for each.
        dilation: The step between a window's cells.
        return_indices: Whether to return `(maxima, indices)`, with int64 indices `h * W + w`.
        ceil_mode: Whether to round the output size up.
        data_format: "NCHW" or "NHWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.nn.MaxPool2d(2, 2)(ms.Tensor([[[[1.0, 4.0], [3.0, 2.0]]]])))
        [[[[4.]]]]
    """

    _rank = 2

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Padding = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(
            kernel_size, stride, pad_mode, padding, dilation, return_indices, ceil_mode, data_format
        )


class MaxPool3d(_MaxPool):
    """`MaxPool2d` over three spatial axes. The format is "NCDHW" or "NDHWC".

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> ms.nn.MaxPool3d(2, 2)(np.ones((1, 3, 4, 6, 8), np.float32)).shape
        (1, 3, 2, 3, 4)
    """

    _rank = 3

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Padding = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        data_format: str = "NCDHW",
    ) -> None:
        super().__init__(
            kernel_size, stride, pad_mode, padding, dilation, return_indices, ceil_mode, data_format
        )


class _AvgPool(_Pool):
    _configuration = (
        "kernel_size", "stride", "pad_mode", "padding", "ceil_mode", "count_include_pad",
        "divisor_override", "data_format",
    )  # fmt: skip
    _settings = (*_configuration, "format")

    def _operator(self, given: Attributes) -> OpSpec:
        check, divisor = Validator(f"AvgPool{self._rank}d"), given["divisor_override"]
        mode = check.check_choice("pad_mode", given["pad_mode"], PAD_MODES, any_case=True)
        divisor = 0 if divisor is None else check.check_int("divisor_override", divisor, 1)
        op = avg_pool_op(
            check.operator, self._rank, given["kernel_size"], given["stride"], mode,
            given["padding"], given["ceil_mode"], given["count_include_pad"], divisor,
            given["data_format"],
        )  # fmt: skip
        if mode == "same" and self._rank < 3 and not given["ceil_mode"]:
            op = op.derive(count_include_pad=False)  # MindSpore runs AvgPool here, not AvgPool3D.
        return op


class AvgPool1d(_AvgPool):
    """`AvgPool2d` over one spatial axis. The format is "NCW" or "NWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.nn.AvgPool1d(2, 2)(ms.Tensor([[[1.0, 4.0, 3.0, 3.0]]])))
        [[[2.5 3. ]]]
    """

    _rank = 1

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        data_format: str = "NCW",
    ) -> None:
        super().__init__(
            kernel_size, stride, pad_mode, padding, ceil_mode, count_include_pad, None, data_format
        )


class AvgPool2d(_AvgPool):
    """Takes the mean of each window.

    Args:
        kernel_size: The window's size, as an int or a pair.
        stride: The step between windows. The default is 1, not the window's size.
        pad_mode: "valid", "same" or "pad".
        padding: In "pad" mode: an int, one for each axis, or a start and an end for each.
        ceil_mode: Whether to round the output size up. The overhang is never counted.
        count_include_pad: Whether padding cells count in the divisor. As in MindSpore, those of
            "same" mode count only if `ceil_mode` is set too.
        divisor_override: The divisor of every window, or None to count cells.
        data_format: "NCHW" or "NHWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.nn.AvgPool2d(2, 2)(ms.Tensor([[[[1.0, 4.0], [3.0, 2.0]]]])))
        [[[[2.5]]]]
    """

    _rank = 2

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(
            kernel_size,
            stride,
            pad_mode,
            padding,
            ceil_mode,
            count_include_pad,
            divisor_override,
            data_format,
        )


class AvgPool3d(_AvgPool):
    """`AvgPool2d` over three spatial axes. `count_include_pad` holds in "same" mode too.

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> ms.nn.AvgPool3d(2, 2)(np.ones((1, 3, 4, 6, 8), np.float32)).shape
        (1, 3, 2, 3, 4)
    """

    _rank = 3

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        data_format: str = "NCDHW",
    ) -> None:
        super().__init__(
            kernel_size,
            stride,
            pad_mode,
            padding,
            ceil_mode,
            count_include_pad,
            divisor_override,
            data_format,
        )
