"""Gradients and batching for softmax cross-entropy."""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.activation import through_softmax
from msops.grad.layout import Flags, Tensors, all_batched
from msops.grad.reduction import divided
from msops.grad.registry import Grads, register_batching, register_bprop
from msops.infer.loss import DENSE, SPARSE
from msops.ops.activation import log_softmax, softmax
from msops.ops.arguments import apply
from msops.ops.creation import arange
from msops.ops.elementwise.operands import select
from msops.ops.gather import gather_d
from msops.ops.layout.reshaping import expand_dims, reshape
from msops.runtime.dispatch import call


@register_bprop(DENSE)
def dense_bprop(
    op: OpSpec, logits: Tensor, labels: Tensor, out: Tensors, dout: Tensors, *, needs: Flags
) -> Grads:
    dloss, dbackprop = expand_dims(dout[0], 1), dout[1]
    dlogits = dlabels = None
    if needs[0]:
        # The second output is the loss's gradient only where the labels sum to 1.
        p = softmax(logits, 1)
        dlogits = dloss * (p * labels.sum(1, keepdims=True) - labels)
        dlogits = dlogits + through_softmax(p, dbackprop, 1)
    if needs[1]:
        dlabels = -dloss * log_softmax(logits, 1) - dbackprop
    return dlogits, dlabels


@register_bprop(SPARSE)
def sparse_bprop(
    op: OpSpec, logits: Tensor, labels: Tensor, out: Tensor, dout: Tensor, *, needs: Flags
) -> Grads:
    if op.attrs["is_grad"]:
        return divided(through_softmax(softmax(logits, 1), dout, 1), logits.shape[0]), None
    return apply(op.derive(is_grad=True), logits, labels) * dout, None


@register_batching(DENSE)
def dense_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensors:
    logits, labels = all_batched(inputs, batched, size)
    _, count, classes = logits.shape
    loss, backprop = call(op, *(reshape(x, (size * count, classes)) for x in (logits, labels)))
    return reshape(loss, (size, count)), reshape(backprop, logits.shape)


@register_batching(SPARSE)
def sparse_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    logits, labels = all_batched(inputs, batched, size)
    _, count, classes = logits.shape
    # GatherD would wrap a negative label. Moving it past the end keeps it an error.
    labels = expand_dims(select(labels < 0, classes - labels, labels), 2)
    if not op.attrs["is_grad"]:
        return -gather_d(log_softmax(logits, 2), 2, labels).mean((1, 2))
    numbers = arange(classes)
    return divided(softmax(logits, 2) - (numbers == numbers.gather(labels, 0)), count)
