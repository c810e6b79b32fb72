"""Cast, and the rules by which tensors and Python numbers meet in one dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from msops.common import dtype as types
from msops.common.cache import BoundedCache
from msops.common.dim import Dim
from msops.common.dtype import DType
from msops.common.spec import Array, OpSpec
from msops.common.tensor import Tensor, as_tensor, is_tensor_like, wrap
from msops.common.validator import Validator
from msops.infer.creation import scalar_array
from msops.infer.elementwise import kind, promote
from msops.ops.arguments import Bound, apply, as_dtype_argument, documented
from msops.ops.creation import full, number_dtype
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = ["Cast", "cast"]

NUMBER_TYPES = (int, float, complex, np.generic, Dim)

_CASTS = {dtype: OpSpec("Cast", {"dtype": dtype}) for dtype in types.ALL_DTYPES}
_constants: BoundedCache[tuple[str, DType], Array] = BoundedCache(256)


def as_operand(operator: str, name: str, value: Any) -> Any:
    """A Tensor, a Python number or a Dim."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, (Tensor, *NUMBER_TYPES)):
        return value
    if not is_tensor_like(value):
        allowed = "a Tensor, an array or a number"
        Validator(operator).fail(name, allowed, type(value).__name__, TypeError)
    return as_tensor(value, operator, name)


def converted(operand: Any, dtype: DType) -> Tensor:
    """An operand as a tensor of `dtype`, which must not be written to."""
    if isinstance(operand, Tensor):
        return operand if operand.dtype is dtype else apply(_CASTS[dtype], operand)
    if isinstance(operand, Dim):
        if dtype in types.INTEGERS and not operand.is_float():
            # A plain int that did not fit might have widened the dtype.
            limits = np.iinfo(dtype.numpy)
            operand = operand.within(int(limits.min), int(limits.max))
        return full((), operand, dtype=dtype)
    key = (repr(operand), dtype)
    array = _constants.get(key)
    return wrap(_constants.put(key, scalar_array(operand, dtype)) if array is None else array)


def common_dtype(operator: str, x: Any, y: Any, *, wraps: bool = False) -> DType:
    """The dtype in which two operands meet. A number adopts a tensor's dtype of its own kind or
    higher. An int too large for it widens the result, unless the operator `wraps` anyway."""
    if isinstance(x, Tensor) is isinstance(y, Tensor):
        first, second = (
            v.dtype if isinstance(v, Tensor) else number_dtype(operator, "input", v) for v in (x, y)
        )
        return promote(operator, first, second)
    tensor, number = (x, y) if isinstance(x, Tensor) else (y, x)
    dtype: DType = tensor.dtype
    own = number_dtype(operator, "other", number)
    if kind(own) > kind(dtype):
        return promote(operator, dtype, own)
    if dtype in types.INTEGERS and isinstance(number, int) and not wraps:
        limits = np.iinfo(dtype.numpy)
        if not limits.min <= number <= limits.max:
            Validator(operator).check_int("number", number, -(2**63), 2**63 - 1)
            return promote(operator, dtype, types.int64)
    return dtype


@documented()
class Cast(Primitive):
    """Converts each element to another dtype. A float becomes an integer by dropping its fraction.

    .. math:: y_i = dtype(x_i)

    Inputs:
        - **input** (Tensor or number) - Of any dtype.
        - **dtype** (DType) - The dtype to convert to.

    Outputs:
        Tensor of the input's shape.

    Raises:
        TypeError: If `input` is not a tensor or a number, or `dtype` is not a dtype.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Cast()(ms.Tensor([1.7, -2.7]), ms.int32))
        [ 1 -2]
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def bind(self, input: Any, dtype: Any) -> Bound:
        x, dtype = as_operand(self.name, "input", input), as_dtype_argument(self.name, dtype)
        return _CASTS[dtype], (x if isinstance(x, Tensor) else converted(x, dtype),)


def cast(input: Any, dtype: Any) -> Tensor:
    """The input in another dtype. A tensor that has that dtype already is returned as it is."""
    x, dtype = as_operand("cast", "input", input), as_dtype_argument("cast", dtype)
    return converted(x, dtype) if isinstance(x, Tensor) else full((), x, dtype=dtype)
