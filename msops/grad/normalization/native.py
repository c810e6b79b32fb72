"""Gradients of the native normalizations."""

from __future__ import annotations

from typing import Any

from msops.common.dtype import DType, accumulator
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.composite import pull_back
from msops.grad.registry import Grads, register_bprop, register_forward
from msops.grad.tape import filled_like
from msops.infer.normalization import (
    GRADIENTS,
    WITHIN_CHANNEL,
    WITHIN_SET,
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
    if not any(needs[1:]):
        zeros = filled_like(scale, 0)
        return call(op, dout, scale, zeros, zeros, variance), None, None, None, None
    work = accumulator(x.dtype)
    # The statistics' gradients follow from the weights', which must then not be rounded yet.
    gain = _as(scale, work) if any(needs[3:]) else scale
    inputs = dout, x, gain, _as(mean, work), _as(variance, work)
    dx, dscale, dbias = call(op.derive("BatchNormInferGrad"), *inputs)
    if not any(needs[3:]):
        return dx, dscale, dbias, None, None
    spread = inputs[4] + op.attrs["epsilon"]
    vectors = dscale, dbias, -dbias * gain * spread**-0.5, -0.5 * dscale * gain / spread
    return dx, *(_as(vector, scale.dtype) for vector in vectors)


def _as(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)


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
    """Unless they are constants, the statistics are those of x, so their share is in x's gradient.
    They are computed again from x, which lets higher derivatives see that too."""
    inputs = (dy, x, scale, mean, variance)[: 5 if op.name == "BatchNormInferGrad" else 3]
    wanted = needs[: len(inputs)]
    if not any(wanted):
        return (None,) * 5
    found = pull_back(lambda tensors: _plain_gradients(op, *tensors), inputs, dout, wanted)
    return (*found, None, None)[:5]


def _plain_gradients(
    op: OpSpec, dy: Tensor, x: Tensor, scale: Tensor, *constants: Tensor
) -> tuple[Tensor, ...]:
    """What the gradient's kernel computes, in operators."""
    work, sets = accumulator(x.dtype), sets_of(op, x.shape)

    def per_channel(vector: Tensor) -> Tensor:
        return _as(vector, work).reshape(sets.groups, sets.group_size, 1)

    def average(values: Tensor) -> Tensor:
        return values.mean(WITHIN_SET, keepdims=True)

    def centre(values: Tensor) -> Tensor:
        return values if kind_of(op) == "rms" else values - average(values)

    elements, seed = (_as(tensor, work).reshape(tuple(sets)) for tensor in (x, dy))
    if constants:
        centred, variance = elements - per_channel(constants[0]), per_channel(constants[1])
    else:
        centred = centre(centre(elements))  # Again, for the mean's rounding.
        variance = average(centred.square())
    inverse = 1 / (variance + op.attrs["epsilon"]).sqrt()
    xhat, scaled = centred * inverse, seed * per_channel(scale)
    dx = (scaled if constants else centre(scaled) - xhat * average(scaled * xhat)) * inverse
    sums = (terms.sum(WITHIN_CHANNEL).reshape(scale.shape) for terms in (seed * xhat, seed))
    return _as(dx.reshape(x.shape), x.dtype), *(_as(total, scale.dtype) for total in sums)
