"""Gradients and batching for Gather and GatherD. Each and its gradient are the other's bprop."""

from __future__ import annotations

from typing import Any

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.layout import Flags, Tensors, all_batched
from msops.grad.registry import Grads, register_batching, register_bprop
from msops.infer.gather import GATHER, GATHER_D
from msops.ops.arguments import apply
from msops.ops.layout.reshaping import transpose

_GRADIENTS = dict([GATHER, GATHER_D])
_FORWARDS = {gradient: OpSpec(forward) for forward, gradient in _GRADIENTS.items()}


@register_bprop(*_GRADIENTS)
def gather_bprop(
    op: OpSpec, x: Tensor, indices: Tensor, out: Tensor, dout: Tensor, *, needs: Flags
) -> Grads:
    return apply(op.derive(_GRADIENTS[op.name], input_shape=x.shape), dout, indices), None


@register_bprop(*_FORWARDS)
def gather_grad_bprop(
    op: OpSpec, dy: Tensor, indices: Tensor, out: Tensor, dout: Tensor, *, needs: Flags
) -> Grads:
    attrs = {name: value for name, value in op.attrs.items() if name != "input_shape"}
    return apply(_FORWARDS[op.name].derive(**attrs), dout, indices), None


@register_batching(*GATHER, *GATHER_D)
def gather_batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Tensor:
    attrs = op.attrs
    shares_no_axis = attrs.get("batch_dims") == 0
    if op.name == "Gather" and shares_no_axis and not batched[0]:
        y, axis = apply(op, *inputs), attrs["axis"]
        return transpose(y, [axis, *(a for a in range(y.ndim) if a != axis)]) if axis else y
    changes: dict[str, Any] = {name: attrs[name] + 1 for name in ("axis", "dim") if name in attrs}
    if "input_shape" in attrs:
        changes["input_shape"] = (size, *attrs["input_shape"])
    if shares_no_axis and not batched[1]:
        return apply(op.derive(**changes), *inputs)
    if "batch_dims" in attrs:
        changes["batch_dims"] = attrs["batch_dims"] + 1
    return apply(op.derive(**changes), *all_batched(inputs, batched, size))
