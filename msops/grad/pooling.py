"""Gradients and batching of pooling.

Each gradient operator is linear in what it routes, and its own gradient is the transposed
routing, so derivatives of every order need only these operators.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.grad.folding import call_as_one_batch, check_items
from msops.grad.registry import Grads, register_batching, register_bprop, register_forward
from msops.infer.pooling import AVG_POOL, AVG_POOL_GRAD, MAX_POOL, MAX_POOL_GRAD, MAX_POOL_GRAD_GRAD
from msops.runtime.dispatch import call

_GRAD_OF = dict(zip(MAX_POOL + AVG_POOL, MAX_POOL_GRAD + AVG_POOL_GRAD, strict=True))
_FORWARD_OF = dict(zip(AVG_POOL_GRAD, AVG_POOL, strict=True))


@register_forward(*MAX_POOL)
def max_pool_forward(op: OpSpec, x: Tensor) -> tuple[Any, Any]:
    """Saves the winners, a byte each for most windows, so that the gradient need not search."""
    if op.attrs["winners"] is not None:
        out = call(op, x)
        return out, out
    y, offsets = call(op.derive(winners="offsets"), x)
    return y, offsets


@register_bprop(*MAX_POOL)
def max_pool_bprop(op: OpSpec, x: Tensor, out: Any, dout: Any, *, needs: tuple[bool, ...]) -> Grads:
    winners = op.attrs["winners"]
    if winners is None:
        winners, source = "offsets", out
    else:
        source, dout = out[1], dout[0]
        if winners != "offsets" and op.attrs["clamp"] is not None:
            winners, source = "search", x  # An index does not say that its window was clamped.
    return (call(op.derive(_GRAD_OF[op.name], winners=winners, input_shape=x.shape), source, dout),)


@register_bprop(*MAX_POOL_GRAD)
def max_pool_grad_bprop(
    op: OpSpec, source: Tensor, dy: Tensor, out: Tensor, dout: Tensor, *, needs: tuple[bool, ...]
) -> Grads:
    # The winners are constant near any x, so `source` has a zero gradient.
    return None, call(op.derive("MaxPoolGradGrad"), source, dout) if needs[1] else None


@register_bprop(*MAX_POOL_GRAD_GRAD)
def max_pool_grad_grad_bprop(
    op: OpSpec, source: Tensor, ddx: Tensor, out: Tensor, dout: Tensor, *, needs: tuple[bool, ...]
) -> Grads:
    return None, call(op.derive("MaxPoolGrad"), source, dout) if needs[1] else None


@register_bprop(*AVG_POOL)
def avg_pool_bprop(
    op: OpSpec, x: Tensor, out: Tensor, dout: Tensor, *, needs: tuple[bool, ...]
) -> Grads:
    return (call(op.derive(_GRAD_OF[op.name], input_shape=x.shape), dout),)


@register_bprop(*AVG_POOL_GRAD)
def avg_pool_grad_bprop(
    op: OpSpec, dy: Tensor, out: Tensor, dout: Tensor, *, needs: tuple[bool, ...]
) -> Grads:
    return (call(op.derive(_FORWARD_OF[op.name], input_shape=None), dout),)


@register_batching(*MAX_POOL, *MAX_POOL_GRAD, *MAX_POOL_GRAD_GRAD, *AVG_POOL, *AVG_POOL_GRAD)
def pool_batching(op: OpSpec, inputs: Sequence[Tensor], batched: Sequence[bool], size: int) -> Any:
    check_items(op, inputs, batched)
    return call_as_one_batch(op, inputs, batched, size)
