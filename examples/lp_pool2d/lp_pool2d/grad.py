"""The gradient is an operator of its own, and `vmap` folds its axis into the batch."""

from collections.abc import Sequence

import msops as ms

ms.register_no_gradient("LpPool2dGrad")


@ms.register_bprop("LpPool2d")
def bprop(
    op: ms.OpSpec, x: ms.Tensor, out: ms.Tensor, dout: ms.Tensor, *, needs: tuple[bool, ...]
) -> tuple[ms.Tensor]:
    return (ms.call(op.derive("LpPool2dGrad"), x, out, dout),)


@ms.register_batching("LpPool2d", "LpPool2dGrad")
def batching(
    op: ms.OpSpec, inputs: Sequence[ms.Tensor], batched: Sequence[bool], size: int
) -> ms.Tensor:
    stacks = [
        x if is_batched else ms.ops.broadcast_to(x, (size, *x.shape))
        for x, is_batched in zip(inputs, batched, strict=True)
    ]
    result = ms.call(op, *(x.reshape((size * x.shape[1], *x.shape[2:])) for x in stacks))
    return result.reshape((size, stacks[0].shape[1], *result.shape[1:]))
