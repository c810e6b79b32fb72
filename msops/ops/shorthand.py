"""MindSpore's names for short combinations of other operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from msops.common.dim import is_static
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator, is_int
from msops.ops.arguments import apply, as_axes, described
from msops.ops.elementwise.operands import clamp, select
from msops.ops.elementwise.promotion import cast
from msops.ops.layout.reshaping import transpose
from msops.ops.linear import BiasAdd, MatMul, matmul
from msops.ops.primitive import Primitive

__all__ = [
    "Rank", "bmm", "clip", "clip_by_value", "constexpr", "dense", "masked_fill", "rank",
    "tensor_dot",
]  # fmt: skip

_TIMES_TRANSPOSED, _BIAS_ADD = MatMul(transpose_b=True).spec, BiasAdd().spec


def constexpr(
    fn: Callable[..., Any] | None = None,
    get_instance: bool = True,
    name: str | None = None,
    reuse_result: bool = True,
    check: bool = True,
) -> Any:
    """Marks a function of constants. A trace runs all Python once, so it is left as it is."""

    def mark(function: Callable[..., Any]) -> Any:
        return function if get_instance else lambda: function

    return mark if fn is None else mark(fn)


def rank(input_x: Any) -> int:
    """The number of a tensor's axes."""
    return as_tensor(input_x, "rank", "input_x").ndim


@described("x: Of any shape.", output="An int.")
class Rank(Primitive):
    r"""Gives the number of a tensor's axes. No kernel runs.

    .. math:: y = |\operatorname{shape}(x)|

    Examples:
        >>> ms.ops.Rank()(ms.ops.ones((2, 3)))
        2
    """

    def __call__(self, x: Any) -> int:
        return rank(x)


def clip(input: Any, min: Any = None, max: Any = None) -> Tensor:
    """The same as `clamp`."""
    return clamp(input, min, max)


def clip_by_value(x: Any, clip_value_min: Any = None, clip_value_max: Any = None) -> Any:
    """`clamp` of a tensor, or of each in a tuple or a list, that keeps the dtype."""
    if isinstance(x, tuple | list):
        return type(x)(clip_by_value(each, clip_value_min, clip_value_max) for each in x)
    x = as_tensor(x, "clip_by_value", "x")
    return cast(clamp(x, clip_value_min, clip_value_max), x.dtype)


def masked_fill(input_x: Any, mask: Any, value: Any) -> Tensor:
    """The input with `value`, in its dtype, where `mask` is true."""
    x = as_tensor(input_x, "masked_fill", "input_x")
    return select(mask, cast(value, x.dtype), x)


def bmm(input_x: Any, mat2: Any) -> Tensor:
    """`matmul` of two batches of matrices."""
    for name, x in (("input_x", input_x), ("mat2", mat2)):
        if as_tensor(x, "bmm", name).ndim < 3:
            Validator("bmm").fail(name, "of rank 3 or more", f"shape {x.shape}")
    return matmul(input_x, mat2)


def dense(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """`input @ weight.T + bias`, over the input's last axis."""
    x, weight = as_tensor(input, "dense", "input"), as_tensor(weight, "dense", "weight")
    Validator("dense").check_rank("weight", weight.shape, 1, 2)
    if weight.ndim == 1 or x.ndim == 0:
        return matmul(x, weight) if bias is None else matmul(x, weight) + bias
    y = apply(_TIMES_TRANSPOSED, x.reshape((math.prod(x.shape[:-1]), x.shape[-1])), weight)
    if bias is not None and as_tensor(bias, "dense", "bias").shape == weight.shape[:1]:
        y, bias = apply(_BIAS_ADD, y, as_tensor(bias, "dense", "bias")), None
    y = y.reshape((*x.shape[:-1], weight.shape[0]))
    return y if bias is None else y + bias


def tensor_dot(x1: Any, x2: Any, axes: Any) -> Tensor:
    """Sums products over pairs of axes: two lists of them, or the last and the first `axes`."""
    check = Validator("tensor_dot")
    a, b = as_tensor(x1, "tensor_dot", "x1"), as_tensor(x2, "tensor_dot", "x2")
    if is_int(axes):
        count = check.check_int("axes", axes, 0, min(a.ndim, b.ndim))
        axes = list(range(a.ndim - count, a.ndim)), list(range(count))
    if len(check.check_value_type("axes", axes, (tuple, list))) != 2:
        check.fail("axes", "an int, or the axes of each of the two tensors", axes)
    summed = [as_axes("tensor_dot", "axes", axes[i], x.ndim) for i, x in enumerate((a, b))]
    inner_a, inner_b = ([x.shape[axis] for axis in summed[i]] for i, x in enumerate((a, b)))
    if len(inner_a) != len(inner_b) or (is_static(inner_a + inner_b) and inner_a != inner_b):
        check.fail("axes", "pairs of one size", f"sizes {inner_a} and {inner_b}")
    kept = [[n for n in range(x.ndim) if n not in summed[i]] for i, x in enumerate((a, b))]
    outer_a, outer_b = ([x.shape[axis] for axis in kept[i]] for i, x in enumerate((a, b)))
    rows = transpose(a, (*kept[0], *summed[0])).reshape(math.prod(outer_a), math.prod(inner_a))
    columns = transpose(b, (*summed[1], *kept[1])).reshape(math.prod(inner_b), math.prod(outer_b))
    return matmul(rows, columns).reshape((*outer_a, *outer_b))
