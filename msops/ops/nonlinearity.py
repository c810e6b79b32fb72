"""The activations beyond ReLU and Sigmoid. `elementwise/activation_records.py` computes them."""

from __future__ import annotations

import math
from typing import Any

from msops.common.dtype import INTEGERS
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.activation import sigmoid, softmax
from msops.ops.arguments import Bound, as_axis, described, run
from msops.ops.elementwise.activation_records import GRADIENTS
from msops.ops.elementwise.operands import clamp, select
from msops.ops.layout.splitting import narrow
from msops.ops.primitive import Primitive, cached_op, prim_attr_register

__all__ = [
    "CeLU", "Elu", "FastGeLU", "GeLU", "GeluExt", "HShrink", "HSigmoid", "HSwish", "Hardtanh",
    "LeakyReLUExt", "LogSigmoid", "Mish", "PReLU", "ReLU6", "SeLU", "SiLU", "SoftShrink",
    "Softplus", "Softsign", "celu", "elu", "fast_gelu", "gelu", "glu", "hardshrink", "hardsigmoid",
    "hardswish", "hardtanh", "leaky_relu", "logsigmoid", "mish", "prelu", "relu6", "selu", "silu",
    "softmin", "softplus", "softshrink", "softsign", "threshold",
]  # fmt: skip

_SETTINGS = dict.fromkeys(GRADIENTS, ()) | {
    "CeLU": ("alpha",), "Elu": ("alpha",), "LeakyReLUExt": ("alpha",), "HShrink": ("lambd",),
    "SoftShrink": ("lambd",), "Hardtanh": ("min_val", "max_val"), "Softplus": ("beta", "threshold"),
}  # fmt: skip
_PRELU = OpSpec("PReLU")
_FLOAT_INPUT = "input: Of a float type."


@cached_op
def _op(name: str, *settings: Any) -> OpSpec:
    check, pairs = Validator(name), zip(_SETTINGS[name], settings, strict=True)
    attrs = {key: check.check_number(key, value) for key, value in pairs}
    if name == "SoftShrink":
        check.check_number("lambd", attrs["lambd"], 0)
    elif name == "Hardtanh":
        check.check_number("max_val", attrs["max_val"], attrs["min_val"])
    elif name in ("CeLU", "Softplus") and settings[0] == 0:
        check.fail(next(iter(attrs)), "other than 0", settings[0])
    return OpSpec(name, attrs)


def _bind(name: str, x: Any, *settings: Any) -> Bound:
    return _op(name, *settings), (as_tensor(x, name, "input"),)


def _bind_gelu(x: Any, approximate: Any) -> Bound:
    Validator("gelu").check_choice("approximate", approximate, ("none", "tanh"))
    return _bind("GeLU" if approximate == "tanh" else "GeluExt", x)


def _bind_prelu(x: Any, weight: Any) -> Bound:
    return _PRELU, (as_tensor(x, "PReLU", "input"), as_tensor(weight, "PReLU", "weight"))


class _Activation(Primitive):
    """One whose settings, if any, are the arguments of its `__init__`."""

    def __init__(self) -> None:
        super().__init__(next(c.__name__ for c in type(self).__mro__ if c.__name__ in _SETTINGS))

    def bind(self, input: Any) -> Bound:
        return _bind(self.name, input, *[self.attrs[name] for name in _SETTINGS[self.name]])


@described(_FLOAT_INPUT)
class GeLU(_Activation):
    r"""GELU in its tanh form.

    .. math:: y = \frac{x}{2} (1 + \tanh(\sqrt{2 / \pi} (x + 0.044715 x^3)))

    Examples:
        >>> print(ms.ops.GeLU()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-0.1588  1.9546]
    """


@described(_FLOAT_INPUT)
class FastGeLU(_Activation):
    r"""GELU in its sigmoid form.

    .. math:: y = x / (1 + e^{-1.702 x})

    Examples:
        >>> print(ms.ops.FastGeLU()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-0.1542  1.9357]
    """


@described(_FLOAT_INPUT)
class SiLU(_Activation):
    r"""Gates each element by its own sigmoid. Also called Swish.

    .. math:: y = x / (1 + e^{-x})

    Examples:
        >>> print(ms.ops.SiLU()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-0.2689  1.7616]
    """


@described(_FLOAT_INPUT)
class Mish(_Activation):
    r"""Gates each element by the tanh of its softplus.

    .. math:: y = x \tanh(\ln(1 + e^x))

    Examples:
        >>> print(ms.ops.Mish()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-0.3034  1.944 ]
    """


@described(_FLOAT_INPUT)
class ReLU6(_Activation):
    r"""Limits each element to the range from 0 to 6.

    .. math:: y = \min(\max(x, 0), 6)

    Examples:
        >>> print(ms.ops.ReLU6()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [0. 2.]
    """


