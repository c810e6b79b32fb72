"""Batch normalization: the kernels' contracts, and their shapes and dtypes.

`x` has rank 2 or more. Its channel axis is the last if the attribute `data_format` ends in "C",
and axis 1 otherwise. Every other input but `dy` has shape `(C,)`. Those that a layer owns (scale,
bias and moving statistics) share one dtype: that of `x`, or float32. The statistics of a batch
are in the accumulator type of `x`. Below, `n` counts the values of one channel, sums run over
them, and `xhat = (x - mean) / sqrt(variance + epsilon)`.

BatchNormInfer(x, scale, bias, mean, variance) -> y
    `y = xhat * scale + bias`.

BatchNormTrain(x, scale, bias, moving_mean, moving_variance)
        -> y, mean, variance, new_moving_mean, new_moving_variance
    `mean = sum(x) / n`, `variance = sum((x - mean)^2) / n`, and `y` as above. With the attribute
    `momentum` as `m`, each moving statistic becomes `(1 - m) * old + m * seen`, where the variance
    seen is the unbiased `variance * n / max(n - 1, 1)`.

BatchNormTrainGrad(dy, x, scale, mean, variance) -> dx, dscale, dbias
    `dbias = sum(dy)`, `dscale = sum(dy * xhat)`, both in the dtype of `scale`, and
    `dx = (dy - dbias / n - xhat * dscale / n) * scale / sqrt(variance + epsilon)`.
"""

from __future__ import annotations

from msops.common.dtype import FLOATS, DType, accumulator, float32
from msops.common.spec import OpSpec, Shape, TensorSpec
from msops.common.traits import first_shape, register_traits
from msops.common.validator import Validator
from msops.infer.channels_last import with_moved_format
from msops.infer.registry import register_infer_shape, register_infer_type

DATA_FORMATS = ("NCHW", "NHWC", "NCDHW", "NDHWC")


def channel_axis(op: OpSpec, rank: int) -> int:
    return rank - 1 if op.attrs["data_format"].endswith("C") else 1


def batch_axes(op: OpSpec, rank: int) -> tuple[int, ...]:
    """The axes over which a channel's statistics are taken."""
    return tuple(axis for axis in range(rank) if axis != channel_axis(op, rank))


def _check_dtypes(op: OpSpec, x: TensorSpec, scale: TensorSpec, **others: TensorSpec) -> None:
    check = Validator(op.label)
    check.check_type_name("input_x", x.dtype, FLOATS)
    check.check_type_name("scale", scale.dtype, {x.dtype, float32})
    for name, other in others.items():
        check.check_same_dtype(name, other.dtype, "scale", scale.dtype)


def _channels(op: OpSpec, x: TensorSpec, **vectors: TensorSpec) -> Shape:
    check = Validator(op.label)
    if x.ndim < 2:
        check.fail("input_x", "of rank 2 or more", f"shape {x.shape}")
    channels: Shape = (x.shape[channel_axis(op, x.ndim)],)
    for name, vector in vectors.items():
        channels = check.check_shape(name, vector.shape, channels)
    return channels


@register_infer_type("BatchNormInfer", "BatchNormTrain")
def batch_norm_type(
    op: OpSpec,
    x: TensorSpec,
    scale: TensorSpec,
    bias: TensorSpec,
    mean: TensorSpec,
    variance: TensorSpec,
) -> DType | tuple[DType, ...]:
    _check_dtypes(op, x, scale, bias=bias, mean=mean, variance=variance)
    if op.name == "BatchNormInfer":
        return x.dtype
    return x.dtype, accumulator(x.dtype), accumulator(x.dtype), scale.dtype, scale.dtype


@register_infer_shape("BatchNormInfer", "BatchNormTrain")
def batch_norm_shape(
    op: OpSpec,
    x: TensorSpec,
    scale: TensorSpec,
    bias: TensorSpec,
    mean: TensorSpec,
    variance: TensorSpec,
) -> Shape | tuple[Shape, ...]:
    channels = _channels(op, x, scale=scale, bias=bias, mean=mean, variance=variance)
    if op.name == "BatchNormInfer":
        return x.shape
    if 0 in x.shape:  # Its statistics would be NaN, and would spoil the moving ones for good.
        Validator(op.label).fail("input_x", "not empty in training", f"shape {x.shape}")
    return x.shape, channels, channels, channels, channels


@register_infer_type("BatchNormTrainGrad")
def batch_norm_grad_type(
    op: OpSpec,
    dy: TensorSpec,
    x: TensorSpec,
    scale: TensorSpec,
    mean: TensorSpec,
    variance: TensorSpec,
) -> tuple[DType, ...]:
    _check_dtypes(op, x, scale)
    check = Validator(op.label)
    check.check_same_dtype("dy", dy.dtype, "input_x", x.dtype)
    check.check_type_name("mean", mean.dtype, {accumulator(x.dtype)})
    check.check_same_dtype("variance", variance.dtype, "mean", mean.dtype)
    return x.dtype, scale.dtype, scale.dtype


@register_infer_shape("BatchNormTrainGrad")
def batch_norm_grad_shape(
    op: OpSpec,
    dy: TensorSpec,
    x: TensorSpec,
    scale: TensorSpec,
    mean: TensorSpec,
    variance: TensorSpec,
) -> tuple[Shape, ...]:
    channels = _channels(op, x, scale=scale, mean=mean, variance=variance)
    check = Validator(op.label)
    if 0 in x.shape:
        check.fail("input_x", "not empty in training", f"shape {x.shape}")
    return check.check_shape("dy", dy.shape, x.shape), channels, channels


register_traits(
    "BatchNormInfer", "BatchNormTrain", "BatchNormTrainGrad",
    channels_last=with_moved_format, kept_axes=first_shape,
)  # fmt: skip
