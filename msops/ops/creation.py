"""Tensors made from a shape and numbers."""

from __future__ import annotations

from typing import Any

from msops.common import dtype as types
from msops.common.dim import Dim
from msops.common.dtype import DType
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor, is_tensor_like
from msops.common.validator import Validator
from msops.ops.arguments import Bound, apply, as_dtype_argument, as_sizes, documented, plain, run
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = ["Fill", "arange", "fill", "full", "ones", "ones_like", "zeros", "zeros_like"]

_FILL, _RANGE, _CAST = OpSpec("Fill"), OpSpec("Range"), OpSpec("Cast")
_DTYPES = {bool: types.bool_, int: types.int64, float: types.float32, complex: types.complex64}


def number_dtype(operator: str, name: str, value: Any) -> DType:
    """The dtype that a Python number, or a formula over unknown sizes, has on its own."""
    if isinstance(value, Dim):
        return types.float32 if value.is_float() else types.int64
    for python_type, dtype in _DTYPES.items():
        if isinstance(value, python_type):
            return dtype
    Validator(operator).fail(name, "a number", type(value).__name__, TypeError)


def _bind_fill(operator: str, shape: Any, value: Any, dtype: Any) -> Bound:
    shape = as_sizes(operator, "shape", shape)
    if is_tensor_like(value):  # Reading its value would cut its gradient.
        x = as_tensor(value, operator, "value")
        if x.ndim:
            Validator(operator).fail(
                "value", "a number or of rank 0", f"shape {x.shape}", TypeError
            )
        copy = _CAST.derive(dtype=as_dtype_argument(operator, dtype, x.dtype))
        return copy, (apply(OpSpec("BroadcastTo", {"shape": shape}, operator), x),)
    value = plain(value)
    dtype = as_dtype_argument(operator, dtype, number_dtype(operator, "value", value))
    return _FILL.derive(shape=shape, dtype=dtype, value=value), ()


@documented()
class Fill(Primitive):
    """Makes a tensor whose elements all hold one number.

    .. math:: y_i = value

    Inputs:
        - **dtype** (DType) - The result's dtype.
        - **dims** (tuple[int]) - Its shape.
        - **x** (number or Tensor of rank 0) - The value.

    Outputs:
        Tensor of that shape and dtype.

    Raises:
        TypeError: If `dims` is not a tuple of ints, or `x` is not a number.
        ValueError: If a size is negative.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Fill()(ms.int32, (3,), 7))
        [7 7 7]
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def bind(self, dtype: Any, dims: Any, x: Any) -> Bound:
        return _bind_fill(self.name, dims, x, dtype)


def fill(type: Any, shape: Any, value: Any) -> Tensor:
    """A tensor of this dtype and shape that holds `value` everywhere."""
    return run(_bind_fill("fill", shape, value, type))


def full(size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    """A tensor that holds `fill_value` everywhere. By default its dtype is that of the value."""
    return run(_bind_fill("full", size, fill_value, dtype))


def zeros(size: Any, dtype: Any = None) -> Tensor:
    """A tensor of zeros, float32 by default."""
    return run(_bind_fill("zeros", size, 0.0, dtype))


def ones(shape: Any, dtype: Any = None) -> Tensor:
    """A tensor of ones, float32 by default."""
    return run(_bind_fill("ones", shape, 1.0, dtype))


def zeros_like(input: Any, *, dtype: Any = None) -> Tensor:
    """Zeros of the input's shape and, by default, its dtype."""
    x = as_tensor(input, "zeros_like", "input")
    return run(_bind_fill("zeros_like", x.shape, 0.0, x.dtype if dtype is None else dtype))


def ones_like(input: Any, *, dtype: Any = None) -> Tensor:
    """Ones of the input's shape and, by default, its dtype."""
    x = as_tensor(input, "ones_like", "input")
    return run(_bind_fill("ones_like", x.shape, 1.0, x.dtype if dtype is None else dtype))


def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Tensor:
    """`start`, `start + step`, ... up to `end`: int64 if all three are ints, or else float32."""
    if end is None:
        start, end = 0, start
    start, stop, step = bounds = plain(start), plain(end), plain(step)
    given = {number_dtype("arange", "start, end and step", bound) for bound in bounds}
    default = types.float32 if types.float32 in given else types.int64
    dtype = as_dtype_argument("arange", dtype, default)
    return apply(_RANGE.derive(start=start, stop=stop, step=step, dtype=dtype))
