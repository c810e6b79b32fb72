"""The gradient and the batching rule of every elementwise operator, from its record."""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.layout import Flags, Tensors, aligned, all_batched
from msops.grad.registry import Grads, batching_rules, bprops, register_no_gradient
from msops.infer.elementwise.chain import FUSED
from msops.infer.elementwise.record import Elementwise, for_each_record, records
from msops.ops.arguments import apply
from msops.ops.reduction import sum_to_shape


def elementwise_bprop(op: OpSpec, *tensors: Tensor, needs: Flags) -> Grads:
    record, grads = records.entries[op.name], []
    attributes = record.attributes_of(op)
    for rule, x, needed in zip(record.derivatives or (), tensors[:-2], needs, strict=True):
        grad = rule(*tensors, **attributes) if needed and rule else None
        grads.append(sum_to_shape(grad, x.shape) if isinstance(grad, Tensor) else grad)
    return tuple(grads)


def elementwise_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return apply(op, *aligned(inputs, batched))


def _same_shape_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    return apply(op, *all_batched(inputs, batched, size))


@for_each_record
def _register(record: Elementwise) -> None:
    record.add_to(bprops, None if record.derivatives is None else elementwise_bprop)
    batching = elementwise_batching if record.broadcasts else _same_shape_batching
    record.add_to(batching_rules, batching)


register_no_gradient(FUSED)  # Chains are made after a graph has been differentiated.
