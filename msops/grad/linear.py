"""Gradients and batching for matrix products and bias."""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.layout import Flags, Tensors, aligned
from msops.grad.registry import Grads, register_batching, register_bprop
from msops.infer.linear import channel_axis
from msops.ops.arguments import apply
from msops.ops.layout.reshaping import broadcast_to, reshape
from msops.ops.reduction import sum_to_shape


@register_bprop("MatMul", "BatchMatMul")
def matmul_bprop(
    op: OpSpec, a: Tensor, b: Tensor, out: Tensor, dout: Tensor, *, needs: Flags
) -> Grads:
    def product(x: Tensor, flip_x: bool, y: Tensor, flip_y: bool) -> Tensor:
        return apply(op.derive(transpose_a=flip_x, transpose_b=flip_y), x, y)

    flip_a, flip_b = op.attrs["transpose_a"], op.attrs["transpose_b"]
    da = db = None
    if needs[0]:
        da = product(b, flip_b, dout, True) if flip_a else product(dout, False, b, not flip_b)
        da = sum_to_shape(da, a.shape) if op.name == "BatchMatMul" else da
    if needs[1]:
        db = product(dout, True, a, flip_a) if flip_b else product(a, not flip_a, dout, False)
        db = sum_to_shape(db, b.shape) if op.name == "BatchMatMul" else db
    return da, db


def _along_channels(op: OpSpec, bias: Tensor, rank: int) -> Tensor:
    """A bias, or a batch of them, shaped to broadcast against items of this rank."""
    axis = channel_axis(op, rank)
    return reshape(
        bias, (*bias.shape[:-1], *(1,) * axis, bias.shape[-1], *(1,) * (rank - 1 - axis))
    )


@register_bprop("BiasAdd")
def bias_add_bprop(
    op: OpSpec, x: Tensor, bias: Tensor, out: Tensor, dout: Tensor, *, needs: Flags
) -> Grads:
    return dout, apply(op.derive("BiasAddGrad"), dout) if needs[1] else None


@register_bprop("BiasAddGrad")
def bias_add_grad_bprop(op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: Flags) -> Grads:
    return (broadcast_to(_along_channels(op, dout, x.ndim), x.shape),)


@register_batching("MatMul", "BatchMatMul")
def matmul_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return apply(op.derive("BatchMatMul"), *aligned(inputs, batched))


@register_batching("BiasAdd")
def bias_add_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    x, bias = inputs
    return x + _along_channels(op, bias, x.ndim - batched[0])


@register_batching("BiasAddGrad")
def bias_add_grad_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    (dout,) = inputs
    rank = dout.ndim - 1
    axes = [axis + 1 for axis in range(rank) if axis != channel_axis(op, rank)]
    return dout.sum(axes, dtype=dout.dtype)
