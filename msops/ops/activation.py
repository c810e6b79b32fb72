"""Activations."""

from __future__ import annotations

from typing import Any

from msops.common.errors import UnsupportedError
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import Bound, apply, as_axis, documented, run
from msops.ops.elementwise.operands import UNARY_SECTIONS
from msops.ops.elementwise.promotion import cast
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = [
    "LogSoftmax", "ReLU", "ReluGrad", "Sigmoid", "Softmax", "log_softmax", "relu", "sigmoid",
    "softmax",
]  # fmt: skip

_OPS = {name: OpSpec(name) for name in ("ReLU", "Sigmoid", "Softmax", "LogSoftmax")}

_SOFTMAX_SECTIONS = """
    Args:
        axis (int): The axis to normalize. Default: -1.

    Inputs:
        - **input** (Tensor) - Of a float type.

    Outputs:
        Tensor like `input`.

    Raises:
        TypeError: If `axis` is not an int, or the input is not of a float type.
        ValueError: If `axis` is out of range.
"""


def _bind_softmax(name: str, x: Any, axis: Any) -> Bound:
    x = as_tensor(x, name, "input")
    if isinstance(axis, tuple) and len(axis) == 1:
        (axis,) = axis
    return _OPS[name].derive(axis=as_axis(name, "axis", axis, x.ndim)), (x,)


@documented(UNARY_SECTIONS)
class ReLU(Primitive):
    r"""Replaces negative elements with 0. NaN stays NaN.

    .. math:: y_i = \max(x_i, 0)

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.ReLU()(ms.Tensor([-1.0, 2.0])))
        [0. 2.]
    """

    @prim_attr_register
    def __init__(self) -> None:
        self.init_prim_io_names(["input"], ["output"])


@documented()
class ReluGrad(Primitive):
    r"""Gives the gradient of ReLU.

    .. math:: dx_i = dy_i \text{ if } x_i > 0 \text{, else } 0

    Inputs:
        - **y_backprop** (Tensor) - The gradient of ReLU's output.
        - **x** (Tensor) - ReLU's input or its output, of the same shape and dtype.

    Outputs:
        Tensor like `x`.

    Raises:
        TypeError: If the dtypes differ.
        ValueError: If the shapes differ.

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.ReluGrad()(ms.Tensor([5.0, 6.0]), ms.Tensor([0.0, 2.0])))
        [0. 6.]
    """

    @prim_attr_register
    def __init__(self) -> None:
        self.init_prim_io_names(["y_backprop", "x"], ["output"])


@documented(UNARY_SECTIONS)
class Sigmoid(Primitive):
    """Maps each element into the range from 0 to 1.

    .. math:: y_i = 1 / (1 + e^{-x_i})

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Sigmoid()(ms.Tensor([0.0])))
        [0.5]
    """

    @prim_attr_register
    def __init__(self) -> None:
        self.init_prim_io_names(["input"], ["output"])


@documented(_SOFTMAX_SECTIONS)
class Softmax(Primitive):
    r"""Turns scores into probabilities.

    .. math:: y_i = e^{x_i} / \sum_j e^{x_j}

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.Softmax()(ms.Tensor([1000.0, 1000.0])))
        [0.5 0.5]
    """

    @prim_attr_register
    def __init__(self, axis: Any = -1) -> None:
        Validator(self.name).check_ints("axis", axis, length=1)

    def bind(self, input: Any) -> Bound:
        return _bind_softmax(self.name, input, self.spec.attrs["axis"])


@documented(_SOFTMAX_SECTIONS)
class LogSoftmax(Primitive):
    r"""Takes the logarithm of Softmax, without overflow or underflow.

    .. math:: y_i = x_i - \ln \sum_j e^{x_j}

    Examples:
        >>> import msops as ms
        >>> print(ms.ops.LogSoftmax()(ms.Tensor([0.0, 200.0])))
        [-200.    0.]
    """

    @prim_attr_register
    def __init__(self, axis: int = -1) -> None:
        Validator(self.name).check_int("axis", axis)

    def bind(self, input: Any) -> Bound:
        return _bind_softmax(self.name, input, self.attrs["axis"])


def relu(input: Any, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    if inplace:
        raise UnsupportedError("inplace=True in 'relu'")
    return apply(_OPS["ReLU"], as_tensor(input, "relu", "input"))


def sigmoid(input: Any) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return apply(_OPS["Sigmoid"], as_tensor(input, "sigmoid", "input"))


def softmax(input: Any, axis: Any = -1, *, dtype: Any = None) -> Tensor:
    """Turns scores into probabilities along `axis`, after converting them to `dtype` if given."""
    return run(_bind_softmax("Softmax", input if dtype is None else cast(input, dtype), axis))


def log_softmax(logits: Any, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`."""
    return run(_bind_softmax("LogSoftmax", logits, axis))
