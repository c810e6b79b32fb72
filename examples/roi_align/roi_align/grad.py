"""RoIAlign is linear in x, so it and its gradient are each other's bprop."""

import msops as ms

ms.register_traits("RoIAlign", no_gradient_inputs=(1,))
ms.register_traits("RoIAlignGrad", no_gradient_inputs=(0, 1), repeatable=False)


@ms.register_bprop("RoIAlign")
def align_bprop(
    op: ms.OpSpec,
    x: ms.Tensor,
    boxes: ms.Tensor,
    out: ms.Tensor,
    dout: ms.Tensor,
    *,
    needs: tuple[bool, ...],
) -> tuple[ms.Tensor, None]:
    return ms.call(op.derive("RoIAlignGrad"), x, boxes, dout), None


@ms.register_bprop("RoIAlignGrad")
def grad_bprop(
    op: ms.OpSpec,
    x: ms.Tensor,
    boxes: ms.Tensor,
    dy: ms.Tensor,
    out: ms.Tensor,
    dout: ms.Tensor,
    *,
    needs: tuple[bool, ...],
) -> tuple[None, None, ms.Tensor]:
    return None, None, ms.call(op.derive("RoIAlign"), dout, boxes)
