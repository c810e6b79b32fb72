"""`mindspore.numpy`: NumPy's names and arguments, on Tensors. Its default types have 32 bits."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from msops import ops
from msops.common import dtype as types
from msops.common.modules import offer
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator, is_int
from msops.ops.arguments import as_sizes
from msops.ops.layout.splitting import equal_parts

_NARROWED = {types.int64: types.int32, types.float64: types.float32}


def _dtype(dtype: Any) -> Any:
    return {int: types.int32, float: types.float32, bool: types.bool_}.get(dtype, dtype)


def _as(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None else x.to(_dtype(dtype))


def _narrowed(x: Tensor, dtype: Any) -> Tensor:
    return _as(x, _NARROWED.get(x.dtype) if dtype is None else dtype)


def _asarray(a: Any, dtype: Any = None) -> Tensor:
    if isinstance(a, Tensor):
        return _as(a, dtype)
    return _narrowed(Tensor(a), None) if dtype is None else Tensor(a, _dtype(dtype))


def _arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    values = ops.arange(start, stop, 1 if step is None else step, dtype=_dtype(dtype))
    return _narrowed(values, dtype)


def _split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if is_int(indices_or_sections):
        count = Validator("split").check_int("indices_or_sections", indices_or_sections, 1)
        return list(equal_parts("split", x, count, axis))
    return list(ops.tensor_split(x, indices_or_sections, axis))


def _roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    shifts = as_sizes("roll", "shift", shift)
    if axis is None:
        return ops.roll(a, builtins.sum(shifts))
    axes = as_sizes("roll", "axis", axis)
    if len(shifts) == 1:
        return ops.roll(a, shifts * len(axes), axes)
    return ops.roll(a, shifts, axes * len(shifts) if len(axes) == 1 else axes)


def _concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    return ops.concat([x.flatten() for x in arrays]) if axis is None else ops.concat(arrays, axis)


def _floats(a: Any, dtype: Any = None) -> Tensor:
    x = _as(as_tensor(a, "numpy", "a"), dtype)
    return x if x.dtype in types.FLOATS | types.COMPLEXES else x.to(types.float32)


def _typed(function: Callable[..., Tensor], count: int) -> Callable[..., Tensor]:
    """A function of `count` operands that also takes the result's dtype."""

    def typed(*arguments: Any, dtype: Any = None) -> Tensor:
        if len(arguments) == count + 1:
            *operands, dtype = arguments
            return _as(function(*operands), dtype)
        return _as(function(*arguments), dtype)

    typed.__doc__ = function.__doc__
    return typed


# NumPy's name, and that in `ops`.
_UNARY = {
    **{name: name for name in (
        "abs", "ceil", "cos", "exp", "expm1", "floor", "isfinite", "isinf", "isnan", "log", "log1p",
        "logical_not", "reciprocal", "sign", "sin", "sqrt", "square", "tanh", "trunc",
    )},
    "absolute": "abs", "negative": "neg", "rint": "round",
}  # fmt: skip
_BINARY = {
    **{name: name for name in (
        "add", "equal", "greater", "greater_equal", "less", "less_equal", "logical_and",
        "logical_or", "matmul", "maximum", "minimum", "not_equal",
    )},
    "subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div", "power": "pow",
    "floor_divide": "floor_div", "remainder": "floor_mod", "mod": "floor_mod",
}  # fmt: skip
_DTYPES = (
    "bool_", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16",
    "uint32", "uint64",
)  # fmt: skip

__all__ = offer(__name__, {
    **{name: _typed(getattr(ops, own), 1) for name, own in _UNARY.items()},
    **{name: _typed(getattr(ops, own), 2) for name, own in _BINARY.items()},
    **{name: getattr(types, name) for name in _DTYPES},
    "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": np.newaxis, "pi": math.pi,
    "array": lambda obj, dtype=None: _asarray(obj, dtype).copy(),
    "asarray": _asarray,
    "arange": _arange,
    "linspace": lambda start, stop, num=50, *, dtype=None: ops.linspace(
        start, stop, num, dtype=_dtype(dtype)
    ),
    "ones": lambda shape, dtype=None: ops.ones(shape, _dtype(dtype)),
    "zeros": lambda shape, dtype=None: ops.zeros(shape, _dtype(dtype)),
    "full": lambda shape, fill_value, dtype=None: _narrowed(
        ops.full(shape, fill_value, dtype=_dtype(dtype)), dtype
    ),
    "ones_like": lambda a, dtype=None: ops.ones_like(a, dtype=_dtype(dtype)),
    "zeros_like": lambda a, dtype=None: ops.zeros_like(a, dtype=_dtype(dtype)),
    "eye": lambda N, M=None, *, dtype=None: ops.eye(N, M, _dtype(dtype)),
    "meshgrid": lambda *xi, indexing="xy": list(ops.meshgrid(*xi, indexing=indexing)),
    "tril": lambda m, k=0: ops.tril(m, k),
    "triu": lambda m, k=0: ops.triu(m, k),
    "reshape": lambda x, new_shape: ops.reshape(x, new_shape),
    "ravel": lambda x: ops.reshape(x, -1),
    "transpose": lambda a, axes=None: a.permute(axes),
    "swapaxes": lambda a, axis1, axis2: ops.swapaxes(a, axis1, axis2),
    "moveaxis": lambda a, source, destination: ops.movedim(a, source, destination),
    "expand_dims": lambda a, axis: ops.expand_dims(a, axis),
    "squeeze": lambda a, axis=None: ops.squeeze(a, axis),
    "broadcast_to": lambda array, shape: ops.broadcast_to(array, shape),
    "concatenate": _concatenate,
    "stack": lambda arrays, axis=0: ops.stack(arrays, axis),
    "split": _split,
    "array_split": lambda x, indices_or_sections, axis=0: list(
        ops.tensor_split(x, indices_or_sections, axis)
    ),
    "tile": lambda a, reps: ops.tile(a, reps),
    "repeat": lambda a, repeats, axis=None: ops.repeat_interleave(a, repeats, axis),
    "roll": _roll,
    "flip": lambda m, axis=None: ops.flip(m, list(range(m.ndim)) if axis is None else axis),
    "where": lambda condition, x, y: ops.where(ops.cast(condition, types.bool_), x, y),
    "clip": lambda x, xmin, xmax, dtype=None: _as(ops.clamp(x, xmin, xmax), dtype),
    "tensordot": lambda a, b, axes=2: ops.tensor_dot(a, b, axes),
    "sum": lambda a, axis=None, dtype=None, keepdims=False: ops.sum(
        a, axis, keepdims, dtype=_dtype(dtype)
    ),
    "cumsum": lambda a, axis=None, dtype=None: a.cumsum(axis, _dtype(dtype)),
    "mean": lambda a, axis=None, keepdims=False, dtype=None: ops.mean(
        _floats(a, dtype), axis, keepdims
    ),
    "var": lambda x, axis=None, ddof=0, keepdims=False: ops.var(_floats(x), axis, ddof, keepdims),
    "std": lambda x, axis=None, ddof=0, keepdims=False: ops.std(_floats(x), axis, ddof, keepdims),
    **dict.fromkeys(
        ("amax", "max"), lambda a, axis=None, keepdims=False: ops.amax(a, axis, keepdims)
    ),
    **dict.fromkeys(
        ("amin", "min"), lambda a, axis=None, keepdims=False: ops.amin(a, axis, keepdims)
    ),
    "argmax": lambda a, axis=None: ops.argmax(a, axis),
})  # fmt: skip
