"""Inference, and the error for a bad box, which only a kernel can find."""

from typing import Any, NoReturn

import msops as ms

Shape = tuple[int, ...]


@ms.register_infer_type("RoIAlign")
def align_type(op: ms.OpSpec, x: ms.TensorSpec, boxes: ms.TensorSpec) -> ms.DType:
    check = ms.Validator(op.name)
    check.check_type_name("boxes", boxes.dtype, {ms.float32})  # A half cannot count to 2049.
    return check.check_type_name("x", x.dtype, ms.FLOATS)


@ms.register_infer_shape("RoIAlign")
def align_shape(op: ms.OpSpec, x: ms.TensorSpec, boxes: ms.TensorSpec) -> Shape:
    check = ms.Validator(op.name)
    _, channels, *plane = check.check_rank("x", x.shape, 4)
    if 0 in plane:
        check.fail("x", "at least one pixel high and wide", f"shape {x.shape}")
    count, _ = check.check_rank("boxes", boxes.shape, 2)
    check.check_shape("boxes", boxes.shape, (count, 5))
    return (count, channels, *op.attrs["output_size"])


@ms.register_infer_type("RoIAlignGrad")
def grad_type(op: ms.OpSpec, x: ms.TensorSpec, boxes: ms.TensorSpec, dy: ms.TensorSpec) -> ms.DType:
    return ms.Validator(op.name).check_same_dtype("dy", dy.dtype, "x", align_type(op, x, boxes))


@ms.register_infer_shape("RoIAlignGrad")
def grad_shape(op: ms.OpSpec, x: ms.TensorSpec, boxes: ms.TensorSpec, dy: ms.TensorSpec) -> Shape:
    ms.Validator(op.name).check_shape("dy", dy.shape, align_shape(op, x, boxes))
    return x.shape


def refuse_box(op: ms.OpSpec, boxes: Any, row: int, images: int) -> NoReturn:
    allowed = f"rows of an image's index, below {images}, and four finite numbers"
    ms.Validator(op.name).fail("boxes", allowed, f"{boxes[row].tolist()} in row {row}")
