"""Rounding, and the rarer functions of one operand."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from msops.common.dtype import bool_
from msops.common.registry import newcomers
from msops.common.tensor import Tensor, as_tensor
from msops.infer.elementwise.record import register_elementwise
from msops.ops.arguments import described, run
from msops.ops.creation import ones_like
from msops.ops.elementwise.operands import Unary, bind_unary, select
from msops.ops.elementwise.unary import sqrt

__all__ = [
    "Ceil", "Erfc", "Expm1", "Floor", "Log1p", "Round", "ceil", "erfc", "expm1", "floor",
    "isfinite", "isinf", "isnan", "log1p", "reciprocal", "round", "rsqrt", "trunc",
]  # fmt: skip

newcomers.update(("Ceil", "Erfc", "Expm1", "Floor", "Log1p", "Round"))

register_elementwise(
    "Erfc", numpy=np.vectorize(math.erfc, otypes=[np.float64]), expression="erfc(x)", ulps=8,
    derivative=lambda x, out, dout: dout * (-2 / math.sqrt(math.pi) * (-x.square()).exp()),
)  # fmt: skip
register_elementwise(
    "Expm1", numpy=np.expm1, expression="expm1(x)", derivative=lambda x, out, dout: dout * x.exp()
)
register_elementwise(
    "Log1p", numpy=np.log1p, expression="log1p(x)", derivative=lambda x, out, dout: dout / (1 + x)
)
for _name, _whole in {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}.items():
    register_elementwise(
        _name, numpy=_whole, expression=f"{_whole.__name__}(x)", derivative=[None], ulps=0.5
    )


@described("input: Of a real type. Integers are converted to float32.")
class Erfc(Unary):
    r"""1 - erf(x), without the cancellation.

    .. math:: y = 1 - \operatorname{erf}(x)

    Examples:
        >>> print(ms.ops.Erfc()(ms.Tensor([0.5, 1.5])).asnumpy().round(4))
        [0.4795 0.0339]
    """


@described("input: Of a real type. Integers are converted to float32.")
class Expm1(Unary):
    r"""exp(x) - 1, without the cancellation.

    .. math:: y = e^x - 1

    Examples:
        >>> print(ms.ops.Expm1()(ms.Tensor([0.5, 1.5])).asnumpy().round(4))
        [0.6487 3.4817]
    """


@described("input: Of a real type. Integers are converted to float32.")
class Log1p(Unary):
    r"""log(1 + x), without rounding the sum.

    .. math:: y = \ln(1 + x)

    Examples:
        >>> print(ms.ops.Log1p()(ms.Tensor([0.5, 1.5])).asnumpy().round(4))
        [0.4055 0.9163]
    """


@described("input: Of a real type. Integers are converted to float32.")
class Floor(Unary):
    r"""Rounds down.

    .. math:: y = \lfloor x \rfloor

    Examples:
        >>> print(ms.ops.Floor()(ms.Tensor([0.5, 1.5])).asnumpy().round(4))
        [0. 1.]
    """


@described("input: Of a real type. Integers are converted to float32.")
class Ceil(Unary):
    r"""Rounds up.

    .. math:: y = \lceil x \rceil

    Examples:
        >>> print(ms.ops.Ceil()(ms.Tensor([0.5, 1.5])).asnumpy().round(4))
        [1. 2.]
    """


@described("input: Of a real type. Integers are converted to float32.")
class Round(Unary):
    r"""Rounds to the nearest whole number, and a half to the even one.

    .. math:: y = \operatorname{round}(x)

    Examples:
        >>> print(ms.ops.Round()(ms.Tensor([0.5, 1.5])).asnumpy().round(4))
        [0. 2.]
    """


def erfc(input: Any) -> Tensor:
    """1 - erf(x), without the cancellation."""
    return run(bind_unary("Erfc", input))


def expm1(input: Any) -> Tensor:
    """exp(x) - 1, without the cancellation."""
    return run(bind_unary("Expm1", input))


def log1p(input: Any) -> Tensor:
    """log(1 + x), without rounding the sum."""
    return run(bind_unary("Log1p", input))


def _rounded(name: str, input: Any) -> Tensor:
    x = as_tensor(input, name, "input")
    return x.copy() if x.dtype.numpy.kind in "iu" else run(bind_unary(name, x))


def floor(input: Any) -> Tensor:
    """Rounds down."""
    return _rounded("Floor", input)


def ceil(input: Any) -> Tensor:
    """Rounds up."""
    return _rounded("Ceil", input)


def round(input: Any) -> Tensor:
    """Rounds to the nearest whole number, and a half to the even one."""
    return _rounded("Round", input)


def trunc(input: Any) -> Tensor:
    """Rounds toward zero."""
    x = as_tensor(input, "trunc", "input")
    return select(x < 0, ceil(x), floor(x))


def reciprocal(input: Any) -> Tensor:
    """`1 / input`."""
    return 1 / as_tensor(input, "reciprocal", "input")


def rsqrt(input: Any) -> Tensor:
    """`1 / sqrt(input)`."""
    return 1 / sqrt(input)


def isnan(input: Any) -> Tensor:
    """Whether each element is NaN."""
    x = as_tensor(input, "isnan", "input")
    return x != x


def isfinite(input: Any) -> Tensor:
    """Whether each element is neither NaN nor infinite."""
    x = as_tensor(input, "isfinite", "input")
    return ones_like(x) if x.dtype is bool_ else x - x == 0


def isinf(input: Any) -> Tensor:
    """Whether each element is infinite."""
    return ~(isfinite(input) | isnan(input))
