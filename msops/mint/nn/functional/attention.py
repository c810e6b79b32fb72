"""Attention, with PyTorch's arguments."""

from __future__ import annotations

from typing import Any

from msops.common.dim import broadcast_sizes, is_static
from msops.common.dtype import FLOATS, accumulator, bool_
from msops.common.errors import ShapeError
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import apply
from msops.ops.creation import arange, full
from msops.ops.dropout import dropout

__all__ = ["scaled_dot_product_attention"]

_LABEL = "scaled_dot_product_attention"


def _with_heads(name: str, x: Tensor, heads: int) -> Tensor:
    """Repeats each head of a key or a value for the queries that share it."""
    *batch, own, length, width = x.shape
    if own == heads:
        return x
    if not own or heads % own:
        allowed = f"of a number of heads that divides {heads}"
        Validator(_LABEL).fail(name, allowed, f"shape {x.shape}", ShapeError)
    repeated = x.unsqueeze(-3).broadcast_to((*batch, own, heads // own, length, width))
    return repeated.reshape(*batch, heads, length, width)


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.T * scale + attn_mask) @ value`, over the last two axes.

    Args:
        query, key, value: Floats of shapes (..., L, E), (..., S, E) and (..., S, F).
        attn_mask: Broadcasts to (..., L, S). Floats are added to the scores, and bools are True
            where a query may see a key. A query that sees none gives zeros.
        dropout_p: The probability that a weight is dropped.
        is_causal: Whether query i sees only the keys up to i.
        scale: By default 1 / sqrt(E).
        enable_gqa: Whether runs of the query's heads, on axis -3, share a key and a value.

    Examples:
        >>> from msops import Tensor
        >>> query, value = Tensor([[0.0], [0.0]]), Tensor([[2.0], [4.0]])
        >>> print(scaled_dot_product_attention(query, query, value, is_causal=True).flatten())
        [2. 3.]
    """
    check, least = Validator(_LABEL), 2 + Validator(_LABEL).check_bool("enable_gqa", enable_gqa)
    given = {"query": query, "key": key, "value": value}
    q, k, v = tensors = [as_tensor(x, _LABEL, name) for name, x in given.items()]
    check.check_type_name("query", q.dtype, FLOATS)
    for name, x in zip(given, tensors, strict=True):
        check.check_same_dtype(name, x.dtype, "query", q.dtype)
        if x.ndim < least:
            check.fail(name, f"of rank {least} or more", f"shape {x.shape}", ShapeError)
    for name, x, axis, size in (("key", k, -1, q.shape[-1]), ("value", v, -2, k.shape[-2])):
        if is_static((x.shape[axis], size)) and x.shape[axis] != size:
            check.fail(name, f"of size {size} on axis {axis}", f"shape {x.shape}", ShapeError)
    if enable_gqa:
        k, v = _with_heads("key", k, q.shape[-3]), _with_heads("value", v, q.shape[-3])

    masks = []
    if attn_mask is not None:
        masks.append(as_tensor(attn_mask, _LABEL, "attn_mask"))
        check.check_type_name("attn_mask", masks[0].dtype, {bool_, *FLOATS})
    if check.check_bool("is_causal", is_causal):
        masks.append(arange(q.shape[-2]).unsqueeze(1) >= arange(k.shape[-2]))
    factors = []
    if check.check_number("dropout_p", dropout_p, 0, 1):
        shape = (*broadcast_sizes(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
        factors.append(dropout(full(shape, 1, dtype=accumulator(q.dtype)), float(dropout_p)))
    scale = None if scale is None else check.check_number("scale", scale)
    op = OpSpec("Attention", {"scale": scale, "masks": len(masks)}, _LABEL)
    return apply(op, q, k, v, *masks, *factors)
