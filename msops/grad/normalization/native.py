"""Gradients of the native normalizations."""

from __future__ import annotations

from typing import Any

from msops.common.dtype import accumulator
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.composite import pull_back
from msops.grad.registry import Grads, register_bprop, register_forward
from msops.grad.tape import filled_like
from msops.infer.normalization import (
    GRADIENTS,
    WITHIN_CHANNEL,
    WITHIN_SET,
    batch_axes,
    kind_of,
    sets_of,
)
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


@register_forward("Normalize", "NormalizeWithMoments")
def normalize_forward(op: OpSpec, *inputs: Tensor) -> tuple[Any, Any]:
    """Saves only the mean and the variance."""
    out = call(op.derive("NormalizeWithMoments"), *inputs)
    return out[0] if op.name == "Normalize" else out, out[1:]


@register_bprop("Normalize", "NormalizeWithMoments")
def normalize_bprop(
    op: OpSpec, x: Tensor, scale: Tensor, *rest: Any, needs: tuple[bool, ...]
) -> Grads:
    *_, moments, dout = rest
    dy = dout if op.name == "Normalize" else dout[0]  # The statistics are constants.
    gradients: Grads = call(op.derive("NormalizeGrad"), dy, x, scale, *moments)
    return gradients[: len(needs)]


@register_bprop(*GRADIENTS)
def gradient_bprop(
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
    if any(needs[:3]):
        found = pull_back(lambda xs: _plain_gradients(op, *xs), (dy, x, scale), dout, needs[:3])
        return *found, None, None
    return (None,) * 5


def _plain_gradients(op: OpSpec, dy: Tensor, x: Tensor, scale: Tensor) -> tuple[Tensor, ...]:
    """What the gradient's kernel computes, in operators."""
    work, sets = accumulator(x.dtype), sets_of(op, x.shape)

    def average(values: Tensor) -> Tensor:
        return values.mean(WITHIN_SET, keepdims=True)

    def centre(values: Tensor) -> Tensor:
        return values if kind_of(op) == "rms" else values - average(values)

    centred = centre(centre(x.to(work).reshape(tuple(sets))))  # Again, for the mean's rounding.
    inverse = 1 / (average(centred.square()) + op.attrs["epsilon"]).sqrt()
    xhat, seed = centred * inverse, dy.to(work).reshape(tuple(sets))
    scaled = seed * scale.to(work).reshape(sets.groups, sets.group_size, 1)
    dx = (centre(scaled) - xhat * average(scaled * xhat)) * inverse
    sums = (terms.sum(WITHIN_CHANNEL).reshape(scale.shape) for terms in (seed * xhat, seed))
    return dx.reshape(x.shape).to(x.dtype), *(total.to(scale.dtype) for total in sums)
