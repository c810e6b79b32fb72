"""Installs Tensor's operators and methods. `common/tensor_methods.py` gives their types."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from msops.common import dtype as types
from msops.common.errors import UnsupportedError
from msops.common.tensor import Tensor, is_tensor_like
from msops.common.validator import Validator, is_int
from msops.infer.elementwise import INEXACT
from msops.ops import activation, ordering, patterns, reduction, shorthand, statistics
from msops.ops.arguments import as_sizes
from msops.ops.elementwise import arithmetic, comparison, special, unary
from msops.ops.elementwise.operands import binary, clamp
from msops.ops.elementwise.promotion import NUMBER_TYPES, cast
from msops.ops.gather import gather, gather_d
from msops.ops.indexing import getitem, setitem
from msops.ops.layout import repeating, splitting
from msops.ops.layout import reshaping as layout
from msops.ops.linear import matmul
from msops.ops.numpy_protocols import array_function, array_ufunc
from msops.ops.patches import fold, unfold

_ARITHMETIC = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "floordiv": "FloorDiv",
    "mod": "FloorMod", "pow": "Pow",
}  # fmt: skip
_COMPARISONS = {
    "eq": "Equal", "ne": "NotEqual", "lt": "Less", "le": "LessEqual", "gt": "Greater",
    "ge": "GreaterEqual",
}  # fmt: skip


def _operator(name: str, *, swap: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, list | tuple):
            other = Tensor(other)
        elif not (is_tensor_like(other) or isinstance(other, NUMBER_TYPES)):
            return NotImplemented
        return binary(name, other, self) if swap else binary(name, self, other)

    return method


def _on_bools(symbol: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """MindSpore's `&`, `|` and `~` work on the bits of integers. Here they take only bools."""

    def method(*operands: Any) -> Tensor:
        for operand in operands:
            if (
                not isinstance(operand, bool)
                and str(getattr(operand, "dtype", "")).lower() != "bool"
            ):
                raise UnsupportedError(f"'{symbol}' on anything but bools")
        return function(*operands)

    return method


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """Sizes or axes that were given one by one or as one sequence."""
    return arguments[0] if len(arguments) == 1 else arguments


def _iterate(self: Tensor) -> Iterator[Tensor]:
    return (self[i] for i in range(len(self)))


