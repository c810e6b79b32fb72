"""Optimizer updates have no gradient. One of them is a composite, which runs as one chain."""

from __future__ import annotations

from msops.common.dim import is_static
from msops.common.registry import newcomers
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.common.validator import Validator
from msops.grad.composite import register_composite
from msops.grad.registry import register_no_gradient

newcomers.add("AdamWeightDecayUpdate")


@register_composite("AdamWeightDecayUpdate")
def adam_weight_decay(
    op: OpSpec, weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, lr: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    check, attrs = Validator(op.label), op.attrs
    check.check_same_dtype("gradient", gradient.dtype, "weight", weight.dtype)
    if is_static(gradient.shape):
        check.check_shape("gradient", gradient.shape, weight.shape)
    w, g = weight.to(mean.dtype), gradient.to(mean.dtype) * attrs["gradient_scale"]
    mean = attrs["beta1"] * mean + (1 - attrs["beta1"]) * g
    square = attrs["beta2"] * square + (1 - attrs["beta2"]) * g.square()
    update = mean / (square.sqrt() + attrs["epsilon"])
    if attrs["weight_decay"]:
        update = update + attrs["weight_decay"] * w
    return (w - lr.reshape(()).to(w.dtype) * update).to(weight.dtype), mean, square


register_no_gradient("SGDUpdate", "MomentumUpdate", "AdamUpdate", "AdamWeightDecayUpdate")
