"""Gradients of batch normalization."""

from __future__ import annotations

from typing import Any

from msops.common.dtype import accumulator
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.registry import Grads, register_bprop, register_forward, register_no_gradient
from msops.grad.tape import filled_like
from msops.infer.normalization import batch_axes
from msops.runtime.dispatch import call


@register_forward("BatchNormTrain")
def batch_norm_train_forward(op: OpSpec, *inputs: Tensor) -> tuple[Any, Any]:
    """Saves only the batch's mean and variance."""
    out = call(op, *inputs)
    return out, out[1:3]


@register_bprop("BatchNormTrain")
def batch_norm_train_bprop(
    op: OpSpec,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    moving_mean: Tensor,
    moving_variance: Tensor,
    out: Any,
    dout: Any,
    *,
    needs: tuple[bool, ...],
) -> Grads:
    # Only y has a gradient: the statistics are returned as constants.
    return *call(op.derive("BatchNormTrainGrad"), dout[0], x, scale, *out), None, None


@register_bprop("BatchNormInfer")
def batch_norm_infer_bprop(
    op: OpSpec,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    out: Tensor,
    dout: Tensor,
    *,
    needs: tuple[bool, ...],
) -> Grads:
    zeros = filled_like(scale, 0)
    dx = call(op, dout, scale, zeros, zeros, variance) if needs[0] else None
    if not any(needs[1:]):
        return dx, None, None, None, None
    work, axes = accumulator(x.dtype), batch_axes(op, x.ndim)
    dy, gain, spread = dout.astype(work), scale.astype(work), variance.astype(work)
    ones, zeros = filled_like(gain, 1), filled_like(gain, 0)
    xhat = call(op, x.astype(work), ones, zeros, mean.astype(work), spread)
    dscale, dbias = (dy * xhat).sum(axes), dy.sum(axes)
    spread = spread + op.attrs["epsilon"]
    dmean = -dbias * gain * spread**-0.5 if needs[3] else None
    dvariance = -0.5 * dscale * gain / spread if needs[4] else None
    vectors = (dscale, dbias, dmean, dvariance)
    return dx, *(None if v is None else v.astype(scale.dtype) for v in vectors)


register_no_gradient("BatchNormTrainGrad")
