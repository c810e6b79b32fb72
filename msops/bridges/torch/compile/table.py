"""PyTorch's ATen operators in terms of msops's.

A rule takes the spec of the operator's first result, and then the arguments of its schema in order.
It raises an exception for a call that it cannot translate. What has no rule is decomposed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from msops import ops
from msops.bridges.torch.program import parse
from msops.common.dtype import INTEGERS, accumulator, bool_, float64, int64
from msops.common.spec import TensorSpec
from msops.common.tensor import Tensor
from msops.infer.elementwise.promotion import kind
from msops.mint import tensors
from msops.mint.nn import functional
from msops.runtime.dispatch import call

Rule = Callable[..., Any]

# Their other public names are made at run time.
mint: Any = tensors
F: Any = functional


def _plain(function: Callable[..., Any]) -> Rule:
    return lambda out, *args: function(*args)


def _arithmetic(function: Callable[..., Any]) -> Rule:
    """In the result's dtype. PyTorch does not round a scalar to a half type first."""

    def rule(out: TensorSpec, *args: Any) -> Any:
        has_scalar = any(isinstance(x, float) or getattr(x, "ndim", 1) == 0 for x in args)
        dtype = accumulator(out.dtype) if has_scalar else out.dtype
        result = function(*(x.to(dtype) if isinstance(x, Tensor) else x for x in args))
        return result.to(out.dtype)

    return rule


def _comparison(function: Callable[..., Any]) -> Rule:
    """A tensor of rank 0 takes the dtype of another of its kind, as a number would."""

    def narrowed(x: Any, other: Any) -> Any:
        if not (isinstance(x, Tensor) and isinstance(other, Tensor)) or x.ndim or not other.ndim:
            return x
        return x.to(other.dtype) if kind(x.dtype) <= kind(other.dtype) else x

    return lambda out, x, y: function(narrowed(x, y), narrowed(y, x))


def _as(out: TensorSpec, x: Any) -> Tensor:
    return ops.cast(x, out.dtype)


def fitted(out: TensorSpec, x: Any, *ignored: Any) -> Tensor:
    """A tensor or a number, with this shape and dtype."""
    if not isinstance(x, Tensor):
        return ops.full(out.shape, x, dtype=out.dtype)
    return _as(out, x) if x.shape == out.shape else _as(out, x).broadcast_to(out.shape)


def _scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def _divide(x: Any, y: Any, mode: str | None = None) -> Tensor:
    return ops.div(x, y, rounding_mode=mode)


