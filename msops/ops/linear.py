"""Matrix products and bias."""

from __future__ import annotations

import math
from typing import Any

from msops.common.dim import is_static
from msops.common.errors import ShapeError
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import apply, documented
from msops.ops.layout.reshaping import expand_dims, reshape
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = ["BatchMatMul", "BiasAdd", "BiasAddGrad", "MatMul", "bias_add", "matmul"]

_FORMATS = ("NCHW", "NHWC", "NCDHW", "NDHWC", "NCW", "NWC")
_MATMUL = OpSpec("MatMul", {"transpose_a": False, "transpose_b": False})
_BATCH_MATMUL = _MATMUL.derive("BatchMatMul")
_BIAS_ADD = OpSpec("BiasAdd", {"data_format": "NCHW"})

_PRODUCT_SECTIONS = """
    Args:
        transpose_a (bool): Whether to transpose the first matrix. Default: False.
        transpose_b (bool): Whether to transpose the second. Default: False.

    Inputs:
        - **input** (Tensor) - Matrices of shape (N, K), after any transposing.
        - **mat2** (Tensor) - Matrices of shape (K, M), of the same dtype.

    Outputs:
        Tensor of matrices of shape (N, M).

    Raises:
        TypeError: If the dtypes differ.
        ValueError: If a rank is wrong or the sizes do not match.
"""


def _check_product(op: Primitive) -> None:
    for name in ("transpose_a", "transpose_b"):
        Validator(op.name).check_bool(name, op.attrs[name])
    op.init_prim_io_names(["input", "mat2"], ["output"])


@documented(_PRODUCT_SECTIONS)
class MatMul(Primitive):
    r"""Multiplies two matrices.

    .. math:: y_{ij} = \sum_k a_{ik} b_{kj}

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.MatMul(transpose_b=True)(ms.Tensor([[1, 2]]), ms.Tensor([[3, 4]])))
        [[11]]
    """

    @prim_attr_register
    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        _check_product(self)


@documented(_PRODUCT_SECTIONS)
class BatchMatMul(Primitive):
    r"""Multiplies the matrices on the last two axes. The other axes broadcast.

    .. math:: y_{\dots ij} = \sum_k a_{\dots ik} b_{\dots kj}

    Examples:
        >>> import msops as ms
        >>> ms.ops.BatchMatMul()(ms.ops.ones((5, 2, 3)), ms.ops.ones((3, 4))).shape
        (5, 2, 4)
    """

    @prim_attr_register
    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        _check_product(self)


@documented()
class BiasAdd(Primitive):
    r"""Adds one number to each channel.

    .. math:: y[n, c, \dots] = x[n, c, \dots] + bias[c]

    Args:
        data_format (str): Channels are on axis 1 for "NCHW", "NCW" and "NCDHW", and on the last
            axis for "NHWC", "NWC" and "NDHWC", whatever the rank. Default: "NCHW".

    Inputs:
        - **input_x** (Tensor) - Of rank 2 or more.
        - **bias** (Tensor) - Of shape (C,) and the same dtype.

    Outputs:
        Tensor like `input_x`.

    Raises:
        TypeError: If the dtypes differ.
        ValueError: If `bias` does not have one element for each channel.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.BiasAdd()(ms.Tensor([[1, 2]]), ms.Tensor([10, 20])))
        [[11 22]]
    """

    @prim_attr_register
    def __init__(self, data_format: str = "NCHW") -> None:
        Validator(self.name).check_choice("data_format", data_format, _FORMATS)
        self.init_prim_io_names(["input_x", "bias"], ["output"])


@documented()
class BiasAddGrad(Primitive):
    r"""Gives the gradient of BiasAdd's bias.

    .. math:: dbias[c] = \sum_{n, \dots} dout[n, c, \dots]

    Args:
        data_format (str): As for BiasAdd. Default: "NCHW".

    Inputs:
        - **dout** (Tensor) - Of rank 2 or more.

    Outputs:
        Tensor of shape (C,).

    Raises:
        ValueError: If the rank is below 2.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.BiasAddGrad()(ms.Tensor([[1, 2], [3, 4]])))
        [4 6]
    """

    @prim_attr_register
    def __init__(self, data_format: str = "NCHW") -> None:
        Validator(self.name).check_choice("data_format", data_format, _FORMATS)
        self.init_prim_io_names(["dout"], ["output"])


def bias_add(input_x: Any, bias: Any) -> Tensor:
    """Adds `bias` along axis 1."""
    x = as_tensor(input_x, "bias_add", "input_x")
    return apply(_BIAS_ADD, x, as_tensor(bias, "bias_add", "bias"))


def matmul(input: Any, other: Any) -> Tensor:
    """`input @ other`: a vector counts as one row or one column, and leading axes broadcast."""
    check = Validator("matmul")
    a, b = as_tensor(input, "matmul", "input"), as_tensor(other, "matmul", "other")
    if not (a.ndim and b.ndim):
        check.fail("inputs", "of rank 1 or more", f"shapes {a.shape} and {b.shape}")
    inner = (a.shape[-1], b.shape[-min(b.ndim, 2)])
    if is_static(inner) and inner[0] != inner[1]:
        allowed = f"of inner size {inner[0]}, to match 'input' of shape {a.shape}"
        check.fail("other", allowed, f"shape {b.shape}", ShapeError)
    if a.ndim == b.ndim == 2:
        return apply(_MATMUL, a, b)
    if b.ndim <= 2:  # One large product, whose gradient needs no sum over a batch.
        rows = reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        product = apply(_MATMUL, rows, b if b.ndim == 2 else expand_dims(b, 1))
        return reshape(product, (*a.shape[:-1], *b.shape[1:]))
    if a.ndim == 1:
        return reshape(apply(_BATCH_MATMUL, expand_dims(a, 0), b), (*b.shape[:-2], b.shape[-1]))
    return apply(_BATCH_MATMUL, a, b)
