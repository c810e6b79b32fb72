"""How NumPy's functions and operators treat a Tensor.

On plain tensors NumPy computes its own result. On one that `grad`, `jit` or `vmap` follows, the
common functions run as operators, and any other warns that its result has left the gradient.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from msops.common import dtype as types
from msops.common.errors import TraceError, warn
from msops.common.interpreter import current
from msops.common.tensor import Abstract, Tensor, is_device_array
from msops.common.tree import leaves, map_leaves
from msops.ops import reduction
from msops.ops.arguments import as_axes
from msops.ops.elementwise.operands import binary, select
from msops.ops.layout.joining import concat, stack
from msops.runtime.dispatch import present

_INEXACT = types.FLOATS | types.COMPLEXES

# The method that `array OP tensor` comes to. NumPy sends that here as a call of the ufunc.
_COMPARISONS: dict[Any, str] = {
    np.equal: "__eq__", np.not_equal: "__ne__", np.less: "__gt__", np.less_equal: "__ge__",
    np.greater: "__lt__", np.greater_equal: "__le__",
}  # fmt: skip
_REFLECTED: dict[Any, str] = {
    np.add: "__radd__", np.subtract: "__rsub__", np.multiply: "__rmul__",
    np.true_divide: "__rtruediv__", np.floor_divide: "__rfloordiv__", np.remainder: "__rmod__",
    np.power: "__rpow__", np.matmul: "__rmatmul__", np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__", **_COMPARISONS,
}  # fmt: skip

_UFUNCS: dict[Any, Callable[..., Tensor]] = {
    np.add: lambda x, y: x + y,
    np.subtract: lambda x, y: x - y,
    np.multiply: lambda x, y: x * y,
    np.true_divide: lambda x, y: x / y,
    np.floor_divide: lambda x, y: x // y,
    np.remainder: lambda x, y: x % y,
    np.power: lambda x, y: x**y,
    np.matmul: lambda x, y: x @ y,
    np.maximum: lambda x, y: binary("Maximum", x, y),
    np.minimum: lambda x, y: binary("Minimum", x, y),
    np.negative: lambda x: -x,
    np.absolute: lambda x: x.abs(),
    np.sign: lambda x: x.sign(),
    np.square: lambda x: x.square(),
    np.sqrt: lambda x: x.sqrt(),
    np.exp: lambda x: x.exp(),
    np.log: lambda x: x.log(),
    np.tanh: lambda x: x.tanh(),
}


def _reduce(name: str, a: Tensor, axis: Any, keepdims: bool, dtype: Any = None) -> Tensor:
    """With NumPy's meaning of `axis`: None is every axis, and an empty tuple is none."""
    axes = range(a.ndim) if axis is None else as_axes(name, "axis", axis, a.ndim)
    return reduction.reduce_over(name, a if dtype is None else a.to(dtype), axes, keepdims)


