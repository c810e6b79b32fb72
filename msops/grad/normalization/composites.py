"""The normalizations that are defined by other operators. Half types compute in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msops.common.dim import is_static
from msops.common.dtype import FLOATS, accumulator
from msops.common.registry import newcomers
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.common.validator import Validator
from msops.grad.composite import pull_back, register_composite
from msops.ops.arguments import as_axes
from msops.ops.elementwise.arithmetic import maximum
from msops.ops.normalization.layer import check_sizes, layer_norm_axes, normalize_from_axis
from msops.ops.normalization.vector import vector_norm
from msops.ops.pad import pad
from msops.ops.reduction import reduce_over

newcomers.update((
    "L2Normalize", "LRN", "LRNGrad", "LayerNormGrad", "LayerNormGradGrad", "LayerNormWideWeights",
    "LocalResponseNorm", "LpNorm",
))  # fmt: skip

_GRADIENT_EPSILON = 1e-12  # MindSpore's: its gradient Primitives are not told the layer's.


def _widened(op: OpSpec, name: str, x: Tensor) -> Tensor:
    return x.to(accumulator(Validator(op.label).check_type_name(name, x.dtype, FLOATS)))


def _like(op: OpSpec, name: str, value: Tensor, shape: Sequence[int], model: Tensor) -> Tensor:
    """An input that must have this shape, in the dtype that `model` is computed in."""
    check_sizes(op.label, name, value.shape, tuple(shape))
    return _widened(op, name, value).to(accumulator(model.dtype))


@register_composite("LayerNormWideWeights")
def layer_norm_wide_weights(op: OpSpec, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    """LayerNorm's y, where the weights have axes that are not normalized."""
    return normalize_from_axis(op.label, x, gamma, beta, op.attrs["axes"], op.attrs["epsilon"])[0]


def _axes(op: OpSpec, x: Tensor) -> tuple[int, int]:
    return layer_norm_axes(op.label, x, op.attrs["begin_norm_axis"], op.attrs["begin_params_axis"])


def _gradient_inputs(
    op: OpSpec, x: Tensor, dy: Tensor, variance: Tensor, mean: Tensor, gamma: Tensor
) -> list[Tensor]:
    norm_axis, params_axis = _axes(op, x)
    statistics = (*x.shape[:norm_axis], *[1] * (x.ndim - norm_axis))
    return [
        _widened(op, "x", x),
        _like(op, "dy", dy, x.shape, x),
        _like(op, "variance", variance, statistics, x),
        _like(op, "mean", mean, statistics, x),
        _like(op, "gamma", gamma, x.shape[params_axis:], x),
    ]


