"""Gradient and batching for padding."""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.layout import Flags, Tensors
from msops.grad.registry import Grads, register_batching, register_bprop
from msops.infer.border import BORDER, BORDER_GRAD
from msops.ops.arguments import apply

_TRANSPOSES = dict(zip(BORDER + BORDER_GRAD, BORDER_GRAD + BORDER, strict=True))


@register_bprop("Pad")
def pad_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    axes = zip(op.attrs["paddings"], x.shape, strict=True)
    return (dout[tuple(slice(before, before + size) for (before, _), size in axes)],)


@register_bprop(*_TRANSPOSES)
def border_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (apply(op.derive(_TRANSPOSES[op.name]), dout),)


@register_batching("Pad", *_TRANSPOSES)
def pad_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return apply(op.derive(paddings=((0, 0), *op.attrs["paddings"])), *inputs)
