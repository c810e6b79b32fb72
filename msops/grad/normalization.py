"""Gradients of batch normalization."""

from __future__ import annotations

from typing import Any

from msops.common.dtype import accumulator
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.registry import Grads, register_bprop, register_forward
from msops.grad.tape import filled_like
from msops.infer.normalization import batch_axes
from msops.infer.reduction import reduced_shape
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


@register_bprop("BatchNormTrainGrad")
def batch_norm_train_grad_bprop(
    op: OpSpec,
    dy: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    out: Any,
    dout: Any,
    *,
    needs: tuple[bool, ...],
) -> Grads:
    """The statistics are those of x, so their share is in x's gradient. They are computed again
    from x, which lets higher derivatives see that too."""
    work, axes = accumulator(x.dtype), batch_axes(op, x.ndim)

    def average(values: Tensor) -> Tensor:
        return values.mean(axes, keepdims=True)

    def per_channel(vector: Tensor) -> Tensor:
        return vector.to(work).reshape(reduced_shape(x.shape, axes, keep_dims=True))

    centred = x.to(work) - average(x.to(work))
    inverse = 1 / (average(centred.square()) + op.attrs["epsilon"]).sqrt()
    xhat = centred * inverse

    def project(values: Tensor) -> Tensor:
        """`inverse` times this is the Jacobian of xhat, which is symmetric."""
        projected: Tensor = values - average(values) - xhat * average(values * xhat)
        return projected

    seed, gain = dy.to(work), per_channel(scale) * inverse
    by_dx, by_dscale, by_dbias = dout[0].to(work), per_channel(dout[1]), per_channel(dout[2])
    ddy = dx = dscale = None
    if needs[0]:
        ddy = (gain * project(by_dx) + by_dscale * xhat + by_dbias).to(x.dtype)
    agreement = by_dx * project(seed) * inverse
    if needs[1]:
        mixed = by_dx * average(seed * xhat) + seed * average(by_dx * xhat)
        dxhat = by_dscale * seed - gain * mixed
        dx = (inverse * project(dxhat) - gain * xhat * average(agreement)).to(x.dtype)
    if needs[2]:
        dscale = agreement.sum(axes).to(scale.dtype)
    return ddy, dx, dscale, None, None
