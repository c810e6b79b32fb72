"""Inference, and the geometry that the kernels share."""

import msops as ms

Shape = tuple[int, ...]


@ms.register_infer_type("LpPool2d")
def pool_type(op: ms.OpSpec, x: ms.TensorSpec) -> ms.DType:
    return ms.Validator(op.name).check_type_name("x", x.dtype, ms.FLOATS)


@ms.register_infer_shape("LpPool2d")
def pool_shape(op: ms.OpSpec, x: ms.TensorSpec) -> Shape:
    check, window = ms.Validator(op.name), op.attrs["kernel_size"]
    batch, channels, *plane = check.check_rank("x", x.shape, 4)
    counts = []
    for size, extent, step in zip(plane, window, op.attrs["stride"], strict=True):
        if size != ms.UNKNOWN and size < extent:
            check.fail("x", f"at least as large as the window, {window}", f"shape {x.shape}")
        counts.append(ms.UNKNOWN if size == ms.UNKNOWN else (size - extent) // step + 1)
    return (batch, channels, *counts)


@ms.register_infer_type("LpPool2dGrad")
def grad_type(op: ms.OpSpec, x: ms.TensorSpec, y: ms.TensorSpec, dy: ms.TensorSpec) -> ms.DType:
    check, dtype = ms.Validator(op.name), pool_type(op, x)
    check.check_same_dtype("y", y.dtype, "x", dtype)
    return check.check_same_dtype("dy", dy.dtype, "x", dtype)


@ms.register_infer_shape("LpPool2dGrad")
def grad_shape(op: ms.OpSpec, x: ms.TensorSpec, y: ms.TensorSpec, dy: ms.TensorSpec) -> Shape:
    check, pooled = ms.Validator(op.name), pool_shape(op, x)
    check.check_shape("y", y.shape, pooled)
    check.check_shape("dy", dy.shape, pooled)
    return x.shape


def geometry(op: ms.OpSpec, x: ms.TensorSpec) -> Shape:
    """The integer fields of `Params`, in kernel.cpp and kernel.cu alike."""
    batch, channels, *pooled = pool_shape(op, x)
    return (batch * channels, *x.shape[2:], *pooled, *op.attrs["kernel_size"], *op.attrs["stride"])
