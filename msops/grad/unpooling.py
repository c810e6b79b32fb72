"""Max unpooling and its gradient are composites."""

from __future__ import annotations

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.common.traits import register_traits
from msops.grad.composite import register_composite
from msops.grad.layout import Flags
from msops.grad.registry import Grads, register_bprop, register_no_gradient
from msops.infer.channels_last import with_moved_format
from msops.infer.unpooling import UNPOOL, UNPOOL_GRAD
from msops.ops.arguments import apply
from msops.ops.unpooling import picked, placed

register_no_gradient("UnpoolPositions")
register_composite(*UNPOOL)(placed)
register_composite(*UNPOOL_GRAD)(picked)
register_traits(*UNPOOL, *UNPOOL_GRAD, channels_last=with_moved_format)


@register_bprop(*UNPOOL)
def unpool_bprop(
    op: OpSpec, x: Tensor, argmax: Tensor, out: Tensor, dout: Tensor, *, needs: Flags
) -> Grads:
    """Each of several equal indices gets the gradient, as in MindSpore and PyTorch."""
    return apply(op.derive(f"{op.name}Grad"), dout, argmax), None
