"""Gradients and batching of resizing. It is linear, so each operator is the other's gradient."""

from __future__ import annotations

from typing import Any

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.folding import check_items
from msops.grad.layout import Flags, Tensors
from msops.grad.registry import Grads, register_batching, register_bprop
from msops.infer.resize import RESAMPLE, RESAMPLE_GRAD
from msops.runtime.dispatch import call


@register_bprop(RESAMPLE)
def resample_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (call(op.derive(RESAMPLE_GRAD, input_shape=x.shape), dout),)


@register_bprop(RESAMPLE_GRAD)
def resample_grad_bprop(
    op: OpSpec, dy: Tensor, out: Tensor, dout: Tensor, *, needs: Flags
) -> Grads:
    return (call(op.derive(RESAMPLE, input_shape=None), dout),)


@register_batching(RESAMPLE, RESAMPLE_GRAD)
def with_one_more_batch_axis(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Any:
    check_items(op, inputs, batched)
    op = op.derive(batch_ranks=tuple(rank + 1 for rank in op.attrs["batch_ranks"]))
    if op.attrs.get("input_shape") is not None:
        op = op.derive(input_shape=(size, *op.attrs["input_shape"]))
    pairs = zip(inputs, batched, strict=True)
    return call(op, *(x if has_axis else x.broadcast_to((size, *x.shape)) for x, has_axis in pairs))
