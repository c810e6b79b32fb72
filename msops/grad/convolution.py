"""Gradients and batching of convolution.

Convolution and its two gradients are the three partial derivatives of one trilinear form,
sum(dy * conv(x, w)). The gradients of each are therefore the other two.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.folding import call_as_one_batch, check_items, fold, scaled, unfold
from msops.grad.registry import Grads, register_batching, register_bprop
from msops.infer.convolution import CONV, CONV_FILTER_GRAD, CONV_INPUT_GRAD
from msops.infer.geometry import is_channels_last
from msops.runtime.dispatch import call

_RELU_GRAD = OpSpec("ReluGrad")


def _relative(op: OpSpec, suffix: str, **shape: Any) -> OpSpec:
    """Another of the three operators over the same window."""
    name = "Conv3D" if len(op.attrs["strides"]) == 3 else "Conv2D"
    stale = {key: None for key in ("input_shape", "filter_shape") if key in op.attrs}
    return op.derive(name + suffix, epilogue=(), **(stale | shape))


def _forward(op: OpSpec, x: Tensor, weight: Tensor) -> Any:
    return call(_relative(op, ""), x, weight)


def _input_grad(op: OpSpec, dy: Tensor, weight: Tensor, like: Tensor) -> Any:
    return call(_relative(op, "BackpropInput", input_shape=like.shape), dy, weight)


def _filter_grad(op: OpSpec, dy: Tensor, x: Tensor, like: Tensor) -> Any:
    return call(_relative(op, "BackpropFilter", filter_shape=like.shape), dy, x)


def _channel_axis(op: OpSpec) -> int:
    data_format = op.attrs["data_format"]
    return len(data_format) - 1 if is_channels_last(data_format) else 1


@register_bprop(*CONV)
def conv_bprop(
    op: OpSpec, x: Tensor, weight: Tensor, *rest: Tensor, needs: tuple[bool, ...]
) -> Grads:
    (out, dout), epilogue = rest[-2:], op.attrs["epilogue"]
    if "relu" in epilogue:
        dout = call(_RELU_GRAD, dout, out)
    grads = [
        _input_grad(op, dout, weight, like=x) if needs[0] else None,
        _filter_grad(op, dout, x, like=weight) if needs[1] else None,
    ]
    if "bias" in epilogue:
        others = tuple(axis for axis in range(dout.ndim) if axis != _channel_axis(op))
        grads.append(dout.sum(others) if needs[2] else None)
    if "residual" in epilogue:
        grads.append(dout)
    return tuple(grads)


@register_bprop(*CONV_INPUT_GRAD)
def conv_input_grad_bprop(
    op: OpSpec, dy: Tensor, weight: Tensor, out: Tensor, dout: Tensor, *, needs: tuple[bool, ...]
) -> Grads:
    return (
        _forward(op, dout, weight) if needs[0] else None,
        _filter_grad(op, dy, dout, like=weight) if needs[1] else None,
    )


@register_bprop(*CONV_FILTER_GRAD)
def conv_filter_grad_bprop(
    op: OpSpec, dy: Tensor, x: Tensor, out: Tensor, dout: Tensor, *, needs: tuple[bool, ...]
) -> Grads:
    return (
        _forward(op, x, dout) if needs[0] else None,
        _input_grad(op, dy, dout, like=x) if needs[1] else None,
    )


@register_batching(*CONV, *CONV_INPUT_GRAD, *CONV_FILTER_GRAD)
def conv_batching(op: OpSpec, inputs: Sequence[Tensor], batched: Sequence[bool], size: int) -> Any:
    """Items that share their filters form one batch. Otherwise each gets groups of its own."""
    check_items(op, inputs, batched)
    has_bias = op.name in CONV and "bias" in op.attrs["epilogue"]
    filters = () if op.name in CONV_FILTER_GRAD else (1, 2) if has_bias else (1,)
    if filters and not any(batched[i] for i in filters):
        return call_as_one_batch(op, inputs, batched, size, shared=filters)
    if size == 0:  # There cannot be 0 groups. One item of zeros gives the shape.
        zeros = [x.sum(0) if flag else x for x, flag in zip(inputs, batched, strict=True)]
        y = call(op, *zeros)
        return y.broadcast_to((0, *y.shape))

    channels, attrs = _channel_axis(op), op.attrs
    changes = {
        "groups": attrs["groups"] * size,
        "out_channel": attrs["out_channel"] and attrs["out_channel"] * size,
    }
    if op.name in CONV_INPUT_GRAD:
        changes["input_shape"] = scaled(attrs["input_shape"], channels, size)
    if op.name in CONV_FILTER_GRAD:
        changes["filter_shape"] = scaled(attrs["filter_shape"], 0, size)
    folded = [
        fold(x, batched[i], size, 0 if i in filters else channels) for i, x in enumerate(inputs)
    ]
    y, axis = call(op.derive(**changes), *folded), channels if filters else 0
    return unfold(y, size, axis, y.shape[axis] // size)
