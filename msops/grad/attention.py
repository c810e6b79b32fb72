"""Scaled dot-product attention, as a composite."""

from __future__ import annotations

import math

from msops.common.dim import is_static
from msops.common.dtype import accumulator, bool_
from msops.common.registry import newcomers
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.composite import register_composite
from msops.ops.activation import softmax
from msops.ops.elementwise.operands import where
from msops.ops.reduction import reduce_over

newcomers.add("Attention")


@register_composite("Attention")
def attention(op: OpSpec, query: Tensor, key: Tensor, value: Tensor, *others: Tensor) -> Tensor:
    """`others` are so many `masks`, then any factors for the weights. Half types use float32."""
    masks, factors = others[: op.attrs["masks"]], others[op.attrs["masks"] :]
    work, scale, width = accumulator(query.dtype), op.attrs["scale"], query.shape[-1]
    if scale is None:
        scale = max(width, 1) ** -0.5 if is_static([width]) else width**-0.5
    scores = (query.to(work) * scale) @ key.to(work).swapaxes(-1, -2)
    for mask in masks:
        scores = where(mask, scores, -math.inf) if mask.dtype is bool_ else scores + mask.to(work)
    weights: Tensor
    if is_static(scores.shape[-1:]) and not scores.shape[-1]:
        weights = scores
    elif masks:  # A softmax of nothing but -inf would be NaN.
        is_blind = reduce_over("ReduceMax", scores, [scores.ndim - 1], keep_dims=True) == -math.inf
        weights = where(is_blind, 0.0, softmax(where(is_blind, 0.0, scores), -1))
    else:
        weights = softmax(scores, -1)
    for factor in factors:
        weights = weights * factor
    return weights.matmul(value.to(work)).to(query.dtype)
