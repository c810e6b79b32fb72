"""The normalizations, with PyTorch's arguments. `data_format` is msops's addition."""

from __future__ import annotations

from typing import Any

import numpy as np

from msops.common.dim import is_static
from msops.common.dtype import FLOATS, accumulator
from msops.common.errors import ShapeError
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.normalization import DATA_FORMATS, sets_of
from msops.ops.arguments import apply, as_axes
from msops.ops.creation import full
from msops.ops.elementwise.arithmetic import maximum
from msops.ops.elementwise.unary import stop_gradient
from msops.ops.normalization import layer
from msops.ops.normalization.vector import vector_norm
from msops.ops.primitive import cached_op
from msops.runtime.dispatch import call
from msops.runtime.mutation import assign_all

__all__ = [
    "batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize",
    "rms_norm",
]  # fmt: skip


def _with_eps(op: OpSpec, eps: Any) -> OpSpec:
    """Unlike MindSpore, PyTorch takes an int, and a number below 0."""
    return op.derive(epsilon=Validator(op.label).check_number("eps", eps))


@cached_op
def _batch_op(label: str, training: Any, momentum: Any, eps: Any, data_format: Any) -> OpSpec:
    check = Validator(label)
    attrs = {
        "epsilon": check.check_number("eps", eps),
        "data_format": check.check_choice("data_format", data_format, DATA_FORMATS),
    }
    if not check.check_bool("training", training):
        return OpSpec("BatchNormInfer", attrs, label)
    attrs["momentum"] = check.check_number("momentum", momentum)
    return OpSpec("BatchNormTrain", attrs, label)


def _running(op: OpSpec, x: Tensor, mean: Any, variance: Any, *, needed: bool) -> list[Tensor]:
    """Both running statistics, or neither."""
    if mean is None and variance is None and not needed:
        return []
    found = []
    for name, value in (("running_mean", mean), ("running_var", variance)):
        found.append(as_tensor(value, op.label, name))
        Validator(op.label).check_type_name(name, found[-1].dtype, FLOATS)
        layer.check_sizes(op.label, name, found[-1].shape, (layer.channel_count(op, x),))
    return found


def _require_several_values(op: OpSpec, x: Tensor) -> None:
    count = sets_of(op, x.shape).set_size
    if is_static([count]) and count == 1:
        Validator(op.label).fail("input", "several values for each mean", f"shape {x.shape}")


def _stored(new: Tensor, old: Tensor) -> Tensor:
    constant: Tensor = stop_gradient(new)
    return constant if new.dtype is old.dtype else constant.to(old.dtype)


def _normalize_batch(op: OpSpec, input: Any, mean: Any, variance: Any, *weights: Any) -> Tensor:
    x, scale, bias = layer.group_inputs(op, input, *weights)
    is_training = op.name == "BatchNormTrain"
    running = _running(op, x, mean, variance, needed=not is_training)
    if any(stored.dtype is not scale.dtype for stored in running):
        scale, bias = (weight.to(accumulator(x.dtype)) for weight in (scale, bias))
    dtype = scale.dtype
    given = [s if s.dtype is dtype else s.to(dtype) for s in running]
    given = given or [full(scale.shape, 1, dtype=dtype)] * 2
    if not is_training or (is_static(x.shape) and 0 in x.shape):
        return apply(op.derive("BatchNormInfer") if is_training else op, x, scale, bias, *given)
    _require_several_values(op, x)
    outputs: tuple[Tensor, ...] = call(op, x, scale, bias, *given)
    y, _, _, *moved = outputs
    writes = zip(running, moved, strict=False)
    assign_all([(old, _stored(new, old)) for old, new in writes])
    return y


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """`ops.batch_norm`. Training writes the running statistics in place; they may be None."""
    op = _batch_op("batch_norm", training, momentum, eps, data_format)
    return _normalize_batch(op, input, running_mean, running_var, weight, bias)


def instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """Normalizes each channel of each sample, by its own statistics or by the running ones."""
    op = _batch_op("instance_norm", use_input_stats, momentum, eps, data_format)
    if not use_input_stats:
        return _normalize_batch(op, input, running_mean, running_var, weight, bias)
    x, scale, shift = layer.group_inputs(op, input, weight, bias)
    running = _running(op, x, running_mean, running_var, needed=False)
    op = _with_eps(layer.group_op(op.label, scale.shape[0] or 1, 0.0, data_format), eps)
    layer.check_sizes(op.label, "weight", scale.shape, (layer.channel_count(op, x),))
    _require_several_values(op, x)
    if running:
        return layer.normalize_and_track(op, (x, scale, shift), running, momentum)
    return apply(op, x, scale, shift)


def group_norm(
    input: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """`ops.group_norm`."""
    op = _with_eps(layer.group_op("group_norm", num_groups, 0.0, data_format), eps)
    return apply(op, *layer.group_inputs(op, input, weight, bias))


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """`ops.layer_norm`."""
    op, inputs = layer.bind_last_axes(
        "layer_norm", "layer", input, normalized_shape, 0.0, weight, bias
    )
    return apply(_with_eps(op, eps), *inputs)


def rms_norm(
    input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None
) -> Tensor:
    """Divides the last axes by their root mean square. By default `eps` is the machine epsilon of
    the type that it computes in."""
    x = as_tensor(input, "rms_norm", "input")
    dtype = Validator("rms_norm").check_type_name("input", x.dtype, FLOATS)
    eps = float(np.finfo(accumulator(dtype).numpy).eps) if eps is None else eps
    op, inputs = layer.bind_last_axes("rms_norm", "rms", x, normalized_shape, 0.0, weight)
    return apply(_with_eps(op, eps), *inputs)


def local_response_norm(
    input: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`input / (k + alpha * m) ** beta`, where m is the mean square of `size` nearby channels."""
    check = Validator("local_response_norm")
    x = as_tensor(input, check.operator, "input")
    if x.ndim < 3:
        check.fail("input", "of rank 3 or more", f"shape {x.shape}", ShapeError)
    numbers = {"alpha": alpha, "beta": beta, "k": k}
    attrs = {name: check.check_number(name, value) for name, value in numbers.items()}
    attrs["size"] = check.check_int("size", size, 1)
    return apply(OpSpec("LocalResponseNorm", attrs, check.operator), x)


def normalize(input: Any, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Tensor:
    """Divides by the p-norm along `dim`, or by `eps` if that is greater."""
    check = Validator("normalize")
    x = as_tensor(input, "normalize", "input")
    wide = x.to(accumulator(check.check_type_name("input", x.dtype, FLOATS)))
    axes = as_axes("normalize", "dim", () if dim is None else dim, x.ndim)
    axes = axes if axes and x.ndim else tuple(range(x.ndim))
    norm = vector_norm(wide, check.check_number("p", p), axes, keep_dims=True)
    return (wide / maximum(norm, check.check_number("eps", eps))).to(x.dtype)
