"""The functions of tensors, with PyTorch's arguments and result types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msops import ops
from msops.common.dtype import FLOATS, float32, int64
from msops.common.errors import UnsupportedError
from msops.common.modules import offer
from msops.common.tensor import Tensor, as_tensor, is_tensor_like
from msops.infer.elementwise import INEXACT
from msops.ops.ordering import in_order
from msops.ops.statistics import wide_norm


def _sizes(size: tuple[Any, ...]) -> Any:
    return size[0] if len(size) == 1 else size


def _as(input: Any, dtype: Any) -> Tensor:
    x = as_tensor(input, "mint", "input")
    return x if dtype is None else x.to(dtype)


def _scaled(other: Any, alpha: Any) -> Any:
    return other if type(alpha) is int and alpha == 1 else other * alpha


def _drawing(draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def with_generator(*arguments: Any, generator: None = None, dtype: Any = None) -> Tensor:
        if generator is not None:
            raise UnsupportedError(f"a 'generator' in '{draw.__name__}'")
        return draw(*arguments, dtype=dtype)

    with_generator.__doc__ = draw.__doc__
    return with_generator


def _randint(*bounds_and_size: Any, dtype: Any = None) -> Tensor:
    """`randint(low=0, high, size)`."""
    return ops.randint(*(0,) * (len(bounds_and_size) == 2), *bounds_and_size, dtype=dtype)


def _extreme(method: str, of_two: Callable[..., Tensor]) -> Callable[..., Any]:
    def extreme(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
        """The extreme value; with `dim`, also its position; with a tensor, that of each pair."""
        if is_tensor_like(dim):
            return of_two(input, dim)
        of_input = getattr(_as(input, None), method)
        return of_input() if dim is None else of_input(dim, keepdim)

    return extreme


def _argmin(input: Any, dim: int | None = None, keepdim: bool = False) -> Tensor:
    x = _as(input, None)
    return ops.argmax((x == ops.amin(x, dim, True)) | (x != x), dim, keepdim)


def _spread(function: Callable[..., Any]) -> Callable[..., Any]:
    def spread(
        input: Any,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        """Over `dim`, with `correction` taken from the count: by default 1 if `unbiased`."""
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        return function(input, dim, unbiased if correction is None else correction, keepdim)

    return spread


def _cumsum(input: Any, dim: int, dtype: Any = None) -> Tensor:
    return ops.cumsum(input, dim, int64 if dtype is None and input.dtype not in INEXACT else dtype)


def _norm(
    input: Any, p: Any = "fro", dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    x = _as(input, dtype)
    return wide_norm("norm", x, 2 if p in ("fro", None) else p, dim, keepdim).to(x.dtype)


def _squeeze(input: Any, dim: Any = None) -> Tensor:
    return _as(input, None) if isinstance(dim, tuple) and not dim else ops.squeeze(input, dim)


def _in_floats(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input: function(_as(input, None if input.dtype in FLOATS else float32))


# Those that `ops` has with the same arguments.
_SAME = (
    "abs", "arange", "bmm", "broadcast_to", "ceil", "clamp", "clip", "cos", "div", "erf", "erfc",
    "exp", "expm1", "eye", "flip", "floor", "full", "greater", "greater_equal", "isfinite", "isinf",
    "isnan", "less", "less_equal", "linspace", "log", "log1p", "logical_and", "logical_not",
    "logical_or", "logsumexp", "matmul", "maximum", "minimum", "movedim", "mul", "neg", "not_equal",
    "ones_like", "pow", "rand_like", "randn_like", "reciprocal", "reshape", "roll", "round",
    "rsqrt", "sign", "sin", "sqrt", "square", "sum", "swapaxes", "tanh", "tile", "tril", "triu",
    "trunc", "unbind", "unsqueeze", "where", "zeros_like",
)  # fmt: skip
_RENAMED = {
    "clone": "deepcopy", "divide": "div", "eq": "equal", "floor_divide": "floor_div",
    "ge": "greater_equal", "gt": "greater", "le": "less_equal", "lt": "less", "mm": "matmul",
    "ne": "not_equal", "negative": "neg", "remainder": "floor_mod",
}  # fmt: skip

__all__ = offer(__name__, {
    **{name: getattr(ops, name) for name in _SAME},
    **{name: getattr(ops, own) for name, own in _RENAMED.items()},
    "add": lambda input, other, *, alpha=1: ops.add(input, _scaled(other, alpha)),
    "sub": lambda input, other, *, alpha=1: ops.sub(input, _scaled(other, alpha)),
    "equal": lambda input, other: input.shape == other.shape and bool(ops.all(input == other)),
    "sigmoid": _in_floats(ops.sigmoid),
    "softmax": lambda input, dim, *, dtype=None: ops.softmax(input, dim, dtype=dtype),
    "zeros": lambda *size, dtype=None: ops.zeros(_sizes(size), dtype),
    "ones": lambda *size, dtype=None: ops.ones(_sizes(size), dtype),
    "full_like": lambda input, fill_value, *, dtype=None: ops.full(
        input.shape, fill_value, dtype=input.dtype if dtype is None else dtype
    ),
    "meshgrid": lambda *tensors, indexing="ij": ops.meshgrid(*tensors, indexing=indexing or "ij"),
    "rand": _drawing(ops.rand),
    "randn": _drawing(ops.randn),
    "randint": _drawing(_randint),
    "bernoulli": lambda input: ops.bernoulli(input, _as(input, None)),
    **dict.fromkeys(("cat", "concat"), lambda tensors, dim=0: ops.concat(tensors, dim)),
    "stack": lambda tensors, dim=0: ops.stack(tensors, dim),
    "split": lambda tensor, split_size_or_sections, dim=0: ops.split(
        tensor, split_size_or_sections, dim
    ),
    "chunk": lambda input, chunks, dim=0: ops.chunk(input, chunks, dim),
    "narrow": lambda input, dim, start, length: ops.narrow(input, dim, start, length),
    "squeeze": _squeeze,
    "flatten": lambda input, start_dim=0, end_dim=-1: ops.flatten(
        input, start_dim=start_dim, end_dim=end_dim
    ),
    "permute": lambda input, dims: ops.transpose(input, dims),
    "transpose": lambda input, dim0, dim1: ops.swapaxes(input, dim0, dim1),
    "t": lambda input: _as(input, None).t(),
    "repeat_interleave": lambda input, repeats, dim=None, *, output_size=None: (
        ops.repeat_interleave(input, repeats, dim)
    ),
    "gather": lambda input, dim, index: ops.gather_d(input, dim, index),
    "index_select": lambda input, dim, index: ops.gather(input, ops.reshape(index, -1), dim),
    "masked_fill": lambda input, mask, value: ops.masked_fill(input, mask, value),
    "mean": lambda input, dim=None, keepdim=False, *, dtype=None: ops.mean(
        _as(input, dtype), dim, keepdim
    ),
    **{name: _spread(getattr(ops, name)) for name in ("var", "std", "var_mean", "std_mean")},
    "norm": _norm,
    "all": lambda input, dim=None, keepdim=False: ops.all(input, dim, keepdim),
    "any": lambda input, dim=None, keepdim=False: ops.any(input, dim, keepdim),
    "max": _extreme("max", ops.maximum),
    "min": _extreme("min", ops.minimum),
    "amax": lambda input, dim=(), keepdim=False: ops.amax(input, dim, keepdim),
    "amin": lambda input, dim=(), keepdim=False: ops.amin(input, dim, keepdim),
    "argmax": ops.argmax,
    "argmin": _argmin,
    "cumsum": _cumsum,
    "sort": lambda input, dim=-1, descending=False, stable=False: in_order(
        "sort", input, dim, descending
    ),
    "argsort": lambda input, dim=-1, descending=False, stable=False: in_order(
        "argsort", input, dim, descending
    )[1],
    "topk": lambda input, k, dim=-1, largest=True, sorted=True: in_order(
        "topk", input, dim, largest, k
    ),
})  # fmt: skip