def _choosing(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`maximum` or `minimum`, whose tied operands share the gradient."""
    return lambda x, y: function(x, y) if kind(x.dtype) < 2 else _shared_at_ties(function, x, y)


def _shared_at_ties(function: Callable[..., Tensor], x: Tensor, y: Tensor) -> Tensor:
    mean = x * 0.5 + y * 0.5
    return ops.where((x == y) & (mean == x), mean, function(x, y))


def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Any:
    if input_scale != 1:
        return ops.where(x > 0, x, ops.elu(x * input_scale, float(alpha))) * scale
    return _scaled(ops.elu(x, float(alpha)), scale)


def _hardsigmoid(x: Tensor) -> Any:
    y = ops.hardsigmoid(x)
    if x.dtype is not float64:
        return y
    return y + (y - ops.stop_gradient(y)) * 2**-25  # PyTorch's slope is 1/6 rounded to float32.


def _add_to_product(bias: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Any:
    product = _scaled(ops.matmul(a, b), alpha)
    return product + _scaled(bias, beta) if beta else product


def _per_axis(sizes: Sequence[int]) -> Any:
    """ATen writes one size for all axes as a list of one."""
    return sizes[0] if len(sizes) == 1 else tuple(sizes)


def _windowed(function: Callable[..., Any]) -> Rule:
    return lambda out, *args: function(*(_per_axis(x) if type(x) is list else x for x in args))


def _convolution(x: Tensor, weight: Tensor, bias: Any, *settings: Any) -> Any:
    stride, padding, dilation, is_transposed, output_padding, groups = settings
    if is_transposed:
        transposed = getattr(F, f"conv_transpose{weight.ndim - 2}d")
        return transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return getattr(F, f"conv{weight.ndim - 2}d")(x, weight, bias, stride, padding, dilation, groups)


def _resize(mode: str, *, antialias: bool = False) -> Rule:
    def rule(out: TensorSpec, x: Tensor, size: Any, *rest: Any) -> Any:
        if x.dtype in INTEGERS and not mode.startswith("nearest"):
            raise NotImplementedError("PyTorch blends integers in fixed point")
        *corners, scales = rest
        given = (None if sizes is None else tuple(sizes) for sizes in (size, scales))
        return F.interpolate(x, *given, mode, *corners, antialias=antialias)

    return rule


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Any, dropout: float, *rest: Any) -> Any:
    if dropout:
        raise NotImplementedError("its dropout draws from PyTorch's generator")
    return F.scaled_dot_product_attention(q, k, v, mask, 0.0, *rest)


def _safe_softmax(out: TensorSpec, x: Tensor, axis: int, dtype: Any) -> Tensor:
    is_blind = ops.amax(x, axis, True) == -math.inf
    return ops.where(is_blind, 0.0, ops.softmax(ops.where(is_blind, 0.0, _as(out, x)), axis))


def _unfold(out: TensorSpec, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    axis %= x.ndim
    places = ops.arange(out.shape[axis]).unsqueeze(1) * step + ops.arange(size)
    return ops.movedim(ops.gather(x, places, axis), axis + 1, -1)


def _along(x: Tensor, axis: int, key: Any) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), key)]


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[tuple(slice(None) if index is None else index for index in indices)]


def _embedding(table: Tensor, indices: Tensor, padding: int, *gradient_options: bool) -> Tensor:
    if padding >= 0 or any(gradient_options):
        raise NotImplementedError("msops lacks these options of its gradient")
    return ops.gather(table, indices, 0)


def _concat(out: TensorSpec, parts: Sequence[Tensor], axis: int) -> Tensor:
    # PyTorch passes over an empty vector, whatever the others' rank.
    return ops.concat([_as(out, x) for x in parts if x.ndim == out.ndim], axis)


def _pad(x: Tensor, sizes: Sequence[int], mode: str = "constant", value: Any = None) -> Any:
    return F.pad(x, tuple(sizes), mode, value) if any(sizes) else x


def _reduction(function: Callable[..., Any]) -> Rule:
    def rule(out: TensorSpec, x: Tensor, axes: Any = None, keep: bool = False, *dtype: Any) -> Any:
        return _as(out, function(_as(out, x), tuple(axes) if axes else None, keep))

    return rule


def _spread(function: Callable[..., Any]) -> Rule:
    return lambda out, x, axes, correction, keep: function(
        x, tuple(axes) if axes else None, 1 if correction is None else correction, keep
    )


def _extreme_along(find: Callable[..., Tensor]) -> Rule:
    """The gradient goes to the one element whose position is returned."""

    def rule(out: TensorSpec, x: Tensor, axis: int, keep: bool) -> Any:
        positions = find(x, axis, True)
        return ops.gather_d(x, axis, positions).reshape(out.shape), positions.reshape(out.shape)

    return rule


def _range(out: TensorSpec, start: Any, step: Any) -> Tensor:
    wide = ops.arange(math.prod(out.shape), dtype=int64)
    if out.dtype in INTEGERS:  # PyTorch drops their fractions first.
        start, step = int(start), int(step)
    elif not (isinstance(start, int) and isinstance(step, int)):
        wide = wide.to(float64)
    return _as(out, wide * step + start)


def _filling(value: Any) -> Rule:
    return lambda out, *ignored: fitted(out, value)


def _wrapped_operator(key: str, operands: Sequence[Tensor]) -> Any:
    return call(parse(key).op, *operands)


_UNARY = (
    "abs", "ceil", "cos", "erf", "erfc", "exp", "expm1", "floor", "hardswish", "log",
    "log1p", "mish", "neg", "reciprocal", "relu", "relu6", "round", "rsqrt", "sigmoid", "sign",
    "silu", "sin", "sqrt", "square", "tanh", "trunc",
)  # fmt: skip
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{f"{name}.default": getattr(ops, name) for name in _UNARY},
    "add.Tensor add.Scalar": lambda x, y, alpha: ops.add(x, _scaled(y, alpha)),
    "sub.Tensor sub.Scalar": lambda x, y, alpha: ops.sub(x, _scaled(y, alpha)),
    "rsub.Tensor rsub.Scalar": lambda x, y, alpha: ops.sub(y, _scaled(x, alpha)),
    "mul.Tensor mul.Scalar": ops.mul,
    "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode": _divide,
    "floor_divide.default floor_divide.Scalar": ops.floor_div,
    "remainder.Tensor remainder.Scalar": ops.floor_mod,
    "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": ops.pow,
    "addcmul.default": lambda x, y, z, value: x + _scaled(y, value) * z,
    "maximum.default": _choosing(ops.maximum),
    "minimum.default": _choosing(ops.minimum),
    "clamp.default clamp_min.default": ops.clamp,
    "clamp_max.default": lambda x, greatest: ops.clamp(x, None, greatest),
    "gelu.default": ops.gelu,
    "hardsigmoid.default": _hardsigmoid,
    "elu.default": _elu,
    "celu.default": ops.celu,
    "hardtanh.default": ops.hardtanh,
    "hardshrink.default": ops.hardshrink,
    "softshrink.default": ops.softshrink,
    "leaky_relu.default": ops.leaky_relu,
    "log_sigmoid.default": ops.logsigmoid,
    "softplus.default": ops.softplus,
    "threshold.default": ops.threshold,
}
_COMPARISONS = {
    "eq": ops.equal, "ne": ops.not_equal, "lt": ops.less, "le": ops.less_equal, "gt": ops.greater,
    "ge": ops.greater_equal,
}  # fmt: skip
_SAME_ARGUMENTS: dict[str, Callable[..., Any]] = {
    **{
        f"{name}.default": getattr(mint, name)
        for name in (
            "argmax", "argmin", "bmm", "flip", "index_select", "isinf", "isnan", "logical_and",
            "logical_not", "logical_or", "matmul", "mm", "permute", "roll", "tril", "triu",
        )
    },
    **{f"{name}.default": getattr(F, name) for name in ("glu", "linear", "prelu", "rms_norm")},
    "addmm.default baddbmm.default": _add_to_product,
    "batch_norm.default": lambda x, weight, bias, mean, variance, *rest: F.batch_norm(
        x, mean, variance, weight, bias, *rest[:3]
    ),
    "instance_norm.default": lambda x, weight, bias, mean, variance, *rest: F.instance_norm(
        x, mean, variance, weight, bias, *rest[:3]
    ),
    "group_norm.default": lambda *args: F.group_norm(*args[:5]),
    "layer_norm.default": lambda *args: F.layer_norm(*args[:5]),
    "scaled_dot_product_attention.default": _attention,
    "pad.default": _pad,
    "constant_pad_nd.default": lambda x, sizes, value: _pad(x, sizes, "constant", value),
    "detach.default": ops.stop_gradient,
    "t.default": mint.t,
    "transpose.int": mint.transpose,
    "select.int": _along,
    "slice.Tensor": lambda x, axis, *bounds: _along(x, axis, slice(*bounds)),
    "split.Tensor split_with_sizes.default": ops.split,
    "unbind.int": ops.unbind,
    "repeat.default": ops.tile,
    "repeat_interleave.self_int": lambda *args: ops.repeat_interleave(*args[:3]),
    "index.Tensor": _index,
    "embedding.default": _embedding,
    "gather.default": lambda x, axis, index, is_sparse: ops.gather_d(x, axis, index),
    "any.default any.dim any.dims": mint.any,
    "all.default all.dim all.dims": mint.all,
    "max.default": ops.amax,
    "min.default": ops.amin,
    "linalg_vector_norm.default": lambda x, order, axes, keep, dtype: mint.norm(
        x, order, axes and tuple(axes), keep, dtype=dtype
    ),
}  # fmt: skip
_WINDOWS: dict[str, Callable[..., Any]] = {
    **{
        f"{name}{rank}d.default": getattr(F, f"{name}{rank}d")
        for name in ("max_pool", "avg_pool", "adaptive_avg_pool")
        for rank in (1, 2, 3)
    },
    **{
        f"{name}.default": functools.partial(getattr(F, own), return_indices=True)
        for rank in (1, 2, 3)
        for name, own in (
            (f"max_pool{rank}d_with_indices", f"max_pool{rank}d"),
            (f"adaptive_max_pool{rank}d", f"adaptive_max_pool{rank}d"),
        )
    },
    "convolution.default": _convolution,
    "im2col.default": F.unfold,
    "col2im.default": F.fold,
}
_OTHERS: dict[str, Rule] = {
    "view.default _unsafe_view.default _reshape_alias.default unsqueeze.default squeeze.default "
    "squeeze.dim squeeze.dims": lambda out, x, *ignored: x.reshape(out.shape),
    "alias.default clone.default _to_copy.default expand.default lift_fresh.default": fitted,
    "copy.default fill.Scalar fill.Tensor full.default full_like.default": (
        lambda out, like, value, *ignored: fitted(out, value)
    ),
    "new_full.default": lambda out, like, size, value, dtype: fitted(out, value),
    "scalar_tensor.default": fitted,
    "empty.memory_format empty_like.default empty_strided.default new_empty.default zero.default "
    "zeros.default zeros_like.default new_zeros.default": _filling(0),
    "ones.default ones_like.default new_ones.default": _filling(1),
    "arange.default": lambda out, *ignored: _range(out, 0, 1),
    "arange.start": lambda out, start, *ignored: _range(out, start, 1),
    "arange.start_step": lambda out, start, end, step, dtype: _range(out, start, step),
    "eye.default eye.m": lambda out, *ignored: ops.eye(out.shape[0], out.shape[1], out.dtype),
    "cat.default": _concat,
    "where.self": lambda out, condition, x, y: ops.where(condition, _as(out, x), _as(out, y)),
    "masked_fill.Scalar masked_fill.Tensor": lambda out, x, mask, value: ops.where(
        mask, _as(out, value), x
    ),
    "softmax.int": lambda out, x, axis, dtype: ops.softmax(_as(out, x), axis),
    "log_softmax.int": lambda out, x, axis, dtype: ops.log_softmax(_as(out, x), axis),
    "_softmax.default": lambda out, x, axis, widens: ops.softmax(_as(out, x), axis),
    "_log_softmax.default": lambda out, x, axis, widens: ops.log_softmax(_as(out, x), axis),
    "_safe_softmax.default": _safe_softmax,
    "unfold.default": _unfold,
    "sum.dim_IntList": _reduction(ops.sum),
    "mean.dim": _reduction(ops.mean),
    "amax.default": _reduction(ops.amax),
    "amin.default": _reduction(ops.amin),
    "logsumexp.default": _reduction(ops.logsumexp),
    "sum.default": lambda out, x, dtype: _as(out, ops.sum(_as(out, x))),
    "mean.default": lambda out, x, dtype: ops.mean(_as(out, x)),
    "var.correction": _spread(ops.var),
    "std.correction": _spread(ops.std),
    "var_mean.correction": _spread(ops.var_mean),
    "std_mean.correction": _spread(ops.std_mean),
    "max.dim": _extreme_along(ops.argmax),
    "min.dim": _extreme_along(mint.argmin),
}
_RESIZES = {
    **{f"upsample_nearest{rank}d": _resize("nearest") for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": _resize("nearest-exact") for rank in (1, 2, 3)},
    "upsample_linear1d": _resize("linear"),
    "upsample_bilinear2d": _resize("bilinear"),
    "upsample_trilinear3d": _resize("trilinear"),
    "upsample_bicubic2d": _resize("bicubic"),
    "_upsample_bilinear2d_aa": _resize("bilinear", antialias=True),
    "_upsample_bicubic2d_aa": _resize("bicubic", antialias=True),
}


def _on_bools(function: Callable[..., Tensor]) -> Rule:
    def rule(out: TensorSpec, *args: Any) -> Tensor:
        if out.dtype is not bool_:
            raise NotImplementedError("msops has it only for bools")
        return function(*args)

    return rule


_ATEN: dict[str, Rule] = {
    **{names: _arithmetic(function) for names, function in _ARITHMETIC.items()},
    **{f"{name}.Tensor {name}.Scalar": _comparison(f) for name, f in _COMPARISONS.items()},
    **{names: _plain(function) for names, function in _SAME_ARGUMENTS.items()},
    **{names: _windowed(function) for names, function in _WINDOWS.items()},
    **{f"{name}.vec": rule for name, rule in _RESIZES.items()},
    "bitwise_and.Tensor": _on_bools(ops.logical_and),
    "bitwise_or.Tensor": _on_bools(ops.logical_or),
    "bitwise_not.default": _on_bools(ops.logical_not),
    **_OTHERS,
}
RULES: dict[str, Rule] = {
    "msops.launch.default": _plain(_wrapped_operator),
    **{f"aten.{name}": rule for names, rule in _ATEN.items() for name in names.split()},
}

# These read no tensor's values. PyTorch's generator fills them before a piece runs.
DRAWS = frozenset({
    "aten.bernoulli_.float", "aten.normal_.default", "aten.uniform_.default", "aten.rand.default",
    "aten.randn.default", "aten.rand_like.default", "aten.randn_like.default",
})  # fmt: skip
