"""Norms of vectors, and the operators that divide by one."""

from __future__ import annotations

import math
from typing import Any

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import apply, as_sizes, documented
from msops.ops.elementwise.operands import where
from msops.ops.normalization.layer import check_epsilon
from msops.ops.primitive import Primitive, cached_op, prim_attr_register
from msops.ops.reduction import reduce_over

_RAISES = """
    Raises:
        TypeError: An argument is of the wrong type, or the input is not of a float dtype.
        ValueError: An argument is out of range, or an input has the wrong shape.
"""


def vector_norm(x: Tensor, p: float, axes: tuple[int, ...], keep_dims: bool) -> Tensor:
    """The p-norm along these axes. That of zeros has a gradient of 0."""
    if math.isinf(p):
        return reduce_over("ReduceMax" if p > 0 else "ReduceMin", x.abs(), axes, keep_dims)
    if p in (0, 1):
        return reduce_over("ReduceSum", x.abs() if p else (x != 0).to(x.dtype), axes, keep_dims)
    total = reduce_over("ReduceSum", x.square() if p == 2 else x.abs() ** p, axes, keep_dims)
    safe = where(total == 0, 1.0, total)
    return where(total == 0, 0.0, safe.sqrt() if p == 2 else safe ** (1 / p))


@cached_op
def lrn_op(label: str, radius: Any, bias: Any, alpha: Any, beta: Any, region: Any) -> OpSpec:
    check = Validator(label)
    check.check_choice("norm_region", region, ("ACROSS_CHANNELS",))
    attrs = {"depth_radius": check.check_int("depth_radius", radius, 0)}
    numbers = {
        name: check.check_number(name, check.check_value_type(name, value, float))
        for name, value in (("bias", bias), ("alpha", alpha), ("beta", beta))
    }
    return OpSpec("LRN", {**attrs, **numbers}, label)


@documented(_RAISES)
class LRN(Primitive):
    r"""Local response normalization: divides by a power of the squares in nearby channels.

    .. math::
        y_c = x_c \Big(\text{bias} + \alpha \sum_{|d - c| \le \text{radius}} x_d^2\Big)^{-\beta}

    Args:
        depth_radius (int): How many channels on each side count. Default: 5.
        bias (float): Default: 1.0.
        alpha (float): Default: 1.0.
        beta (float): Default: 0.5.
        norm_region (str): Only "ACROSS_CHANNELS".

    Inputs:
        - **x** (Tensor) - Floats of shape (N, C, H, W).

    Outputs:
        A tensor like `x`.

    Examples:
        >>> from msops import Tensor, ops
        >>> print(ops.LRN(1, bias=0.0)(Tensor([3.0, 4.0]).reshape(1, 2, 1, 1)).flatten())
        [0.6 0.8]
    """

    @prim_attr_register
    def __init__(
        self,
        depth_radius: int = 5,
        bias: float = 1.0,
        alpha: float = 1.0,
        beta: float = 0.5,
        norm_region: str = "ACROSS_CHANNELS",
    ) -> None:
        lrn_op(self.name, depth_radius, bias, alpha, beta, norm_region)  # Checks them.
        self.init_prim_io_names(["x"], ["y"])


@documented(_RAISES)
class LRNGrad(Primitive):
    r"""The gradient of `LRN`. With :math:`b` the base of its power:

    .. math::
        dx_c = \frac{dy_c}{b_c^\beta}
        - 2 \alpha \beta \, x_c \sum_{|d - c| \le \text{radius}} \frac{dy_d \, y_d}{b_d}

    Args:
        depth_radius (int): As in `LRN`, like the others. Default: 5.
        bias (float): Default: 1.0.
        alpha (float): Default: 1.0.
        beta (float): Default: 0.5.

    Inputs:
        - **grads** (Tensor) - The gradient of the result of `LRN`.
        - **x** (Tensor) - Its input.
        - **y** (Tensor) - Its result.

    Outputs:
        The gradient of `x`.

    Examples:
        >>> from msops import Tensor, ops
        >>> x = Tensor([[[[1.0]]]])
        >>> print(ops.LRNGrad(bias=3.0)(x, x, ops.LRN(bias=3.0)(x)))
        [[[[0.375]]]]
    """

    @prim_attr_register
    def __init__(
        self, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
    ) -> None:
        lrn_op(self.name, depth_radius, bias, alpha, beta, "ACROSS_CHANNELS")  # Checks them.
        self.init_prim_io_names(["grads", "x", "y"], ["z"])


def lrn(
    x: Any,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    norm_region: str = "ACROSS_CHANNELS",
) -> Tensor:
    """Local response normalization, as `LRN` defines it."""
    op = lrn_op("lrn", depth_radius, bias, alpha, beta, norm_region)
    return apply(op, as_tensor(x, "lrn", "x"))


@documented(_RAISES)
class L2Normalize(Primitive):
    r"""Gives the vectors along an axis a length of 1.

    .. math::
        y = \frac{x}{\sqrt{\max(\sum x^2, \epsilon)}}

    Args:
        axis (int, or a tuple or list of one): Default: 0.
        epsilon (float): The least squared length to divide by. Default: 1e-4.

    Inputs:
        - **x** (Tensor) - Floats, of rank 1 or more.

    Outputs:
        A tensor like `x`.

    Examples:
        >>> from msops import Tensor, ops
        >>> print(ops.L2Normalize()(Tensor([3.0, 4.0])))
        [0.6 0.8]
    """

    @prim_attr_register
    def __init__(self, axis: Any = 0, epsilon: float = 1e-4) -> None:
        check, axes = Validator(self.name), as_sizes(self.name, "axis", axis)
        if len(axes) != 1:
            check.fail("axis", "one axis", axis, TypeError)
        self.set_prim_attrs(axis=axes, epsilon=check.check_number("epsilon", epsilon, 0))
        self.init_prim_io_names(["x"], ["y"])


@documented(_RAISES)
class LpNorm(Primitive):
    r"""The p-norm along some axes, or `epsilon` if that is greater.

    .. math::
        y = \max\Big(\big(\sum |x|^p\big)^{1/p}, \epsilon\Big)

    Args:
        axis (int, tuple or list): The axes to reduce.
        p (int): 0 or more. With 0 it counts the elements that are not 0. Default: 2.
        keep_dims (bool): Whether those axes stay, with size 1. Default: False.
        epsilon (float): The least result. Default: 1e-12.

    Inputs:
        - **input** (Tensor) - Floats.

    Outputs:
        A tensor of the same dtype.

    Examples:
        >>> from msops import Tensor, ops
        >>> print(ops.LpNorm(axis=1)(Tensor([[3.0, 4.0]])))
        [5.]
    """

    @prim_attr_register
    def __init__(
        self, axis: Any, p: int = 2, keep_dims: bool = False, epsilon: float = 1e-12
    ) -> None:
        check = Validator(self.name)
        self.set_prim_attrs(
            axis=as_sizes(self.name, "axis", axis),
            p=check.check_int("p", p, 0),
            keep_dims=check.check_bool("keep_dims", keep_dims),
            epsilon=check_epsilon(check, "epsilon", epsilon),
        )
        self.init_prim_io_names(["input"], ["output"])
