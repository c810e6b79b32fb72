"""ATen operators in terms of others: PyTorch's own decompositions, and its fused transformers'."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional


def _heads(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, count: int) -> torch.Tensor:
    return torch.unflatten(functional.linear(x, weight, bias), -1, (count, -1)).transpose(1, 2)


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    width: int,
    count: int,
    qkv_weight: torch.Tensor,
    qkv_bias: torch.Tensor,
    out_weight: torch.Tensor,
    out_bias: torch.Tensor,
    mask: torch.Tensor | None = None,
    need_weights: bool = True,
    averages: bool = True,
    mask_type: int | None = None,
) -> Any:
    if mask is not None:
        return NotImplemented
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (_heads(*part, count) for part in parts)
    weights = (q * (width // count) ** -0.5 @ k.transpose(2, 3)).softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if averages else weights) if need_weights else None


def _encoder_layer(x: torch.Tensor, width: int, count: int, *rest: Any) -> Any:
    projections, (uses_gelu, normalizes_first, epsilon) = rest[:4], rest[4:7]
    first_norm, second_norm, widen, narrow = (rest[i : i + 2] for i in range(7, 15, 2))
    if rest[15:] and rest[15] is not None:  # A mask.
        return NotImplemented
    activation: Any = functional.gelu if uses_gelu else functional.relu

    def attend(x: torch.Tensor) -> Any:
        return _attention(x, x, x, width, count, *projections)[0]

    def feed_forward(x: torch.Tensor) -> Any:
        return functional.linear(activation(functional.linear(x, *widen)), *narrow)

    for branch, (scale, shift) in ((attend, first_norm), (feed_forward, second_norm)):
        if normalizes_first:
            x = x + branch(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + branch(x), (width,), scale, shift, epsilon)
    return x


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Each may return NotImplemented."""
    aten = torch.ops.aten
    inexact = ("linspace", "logspace", "upsample")  # These round unlike PyTorch's kernels.
    core: Any = torch._decomp.core_aten_decompositions()
    return {
        **{op: rule for op, rule in core.items() if not any(word in str(op) for word in inexact)},
        aten._native_multi_head_attention.default: _attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }
