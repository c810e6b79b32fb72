"""What each built-in elementwise operator computes. Their front ends are in the files beside this.

A front end promotes the operands, so a record sees them in one dtype.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from msops.common.dtype import ALL_DTYPES, COMPLEXES, FLOATS, REALS, DType, bool_
from msops.common.registry import newcomers
from msops.common.spec import Array, OpSpec
from msops.common.tensor import Tensor
from msops.common.traits import register_traits
from msops.infer.elementwise import BOOLS, INEXACT, NUMBERS, ORDERED
from msops.infer.elementwise.promotion import divide_toward_zero
from msops.infer.elementwise.record import register_elementwise
from msops.ops.arguments import apply
from msops.ops.elementwise.operands import select
from msops.ops.elementwise.promotion import cast

_RELU_GRAD, _SIN, _COS = OpSpec("ReluGrad"), OpSpec("Sin"), OpSpec("Cos")

newcomers.update(("Cos", "Erf", "Sin"))


def _declare(
    name: str,
    dtypes: frozenset[DType],
    numpy: Callable[..., Any],
    expression: str,
    *derivatives: Callable[..., Any] | None,
    ulps: float = 0.5,
    **rest: Any,
) -> None:
    """By default the result is correctly rounded. Errors call x and y by their arguments' names."""
    rest.setdefault("inputs", ("input", "other") if "other" in expression else ("input",))
    register_elementwise(
        name,
        dtypes=dtypes,
        numpy=numpy,
        expression=expression,
        derivative=derivatives or None,
        ulps=ulps,
        **rest,
    )


def _passes(*tensors: Tensor) -> Tensor:
    return tensors[-1]


# Copies and choices.


def _real_part(x: Array, dtype: DType) -> Array:
    return x if dtype in COMPLEXES or dtype is bool_ or x.dtype.kind != "c" else x.real


_declare("Identity", ALL_DTYPES, lambda x: x, "input", _passes)
_declare("StopGradient", ALL_DTYPES, lambda x: x, "input", None)
_declare(
    "Cast", ALL_DTYPES, _real_part, "input", lambda x, out, dout, dtype: cast(dout, x.dtype),
    attributes=("dtype",), output_dtype="dtype",
)  # fmt: skip
_declare(
    "Select", ALL_DTYPES, np.where, "condition ? input : other",
    None,
    lambda condition, x, y, out, dout: select(condition, dout, 0),
    lambda condition, x, y, out, dout: select(condition, 0, dout),
    inputs=("condition", "input", "other"), conditions=("condition",),
)  # fmt: skip


# Functions of one operand.


def _erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.absolute(x))  # At most 1, so it cannot overflow.
    return np.where(x < 0, small, 1) / (1 + small)


_declare("Neg", NUMBERS, np.negative, "-input", lambda x, out, dout: -dout)
_declare("Square", NUMBERS, np.square, "input * input", lambda x, out, dout: dout * (x + x))
_declare("Abs", REALS, np.absolute, "abs(input)", lambda x, out, dout: dout * x.sign())
_declare("Sign", REALS, np.sign, "input > 0 ? 1 : input < 0 ? -1 : input + 0", None)
_declare("Sqrt", INEXACT, np.sqrt, "sqrt(input)", lambda x, out, dout: dout / (out + out))
_declare("Exp", INEXACT, np.exp, "exp(input)", lambda x, out, dout: dout * out, ulps=3)
_declare("Log", INEXACT, np.log, "log(input)", lambda x, out, dout: dout / x, ulps=4)
_declare(
    "Tanh", INEXACT, np.tanh, "tanh(input)", lambda x, out, dout: dout * (1 - out.square()), ulps=4
)
_declare("Sin", INEXACT, np.sin, "sin(input)", lambda x, out, dout: dout * apply(_COS, x), ulps=2)
_declare("Cos", INEXACT, np.cos, "cos(input)", lambda x, out, dout: -dout * apply(_SIN, x), ulps=2)
_declare(
    "Erf", FLOATS, _erf, "erf(input)",
    lambda x, out, dout: dout * (2 / math.sqrt(math.pi) * (-x.square()).exp()), ulps=2,
)  # fmt: skip
_declare(
    "Sigmoid", FLOATS, _sigmoid, "(x < 0 ? exp(-abs(x)) : 1) / (1 + exp(-abs(x)))",
    lambda x, out, dout: dout * (out * (1 - out)), inputs=("x",), ulps=4,
)  # fmt: skip
_declare(
    "ReLU", REALS, lambda x: np.where(x <= 0, x.dtype.type(0), x), "x <= 0 ? 0 : x",
    lambda x, out, dout: apply(_RELU_GRAD, dout, out),  # `out` leaves x free to be fused away.
    inputs=("x",),
)  # fmt: skip
_declare(
    "ReluGrad", REALS, lambda dy, y: np.where(y > 0, dy, dy.dtype.type(0)), "y > 0 ? dy : 0",
    lambda dy, y, out, dout: apply(_RELU_GRAD, dout, y), None,
    inputs=("dy", "y"), broadcasts=False,
)  # fmt: skip


