"""Layer, RMS, group and instance normalization: those whose sets lie within one sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msops.common.dim import is_static
from msops.common.dtype import FLOATS, accumulator
from msops.common.errors import ShapeError
from msops.common.spec import OpSpec, Shape
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.normalization import DATA_FORMATS, channel_axis, sets_of
from msops.ops.arguments import Bound, apply, as_sizes, documented, run
from msops.ops.creation import full
from msops.ops.elementwise.arithmetic import maximum
from msops.ops.elementwise.unary import stop_gradient
from msops.ops.primitive import Primitive, cached_op, prim_attr_register
from msops.runtime.dispatch import as_outputs, call
from msops.runtime.mutation import assign_all

_RAISES = """
    Raises:
        TypeError: An argument or a dtype is of the wrong type.
        ValueError: An argument is out of range, or the shapes disagree.
"""


def check_epsilon(check: Validator, name: str, value: Any) -> float:
    """As in MindSpore, an int will not do."""
    if isinstance(value, int):
        check.fail(name, "a float", repr(value), TypeError)
    return check.check_number(name, value, 0)


def check_sizes(label: str, name: str, shape: Shape, expected: Shape) -> None:
    """For shapes with symbolic sizes. Inference checks those that are not known yet."""
    pairs = zip(shape, expected, strict=False)
    if len(shape) != len(expected) or any(is_static(p) and p[0] != p[1] for p in pairs):
        Validator(label).fail(name, f"of shape {expected}", f"shape {shape}", ShapeError)


@cached_op
def axis_op(label: str, kind: str, axis: int, epsilon: Any) -> OpSpec:
    epsilon = check_epsilon(Validator(label), "epsilon", epsilon)
    return OpSpec("Normalize", {"kind": kind, "axis": axis, "epsilon": epsilon}, label)


@cached_op
def group_op(label: str, groups: Any, eps: Any, data_format: Any) -> OpSpec:
    check = Validator(label)
    attrs = {
        "kind": "group",
        "groups": check.check_int("num_groups", groups, 1),
        "epsilon": check_epsilon(check, "eps", eps),
        "data_format": check.check_choice("data_format", data_format, DATA_FORMATS),
    }
    return OpSpec("Normalize", attrs, label)


@cached_op
def _moments_op(label: str, *attrs: tuple[str, Any]) -> OpSpec:
    return OpSpec("NormalizeWithMoments", dict(attrs), label)


def with_moments(op: OpSpec) -> OpSpec:
    """The operator that also gives the mean and the variance, under the same label."""
    return _moments_op(op.label, *op.attrs.items())


def fitted_weights(label: str, x: Tensor, shape: Shape, *given: Any) -> list[Tensor]:
    """A scale and perhaps a bias, in one dtype that the kernels take. None is 1, then 0."""
    check, names = Validator(label), ("gamma", "beta")
    check.check_type_name("input", x.dtype, FLOATS)
    found = {
        name: as_tensor(value, label, name)
        for name, value in zip(names, given, strict=False)
        if value is not None
    }
    dtypes = {check.check_type_name(name, value.dtype, FLOATS) for name, value in found.items()}
    dtype = x.dtype if dtypes <= {x.dtype} else accumulator(x.dtype)
    weights = [
        found[name] if name in found else full(shape, neutral, dtype=dtype)
        for name, neutral in zip(names[: len(given)], (1, 0), strict=False)
    ]
    return [weight if weight.dtype is dtype else weight.to(dtype) for weight in weights]


def channel_count(op: OpSpec, x: Tensor) -> int:
    if x.ndim < 2:
        Validator(op.label).fail("input", "of rank 2 or more", f"shape {x.shape}")
    return x.shape[channel_axis(op, x.ndim)]


def group_inputs(op: OpSpec, input: Any, weight: Any, bias: Any) -> list[Tensor]:
    x = as_tensor(input, op.label, "input")
    return [x, *fitted_weights(op.label, x, (channel_count(op, x),), weight, bias)]


def normalize_and_track(
    op: OpSpec, inputs: Sequence[Tensor], moving: Sequence[Tensor], momentum: float
) -> Tensor:
    """Instance normalization. Moves `moving` towards the mean and the unbiased variance."""
    outputs: Sequence[Tensor] = call(with_moments(op), *inputs)
    y, *moments = outputs
    if is_static(y.shape) and 0 in y.shape:
        return y
    mean, variance = (stop_gradient(moment).mean(0) for moment in moments)
    count = full((), sets_of(op, y.shape).set_size, dtype=mean.dtype)
    seen = mean, variance * (count / maximum(count - 1, 1))
    assign_all([
        (old, ((1 - momentum) * old.to(new.dtype) + momentum * new).to(old.dtype))
        for old, new in zip(moving, seen, strict=True)
    ])  # fmt: skip
    return y


def layer_norm_axes(label: str, x: Tensor, norm_axis: int, params_axis: int) -> tuple[int, int]:
    for name, axis in (("begin_norm_axis", norm_axis), ("begin_params_axis", params_axis)):
        if not -x.ndim <= axis < x.ndim:
            Validator(label).fail(name, f"an axis of the shape {x.shape}", axis, ShapeError)
    return norm_axis % x.ndim, params_axis % x.ndim


def _bind_layer_norm(
    label: str, x: Tensor, gamma: Any, beta: Any, axes: tuple[int, int], epsilon: float
) -> Bound:
    """Weights with more axes than a set has are left for the caller to apply."""
    norm_axis, params_axis = axes
    op, shape = axis_op(label, "layer", norm_axis, epsilon), x.shape[norm_axis:]
    weights = fitted_weights(label, x, x.shape[params_axis:], gamma, beta)
    if params_axis == norm_axis:
        return op, (x, *weights)
    for name, weight in zip(("gamma", "beta"), weights, strict=True):
        check_sizes(label, name, weight.shape, x.shape[params_axis:])
    if params_axis > norm_axis:
        return op, (x, *(weight.broadcast_to(shape) for weight in weights))
    wide = x.to(accumulator(x.dtype))
    return op, (wide, *fitted_weights(label, wide, shape, None, None))


def normalize_from_axis(
    label: str,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axes: tuple[int, int],
    epsilon: float,
    *,
    moments: bool = False,
) -> tuple[Tensor, ...]:
    """The result, then if `moments` the mean and the variance."""
    op, inputs = _bind_layer_norm(label, x, gamma, beta, axes, epsilon)
    y, *statistics = as_outputs(call(with_moments(op) if moments else op, *inputs))
    if axes[1] < axes[0]:
        y = (y * gamma.to(y.dtype) + beta.to(y.dtype)).to(x.dtype)
    return y, *statistics


def _inverse_deviation(op: OpSpec, variance: Tensor) -> Tensor:
    inverse: Tensor = 1 / (stop_gradient(variance) + op.attrs["epsilon"]).sqrt()
    return inverse


def _check_axes(op: Primitive) -> None:
    for name in ("begin_norm_axis", "begin_params_axis"):
        Validator(op.name).check_int(name, op.attrs[name])


@documented(_RAISES)
class LayerNorm(Primitive):
    r"""Gives the last axes a mean of 0 and a variance of 1, then scales and shifts them.

    .. math::
        y = \frac{x - \mu}{\sqrt{\sigma^2 + \epsilon}} \cdot \gamma + \beta

    Args:
        begin_norm_axis (int): The first of the axes that share a mean and a variance. Default: 1.
        begin_params_axis (int): The first axis that `gamma` and `beta` have. Default: 1.
        epsilon (float): Added to the variance. Default: 1e-7.

    Inputs:
        - **input_x** (Tensor) - A float tensor.
        - **gamma** (Tensor) - Floats, shaped like `input_x` from `begin_params_axis` on.
        - **beta** (Tensor) - Like `gamma`.

    Outputs:
        y, shaped like `input_x`, then :math:`\mu` and :math:`\sigma^2`, whose sizes are 1 from
        `begin_norm_axis` on. Those two are float32 for a half type, and are constants to `grad`.

    Examples:
        >>> from msops import Tensor, ops
        >>> gamma, beta = Tensor([1.0, 2.0]), Tensor([0.0, 0.0])
        >>> y, mean, variance = ops.LayerNorm()(Tensor([[1.0, 5.0]]), gamma, beta)
        >>> print(y.asnumpy().round(3), mean, variance)
        [[-1.  2.]] [[3.]] [[4.]]
    """

    @prim_attr_register
    def __init__(
        self, begin_norm_axis: int = 1, begin_params_axis: int = 1, epsilon: float = 1e-7
    ) -> None:
        _check_axes(self)
        check_epsilon(Validator(self.name), "epsilon", epsilon)
        self.init_prim_io_names(["input_x", "gamma", "beta"], ["y", "mean", "variance"])

    def _arguments_for(self, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        x, gamma, beta = super().bind(*args, **kwargs)[1]
        norm_axis, params_axis, epsilon = (
            self.attrs[name] for name in ("begin_norm_axis", "begin_params_axis", "epsilon")
        )
        axes = layer_norm_axes(self.name, x, norm_axis, params_axis)
        return self.name, x, gamma, beta, axes, epsilon

    def bind(self, input_x: Any, gamma: Any, beta: Any) -> Bound:
        arguments = self._arguments_for(input_x, gamma, beta)
        _, x, gamma, beta, (norm_axis, params_axis), epsilon = arguments
        if params_axis >= norm_axis:
            return _bind_layer_norm(*arguments)
        attrs = {"axes": (norm_axis, params_axis), "epsilon": epsilon}
        return OpSpec("LayerNormWideWeights", attrs, self.name), (x, gamma, beta)

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        if kwargs or len(args) != 3:
            self._check_arguments(args, kwargs)
        return normalize_from_axis(*self._arguments_for(*args, **kwargs), moments=True)


@documented(_RAISES)
class LayerNormGrad(Primitive):
    r"""The gradients of `LayerNorm`, with an epsilon of 1e-12 as in MindSpore.

    With :math:`g = dy \cdot \gamma`, and :math:`\hat x` the normalized input:

    .. math::
        dx = \frac{g - \text{mean}(g) - \hat x \, \text{mean}(g \hat x)}{\sqrt{\sigma^2 + \epsilon}}
        \qquad d\gamma = \sum dy \, \hat x \qquad d\beta = \sum dy

    Args:
        begin_norm_axis (int): As in `LayerNorm`. Default: 1.
        begin_params_axis (int): As in `LayerNorm`. Default: 1.

    Inputs:
        - **x** (Tensor) - The input of `LayerNorm`.
        - **dy** (Tensor) - The gradient of its result.
        - **variance** (Tensor) - Its third output.
        - **mean** (Tensor) - Its second output.
        - **gamma** (Tensor) - Its scale.

    Outputs:
        The gradients of x, gamma and beta.

    Examples:
        >>> from msops import Tensor, ops
        >>> x, dy, gamma = Tensor([[1.0, 5.0]]), Tensor([[1.0, 3.0]]), Tensor([1.0, 1.0])
        >>> print(*ops.LayerNormGrad()(x, dy, Tensor([[4.0]]), Tensor([[3.0]]), gamma))
        [[0. 0.]] [-1.  3.] [1. 3.]
    """

    @prim_attr_register
    def __init__(self, begin_norm_axis: int = 1, begin_params_axis: int = 1) -> None:
        _check_axes(self)
        self.init_prim_io_names(["x", "dy", "variance", "mean", "gamma"], ["dx", "dg", "db"])


@documented(_RAISES)
class LayerNormGradGrad(Primitive):
    r"""The gradients of `LayerNormGrad`, where the mean and the variance vary with x.

    .. math::
        \nabla_{x, dy, \gamma} \Big(\sum d_{dx} \, dx + \sum d_{dg} \, d\gamma
        + \sum d_{db} \, d\beta\Big)

    Args:
        begin_norm_axis (int): As in `LayerNorm`. Default: 1.
        begin_params_axis (int): As in `LayerNorm`. Default: 1.

    Inputs:
        - **x**, **dy**, **variance**, **mean**, **gamma** (Tensor) - Those of `LayerNormGrad`.
        - **d_dx**, **d_dg**, **d_db** (Tensor) - The gradients of its three outputs.

    Outputs:
        The gradients of x, dy and gamma.

    Examples:
        >>> from msops import Tensor, ops
        >>> x, ones, zeros = Tensor([[1.0, 5.0]]), Tensor([1.0, 1.0]), Tensor([0.0, 0.0])
        >>> first = x, x, Tensor([[4.0]]), Tensor([[3.0]]), ones
        >>> print(ops.LayerNormGradGrad()(*first, x * 0, ones, zeros)[1])
        [[-1.  1.]]
    """

    @prim_attr_register
    def __init__(self, begin_norm_axis: int = 1, begin_params_axis: int = 1) -> None:
        _check_axes(self)
        inputs = ["x", "dy", "variance", "mean", "gamma", "d_dx", "d_dg", "d_db"]
        self.init_prim_io_names(inputs, ["sopd_x", "sopd_dy", "sopd_gamma"])


@documented(_RAISES)
class GroupNorm(Primitive):
    r"""Normalizes each run of channels of each sample, then scales and shifts each channel.

    .. math::
        y = \frac{x - \mu}{\sqrt{\sigma^2 + \epsilon}} \cdot \text{weight} + \text{bias}

    Inputs:
        - **input** (Tensor) - Floats of shape (N, C, ...).
        - **num_groups** (int) - Into how many runs the C channels are split.
        - **weight** (Tensor or None) - Floats of shape (C,). Default: None, for ones.
        - **bias** (Tensor or None) - Likewise. Default: None, for zeros.
        - **eps** (float) - Added to the variance. Default: 1e-5.

    Outputs:
        y, shaped like `input`, then the mean and :math:`1 / \sqrt{\sigma^2 + \epsilon}`, of shape
        (N, num_groups). Those two are float32 for a half type, and are constants to `grad`.

    Examples:
        >>> from msops import Tensor, ops
        >>> y, mean, inverse = ops.GroupNorm()(Tensor([[1.0, 5.0, 8.0, 0.0]]), 2, eps=0.0)
        >>> print(y, mean, inverse)
        [[-1.  1.  1. -1.]] [[3. 4.]] [[0.5  0.25]]
    """

    @prim_attr_register
    def __init__(self) -> None:
        pass

    def bind(
        self, input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> Bound:
        op = group_op(self.name, num_groups, eps, "NCHW")
        return op, group_inputs(op, input, weight, bias)

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        if kwargs or not 2 <= len(args) <= 5:
            self._check_arguments(args, kwargs)
        op, inputs = self.bind(*args, **kwargs)
        y, mean, variance = call(with_moments(op), *inputs)
        return y, mean, _inverse_deviation(op, variance)


def _bind_rms_norm(label: str, x: Any, gamma: Any, epsilon: Any) -> Bound:
    x, gamma = as_tensor(x, label, "x"), as_tensor(gamma, label, "gamma")
    if gamma.ndim > x.ndim:
        Validator(label).fail("gamma", f"of rank {x.ndim} at most", f"shape {gamma.shape}")
    op = axis_op(label, "rms", x.ndim - gamma.ndim, epsilon)
    return op, (x, *fitted_weights(label, x, gamma.shape, gamma))


def _with_inverse_rms(op: OpSpec, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    y, _, mean_square = call(with_moments(op), *inputs)
    return y, _inverse_deviation(op, mean_square)


@documented(_RAISES)
class RmsNorm(Primitive):
    r"""Divides the last axes by their root mean square, then scales them.

    .. math::
        y = \frac{x}{\sqrt{\text{mean}(x^2) + \epsilon}} \cdot \gamma

    Args:
        epsilon (float): Added to the mean square. Default: 1e-6.

    Inputs:
        - **x** (Tensor) - A float tensor.
        - **gamma** (Tensor) - Floats, shaped like the axes to normalize.

    Outputs:
        y, shaped like `x`, and 1 over the root, whose sizes are 1 on the normalized axes. That is
        float32 for a half type, and a constant to `grad`.

    Examples:
        >>> from msops import Tensor, ops
        >>> print(*ops.RmsNorm(0.0)(Tensor([[2.0, -2.0]]), Tensor([1.0, 3.0])))
        [[ 1. -3.]] [[0.5]]
    """

    @prim_attr_register
    def __init__(self, epsilon: float = 1e-6) -> None:
        check_epsilon(Validator(self.name), "epsilon", epsilon)

    def bind(self, x: Any, gamma: Any) -> Bound:
        return _bind_rms_norm(self.name, x, gamma, self.attrs["epsilon"])

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if kwargs or len(args) != 2:
            self._check_arguments(args, kwargs)
        return _with_inverse_rms(*self.bind(*args, **kwargs))


def rms_norm(x: Any, gamma: Any, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """`RmsNorm`: the result, and 1 over the root mean square."""
    return _with_inverse_rms(*_bind_rms_norm("rms_norm", x, gamma, epsilon))


def bind_last_axes(
    label: str, kind: str, input: Any, normalized_shape: Any, epsilon: Any, *weights: Any
) -> Bound:
    x = as_tensor(input, label, "input")
    shape = as_sizes(label, "normalized_shape", normalized_shape)
    if not shape:
        Validator(label).fail("normalized_shape", "one size or more", shape, ShapeError)
    check_sizes(label, "normalized_shape", shape, x.shape[-len(shape) :])
    op = axis_op(label, kind, x.ndim - len(shape), epsilon)
    return op, (x, *fitted_weights(label, x, shape, *weights))


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """`LayerNorm` over the last axes, whose sizes are `normalized_shape`. Returns y alone.

    Examples:
        >>> from msops import Tensor, ops
        >>> print(ops.layer_norm(Tensor([[1.0, 5.0]]), (2,), eps=0.0))
        [[-1.  1.]]
    """
    return run(bind_last_axes("layer_norm", "layer", input, normalized_shape, eps, weight, bias))


def group_norm(
    input: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """`GroupNorm`'s y alone. With "NHWC" or "NDHWC" the channels are on the last axis."""
    op = group_op("group_norm", num_groups, eps, data_format)
    return apply(op, *group_inputs(op, input, weight, bias))
