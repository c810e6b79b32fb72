"""Sums, means and extremes over axes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msops.common import dtype as types
from msops.common.dim import surely_equal
from msops.common.spec import OpSpec, Shape
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.elementwise import INEXACT
from msops.infer.reduction import REDUCTIONS
from msops.ops.arguments import Bound, apply, as_axes, as_axis, as_sizes, documented, run
from msops.ops.elementwise.promotion import cast
from msops.ops.layout.reshaping import expand_dims, reshape
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = [
    "Argmax", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "amax", "amin", "argmax",
    "mean", "sum",
]  # fmt: skip

_OPS = {name: OpSpec(name) for name in (*REDUCTIONS, "SumToShape", "Argmax")}

_SECTIONS = """
    Args:
        keep_dims (bool): Whether the reduced axes stay, with size 1. Default: False.

    Inputs:
        - **x** (Tensor) - Of any shape.
        - **axis** (int or tuple[int]) - The axes to reduce. Default: (), which is all of them.

    Outputs:
        Tensor of the same dtype.

    Raises:
        TypeError: If `keep_dims` is not a bool, or an axis is not an int.
        ValueError: If an axis is out of range.
        RuntimeError: If an axis is repeated.
"""


def _bind(name: str, x: Any, axis: Any, keep_dims: Any, *, skip_mode: bool = False) -> Bound:
    x = as_tensor(x, name, "x")
    axes = () if axis is None else as_axes(name, "axis", axis, x.ndim, RuntimeError)
    if x.ndim == 0 or not (axes or skip_mode):
        axes = tuple(range(x.ndim))
    keep_dims = Validator(name).check_bool("keep_dims", keep_dims)
    return _OPS[name].derive(axis=tuple(sorted(axes)), keep_dims=keep_dims), (x,)


class _Reduce(Primitive):
    def bind(self, x: Any, axis: Any = ()) -> Bound:
        skip_mode = self.attrs.get("skip_mode", False)
        return _bind(self.name, x, axis, self.attrs["keep_dims"], skip_mode=skip_mode)


_SKIP_MODE = """
        skip_mode (bool): Whether an empty `axis` means none instead of all. Default: False.

    Inputs:"""


@documented(_SECTIONS.replace("\n\n    Inputs:", _SKIP_MODE))
class ReduceSum(_Reduce):
    r"""Sums over axes, in blocks.

    .. math:: y = \sum_i x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.ReduceSum()(ms.Tensor([[1, 2], [3, 4]]), 0))
        [4 6]
    """

    @prim_attr_register
    def __init__(self, keep_dims: bool = False, skip_mode: bool = False) -> None:
        Validator(self.name).check_bool("keep_dims", keep_dims)
        Validator(self.name).check_bool("skip_mode", skip_mode)


@documented(_SECTIONS)
class ReduceMean(_Reduce):
    r"""Averages over axes. The mean of integers is rounded toward zero.

    .. math:: y = \frac{1}{n} \sum_i x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.ReduceMean()(ms.Tensor([[1.0, 2.0], [3.0, 4.0]]), 1))
        [1.5 3.5]
    """

    @prim_attr_register
    def __init__(self, keep_dims: bool = False) -> None:
        Validator(self.name).check_bool("keep_dims", keep_dims)


@documented(_SECTIONS)
class ReduceMax(_Reduce):
    r"""Takes the greatest element over axes. NaN wins, and equals share the gradient.

    .. math:: y = \max_i x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.ReduceMax()(ms.Tensor([[1, 5], [3, 4]]), 0))
        [3 5]
    """

    @prim_attr_register
    def __init__(self, keep_dims: bool = False) -> None:
        Validator(self.name).check_bool("keep_dims", keep_dims)


@documented(_SECTIONS)
class ReduceMin(_Reduce):
    r"""Takes the least element over axes. NaN wins, and equals share the gradient.

    .. math:: y = \min_i x_i

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.ReduceMin()(ms.Tensor([[1, 5], [3, 4]]), 0))
        [1 4]
    """

    @prim_attr_register
    def __init__(self, keep_dims: bool = False) -> None:
        Validator(self.name).check_bool("keep_dims", keep_dims)


def _bind_argmax(x: Any, axis: Any, output_type: types.DType) -> Bound:
    x = as_tensor(x, "Argmax", "input")
    axis = as_axis("Argmax", "axis", axis, x.ndim)
    op = _OPS["Argmax"].derive(axis=axis, output_type=output_type)
    return op, (x if x.ndim else reshape(x, (1,)),)


@documented()
class Argmax(Primitive):
    r"""Finds the first greatest element along an axis. NaN wins.

    .. math:: y = \operatorname{argmax}_i x_i

    Args:
        axis (int): The axis to search. Default: -1.
        output_type (DType): int32 or int64. Default: int32.

    Inputs:
        - **input_x** (Tensor) - Not empty along that axis.

    Outputs:
        Tensor of positions, without that axis.

    Raises:
        TypeError: If `output_type` is neither.
        ValueError: If the axis is out of range or empty.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Argmax()(ms.Tensor([[1, 5, 5], [3, 2, 1]])))
        [1 0]
    """

    @prim_attr_register
    def __init__(self, axis: int = -1, output_type: types.DType = types.int32) -> None:
        Validator(self.name).check_int("axis", axis)
        Validator(self.name).check_type_name("output_type", output_type, types.INDICES)

    def bind(self, input_x: Any) -> Bound:
        return _bind_argmax(input_x, self.attrs["axis"], self.attrs["output_type"])


def sum(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Sums over `dim`, or over all axes. By default integers and bools are summed as int64."""
    x = as_tensor(input, "sum", "input")
    if dtype is not None:
        x = cast(x, dtype)
    elif x.dtype not in INEXACT:
        x = cast(x, types.int64)
    return run(_bind("ReduceSum", x, dim, keepdim))


def mean(x: Any, axis: Any = None, keep_dims: bool = False) -> Tensor:
    """Averages over `axis`, or over all axes."""
    return run(_bind("ReduceMean", x, axis, keep_dims))


def amax(input: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The greatest element over `axis`, or over all axes."""
    return run(_bind("ReduceMax", input, axis, keepdims))


def amin(input: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The least element over `axis`, or over all axes."""
    return run(_bind("ReduceMin", input, axis, keepdims))


def argmax(input: Any, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The int64 position of the first greatest element along `dim`, or in the flattened input."""
    x = as_tensor(input, "argmax", "input")
    Validator("argmax").check_bool("keepdim", keepdim)
    if dim is None:
        return run(_bind_argmax(reshape(x, (x.size,)), 0, types.int64))
    positions = run(_bind_argmax(x, dim, types.int64))
    return expand_dims(positions, dim) if keepdim and x.ndim else positions


def reduce_over(name: str, x: Tensor, axes: Iterable[int], keep_dims: bool = False) -> Tensor:
    """Reduces exactly these axes. Rules use it, since the functions above read none as all."""
    return run(_bind(name, x, tuple(axes), keep_dims, skip_mode=True))


def sum_to_shape(x: Tensor, shape: Shape) -> Tensor:
    """Undoes broadcasting: sums over the axes along which `shape` was repeated to reach x's."""
    if surely_equal(x.shape, shape):
        return x
    return apply(_OPS["SumToShape"].derive(shape=as_sizes("SumToShape", "shape", shape)), x)
