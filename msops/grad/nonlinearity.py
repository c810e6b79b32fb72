"""The composites behind the activations' gradients, PReLU and Dropout."""

from __future__ import annotations

from msops.common.dim import is_static
from msops.common.dtype import FLOATS, accumulator
from msops.common.registry import newcomers
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.common.validator import Validator
from msops.grad.composite import register_composite
from msops.grad.layout import Flags
from msops.grad.registry import Grads, register_bprop
from msops.ops.arguments import apply
from msops.ops.dropout import KEYED_DROPOUT, keyed_dropout
from msops.ops.elementwise.activation_records import ACTIVATION_GRAD, GRADIENTS
from msops.ops.elementwise.operands import select
from msops.ops.layout.reshaping import is_size

newcomers.add("PReLU")

register_composite(KEYED_DROPOUT)(keyed_dropout)


@register_bprop(KEYED_DROPOUT)
def dropout_bprop(
    op: OpSpec, x: Tensor, seed: Tensor, count: Tensor, out: Tensor, dout: Tensor, *, needs: Flags
) -> Grads:
    return apply(op, dout, seed, count), None, None


@register_composite(ACTIVATION_GRAD)
def activation_grad(op: OpSpec, x: Tensor, dy: Tensor) -> Tensor:
    settings, work = dict(op.attrs), accumulator(x.dtype)
    gradient = GRADIENTS[settings.pop("of")]
    return gradient(x.to(work), dy.to(work), **settings).to(x.dtype)


@register_composite("PReLU")
def prelu(op: OpSpec, x: Tensor, weight: Tensor) -> Tensor:
    check, channels = Validator(op.label), x.shape[1] if x.ndim > 1 else 1
    check.check_type_name("input", x.dtype, FLOATS)
    check.check_same_dtype("weight", weight.dtype, "input", x.dtype)
    is_known = is_static((channels, weight.size))
    if weight.ndim > 1 or (is_known and weight.size not in (1, channels)):
        allowed = "one slope, or one for each place along the input's axis 1"
        check.fail("weight", allowed, f"shape {weight.shape} for an input of shape {x.shape}")
    shape = () if is_size(weight.size, 1) or x.ndim < 2 else (channels, *(1,) * (x.ndim - 2))
    return select(x > 0, x, weight.reshape(shape) * x)
