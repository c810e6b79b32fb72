"""Gradients and batching for activations."""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.layout import Flags, Tensors, all_batched, with_item_rank
from msops.grad.registry import Grads, register_batching, register_bprop
from msops.ops.arguments import apply
from msops.ops.layout.reshaping import reshape

_RELU_GRAD = OpSpec("ReluGrad")


def through_softmax(softmax: Tensor, dout: Tensor, axis: int) -> Tensor:
    """The gradient of Softmax's input."""
    return softmax * (dout - (dout * softmax).sum(axis, keepdims=True))


@register_bprop("ReLU")
def relu_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (apply(_RELU_GRAD, dout, out),)  # Using `out` leaves x free to be fused away.


@register_bprop("ReluGrad")
def relu_grad_bprop(
    op: OpSpec, dy: Tensor, y: Tensor, out: Tensor, dout: Tensor, *, needs: Flags
) -> Grads:
    return apply(op, dout, y) if needs[0] else None, None


@register_bprop("Sigmoid")
def sigmoid_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (dout * (out * (1 - out)),)


@register_bprop("Softmax")
def softmax_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (through_softmax(out, dout, op.attrs["axis"]),)


@register_bprop("LogSoftmax")
def log_softmax_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (dout - out.exp() * dout.sum(op.attrs["axis"], keepdims=True),)


@register_batching("ReLU", "ReluGrad", "Sigmoid")
def activation_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return apply(op, *all_batched(inputs, batched, size))


@register_batching("Softmax", "LogSoftmax")
def softmax_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    (x,), shifted = inputs, op.derive(axis=op.attrs["axis"] + 1)
    if x.ndim == 1:
        return reshape(apply(shifted, with_item_rank(x, 1)), x.shape)
    return apply(shifted, x)