def _sum(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("ReduceSum", a, axis, keepdims, dtype)


def _mean(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("ReduceMean", a, axis, keepdims, dtype)


def _max(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("ReduceMax", a, axis, keepdims)


def _min(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("ReduceMin", a, axis, keepdims)


def _var(a: Tensor, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    axes = range(a.ndim) if axis is None else as_axes("var", "axis", axis, a.ndim)
    count, x = math.prod(a.shape[i] for i in axes), a.to(types.accumulator(a.dtype))
    squares = (x - _mean(x, axis, keepdims=True)).square()
    return (_sum(squares, axis, keepdims=keepdims) / (count - ddof)).to(a.dtype)


def _std(a: Tensor, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    return _var(a, axis, ddof=ddof, keepdims=keepdims).sqrt()


def _concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    return concat([x.reshape(-1) for x in arrays]) if axis is None else concat(arrays, axis)


# NumPy's reductions call a method of their name, with arguments that Tensor's do not take.
_REDUCTIONS: dict[Any, Callable[..., Tensor]] = {
    np.sum: _sum, np.mean: _mean, np.max: _max, np.amax: _max, np.min: _min, np.amin: _min,
    np.var: _var, np.std: _std,
}  # fmt: skip
_FUNCTIONS: dict[Any, Callable[..., Tensor]] = {
    **_REDUCTIONS,
    np.reshape: lambda a, shape: a.reshape(shape),
    np.ravel: lambda a: a.reshape(-1),
    np.transpose: lambda a, axes=None: a.permute(axes),
    np.clip: lambda a, a_min, a_max: a.clamp(a_min, a_max),
    np.where: select,
    np.concatenate: _concatenate,
    np.stack: lambda arrays, axis=0: stack(arrays, axis),
}
# These too would call a method of their name, which means something else or takes other arguments.
_NAMESAKES = frozenset(
    {np.all, np.any, np.argsort, np.around, np.clip, np.cumsum, np.repeat, np.round}
)
# These call only a Tensor's own methods or attributes, which do the right thing.
_USE_METHODS = frozenset({np.shape, np.ndim, np.size, np.squeeze, np.swapaxes, np.transpose})
# No value of their argument reaches their result.
_IGNORE_VALUES = frozenset({np.zeros_like, np.ones_like, np.empty_like, np.full_like})


def _is_followed(arguments: Any) -> bool:
    """Whether a transformation follows any float tensor in there."""
    return current.get() is not None and any(
        isinstance(x, Tensor) and x.dtype in _INEXACT and isinstance(present(x)._data, Abstract)
        for x in leaves(arguments)
    )


def _as_arrays(arguments: Any) -> Any:
    return map_leaves(lambda x: x.asnumpy() if isinstance(x, Tensor) else x, arguments)


def _warn_if_cut(name: str, result: Any) -> None:
    if any(np.asarray(leaf).dtype.kind in "fcV" for leaf in leaves(result) if leaf is not None):
        warn(
            f"numpy.{name} gave a constant: no gradient passes through it. Use msops's operators, "
            "or pass it tensor.asnumpy() if a constant is meant."
        )


def _as_operand(value: Any) -> Any:
    return Tensor(value) if isinstance(value, list | tuple) else value


def _update(ufunc: Any, array: Any, tensor: Tensor) -> Tensor:
    """`array OP= tensor`, for a followed tensor: writes the array, and gives Python a Tensor to
    bind to the array's name, through which the gradient passes."""
    result = _UFUNCS[ufunc](Tensor(array), tensor)
    try:
        values = result.asnumpy()
    except TraceError:
        raise
    except RuntimeError:  # Under `vmap` each item has its own result, and no array could hold it.
        return result
    np.copyto(array, values)
    return result


def array_ufunc(self: Tensor, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    written = (*options.get("out", ()), *(inputs[:1] if method == "at" else ()))
    if any(isinstance(target, Tensor) for target in written):
        return NotImplemented
    first, is_call = inputs[0], method == "__call__"
    is_array = isinstance(first, np.ndarray | np.generic) or is_device_array(first)
    if is_call and not options and ufunc in _REFLECTED and is_array:
        if ufunc in _COMPARISONS and first.shape == ():
            first = first[()]  # NumPy has turned the scalar into an array, which promotes.
        return getattr(self, _REFLECTED[ufunc])(first)
    is_followed = _is_followed(inputs)
    if is_followed and is_call and ufunc in _UFUNCS:
        if not options:
            return _UFUNCS[ufunc](*map(_as_operand, inputs))
        if written and written[0] is first and ufunc.nin == 2 and set(options) <= {"out", "axes"}:
            return _update(ufunc, first, self)
    result = getattr(ufunc, method)(*_as_arrays(inputs), **_as_arrays(options))
    if is_followed:
        _warn_if_cut(ufunc.__name__, (result, written))
    return result


def _takes(function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def array_function(self: Tensor, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
    is_followed = function not in _IGNORE_VALUES and _is_followed((args, kwargs))
    if is_followed and function in _FUNCTIONS and _takes(_FUNCTIONS[function], args, kwargs):
        return _FUNCTIONS[function](*args, **kwargs)
    if function in _REDUCTIONS or function in _NAMESAKES:
        args, kwargs = _as_arrays((args, kwargs))
    # An array's handler runs NumPy's own implementation, without dispatching again.
    result = np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)
    if is_followed and function not in _USE_METHODS and not isinstance(result, Tensor):
        _warn_if_cut(function.__name__, result)
    return result
