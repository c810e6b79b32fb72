"""The functional forms of adaptive pooling. Each takes a batch, or one image with no batch axis."""

from __future__ import annotations

from typing import Any

from msops.common.dtype import int32, int64
from msops.common.tensor import Tensor
from msops.ops.adaptive.attrs import average, maximum

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
]


def adaptive_avg_pool1d(input: Any, output_size: Any, *, data_format: str = "NCW") -> Tensor:
    """`adaptive_avg_pool2d` over one axis. The format is "NCW" or "NWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.adaptive_avg_pool1d(ms.Tensor([[[1.0, 5.0, 3.0]]]), 2))
        [[[3. 4.]]]
    """
    return average("adaptive_avg_pool1d", 1, input, output_size, data_format)


def adaptive_avg_pool2d(input: Any, output_size: Any, *, data_format: str = "NCHW") -> Tensor:
    """The mean of each window, in as many windows as `output_size` asks for.

    Window `i` of `m` over `n` cells runs from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.

    Args:
        input: Floats of shape (N, C, H, W) or (C, H, W), or the same with C last.
        output_size: An int or a pair. None keeps an axis's size.
        data_format: "NCHW" or "NHWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.adaptive_avg_pool2d(ms.Tensor([[[[1.0, 5.0, 3.0]]]]), (1, 2)))
        [[[[3. 4.]]]]
    """
    return average("adaptive_avg_pool2d", 2, input, output_size, data_format)


def adaptive_avg_pool3d(input: Any, output_size: Any, *, data_format: str = "NCDHW") -> Tensor:
    """`adaptive_avg_pool2d` over three axes. The format is "NCDHW" or "NDHWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.adaptive_avg_pool3d(ms.Tensor([[[[[1.0, 5.0, 3.0]]]]]), (1, 1, 2)))
        [[[[[3. 4.]]]]]
    """
    return average("adaptive_avg_pool3d", 3, input, output_size, data_format)


def adaptive_max_pool1d(
    input: Any, output_size: Any, return_indices: bool = False, *, data_format: str = "NCW"
) -> Any:
    """`adaptive_max_pool2d` over one axis. The format is "NCW" or "NWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.adaptive_max_pool1d(ms.Tensor([[[1.0, 5.0, 3.0]]]), 2))
        [[[5. 5.]]]
    """
    return maximum("adaptive_max_pool1d", 1, input, output_size, return_indices, int64, data_format)


def adaptive_max_pool2d(
    input: Any, output_size: Any, return_indices: bool = False, *, data_format: str = "NCHW"
) -> Any:
    """The maximum of each window, in as many windows as `output_size` asks for.

    Window `i` of `m` over `n` cells runs from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.

    Args:
        input: Floats or integers of shape (N, C, H, W) or (C, H, W), or the same with C last.
        output_size: An int or a pair. None keeps an axis's size.
        return_indices: Whether to return `(maxima, indices)`, with int64 indices `h * W + w`.
        data_format: "NCHW" or "NHWC".

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.adaptive_max_pool2d(ms.Tensor([[[[1.0, 5.0, 3.0]]]]), (1, 2)))
        [[[[5. 5.]]]]
    """
    return maximum("adaptive_max_pool2d", 2, input, output_size, return_indices, int64, data_format)


def adaptive_max_pool3d(
    input: Any, output_size: Any, return_indices: bool = False, *, data_format: str = "NCDHW"
) -> Any:
    """`adaptive_max_pool2d` over three axes. The format is "NCDHW" or "NDHWC".

    As in MindSpore, its indices are int32.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.adaptive_max_pool3d(ms.Tensor([[[[[1.0, 5.0, 3.0]]]]]), (1, 1, 2)))
        [[[[[5. 5.]]]]]
    """
    return maximum("adaptive_max_pool3d", 3, input, output_size, return_indices, int32, data_format)
