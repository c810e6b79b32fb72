"""Gradients and batching for activations."""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.layout import Flags, Tensors, with_item_rank
from msops.grad.registry import Grads, register_batching, register_bprop
from msops.ops.arguments import apply
from msops.ops.layout.reshaping import reshape


def through_softmax(softmax: Tensor, dout: Tensor, axis: int) -> Tensor:
    """The gradient of Softmax's input."""
    return softmax * (dout - (dout * softmax).sum(axis, keepdims=True))


@register_bprop("Softmax")
def softmax_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (through_softmax(out, dout, op.attrs["axis"]),)


@register_bprop("LogSoftmax")
def log_softmax_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (dout - out.exp() * dout.sum(op.attrs["axis"], keepdims=True),)


@register_batching("Softmax", "LogSoftmax")
def softmax_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    (x,), shifted = inputs, op.derive(axis=op.attrs["axis"] + 1)
    if x.ndim == 1:
        return reshape(apply(shifted, with_item_rank(x, 1)), x.shape)
    return apply(shifted, x)
