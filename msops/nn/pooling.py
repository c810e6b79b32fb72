"""Pooling layers. Each takes a batch, or one image with no batch axis."""

from __future__ import annotations

from typing import Any

from msops.common.spec import OpSpec
from msops.common.validator import Validator
from msops.nn.cell import Cell
from msops.ops.pooling.attrs import avg_pool_op, max_pool_op
from msops.ops.sliding import PAD_MODES, Operand, Padding, Sizes, call_on_images

__all__ = ["AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d"]


class _Pool(Cell):
    def __init__(self, op: OpSpec, kernel_size: Sizes, stride: Sizes, padding: Padding) -> None:
        super().__init__()
        self._op = op
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.pad_mode = op.attrs["pad_mode"].upper()
        self.format = op.attrs["data_format"]

    def construct(self, x: Operand) -> Any:
        return call_on_images(self._op, x)

    def extend_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}"


class _MaxPool(_Pool):
    _rank: int

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes,
        pad_mode: str,
        padding: Padding,
        dilation: Sizes,
        return_indices: bool,
        ceil_mode: bool,
        data_format: str,
    ) -> None:
        op = max_pool_op(
            f"MaxPool{self._rank}d", self._rank, kernel_size, stride, pad_mode, padding, dilation,
            ceil_mode, return_indices, data_format, None,
        )  # fmt: skip
        if op.attrs["pad_mode"] != "pad" and (
            max(op.attrs["dilation"]) > 1 or return_indices or ceil_mode
        ):
            allowed = "'pad' when 'dilation', 'return_indices' or 'ceil_mode' is set"
            Validator(op.label).fail("pad_mode", allowed, repr(pad_mode))
        super().__init__(op, kernel_size, stride, padding)
        self.return_indices = return_indices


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
    _rank: int

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes,
        pad_mode: str,
        padding: Padding,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
        data_format: str,
    ) -> None:
        check = Validator(f"AvgPool{self._rank}d")
        mode = check.check_choice("pad_mode", pad_mode, PAD_MODES, any_case=True)
        divisor = (
            0
            if divisor_override is None
            else check.check_int("divisor_override", divisor_override, 1)
        )
        op = avg_pool_op(
            check.operator, self._rank, kernel_size, stride, mode, padding, ceil_mode,
            count_include_pad, divisor, data_format,
        )  # fmt: skip
        if mode == "same" and self._rank < 3 and not ceil_mode:
            op = op.derive(count_include_pad=False)  # MindSpore runs AvgPool here, not AvgPool3D.
        super().__init__(op, kernel_size, stride, padding)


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
