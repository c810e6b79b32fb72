"""The native normalizations: the kernels' contracts, and their shapes and dtypes.

Each splits `x` into sets, as `Sets` describes, and gives each set a mean of 0 and a variance of 1.
A forward operator may hold a fused `chain`, which follows `y`.

For batch normalization a set is a channel. `x` has rank 2 or more. Its channel axis is the last if
the attribute `data_format` ends in "C", and axis 1 otherwise. Every other input but `dy` has shape
`(C,)`. Those that a layer owns (scale, bias and moving statistics) share one dtype: that of `x`, or
float32. The statistics of a batch are in the accumulator type of `x`. Below, `n` counts the values
of one channel, sums run over them, and `xhat = (x - mean) / sqrt(variance + epsilon)`.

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

BatchNormInferGrad(dy, x, scale, mean, variance) -> dx, dscale, dbias
    The same, but the statistics are constants: `dx = dy * scale / sqrt(variance + epsilon)`.

For the others the attribute `kind` tells the sets:
    "layer"  The axes from `axis` on. The scale and the bias have the shape of those.
    "rms"    The same, but the mean counts as 0 and there is no bias.
    "group"  One of a sample's `groups` runs of channels, which lie as `data_format` says.
The scale and the bias have the dtype of `x` or its accumulator type.

Normalize(x, scale, bias) -> y
NormalizeWithMoments(x, scale, bias) -> y, mean, variance
    The statistics have shape `(N, groups)`, or that of `x` with 1 from `axis` on. Those of an
    empty set are 0.

NormalizeGrad(dy, x, scale, mean, variance) -> dx, dscale, dbias
    With `g = dy * scale` and averages over a set,
    `dx = (g - average(g) - xhat * average(g * xhat)) / sqrt(variance + epsilon)`.
    For "rms", `average(g)` is left out.

A mean that was rounded to float32 can be off by a large share of the deviation. So kernels also
subtract what is left of `average(x - mean)`, if it is small enough to be that rounding.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from msops.common.dtype import FLOATS, DType, accumulator, float32
from msops.common.errors import ShapeError
from msops.common.registry import newcomers
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.traits import first_shape, register_traits
from msops.common.validator import Validator
from msops.infer.channels_last import with_moved_format
from msops.infer.elementwise.chain import own_inputs
from msops.infer.registry import register_infer_shape, register_infer_type

DATA_FORMATS = ("NCHW", "NHWC", "NCDHW", "NDHWC")

FORWARD = ("BatchNormInfer", "BatchNormTrain", "Normalize", "NormalizeWithMoments")
GRADIENTS = ("BatchNormInferGrad", "BatchNormTrainGrad", "NormalizeGrad")

newcomers.update(("BatchNormInferGrad", "Normalize", "NormalizeWithMoments", "NormalizeGrad"))


class Sets(NamedTuple):
    """`x` seen as (samples, rows, groups, group_size, plane). A set is one group of one sample.

    The third and fourth axes together are the channels, which each have a scale and a bias.
    """

    samples: int
    rows: int
    groups: int
    group_size: int
    plane: int

    @property
    def channels(self) -> int:
        return self.groups * self.group_size

    @property
    def set_size(self) -> int:
        return self.rows * self.group_size * self.plane


WITHIN_SET, WITHIN_CHANNEL = (1, 3, 4), (0, 1, 4)  # Axes of that view.


def kind_of(op: OpSpec) -> str:
    kind: str = op.attrs.get("kind", "batch")
    return kind


def sets_of(op: OpSpec, shape: Shape) -> Sets:
    if kind_of(op) in ("layer", "rms"):
        axis = op.attrs["axis"]
        return Sets(math.prod(shape[:axis]), 1, 1, math.prod(shape[axis:]), 1)
    axis = channel_axis(op, len(shape))
    channels, plane = shape[axis], math.prod(shape[axis + 1 :])
    if kind_of(op) == "batch":
        return Sets(1, math.prod(shape[:axis]), channels, 1, plane)
    groups = op.attrs["groups"]
    return Sets(shape[0], math.prod(shape[1:axis]), groups, channels // groups, plane)


def channel_axis(op: OpSpec, rank: int) -> int:
    return rank - 1 if op.attrs["data_format"].endswith("C") else 1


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
    *chained: TensorSpec,
) -> DType | tuple[DType, ...]:
    if own_inputs(op, chained):
        Validator(op.label).fail("inputs", "five tensors", 5 + len(chained), TypeError)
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
    *chained: TensorSpec,
) -> Shape | tuple[Shape, ...]:
    channels = _channels(op, x, scale=scale, bias=bias, mean=mean, variance=variance)
    if op.name == "BatchNormInfer":
        return x.shape
    if 0 in x.shape:  # Its statistics would be NaN, and would spoil the moving ones for good.
        Validator(op.label).fail("input_x", "not empty in training", f"shape {x.shape}")
    return x.shape, channels, channels, channels, channels


@register_infer_type("BatchNormInferGrad", "BatchNormTrainGrad")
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


@register_infer_shape("BatchNormInferGrad", "BatchNormTrainGrad")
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
    if 0 in x.shape and op.name == "BatchNormTrainGrad":
        check.fail("input_x", "not empty in training", f"shape {x.shape}")
    return check.check_shape("dy", dy.shape, x.shape), channels, channels


def _check_weights(op: OpSpec, x: TensorSpec, scale: TensorSpec, *bias: TensorSpec) -> None:
    check = Validator(op.label)
    check.check_type_name("input", x.dtype, FLOATS)
    check.check_type_name("gamma", scale.dtype, {x.dtype, accumulator(x.dtype)})
    for spec in bias:
        check.check_same_dtype("beta", spec.dtype, "gamma", scale.dtype)


def _statistics_shape(op: OpSpec, x: TensorSpec, *weights: TensorSpec) -> Shape:
    check = Validator(op.label)
    if kind_of(op) != "group":
        axis = check.check_int("axis", op.attrs["axis"], 0, x.ndim)
        for name, spec in zip(("gamma", "beta"), weights, strict=False):
            check.check_shape(name, spec.shape, x.shape[axis:])
        return x.shape[:axis] + (1,) * (x.ndim - axis)
    (channels,) = _channels(op, x, **dict(zip(("gamma", "beta"), weights, strict=False)))
    groups = op.attrs["groups"]
    if channels != UNKNOWN and channels % groups:
        check.fail("num_groups", f"a divisor of the {channels} channels", groups, ShapeError)
    return x.shape[0], groups


@register_infer_type("Normalize", "NormalizeWithMoments")
def normalize_type(op: OpSpec, x: TensorSpec, *others: TensorSpec) -> DType | tuple[DType, ...]:
    weights, wanted = own_inputs(op, others), 1 if kind_of(op) == "rms" else 2
    if len(weights) != wanted:
        Validator(op.label).fail("inputs", f"{wanted + 1} tensors", len(weights) + 1, TypeError)
    _check_weights(op, x, *weights)
    work = accumulator(x.dtype)
    return x.dtype if op.name == "Normalize" else (x.dtype, work, work)


@register_infer_shape("Normalize", "NormalizeWithMoments")
def normalize_shape(op: OpSpec, x: TensorSpec, *others: TensorSpec) -> Shape | tuple[Shape, ...]:
    statistics = _statistics_shape(op, x, *own_inputs(op, others))
    return x.shape if op.name == "Normalize" else (x.shape, statistics, statistics)


@register_infer_type("NormalizeGrad")
def normalize_grad_type(
    op: OpSpec,
    dy: TensorSpec,
    x: TensorSpec,
    scale: TensorSpec,
    mean: TensorSpec,
    variance: TensorSpec,
) -> tuple[DType, ...]:
    _check_weights(op, x, scale)
    return batch_norm_grad_type(op, dy, x, scale, mean, variance)


@register_infer_shape("NormalizeGrad")
def normalize_grad_shape(
    op: OpSpec,
    dy: TensorSpec,
    x: TensorSpec,
    scale: TensorSpec,
    mean: TensorSpec,
    variance: TensorSpec,
) -> tuple[Shape, ...]:
    check, statistics = Validator(op.label), _statistics_shape(op, x, scale)
    check.check_shape("mean", mean.shape, statistics)
    check.check_shape("variance", variance.shape, statistics)
    return check.check_shape("dy", dy.shape, x.shape), scale.shape, scale.shape


def _with_channels_last(op: OpSpec, *inputs: TensorSpec) -> OpSpec | None:
    return with_moved_format(op, *inputs) if kind_of(op) in ("batch", "group") else None


register_traits(*FORWARD, *GRADIENTS, channels_last=_with_channels_last, kept_axes=first_shape)
register_traits("BatchNormInfer", by_sample=lambda op, *inputs: ())
register_traits("Normalize", by_sample=lambda op, *inputs: () if op.attrs.get("axis", 1) else None)