@described(_FLOAT_INPUT)
class HSigmoid(_Activation):
    r"""A sigmoid made of three straight pieces.

    .. math:: y = \min(\max(x + 3, 0), 6) / 6

    Examples:
        >>> print(ms.ops.HSigmoid()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [0.3333 0.8333]
    """


@described(_FLOAT_INPUT)
class HSwish(_Activation):
    r"""Gates each element by its HSigmoid.

    .. math:: y = x \min(\max(x + 3, 0), 6) / 6

    Examples:
        >>> print(ms.ops.HSwish()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-0.3333  1.6667]
    """


@described(_FLOAT_INPUT)
class SeLU(_Activation):
    r"""The scaled Elu that keeps a mean of 0 and a variance of 1.

    .. math:: y = 1.0507 (\max(x, 0) + 1.6733 \min(e^x - 1, 0))

    Examples:
        >>> print(ms.ops.SeLU()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-1.1113  2.1014]
    """


@described(_FLOAT_INPUT)
class Softsign(_Activation):
    r"""Maps each element into the range from -1 to 1.

    .. math:: y = x / (1 + |x|)

    Examples:
        >>> print(ms.ops.Softsign()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-0.5     0.6667]
    """


@described(_FLOAT_INPUT)
class LogSigmoid(_Activation):
    r"""The logarithm of Sigmoid.

    .. math:: y = -\ln(1 + e^{-x})

    Examples:
        >>> print(ms.ops.LogSigmoid()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-1.3133 -0.1269]
    """


@described(_FLOAT_INPUT)
class Softplus(_Activation):
    r"""A smooth ReLU.

    .. math:: y = \ln(1 + e^x)

    Examples:
        >>> print(ms.ops.Softplus()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [0.3133 2.1269]
    """

    def bind(self, input: Any) -> Bound:
        return _bind(self.name, input, 1, math.inf)


@described(_FLOAT_INPUT, args="alpha (float): The depth. Default: 1.0.")
class Elu(_Activation):
    r"""A ReLU whose negative side falls smoothly to `-alpha`.

    .. math:: y = x \text{ if } x > 0 \text{, else } \alpha (e^x - 1)

    Examples:
        >>> print(ms.ops.Elu()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-0.6321  2.    ]
    """

    @prim_attr_register
    def __init__(self, alpha: float = 1.0) -> None:
        _op(self.name, alpha)


@described(_FLOAT_INPUT, args="alpha (float): The depth, other than 0. Default: 1.0.")
class CeLU(_Activation):
    r"""An Elu whose slope is continuous for any `alpha`.

    .. math:: y = x \text{ if } x > 0 \text{, else } \alpha (e^{x / \alpha} - 1)

    Examples:
        >>> print(ms.ops.CeLU()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-0.6321  2.    ]
    """

    @prim_attr_register
    def __init__(self, alpha: float = 1.0) -> None:
        _op(self.name, alpha)


@described(_FLOAT_INPUT, args="lambd (float): The greatest magnitude that becomes 0. Default: 0.5.")
class HShrink(_Activation):
    r"""Replaces small elements with 0.

    .. math:: y = 0 \text{ if } |x| \le \lambda \text{, else } x

    Examples:
        >>> print(ms.ops.HShrink()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-1.  2.]
    """

    @prim_attr_register
    def __init__(self, lambd: float = 0.5) -> None:
        _op(self.name, lambd)


@described(_FLOAT_INPUT, args="lambd (float): How far, at least 0. Default: 0.5.")
class SoftShrink(_Activation):
    r"""Moves each element toward 0, and no further.

    .. math:: y = \operatorname{sign}(x) \max(|x| - \lambda, 0)

    Examples:
        >>> print(ms.ops.SoftShrink()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-0.5  1.5]
    """

    @prim_attr_register
    def __init__(self, lambd: float = 0.5) -> None:
        _op(self.name, lambd)


@described(_FLOAT_INPUT, 'approximate: "none", or "tanh" for GeLU.')
class GeluExt(_Activation):
    r"""Gates each element by the normal distribution.

    .. math:: y = x \Phi(x)

    Examples:
        >>> print(ms.ops.GeluExt()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-0.1587  1.9545]
    """

    def bind(self, input: Any, approximate: str = "none") -> Bound:
        return _bind_gelu(input, approximate)


@described(_FLOAT_INPUT, "min_val: The least result.", "max_val: The greatest.")
class Hardtanh(_Activation):
    r"""Limits each element to a range.

    .. math:: y = \min(\max(x, min\_val), max\_val)

    Examples:
        >>> print(ms.ops.Hardtanh()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-1.  1.]
    """

    def bind(self, input: Any, min_val: float = -1, max_val: float = 1) -> Bound:
        return _bind(self.name, input, min_val, max_val)