def _layer_norm_gradients(op: OpSpec, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    x, dy, variance, mean, gamma = inputs
    norm_axis, params_axis = _axes(op, x)

    def average(values: Tensor) -> Tensor:
        return reduce_over("ReduceMean", values, range(norm_axis, x.ndim), keep_dims=True)

    inverse = 1 / (variance + _GRADIENT_EPSILON).sqrt()
    xhat, scaled = (x - mean) * inverse, dy * gamma
    dx = (scaled - average(scaled) - xhat * average(scaled * xhat)) * inverse
    return dx, *(reduce_over("ReduceSum", terms, range(params_axis)) for terms in (dy * xhat, dy))


@register_composite("LayerNormGrad")
def layer_norm_grad(
    op: OpSpec, x: Tensor, dy: Tensor, variance: Tensor, mean: Tensor, gamma: Tensor
) -> tuple[Tensor, ...]:
    inputs = _gradient_inputs(op, x, dy, variance, mean, gamma)
    dx, dgamma, dbeta = _layer_norm_gradients(op, inputs)
    return dx.to(x.dtype), dgamma.to(gamma.dtype), dbeta.to(gamma.dtype)


@register_composite("LayerNormGradGrad")
def layer_norm_grad_grad(
    op: OpSpec,
    x: Tensor,
    dy: Tensor,
    variance: Tensor,
    mean: Tensor,
    gamma: Tensor,
    d_dx: Tensor,
    d_dg: Tensor,
    d_db: Tensor,
) -> tuple[Tensor, ...]:
    inputs = _gradient_inputs(op, x, dy, variance, mean, gamma)
    seeds = (
        _like(op, "d_dx", d_dx, x.shape, x),
        _like(op, "d_dg", d_dg, gamma.shape, x),
        _like(op, "d_db", d_db, gamma.shape, x),
    )
    found = pull_back(lambda xs: _layer_norm_gradients(op, xs), inputs, seeds, (True,) * 5)
    by_x, by_dy, by_variance, by_mean, by_gamma = (g for g in found if g is not None)
    count = math.prod(x.shape[_axes(op, x)[0] :])
    by_x = by_x + (by_mean + 2 * by_variance * (inputs[0] - inputs[3])) / count
    return by_x.to(x.dtype), by_dy.to(dy.dtype), by_gamma.to(gamma.dtype)


def _nearby_sum(values: Tensor, before: int, after: int) -> Tensor:
    """For each channel, the sum over it and so many channels on each side."""
    if is_static(channels := values.shape[1:2]):
        before, after = min(before, channels[0]), min(after, channels[0])
    padded = pad(values, (0, 0) * (values.ndim - 2) + (before, after))
    reach = before + after
    first, *others = (padded[:, shift : shift - reach or None] for shift in range(reach + 1))
    return sum(others, first)


def _lrn_base(op: OpSpec, x: Tensor) -> Tensor:
    Validator(op.label).check_rank("x", x.shape, 4)
    radius = op.attrs["depth_radius"]
    base: Tensor = op.attrs["bias"] + op.attrs["alpha"] * _nearby_sum(x.square(), radius, radius)
    return base


@register_composite("LRN")
def lrn(op: OpSpec, x: Tensor) -> Tensor:
    wide = _widened(op, "x", x)
    return wide.div(_lrn_base(op, wide).pow(op.attrs["beta"])).to(x.dtype)


@register_composite("LRNGrad")
def lrn_grad(op: OpSpec, grads: Tensor, x: Tensor, y: Tensor) -> Tensor:
    wide, attrs = _widened(op, "x", x), op.attrs
    dy, base = _like(op, "grads", grads, x.shape, x), _lrn_base(op, wide)
    shares = dy * _like(op, "y", y, x.shape, x) / base
    shared = _nearby_sum(shares, attrs["depth_radius"], attrs["depth_radius"])
    dx: Tensor = dy / base.pow(attrs["beta"]) - wide * shared * (2 * attrs["alpha"] * attrs["beta"])
    return dx.to(x.dtype)


@register_composite("LocalResponseNorm")
def local_response_norm(op: OpSpec, x: Tensor) -> Tensor:
    """PyTorch's form: a mean over `size` channels, of which an odd one out comes before."""
    wide, size = _widened(op, "input", x), op.attrs["size"]
    total = _nearby_sum(wide.square(), size // 2, (size - 1) // 2)
    base: Tensor = total * (op.attrs["alpha"] / size) + op.attrs["k"]
    return (wide / base.pow(op.attrs["beta"])).to(x.dtype)


@register_composite("L2Normalize")
def l2_normalize(op: OpSpec, x: Tensor) -> Tensor:
    wide = _widened(op, "x", x)
    axis = Validator(op.label).check_axis("axis", op.attrs["axis"][0], x.ndim)
    total = reduce_over("ReduceSum", wide.square(), (axis,), keep_dims=True)
    return (wide / maximum(total, op.attrs["epsilon"]).sqrt()).to(x.dtype)


@register_composite("LpNorm")
def lp_norm(op: OpSpec, x: Tensor) -> Tensor:
    wide, attrs = _widened(op, "input", x), op.attrs
    axes = as_axes(op.label, "axis", attrs["axis"], x.ndim)
    if not axes:
        Validator(op.label).fail("axis", "one axis or more", axes)
    norm = vector_norm(wide, attrs["p"], axes if x.ndim else (), attrs["keep_dims"])
    return maximum(norm, attrs["epsilon"]).to(x.dtype)
