"""3-D average pooling in aclnn's two phases: validate and size once, then run any number of times.

Examples:
    >>> import numpy as np
    >>> from msops.bridges import aclnn
    >>> x, out = np.full((1, 2, 4, 4, 4), 2, np.float32), np.empty((1, 2, 1, 1, 1), np.float32)
    >>> size, executor = aclnn.avg_pool3d_get_workspace_size(x, [4], [1], [0], False, True, 0, out)
    >>> aclnn.avg_pool3d(np.empty(size, np.uint8), size, executor)
    >>> out.ravel().tolist()
    [2.0, 2.0]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from msops.common.dtype import HALVES, float32
from msops.common.spec import Shape, TensorSpec
from msops.common.tensor import Tensor, as_tensor, wrap
from msops.common.validator import Validator, is_int
from msops.infer.registry import infer
from msops.ops.pooling.attrs import avg_pool_op
from msops.runtime.executor import Executor

__all__ = [
    "ACLNN_ERR_PARAM_INVALID",
    "ACLNN_ERR_PARAM_NULLPTR",
    "AclnnError",
    "avg_pool3d",
    "avg_pool3d_get_workspace_size",
]

ACLNN_ERR_PARAM_NULLPTR = 161001
ACLNN_ERR_PARAM_INVALID = 161002

_check = Validator("aclnn.avg_pool3d")


class AclnnError(ValueError):
    """A refused call. `code` is 161001 for a missing argument and 161002 for any other fault."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return f"{self.args[0]} (code {self.code})"


@contextmanager
def _refusing_with(code: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise AclnnError(str(error), code) from None


def _triple(name: str, value: Any, low: int, default: Shape | None = None) -> Shape:
    """An array of 1 or 3 ints, or of none where there is a default."""
    items = value.tolist() if isinstance(value, np.ndarray) else value
    items = list(items) if isinstance(items, tuple | list) else [items]
    if not items and default is not None:
        return default
    if len(items) not in (1, 3) or not all(is_int(n) and n >= low for n in items):
        lengths = "1 or 3" if default is None else "0, 1 or 3"
        _check.fail(name, f"{lengths} ints of at least {low}", repr(value))
    return tuple(map(int, items)) * (3 // len(items))


def _with_batch_axis(tensor: Tensor) -> Tensor:
    """A view, so that the executor reads and writes the caller's memory."""
    return tensor if tensor.ndim == 5 else wrap(tensor._array()[None])


def avg_pool3d_get_workspace_size(
    x: Any,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int,
    out: Any,
) -> tuple[int, Executor]:
    """The first phase: validates the call and returns `(workspace_size, executor)`.

    Args:
        x: float32, float16 or bfloat16, of shape (N, C, D, H, W) or (C, D, H, W), with any strides.
        kernel_size: 1 or 3 ints, each from 1 to the size of `x` on its axis.
        stride: 1 or 3 positive ints, or none for the kernel size.
        padding: 1 or 3 ints, each from 0 to half the kernel size.
        ceil_mode: Whether to round the output size up.
        count_include_pad: Whether padding cells count in the divisor.
        divisor_override: The divisor of every window, or 0 to count cells.
        out: Where the second phase writes: the dtype of `x`, the inferred shape, any strides.

    Raises:
        AclnnError: With code 161001 if `x`, `kernel_size`, `stride`, `padding` or `out` is None,
            and 161002 if any other rule is broken.
    """
    required = {
        "x": x,
        "kernel_size": kernel_size,
        "stride": stride,
        "padding": padding,
        "out": out,
    }
    with _refusing_with(ACLNN_ERR_PARAM_NULLPTR):
        for name, value in required.items():
            if value is None:
                _check.fail(name, "given", None)
    with _refusing_with(ACLNN_ERR_PARAM_INVALID):
        x, out = as_tensor(x, _check.operator, "x"), as_tensor(out, _check.operator, "out")
        _check.check_type_name("x", x.dtype, HALVES | {float32})
        _check.check_same_dtype("out", out.dtype, "x", x.dtype)
        size = _check.check_rank("x", x.shape, 4, 5)[-3:]
        kernel = _triple("kernel_size", kernel_size, 1)
        strides, pads = _triple("stride", stride, 1, kernel), _triple("padding", padding, 0)
        if any(k > n for k, n in zip(kernel, size, strict=True)):
            _check.fail("kernel_size", f"at most the input's size, {size}", kernel)
        if any(p > k // 2 for p, k in zip(pads, kernel, strict=True)):
            _check.fail("padding", f"at most half the kernel size, {kernel}", pads)
        op = avg_pool_op(
            _check.operator, 3, kernel, strides, "pad", pads, ceil_mode, count_include_pad,
            divisor_override, "NCDHW",
        )  # fmt: skip
        batch = _with_batch_axis(x)
        (inferred,) = infer(op, [TensorSpec(batch.shape, x.dtype)])
        _check.check_shape("out", out.shape, inferred.shape[-x.ndim :])
        executor = Executor(op, [batch], _with_batch_axis(out))
    return executor.workspace_size, executor


def avg_pool3d(workspace: Any, workspace_size: int, executor: Executor, stream: Any = None) -> None:
    """The second phase: pools `x` as it is now, and writes `out` in place.

    Args:
        workspace: A contiguous buffer. It may be None if the first phase asked for 0 bytes.
        workspace_size: The buffer's size in bytes: at least what the first phase returned.
        executor: What the first phase returned.
        stream: On a GPU, the stream to launch on instead of the current one.

    Raises:
        AclnnError: With code 161002 if an argument is invalid or the workspace is too small.
    """
    with _refusing_with(ACLNN_ERR_PARAM_INVALID):
        needed = _check.check_value_type("executor", executor, Executor).workspace_size
        _check.check_int("workspace_size", workspace_size, needed)
        if workspace is None and needed:
            _check.fail("workspace", f"of at least {needed} bytes", None)
        executor.run(workspace, stream)
