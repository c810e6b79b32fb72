"""What each activation computes, and its gradient. `ops/nonlinearity.py` has the front ends.

No formula cancels or overflows, and each gives its limit at an infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from msops.common.registry import newcomers
from msops.common.spec import Array, OpSpec
from msops.common.tensor import Tensor
from msops.infer.elementwise.record import register_elementwise
from msops.ops.arguments import apply
from msops.ops.elementwise.operands import clamp, select

# `gradient(x, dy, **attributes)` for each. They run as one composite, so as one launch.
GRADIENTS: dict[str, Callable[..., Tensor]] = {}
ACTIVATION_GRAD = "ActivationGrad"

newcomers.add(ACTIVATION_GRAD)

_FAR = 2000  # Beyond it every exponential tail is 0, even in float64.
_BOUNDED = f"(x < -{_FAR} ? -{_FAR} : x)"  # Which keeps -inf * 0 from being NaN.
_GELU_LINEAR = math.sqrt(8 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_FAST_GELU = 1.702
_SELU_SCALE, _SELU_DEPTH = 1.0507009873554805, 1.7580993408473768


def _declare(
    name: str,
    numpy: Callable[..., Any],
    expression: str,
    gradient: Callable[..., Tensor],
    result_serves: Callable[..., bool] = lambda **attributes: False,
    **rest: Any,
) -> None:
    """`result_serves` says whether `gradient` gives the same on the result as on x. The next layer
    keeps the result anyway, so x can then be dropped, or fused away."""

    def derivative(x: Tensor, out: Tensor, dout: Tensor, **attributes: Any) -> Tensor:
        source = out if result_serves(**attributes) else x
        return apply(OpSpec(ACTIVATION_GRAD, {"of": name, **attributes}, name), source, dout)

    newcomers.add(name)
    GRADIENTS[name] = gradient
    register_elementwise(name, numpy=numpy, expression=expression, derivative=derivative, **rest)


def _near(x: Tensor) -> Tensor:
    return clamp(x, -_FAR, _FAR)


def _logistic_pair(t: Tensor) -> tuple[Tensor, Tensor]:
    """sigmoid(t) and 1 - sigmoid(t), from one exponential."""
    is_negative = t < 0
    small = select(is_negative, t, -t).exp()
    large = 1 / (1 + small)
    small = small * large
    return select(is_negative, small, large), select(is_negative, large, small)


# Gates: x * sigmoid(t). The exponential comes in two halves, so that it is not subnormal before
# the product is.


def _gated(x: Array, t: Array) -> Array:
    half = np.exp(-0.5 * np.abs(t))
    return np.where(t < 0, np.maximum(x, -_FAR) * half * half, x) / (1 + half * half)


def _gate_expression(t: str) -> str:
    half = f"exp(-0.5 * abs({t}))"
    return f"({t} < 0 ? {_BOUNDED} * {half} * {half} : x) / (1 + {half} * {half})"


def _gate_slope(t: Tensor, x_times_slope_of_t: Tensor) -> Tensor:
    gate, rest = _logistic_pair(t)
    return gate * (1 + x_times_slope_of_t * rest)


def _linear_gate_gradient(x: Tensor, dy: Tensor) -> Tensor:
    x = _near(x)
    return dy * _gate_slope(x, x)


def _gelu_gradient(x: Tensor, dy: Tensor) -> Tensor:
    x = _near(x)
    cubic = _GELU_CUBIC * x.square()
    return dy * _gate_slope(x * (_GELU_LINEAR + cubic), x * (_GELU_LINEAR + 3 * cubic))


_declare("SiLU", lambda x: _gated(x, x), _gate_expression("x"), _linear_gate_gradient, ulps=8)
# Below their domains, these two magnify the rounding of t as they do that of x.
_declare(
    "FastGeLU", lambda x: _gated(x, _FAST_GELU * x), _gate_expression(f"({_FAST_GELU} * x)"),
    lambda x, dy: _linear_gate_gradient(_FAST_GELU * x, dy), ulps=12, domain=(-4, 1e4),
)  # fmt: skip
_declare(
    "GeLU", lambda x: _gated(x, x * (_GELU_LINEAR + _GELU_CUBIC * x * x)),
    _gate_expression(f"(x * ({_GELU_LINEAR} + {_GELU_CUBIC} * x * x))"),
    _gelu_gradient, ulps=12, domain=(-2, 1e4),
)  # fmt: skip


def _exact_gelu(x: Array) -> Array:
    x = np.maximum(x, -_FAR).astype(np.longdouble)
    z = np.maximum(-x * np.sqrt(np.longdouble(0.5)), -_FAR)
    rounded = z.astype(np.float64)
    tail = np.vectorize(math.erfc, otypes=[np.float64])(rounded)
    return 0.5 * x * tail * (1 - 2 * np.maximum(z, 0) * (z - rounded))


def _exact_gelu_gradient(x: Tensor, dy: Tensor) -> Tensor:
    x = _near(x)
    density = (-0.5 * x.square()).exp() * (1 / math.sqrt(2 * math.pi))
    return dy * (0.5 * apply(OpSpec("Erfc"), x * -math.sqrt(0.5)) + x * density)


# The tail falls as exp(-z * z), so `_LOST`, which is z * z - x * x / 2, undoes the rounding of z.
_Z = "(x * -M_SQRT1_2)"
_LOST = f"(fma({_Z}, {_Z}, -(0.5 * x * x)) - fma(0.5 * x, x, -(0.5 * x * x)))"
_declare(
    "GeluExt", _exact_gelu,
    f"0.5 * {_BOUNDED} * (x < -1 && x > -40 ? fma(erfc({_Z}), {_LOST}, erfc({_Z})) : erfc({_Z}))",
    _exact_gelu_gradient, ulps=32,  # So many only where the tail is subnormal.
)  # fmt: skip


def _mish(x: Array) -> Array:
    half = np.exp(0.5 * np.minimum(x, 20))
    whole = half * half
    ratio = (whole + 2) / (whole * (whole + 2) + 2)
    return np.where(x > 20, x, np.maximum(x, -_FAR) * half * ratio * half)


def _mish_gradient(x: Tensor, dy: Tensor) -> Tensor:
    x = clamp(x, -_FAR, 21)  # There the slope is 1 even in float64, and float32 holds the square.
    grown = x.exp()
    rise = grown * (grown + 2)
    share = 1 / (rise + 2)
    return dy * (share * (rise + 4 * x * (grown * (grown + 1) * share)))


_HALF = "exp(0.5 * min(x, 20))"
_WHOLE = f"({_HALF} * {_HALF})"
_declare(
    "Mish", _mish,
    f"x > 20 ? x : {_BOUNDED} * {_HALF} * (({_WHOLE} + 2) / ({_WHOLE} * ({_WHOLE} + 2) + 2))"
    f" * {_HALF}",
    _mish_gradient, ulps=8,
)  # fmt: skip


# Other curves.


def _softplus(x: Array, beta: float, threshold: float) -> Array:
    t = beta * x
    return np.where(t > threshold, x, (np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t)))) / beta)


def _exponential_gradient(x: Tensor, dy: Tensor, above: float, below: float) -> Tensor:
    return dy * select(x > 0, above, below * select(x > 0, 0, x).exp())


_declare(
    "Softplus", _softplus,
    "beta * x > threshold ? x : (max(beta * x, 0) + log1p(exp(-abs(beta * x)))) / beta",
    lambda x, dy, beta, threshold: select(beta * x > threshold, dy, dy * (beta * x).sigmoid()),
    attributes=("beta", "threshold"), ulps=6,
)  # fmt: skip
_declare(
    "LogSigmoid", lambda x: -_softplus(-x, 1, math.inf), "-(max(-x, 0) + log1p(exp(-abs(x))))",
    lambda x, dy: dy * (-x).sigmoid(), ulps=6,
)  # fmt: skip
_declare(
    "Softsign", lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))),
    "isinf(x) ? copysign(1, x) : x / (1 + abs(x))",
    lambda x, dy: dy * (1 / (1 + x.abs())).square(), ulps=2,
)  # fmt: skip
_declare(
    "Elu", lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)), "x > 0 ? x : alpha * expm1(x)",
    lambda x, dy, alpha: _exponential_gradient(x, dy, 1.0, alpha), attributes=("alpha",), ulps=6,
)  # fmt: skip
_declare(
    "SeLU", lambda x: np.where(x > 0, _SELU_SCALE * x, _SELU_DEPTH * np.expm1(x)),
    f"x > 0 ? {_SELU_SCALE} * x : {_SELU_DEPTH} * expm1(x)",
    lambda x, dy: _exponential_gradient(x, dy, _SELU_SCALE, _SELU_DEPTH), ulps=6,
)  # fmt: skip
_declare(
    "CeLU", lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "x > 0 ? x : alpha * expm1(x / alpha)",
    lambda x, dy, alpha: dy * (select(x > 0, 0, x) / alpha).exp(), attributes=("alpha",), ulps=6,
)  # fmt: skip


# Pieces of lines. At a corner the gradient is PyTorch's.


def _limited(x: Array, min_val: float, max_val: float) -> Array:
    return np.where(x <= min_val, min_val, np.where(x >= max_val, max_val, x))


def _between(x: Tensor, dy: Tensor, min_val: float, max_val: float) -> Tensor:
    return select((x <= min_val) | (x >= max_val), 0, dy)


def _are_exact(**bounds: float) -> bool:
    """Whether every float type holds them, so that rounding takes no result off its bound."""
    return all(abs(bound) <= 256 and bound == int(bound) for bound in bounds.values())


def _leaky_gradient(x: Tensor, dy: Tensor, alpha: Any) -> Tensor:
    return select(x > 0, dy, dy * alpha)


def _shrink_gradient(x: Tensor, dy: Tensor, lambd: float) -> Tensor:
    return select(x.abs() <= lambd, 0, dy)


_declare(
    "Hardtanh", _limited, "x <= min_val ? min_val : x >= max_val ? max_val : x", _between,
    result_serves=_are_exact, attributes=("min_val", "max_val"), ulps=0.5,
)  # fmt: skip
_declare(
    "ReLU6", lambda x: _limited(x, 0, 6), "x <= 0 ? 0 : x >= 6 ? 6 : x",
    lambda x, dy: _between(x, dy, 0, 6), result_serves=_are_exact, ulps=0.5,
)  # fmt: skip
_declare(
    "HSigmoid", lambda x: _limited(x + 3, 0, 6) / 6, "x <= -3 ? 0 : x >= 3 ? 1 : (x + 3) / 6",
    lambda x, dy: _between(x, dy * (1 / 6), -3, 3), ulps=2,
)  # fmt: skip
_declare(
    "HSwish", lambda x: np.where(x <= -3, 0, np.where(x >= 3, x, x * (x + 3) / 6)),
    "x <= -3 ? 0 : x >= 3 ? x : x * (x + 3) / 6",
    lambda x, dy: select(x <= -3, 0, select(x >= 3, dy, dy * (x * (1 / 3) + 0.5))), ulps=3,
)  # fmt: skip
_declare(
    "LeakyReLUExt", lambda x, alpha: np.where(x > 0, x, alpha * x), "x > 0 ? x : alpha * x",
    _leaky_gradient, result_serves=lambda alpha: alpha >= 0, attributes=("alpha",), ulps=2,
)  # fmt: skip
_declare(
    "HShrink", lambda x, lambd: np.where(np.abs(x) <= lambd, 0, x), "abs(x) <= lambd ? 0 : x",
    _shrink_gradient, attributes=("lambd",), ulps=0.5,
)  # fmt: skip
_declare(
    "SoftShrink", lambda x, lambd: np.where(np.abs(x) <= lambd, 0, x - np.sign(x) * lambd),
    "abs(x) <= lambd ? 0 : x - copysign(lambd, x)",
    _shrink_gradient, attributes=("lambd",), ulps=1,
)  # fmt: skip
