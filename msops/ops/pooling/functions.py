"""The functional forms of pooling.

Each takes a batch, or one image with no batch axis, as a Tensor or a NumPy or CuPy array. Sizes
are an int or one for each axis. Padding is that too, or a start and an end for each axis.
"""

from __future__ import annotations

from typing import Any

from msops.common.tensor import Tensor, as_tensor
from msops.ops.pooling.attrs import avg_pool_op, max_pool2d_grad_op, max_pool_op
from msops.ops.pooling.max_gradients import sized_by
from msops.ops.sliding import Operand, Padding, Sizes, call_on_images
from msops.runtime.dispatch import call

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool2d_grad",
    "max_pool3d",
]


def max_pool1d(
    x: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
    *,
    data_format: str = "NCW",
    clamp: tuple[float, float] | None = None,
) -> Any:
    """`max_pool2d` over one spatial axis. The format is "NCW" or "NWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.max_pool1d(ms.Tensor([[[1.0, 4.0, 3.0, 2.0]]]), 2))
        [[[4. 3.]]]
    """
    op = max_pool_op(
        "max_pool1d", 1, kernel_size, stride, "pad", padding, dilation, ceil_mode, return_indices,
        data_format, clamp,
    )  # fmt: skip
    return call_on_images(op, x)


def max_pool2d(
    x: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
    *,
    data_format: str = "NCHW",
    clamp: tuple[float, float] | None = None,
) -> Any:
    """The greatest value in each window. NaN wins, padding never does, and ties go to the first.

    Args:
        x: Floats or integers of shape (N, C, H, W) or (C, H, W), or the same with C last.
        kernel_size: The window's size, as an int or a pair.
        stride: The step between windows. None means `kernel_size`.
        padding: An int, one for each axis, or a start and an end for each.
        dilation: The step between a window's cells.
        return_indices: Whether to return `(maxima, indices)`, with int64 indices `h * W + w`.
        ceil_mode: Whether to round the output size up.
        data_format: "NCHW" or "NHWC".
        clamp: `(low, high)` bounds for the result. No gradient flows where they change it.

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x = np.arange(8, dtype=np.float32).reshape(1, 1, 2, 4)
        >>> print(ms.ops.max_pool2d(x, 2, clamp=(0, 6)))
        [[[[5. 6.]]]]
    """
    op = max_pool_op(
        "max_pool2d", 2, kernel_size, stride, "pad", padding, dilation, ceil_mode, return_indices,
        data_format, clamp,
    )  # fmt: skip
    return call_on_images(op, x)


def max_pool3d(
    x: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    data_format: str = "NCDHW",
    clamp: tuple[float, float] | None = None,
) -> Any:
    """`max_pool2d` over three spatial axes. The format is "NCDHW" or "NDHWC".

    As in MindSpore, `ceil_mode` comes before `return_indices` here. Indices are
    `(d * H + h) * W + w`.

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x = np.arange(16, dtype=np.float32).reshape(1, 1, 2, 2, 4)
        >>> print(ms.ops.max_pool3d(x, 2))
        [[[[[13. 15.]]]]]
    """
    op = max_pool_op(
        "max_pool3d", 3, kernel_size, stride, "pad", padding, dilation, ceil_mode, return_indices,
        data_format, clamp,
    )  # fmt: skip
    return call_on_images(op, x)


def max_pool2d_grad(
    x: Operand,
    dy: Operand,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """The gradient of max pooling from its input and `dy` alone, as DSP libraries compute it.

    Each `dy` is added at its window's winner, whatever clamp the forward pass had. The size of
    `dy` says whether the output size was rounded down, rounded up, or rounded up with no window
    dropped. A window that holds no input cell routes nothing.

    Examples:
        >>> import msops as ms
        >>> x, dy = ms.Tensor([[[[1.0, 4.0, 2.0]]]]), ms.Tensor([[[[7.0, 8.0]]]])
        >>> print(ms.ops.max_pool2d_grad(x, dy, (1, 2), (1, 2), 0))
        [[[[0. 7. 8.]]]]
    """
    op = max_pool2d_grad_op(kernel_size, stride, padding, data_format)
    x, dy = as_tensor(x, op.label, "x"), as_tensor(dy, op.label, "dy")
    is_one_image = x.ndim == dy.ndim == 3
    if is_one_image:
        x, dy = x.reshape((1, *x.shape)), dy.reshape((1, *dy.shape))
    dx: Tensor = call(sized_by(op, x, dy), x, dy)
    return dx.reshape(dx.shape[1:]) if is_one_image else dx


def avg_pool1d(
    input_x: Operand,
    kernel_size: Sizes = 1,
    stride: Sizes | None = 1,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    data_format: str = "NCW",
) -> Tensor:
    """`avg_pool2d` over one spatial axis. The format is "NCW" or "NWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.avg_pool1d(ms.Tensor([[[1.0, 3.0, 7.0]]]), 2))
        [[[2. 5.]]]
    """
    op = avg_pool_op(
        "avg_pool1d", 1, kernel_size, stride, "pad", padding, ceil_mode, count_include_pad, 0,
        data_format,
    )  # fmt: skip
    y: Tensor = call_on_images(op, input_x)
    return y


def avg_pool2d(
    input_x: Operand,
    kernel_size: Sizes = 1,
    stride: Sizes | None = 1,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """The mean of each window.

    Args:
        input_x: Floats of shape (N, C, H, W) or (C, H, W), or the same with C last.
        kernel_size: The window's size, as an int or a pair.
        stride: The step between windows: 1 by default, as in MindSpore. None means `kernel_size`.
        padding: An int, one for each axis, or a start and an end for each.
        ceil_mode: Whether to round the output size up. The overhang is never counted.
        count_include_pad: Whether padding cells count in the divisor.
        divisor_override: The divisor of every window, or 0 to count cells.
        data_format: "NCHW" or "NHWC".

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x = np.arange(8, dtype=np.float32).reshape(1, 1, 2, 4)
        >>> print(ms.ops.avg_pool2d(x, 2, stride=2))
        [[[[2.5 4.5]]]]
    """
    op = avg_pool_op(
        "avg_pool2d", 2, kernel_size, stride, "pad", padding, ceil_mode, count_include_pad,
        divisor_override, data_format,
    )  # fmt: skip
    y: Tensor = call_on_images(op, input_x)
    return y


def avg_pool3d(
    input_x: Operand,
    kernel_size: Sizes = 1,
    stride: Sizes | None = 1,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
    *,
    data_format: str = "NCDHW",
) -> Tensor:
    """`avg_pool2d` over three spatial axes. The format is "NCDHW" or "NDHWC".

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x = np.arange(16, dtype=np.float32).reshape(1, 2, 2, 4)
        >>> print(ms.ops.avg_pool3d(x, 2, stride=2))
        [[[[6.5 8.5]]]]
    """
    op = avg_pool_op(
        "avg_pool3d", 3, kernel_size, stride, "pad", padding, ceil_mode, count_include_pad,
        divisor_override, data_format,
    )  # fmt: skip
    y: Tensor = call_on_images(op, input_x)
    return y