def _reshape(self: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    """The same elements in another shape."""
    return layout.reshape(self, _unpacked(sizes if shape is None else (*sizes, shape)))


def _permute(self: Tensor, *axes: Any) -> Tensor:
    """The tensor with its axes in this order, or reversed if none is given."""
    order = _unpacked(axes) if axes else None
    return layout.transpose(self, list(reversed(range(self.ndim))) if order is None else order)


def _transpose(self: Tensor, *axes: Any) -> Tensor:
    """Like `permute`, but two ints name two axes to exchange."""
    if len(axes) == 2:
        return layout.swapaxes(self, *axes)
    return _permute(self, *axes)


def _flatten(self: Tensor, start_dim: Any = 0, end_dim: int = -1, *, order: str = "C") -> Tensor:
    """Merges the axes from `start_dim` to `end_dim`: by default, all."""
    if isinstance(start_dim, str):
        start_dim, order = 0, start_dim
    return layout.flatten(self, order, start_dim=start_dim, end_dim=end_dim)


def _astype(self: Tensor, dtype: Any, copy: bool = True) -> Tensor:
    """The tensor in another dtype. With `copy=False` it may be this tensor itself."""
    result = cast(self, dtype)
    return unary.deepcopy(self) if copy and result is self else result


def _reducing(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A method that takes both of MindSpore's spellings: axis and keepdims, or dim and keepdim."""

    def method(self: Tensor, *arguments: Any, **options: Any) -> Tensor:
        if name == "sum" and len(arguments) > 1 and not isinstance(arguments[1], bool):
            options["dtype"], arguments = arguments[1], arguments[:1] + arguments[2:]
        dtype = options.pop("dtype", None)
        axis = [*arguments[:1], *(options.pop(n) for n in ("axis", "dim") if n in options)]
        spellings = ("keepdims", "keep_dims", "keepdim")
        keep = [*arguments[1:], *(options.pop(n) for n in spellings if n in options)]
        if options or len(axis) > 1 or len(keep) > 1:
            allowed = "an axis, keepdims and a dtype, each at most once"
            given = ", ".join([*map(repr, axis + keep), *options])
            Validator(name).fail("arguments", allowed, given, TypeError)
        reduced = (axis[0] if axis else None, keep[0] if keep else False)
        if name == "sum":
            return function(self, *reduced, dtype=dtype)
        return function(self if dtype is None else cast(self, dtype), *reduced)

    method.__doc__ = function.__doc__
    return method


def _extreme(name: str, function: Callable[..., Tensor]) -> Callable[..., Any]:
    values_of = _reducing(name, function)
    argmax = _reducing(name, reduction.argmax)

    def method(self: Tensor, *arguments: Any, **options: Any) -> Any:
        """The extreme value. With an int given first or as `dim`, also its first position, which
        then takes the whole gradient."""
        dim: Any = arguments[0] if arguments else options.get("dim")
        if not is_int(dim):
            return values_of(self, *arguments, **options)
        is_extreme = (self == function(self, dim, True)) | (self != self)
        positions = argmax(is_extreme, *arguments, **options)
        if self.ndim == 0:
            return self.copy(), positions
        index = positions if positions.ndim == self.ndim else positions.unsqueeze(dim)
        return gather_d(self, dim, index).reshape(positions.shape), positions

    return method


def _gather(self: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """`gather(input_indices, axis, batch_dims=0)` as Gather, or `gather(dim, index)` as GatherD."""
    picks_elements = "index" in options or (arguments and is_int(arguments[0]))
    function: Callable[..., Tensor] = gather_d if picks_elements else gather
    return function(self, *arguments, **options)


def _renaming(function: Callable[..., Any], **names: str) -> Callable[..., Any]:
    """A method that also takes PyTorch's names for the function's arguments."""

    def method(self: Tensor, *arguments: Any, **options: Any) -> Any:
        for other in names.keys() & options.keys():
            if names[other] in options:
                allowed = f"left out when '{names[other]}' is given"
                Validator(function.__name__).fail(other, allowed, options[other], TypeError)
            options[names[other]] = options.pop(other)
        return function(self, *arguments, **options)

    method.__doc__ = function.__doc__
    return method


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    renamed = _renaming(function, dim="axis", correction="ddof", keepdim="keepdims")

    def method(self: Tensor, *arguments: Any, **options: Any) -> Any:
        """Over `axis`, with `ddof=0`. With `dim` or `keepdim` by name, `correction=1`."""
        if options.keys() & {"dim", "keepdim"}:
            options.setdefault("correction", 1)
        return renamed(self, *arguments, **options)

    return method


def _cumsum(self: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sums along `axis`, or of the flattened tensor."""
    if dtype is None and self.dtype not in INEXACT and self.itemsize < 4:
        dtype = types.int32
    x, axis = (_flatten(self), 0) if axis is None else (self, axis)
    return ordering.cumsum(x, axis, dtype)


def _repeat(self: Tensor, *repeats: Any) -> Tensor:
    """`tile`, with a count for every axis."""
    counts = as_sizes("repeat", "repeats", _unpacked(repeats))
    if len(counts) < self.ndim:
        Validator("repeat").fail("repeats", f"at least {self.ndim} counts", counts)
    return repeating.tile(self, counts)


def _t(self: Tensor) -> Tensor:
    """The transpose of a matrix. A vector or a number stays as it is."""
    Validator("t").check_rank("input", self.shape, 0, 1, 2)
    return _permute(self)


def _contiguous(self: Tensor) -> Tensor:
    """The tensor, or a copy if its elements are not in order in memory."""
    flags = getattr(self._data, "flags", None)
    return self if flags is None or flags.c_contiguous else self.copy()


def _converter(dtype: types.DType) -> Callable[[Tensor], Tensor]:
    return lambda self: cast(self, dtype)


_CONVERTERS = {
    "bool": types.bool_, "int": types.int32, "long": types.int64, "half": types.float16,
    "bfloat16": types.bfloat16, "float": types.float32, "double": types.float64,
}  # fmt: skip

_METHODS: dict[str, Any] = {
    **{f"__{symbol}__": _operator(name) for symbol, name in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{symbol}__": _operator(name, swap=True) for symbol, name in _ARITHMETIC.items()},
    "__neg__": unary.neg,
    "__pos__": unary.deepcopy,
    "__abs__": unary.abs,
    "__and__": _on_bools("&", comparison.logical_and),
    "__rand__": _on_bools("&", comparison.logical_and),
    "__or__": _on_bools("|", comparison.logical_or),
    "__ror__": _on_bools("|", comparison.logical_or),
    "__invert__": _on_bools("~", comparison.logical_not),
    "__matmul__": matmul,
    "__rmatmul__": lambda self, other: matmul(other, self),
    "__getitem__": getitem,
    "__setitem__": setitem,
    "__iter__": _iterate,
    "__array_ufunc__": array_ufunc,
    "__array_function__": array_function,
    "T": property(_permute),
    "reshape": _reshape,
    "view": _reshape,
    "transpose": _transpose,
    "permute": _permute,
    "swapaxes": layout.swapaxes,
    "flatten": _flatten,
    "squeeze": layout.squeeze,
    "unsqueeze": layout.unsqueeze,
    "expand_dims": layout.expand_dims,
    "broadcast_to": layout.broadcast_to,
    "astype": _astype,
    "to": cast,
    "copy": unary.deepcopy,
    "sum": _reducing("sum", reduction.sum),
    "mean": _reducing("mean", reduction.mean),
    "argmax": _reducing("argmax", reduction.argmax),
    "max": _extreme("max", reduction.amax),
    "min": _extreme("min", reduction.amin),
    "gather": _gather,
    "matmul": matmul,
    "fold": fold,
    "unfold": unfold,
    "clamp": clamp,
    "sigmoid": activation.sigmoid,
    **{name: getattr(arithmetic, name) for name in ("add", "sub", "mul", "div", "pow")},
    **{name: getattr(unary, name) for name in ("neg", "abs", "sign", "square", "sqrt")},
    **{name: getattr(unary, name) for name in ("exp", "log", "tanh", "sin", "cos", "erf")},
    **{name: getattr(special, name) for name in special.__all__ if name.islower()},
    **{name: _converter(dtype) for name, dtype in _CONVERTERS.items()},
    "type_as": lambda self, other: cast(self, other.dtype),
    "numel": lambda self: self.size,
    "dim": lambda self: self.ndim,
    "clone": unary.deepcopy,
    "contiguous": _contiguous,
    "t": _t,
    "expand": lambda self, *sizes: layout.broadcast_to(self, _unpacked(sizes)),
    "expand_as": lambda self, other: layout.broadcast_to(self, other.shape),
    "view_as": lambda self, other: layout.reshape(self, other.shape),
    "reshape_as": lambda self, other: layout.reshape(self, other.shape),
    "split": _renaming(splitting.split, split_size="split_size_or_sections", dim="axis"),
    "chunk": _renaming(splitting.chunk, dim="axis"),
    "narrow": _renaming(splitting.narrow, dim="axis"),
    "unbind": splitting.unbind,
    "repeat": _repeat,
    "repeat_interleave": _renaming(repeating.repeat_interleave, dim="axis"),
    "tile": _renaming(repeating.tile, reps="dims"),
    "roll": repeating.roll,
    "flip": repeating.flip,
    "movedim": repeating.movedim,
    "tril": patterns.tril,
    "triu": patterns.triu,
    "clip": clamp,
    "masked_fill": shorthand.masked_fill,
    "bmm": shorthand.bmm,
    "all": _reducing("all", statistics.all),
    "any": _reducing("any", statistics.any),
    "var": _spread(statistics.var),
    "std": _spread(statistics.std),
    "logsumexp": statistics.logsumexp,
    "cumsum": _renaming(_cumsum, dim="axis"),
    "sort": _renaming(ordering.sort, dim="axis"),
    "argsort": _renaming(ordering.argsort, dim="axis"),
    "topk": ordering.topk,
    "softmax": _renaming(activation.softmax, dim="axis"),
}

for _name, _method in _METHODS.items():
    setattr(Tensor, _name, _method)