@described(_FLOAT_INPUT, "negative_slope: That slope.")
class LeakyReLUExt(_Activation):
    r"""A ReLU whose negative side has a slope.

    .. math:: y = x \text{ if } x > 0 \text{, else } slope \cdot x

    Examples:
        >>> print(ms.ops.LeakyReLUExt()(ms.Tensor([-1.0, 2.0])).asnumpy().round(4))
        [-0.01  2.  ]
    """

    def bind(self, input: Any, negative_slope: float = 0.01) -> Bound:
        return _bind(self.name, input, negative_slope)


@described(_FLOAT_INPUT, "weight: One slope, or one for each channel, of the same dtype.")
class PReLU(Primitive):
    r"""A ReLU whose negative side has a slope that is learned. Channels are axis 1.

    .. math:: y_c = x_c \text{ if } x_c > 0 \text{, else } weight_c \cdot x_c

    Examples:
        >>> print(ms.ops.PReLU()(ms.Tensor([-1.0, 2.0]), ms.Tensor([0.25])))
        [-0.25  2.  ]
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def bind(self, input: Any, weight: Any) -> Bound:
        return _bind_prelu(input, weight)


def fast_gelu(x: Any) -> Tensor:
    """`x * sigmoid(1.702 * x)`."""
    return run(_bind("FastGeLU", x))


def silu(input: Any) -> Tensor:
    """`input * sigmoid(input)`."""
    return run(_bind("SiLU", input))


def mish(x: Any) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return run(_bind("Mish", x))


def relu6(x: Any) -> Tensor:
    """`min(max(x, 0), 6)`."""
    return run(_bind("ReLU6", x))


def hardsigmoid(input: Any) -> Tensor:
    """`relu6(input + 3) / 6`."""
    return run(_bind("HSigmoid", input))


def hardswish(input: Any) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return run(_bind("HSwish", input))


def selu(input_x: Any) -> Tensor:
    """`1.0507 * elu(input_x, 1.6733)`."""
    return run(_bind("SeLU", input_x))


def softsign(x: Any) -> Tensor:
    """`x / (1 + abs(x))`."""
    return run(_bind("Softsign", x))


def logsigmoid(x: Any) -> Tensor:
    """`log(sigmoid(x))`."""
    return run(_bind("LogSigmoid", x))


def softplus(input: Any, beta: float = 1, threshold: float = 20) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`."""
    return run(_bind("Softplus", input, beta, threshold))


def elu(input_x: Any, alpha: float = 1.0) -> Tensor:
    """`alpha * (exp(input_x) - 1)` in place of negative elements."""
    return run(_bind("Elu", input_x, alpha))


def celu(x: Any, alpha: float = 1.0) -> Tensor:
    """`alpha * (exp(x / alpha) - 1)` in place of negative elements."""
    return run(_bind("CeLU", x, alpha))


def leaky_relu(input: Any, alpha: float = 0.2) -> Tensor:
    """`alpha * input` in place of negative elements."""
    return run(_bind("LeakyReLUExt", input, alpha))


def hardshrink(input: Any, lambd: float = 0.5) -> Tensor:
    """0 in place of the elements from `-lambd` to `lambd`."""
    return run(_bind("HShrink", input, lambd))


def softshrink(input: Any, lambd: float = 0.5) -> Tensor:
    """Each element moved toward 0 by `lambd`, and no further."""
    return run(_bind("SoftShrink", input, lambd))


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """Limits each element. Unlike `clamp`, it gives an element on a bound no gradient."""
    op, (x,) = _bind("Hardtanh", input, min_val, max_val)
    return clamp(x, int(min_val), int(max_val)) if x.dtype in INTEGERS else run((op, (x,)))


def gelu(input: Any, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution at it: exact, or in its "tanh" form."""
    return run(_bind_gelu(input, approximate))


def prelu(input: Any, weight: Any) -> Tensor:
    """Multiplies negative elements by `weight`: one slope, or one for each place along axis 1."""
    return run(_bind_prelu(input, weight))


def threshold(input: Any, thr: float, value: float) -> Tensor:
    """`value` in place of the elements that are at most `thr`."""
    check, x = Validator("threshold"), as_tensor(input, "threshold", "input")
    check.check_number("thr", thr)
    check.check_value_type("value", value, (int, float))
    return select(x <= thr, int(value) if x.dtype in INTEGERS else value, x)


def softmin(x: Any, axis: int = -1, *, dtype: Any = None) -> Tensor:
    """`softmax(-x)`."""
    x = as_tensor(x, "softmin", "x")
    return softmax(-(x if dtype is None else x.to(dtype)), axis)


def glu(x: Any, axis: int = -1) -> Tensor:
    """The first half along `axis`, times the sigmoid of the second."""
    x = as_tensor(x, "glu", "x")
    size = x.shape[as_axis("glu", "axis", axis, x.ndim)] if x.ndim else 1
    if size % 2:
        Validator("glu").fail("x", f"of an even size on axis {axis}", f"shape {x.shape}")
    half = size // 2
    gated: Tensor = narrow(x, axis, 0, half) * sigmoid(narrow(x, axis, half, half))
    return gated
