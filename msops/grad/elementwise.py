"""Gradients and batching for the elementwise operators."""

from __future__ import annotations

from collections.abc import Callable

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.layout import Flags, Tensors, aligned
from msops.grad.registry import Grads, register_batching, register_bprop, register_no_gradient
from msops.infer.elementwise import BINARY, COMPARISONS, UNARY
from msops.ops.arguments import apply
from msops.ops.elementwise.operands import select
from msops.ops.elementwise.promotion import cast
from msops.ops.reduction import sum_to_shape

Rule = Callable[..., Tensor | None]


def _share(x: Tensor, rival: Tensor, loses: Tensor, dout: Tensor) -> Tensor:
    """An operand's part of a maximum's or a minimum's gradient."""
    return select(loses, 0, select(x == rival, dout * 0.5, dout))


def _pow_by_base(x: Tensor, y: Tensor, out: Tensor, dout: Tensor) -> Tensor:
    return dout * (y * x ** select(y == 0, 0, y - 1))  # x ** 0 is flat even at x = 0.


def _pow_by_exponent(x: Tensor, y: Tensor, out: Tensor, dout: Tensor) -> Tensor:
    return dout * (out * select(x == 0, 1, x).log())


_DIVISION: tuple[Rule, ...] = (
    lambda x, y, out, dout: dout / y,
    lambda x, y, out, dout: -(dout * out) / y,
)

# For each input, its gradient before any broadcasting is undone. None stands for zero.
_RULES: dict[str, tuple[Rule, ...]] = {
    "Identity": (lambda x, out, dout: dout,),
    "StopGradient": (lambda x, out, dout: None,),
    "Cast": (lambda x, out, dout: cast(dout, x.dtype),),
    "Neg": (lambda x, out, dout: -dout,),
    "Square": (lambda x, out, dout: dout * (x + x),),
    "Abs": (lambda x, out, dout: dout * x.sign(),),
    "Sign": (lambda x, out, dout: None,),
    "Sqrt": (lambda x, out, dout: dout / (out + out),),
    "Exp": (lambda x, out, dout: dout * out,),
    "Log": (lambda x, out, dout: dout / x,),
    "Tanh": (lambda x, out, dout: dout * (1 - out.square()),),
    "Add": (lambda x, y, out, dout: dout, lambda x, y, out, dout: dout),
    "Sub": (lambda x, y, out, dout: dout, lambda x, y, out, dout: -dout),
    "Mul": (lambda x, y, out, dout: dout * y, lambda x, y, out, dout: dout * x),
    "Div": _DIVISION,
    "RealDiv": _DIVISION,
    "FloorDiv": (lambda x, y, out, dout: None, lambda x, y, out, dout: None),
    "FloorMod": (lambda x, y, out, dout: dout, lambda x, y, out, dout: -dout * (x // y)),
    "Pow": (_pow_by_base, _pow_by_exponent),
    "Maximum": (
        lambda x, y, out, dout: _share(x, y, x < y, dout),
        lambda x, y, out, dout: _share(y, x, y < x, dout),
    ),
    "Minimum": (
        lambda x, y, out, dout: _share(x, y, x > y, dout),
        lambda x, y, out, dout: _share(y, x, y > x, dout),
    ),
    "Select": (
        lambda condition, x, y, out, dout: None,
        lambda condition, x, y, out, dout: select(condition, dout, 0),
        lambda condition, x, y, out, dout: select(condition, 0, dout),
    ),
}


@register_bprop(*_RULES)
def elementwise_bprop(op: OpSpec, *tensors: Tensor, needs: Flags) -> Grads:
    grads = []
    for rule, x, needed in zip(_RULES[op.name], tensors[:-2], needs, strict=True):
        grad = rule(*tensors) if needed else None
        grads.append(None if grad is None else sum_to_shape(grad, x.shape))
    return tuple(grads)


register_no_gradient(*COMPARISONS, "LogicalNot", "LogicalAnd", "LogicalOr")


@register_batching(*UNARY, *BINARY, *COMPARISONS, "Select", "Cast")
def elementwise_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return apply(op, *aligned(inputs, batched))
