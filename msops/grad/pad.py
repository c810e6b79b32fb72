"""Gradient and batching for padding."""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.layout import Flags, Tensors
from msops.grad.registry import Grads, register_batching, register_bprop
from msops.infer.border import BORDER, BORDER_GRAD, INTERIOR
from msops.ops.arguments import apply

_COPYING = tuple(name for name in BORDER if name != INTERIOR)
_TRANSPOSES = dict(zip(_COPYING + BORDER_GRAD, BORDER_GRAD + _COPYING, strict=True))


@register_bprop("Pad", INTERIOR)
def pad_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    """A slice would cost no launch here, but a slower copy wherever it is used."""
    paddings = tuple((-before, -after) for before, after in op.attrs["paddings"])
    other = "Pad" if op.name == INTERIOR else INTERIOR
    return (apply(op.derive(other, paddings=paddings, value=0), dout),)


@register_bprop(*_TRANSPOSES)
def border_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (apply(op.derive(_TRANSPOSES[op.name]), dout),)


@register_batching("Pad", INTERIOR, *_TRANSPOSES)
def pad_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return apply(op.derive(paddings=((0, 0), *op.attrs["paddings"])), *inputs)
