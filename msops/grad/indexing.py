"""Gradients and batching for the operators behind `x[key]`."""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.elementwise import elementwise_batching
from msops.grad.layout import Flags, Tensors
from msops.grad.registry import Grads, register_batching, register_bprop, register_no_gradient
from msops.infer.indexing import WHOLE
from msops.ops.arguments import apply
from msops.ops.indexing import SLICE


@register_bprop("Slice")
def slice_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (apply(op.derive("SliceGrad", input_shape=x.shape), dout),)


@register_bprop("SliceGrad")
def slice_grad_bprop(op: OpSpec, dy: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (apply(SLICE.derive(key=op.attrs["key"]), dout),)


register_no_gradient("RavelIndex", "ScatterSources")
register_batching("RavelIndex")(elementwise_batching)


@register_batching("Slice", "SliceGrad")
def slice_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    op = op.derive(key=(WHOLE, *op.attrs["key"]))
    if op.name == "SliceGrad":
        op = op.derive(input_shape=(size, *op.attrs["input_shape"]))
    return apply(op, *inputs)