# Arithmetic.


def _real_div(x: Array, y: Array) -> Array:
    return divide_toward_zero(x, y) if x.dtype.kind in "iu" else np.true_divide(x, y)


def _power(x: Array, y: Array) -> Array:
    """NumPy refuses an integer's negative powers. They are 0 unless the base is 1 or -1."""
    if x.dtype.kind != "i":
        return np.power(x, y)
    return np.power(x, np.where(y < 0, y & 1, y)) * ((y >= 0) | (np.absolute(x) == 1))


def _share(x: Tensor, rival: Tensor, loses: Tensor, dout: Tensor) -> Tensor:
    """An operand's part of a maximum's or a minimum's gradient."""
    return select(loses, 0, select(x == rival, dout * 0.5, dout))


_DIVISION = (lambda x, y, out, dout: dout / y, lambda x, y, out, dout: -(dout * out) / y)

# Python's rule starts from the exact remainder: flooring a rounded quotient makes 1 // 0.1 ten.
_WRAPS = "(input % other != 0 && (input % other < 0) != (other < 0))"
_WHOLE = f"((input - input % other) / other - {_WRAPS})"  # But for rounding.
_FLOOR_MOD = f"copysign({_WRAPS} ? input % other + other : input % other, other)"
_FLOOR_DIV = (
    f"other == 0 ? input / other : {_WHOLE} == 0 ? copysign(0, input / other)"
    f" : floor({_WHOLE}) + ({_WHOLE} - floor({_WHOLE}) > 0.5)"
)

_declare("Add", ALL_DTYPES, np.add, "input + other", _passes, _passes)
_declare("Sub", NUMBERS, np.subtract, "input - other", _passes, lambda x, y, out, dout: -dout)
_declare(
    "Mul", ALL_DTYPES, np.multiply, "input * other",
    lambda x, y, out, dout: dout * y, lambda x, y, out, dout: dout * x,
)  # fmt: skip
_declare("Div", INEXACT, np.true_divide, "input / other", *_DIVISION)
_declare("RealDiv", NUMBERS, _real_div, "input / other", *_DIVISION)
_declare("FloorDiv", REALS, np.floor_divide, _FLOOR_DIV, None, None, ulps=2)
_declare(
    "FloorMod", REALS, np.remainder, _FLOOR_MOD, _passes, lambda x, y, out, dout: -dout * (x // y)
)
_declare(
    "Pow", NUMBERS, _power, "pow(input, other)",
    lambda x, y, out, dout: dout * (y * x ** select(y == 0, 0, y - 1)),  # x ** 0 is flat at 0 too.
    lambda x, y, out, dout: dout * (out * select(x == 0, 1, x).log()),
    ulps=2,
)  # fmt: skip
_declare(
    "Maximum", ORDERED, np.maximum, "max(input, other)",
    lambda x, y, out, dout: _share(x, y, x < y, dout),
    lambda x, y, out, dout: _share(y, x, y < x, dout),
)  # fmt: skip
_declare(
    "Minimum", ORDERED, np.minimum, "min(input, other)",
    lambda x, y, out, dout: _share(x, y, x > y, dout),
    lambda x, y, out, dout: _share(y, x, y > x, dout),
)  # fmt: skip


# Comparisons and logic.

_declare("Equal", ALL_DTYPES, np.equal, "input == other", output_dtype=bool_)
_declare("NotEqual", ALL_DTYPES, np.not_equal, "input != other", output_dtype=bool_)
_declare("Less", ORDERED, np.less, "input < other", output_dtype=bool_)
_declare("LessEqual", ORDERED, np.less_equal, "input <= other", output_dtype=bool_)
_declare("Greater", ORDERED, np.greater, "input > other", output_dtype=bool_)
_declare("GreaterEqual", ORDERED, np.greater_equal, "input >= other", output_dtype=bool_)
_declare("LogicalAnd", BOOLS, np.logical_and, "input && other")
_declare("LogicalOr", BOOLS, np.logical_or, "input || other")
_declare("LogicalNot", BOOLS, np.logical_not, "!input")

register_traits("StopGradient", stops_gradient=True)
# These only move or add up elements, so their gradients need no conjugate.
register_traits(
    "Add", "Cast", "Identity", "Neg", "Select", "Sub", complex_gradient=True, override=True
)
