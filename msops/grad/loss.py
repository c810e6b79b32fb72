"""Gradients and batching for softmax cross-entropy."""

from __future__ import annotations

import math

from msops.common.dtype import accumulator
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
from msops.ops.elementwise.promotion import cast
from msops.ops.gather import gather_d
from msops.ops.layout.reshaping import expand_dims, reshape
from msops.runtime.dispatch import call


def _widened(x: Tensor) -> Tensor:
    """A probability that underflows in a half type may fit again once `dout` has scaled it."""
    return cast(x, accumulator(x.dtype))


@register_bprop(DENSE)
def dense_bprop(
    op: OpSpec, logits: Tensor, labels: Tensor, out: Tensors, dout: Tensors, *, needs: Flags
) -> Grads:
    dtype, logits, labels = logits.dtype, _widened(logits), _widened(labels)
    dloss, dbackprop = expand_dims(_widened(dout[0]), 1), _widened(dout[1])
    total = labels.sum(1, keepdims=True)
    # A row that is all masked has no softmax, and needs none if its labels are all 0.
    logits = select((logits.max(axis=1, keepdims=True) == -math.inf) & (total == 0), 0, logits)
    dlogits = dlabels = None
    if needs[0]:
        # The second output is the loss's gradient only where the labels sum to 1.
        p = softmax(logits, 1)
        dlogits = cast(dloss * (p * total - labels) + through_softmax(p, dbackprop, 1), dtype)
    if needs[1]:
        logarithm = log_softmax(logits, 1)
        left_out = (logarithm == -math.inf) & ((labels == 0) | (dloss == 0))
        dlabels = cast(-dloss * select(left_out, 0, logarithm) - dbackprop, dtype)
    return dlogits, dlabels


@register_bprop(SPARSE)
def sparse_bprop(
    op: OpSpec, logits: Tensor, labels: Tensor, out: Tensor, dout: Tensor, *, needs: Flags
) -> Grads:
    dtype, logits, dout = logits.dtype, _widened(logits), _widened(dout)
    if op.attrs["is_grad"]:
        dlogits = divided(through_softmax(softmax(logits, 1), dout, 1), logits.shape[0])
    else:
        dlogits = apply(op.derive(is_grad=True), logits, labels) * dout
    return cast(dlogits, dtype), None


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
    dtype, logits = logits.dtype, _widened(logits)
    if not op.attrs["is_grad"]:
        return cast(-gather_d(log_softmax(logits, 2), 2, labels).mean((1, 2)), dtype)
    numbers = arange(classes)
    return cast(divided(softmax(logits, 2) - (numbers == numbers.gather(labels, 0)), count), dtype)
