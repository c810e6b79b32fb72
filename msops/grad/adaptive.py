"""Gradients and batching of adaptive max pooling."""

from __future__ import annotations

import math
from typing import Any

from msops.common.dtype import int64
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.layout import Flags
from msops.grad.registry import Grads, register_batching, register_bprop, register_forward
from msops.grad.resize import with_one_more_batch_axis
from msops.infer.adaptive import ADAPTIVE_MAX, ADAPTIVE_MAX_GRAD
from msops.infer.resize import spatial_axes
from msops.ops.gather import gather_d
from msops.runtime.dispatch import call

register_batching(ADAPTIVE_MAX, ADAPTIVE_MAX_GRAD)(with_one_more_batch_axis)


@register_forward(ADAPTIVE_MAX)
def adaptive_max_forward(op: OpSpec, x: Tensor) -> tuple[Any, Any]:
    """Saves the indices, so that the gradient need not search."""
    if op.attrs["index_dtype"] is not None:
        out = call(op, x)
        return out, out
    y, indices = call(op.derive(index_dtype=int64), x)
    return y, indices


@register_bprop(ADAPTIVE_MAX)
def adaptive_max_bprop(op: OpSpec, x: Tensor, out: Any, dout: Any, *, needs: Flags) -> Grads:
    indices, dy = (out, dout) if op.attrs["index_dtype"] is None else (out[1], dout[0])
    return (call(op.derive(ADAPTIVE_MAX_GRAD, input_shape=x.shape), dy, indices),)


@register_bprop(ADAPTIVE_MAX_GRAD)
def adaptive_max_grad_bprop(
    op: OpSpec, dy: Tensor, indices: Tensor, out: Tensor, dout: Tensor, *, needs: Flags
) -> Grads:
    axes = spatial_axes(op, dy.shape)

    def flat(x: Tensor) -> Tensor:
        return x.reshape((*x.shape[: axes.start], math.prod(x.shape[axes]), *x.shape[axes.stop :]))

    return gather_d(flat(dout), axes.start, flat(indices)).reshape(dy.shape), None
