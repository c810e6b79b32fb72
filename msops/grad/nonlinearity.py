"""The composites behind the activations' gradients and behind Dropout."""

from __future__ import annotations

from msops.common.dtype import accumulator
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.composite import register_composite
from msops.grad.layout import Flags
from msops.grad.registry import Grads, register_bprop
from msops.ops.arguments import apply
from msops.ops.dropout import KEYED_DROPOUT, keyed_dropout
from msops.ops.elementwise.activation_records import ACTIVATION_GRAD, GRADIENTS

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
