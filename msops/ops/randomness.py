"""Random tensors. Each element is a function of its position and of a key, so it can be computed
in any order, in any layout and inside a chain. Only taking a key changes anything."""

from __future__ import annotations

import math
from typing import Any

from msops.common import dtype as types
from msops.common.dim import is_static
from msops.common.dtype import FLOATS, DType, accumulator, float32, float64, int64, uint32, uint64
from msops.common.interpreter import current
from msops.common.registry import newcomers
from msops.common.spec import OpSpec, Shape
from msops.common.streams import stream_of
from msops.common.tensor import Tensor, as_tensor, wrap
from msops.common.threefry import threefry
from msops.common.validator import Validator
from msops.infer.elementwise.promotion import broadcast_shapes
from msops.infer.elementwise.record import register_elementwise
from msops.ops.arguments import apply, as_dtype_argument, as_sizes, described
from msops.ops.creation import arange
from msops.ops.elementwise.operands import select
from msops.ops.elementwise.promotion import cast
from msops.ops.elementwise.unary import cos
from msops.ops.layout.reshaping import broadcast_to
from msops.ops.primitive import Primitive, prim_attr_register
from msops.runtime.dispatch import present
from msops.runtime.mutation import assign

__all__ = [
    "StandardNormal", "UniformReal", "bernoulli", "normal", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "standard_normal", "uniform",
]  # fmt: skip

Key = tuple[Tensor, Tensor]

_DIGITS = {types.bfloat16: 8, types.float16: 11, float32: 24}

newcomers.add("RandomBits")
register_elementwise(
    "RandomBits",
    dtypes={uint32},
    inputs=("seed", "count", "row", "column"),
    attributes=("unit",),
    numpy=lambda *words, unit: threefry(*(word[None] for word in words))[0] // unit,
    expression="threefry(seed, count, row, column) / unit",
)


def next_key(operator: str, seed: int | None = None) -> Key:
    """Takes a key from a stream. A graph does so at each replay, even a frozen one."""
    stream = stream_of(None if seed is None else Validator(operator).check_int("seed", seed, 0))
    top = bottom = current.get()
    if bottom is None or not bottom.builds_graph:
        first, second = stream.take()
        return wrap(first), wrap(second)
    while bottom.parent is not None:
        bottom = bottom.parent
    try:
        current.set(bottom)
        # Wrapped anew, so that they no longer count as views of what is about to be written.
        key = wrap(present(stream.seed)._data), wrap(present(stream.count)._data)
        assign(stream.count, key[1] + 1)
        return key
    finally:
        current.set(top)


def random_bits(key: Key, shape: Shape, digits: int = 32) -> Tensor:
    """Uniform uint32s below `2 ** digits`. The counter is the pair of an element's positions
    among the leading axes and among the rest, so only two small tables are ever stored."""
    cut = min(2, max(len(shape) - 1, 0))
    rows, columns = math.prod(shape[:cut]), math.prod(shape[cut:])
    if is_static(shape) and max(rows, columns) > 2**32:
        allowed = f"of at most 2**32 elements before axis {cut}, and as many from there on"
        Validator("RandomBits").fail("shape", allowed, shape)
    row = arange(rows, dtype=uint32).reshape((*shape[:cut], *(1,) * (len(shape) - cut)))
    column = arange(columns, dtype=uint32).reshape((*(1,) * cut, *shape[cut:]))
    return apply(OpSpec("RandomBits", {"unit": 1 << 32 - digits}), *key, row, column)


def _shape(operator: str, size: Any) -> Shape:
    shape = as_sizes(operator, "size", size)
    if any(is_static([n]) and n < 0 for n in shape):
        Validator(operator).fail("size", "free of negative sizes", shape)
    return shape


def _float_dtype(operator: str, dtype: Any, default: DType = float32) -> DType:
    if (chosen := as_dtype_argument(operator, dtype, default)) not in FLOATS:
        Validator(operator).fail("dtype", "a float type", chosen)
    return chosen


def _unit_uniform(operator: str, shape: Shape, dtype: DType, seed: int | None) -> Tensor:
    """With no more digits than the dtype holds, so that none is rounded up to 1."""

    def fraction(digits: int, scale: float, work: DType) -> Tensor:
        return cast(random_bits(next_key(operator, seed), shape, digits), work) * scale

    if dtype is float64:
        return fraction(27, 2.0**-27, dtype) + fraction(26, 2.0**-53, dtype)
    return cast(fraction(_DIGITS[dtype], 2.0 ** -_DIGITS[dtype], float32), dtype)


def _unit_normal(operator: str, shape: Shape, dtype: DType, seed: int | None) -> Tensor:
    """By the Box-Muller transform."""
    work = accumulator(dtype)
    radius = (-2 * (1 - _unit_uniform(operator, shape, work, seed)).log()).sqrt()
    return cast(radius * cos(math.tau * _unit_uniform(operator, shape, work, seed)), dtype)


def rand(*size: Any, dtype: Any = None, seed: int | None = None) -> Tensor:
    """Uniform numbers from 0 up to, but not including, 1. `seed` names a stream of its own."""
    shape = _shape("rand", size[0] if len(size) == 1 else size)
    return _unit_uniform("rand", shape, _float_dtype("rand", dtype), seed)


def randn(*size: Any, dtype: Any = None, seed: int | None = None) -> Tensor:
    """Normal numbers of mean 0 and deviation 1."""
    shape = _shape("randn", size[0] if len(size) == 1 else size)
    return _unit_normal("randn", shape, _float_dtype("randn", dtype), seed)


def rand_like(input: Any, seed: int | None = None, *, dtype: Any = None) -> Tensor:
    """`rand` of the input's shape and, by default, its dtype."""
    x = as_tensor(input, "rand_like", "input")
    return rand(x.shape, dtype=_float_dtype("rand_like", dtype, x.dtype), seed=seed)


def randn_like(input: Any, seed: int | None = None, *, dtype: Any = None) -> Tensor:
    """`randn` of the input's shape and, by default, its dtype."""
    x = as_tensor(input, "randn_like", "input")
    return randn(x.shape, dtype=_float_dtype("randn_like", dtype, x.dtype), seed=seed)


def standard_normal(shape: Any, seed: int | None = None) -> Tensor:
    """The same as `randn`, in float32."""
    return randn(shape, seed=seed)


def _broadcast(operator: str, shape: Any, *operands: Any) -> Shape:
    shapes = [x.shape for x in operands if getattr(x, "ndim", 0)]
    own = _shape(operator, shape)
    return broadcast_shapes(operator, own, *shapes) if shapes else own


def normal(shape: Any, mean: Any, stddev: Any, seed: int | None = None) -> Tensor:
    """Normal numbers. `mean` and `stddev` are numbers, or tensors that broadcast with `shape`."""
    if not isinstance(stddev, Tensor):
        Validator("normal").check_number("stddev", stddev, 0)
    drawn: Tensor = randn(_broadcast("normal", shape, mean, stddev), seed=seed) * stddev + mean
    return drawn


def uniform(
    shape: Any, minval: Any, maxval: Any, seed: int | None = None, dtype: Any = float32
) -> Tensor:
    """Uniform numbers from `minval` up to `maxval`, which are numbers or tensors."""
    if (dtype := as_dtype_argument("uniform", dtype)) not in FLOATS:
        return randint(int(minval), int(maxval), shape, seed, dtype=dtype)
    low, high = cast(minval, dtype), cast(maxval, dtype)
    share = rand(_broadcast("uniform", shape, low, high), dtype=dtype, seed=seed)
    drawn = share * (high - low) + low
    return select(drawn == high, low, drawn)  # Rounding may reach the end.


def randint(
    low: int, high: int, size: Any, seed: int | None = None, *, dtype: Any = None
) -> Tensor:
    """Uniform integers from `low` up to, but not including, `high`. int64 by default."""
    check, shape = Validator("randint"), _shape("randint", size)
    dtype = as_dtype_argument("randint", dtype, int64)
    if dtype not in types.INTEGERS:
        check.fail("dtype", "an integer type", dtype)
    is_signed, count = dtype.numpy.kind == "i", 256**dtype.itemsize
    least, end = (-count // 2, count // 2) if is_signed else (0, min(count, 2**63))
    low = check.check_int("low", low, least, end - 1)
    span = check.check_int("high", high, low + 1, min(end, low + 2**63 - 1)) - low
    upper, lower = (cast(random_bits(next_key("randint", seed), shape), uint64) for _ in range(2))
    return cast(cast((upper * 2**32 + lower) % span, int64) + low, dtype)


def randint_like(
    input: Any, low: int, high: int, seed: int | None = None, *, dtype: Any = None
) -> Tensor:
    """`randint` of the input's shape and, by default, its dtype."""
    x = as_tensor(input, "randint_like", "input")
    return randint(low, high, x.shape, seed, dtype=x.dtype if dtype is None else dtype)


def bernoulli(input: Any, p: Any = 0.5, seed: int | None = None) -> Tensor:
    """Like the input, with 1 at a probability `p` and 0 elsewhere. `p` may be a tensor."""
    x = as_tensor(input, "bernoulli", "input")
    if isinstance(p, Tensor):
        p = broadcast_to(p, x.shape)
    else:
        Validator("bernoulli").check_number("p", p, 0, 1)
    return cast(rand(x.shape, seed=seed) < p, x.dtype)


def joined_seed(operator: str, first: Any, second: Any) -> int | None:
    """A Primitive's two seeds as one. Two zeros mean none."""
    check = Validator(operator)
    return (check.check_int("seed", first, 0) << 64) + check.check_int("seed2", second, 0) or None


_described = described(
    "shape: A tuple of ints.",
    args="seed (int): With `seed2`, names a stream. Two zeros, the default, name the shared one.",
    output="Tensor of that shape, in float32.",
)


@_described
class StandardNormal(Primitive):
    r"""Draws normal numbers.

    .. math:: y_i \sim N(0, 1)

    Examples:
        >>> ms.ops.StandardNormal()((2, 3)).shape
        (2, 3)
    """

    @prim_attr_register
    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self._seed = joined_seed(self.name, seed, seed2)

    def __call__(self, shape: Any) -> Tensor:
        return randn(shape, seed=self._seed)


@_described
class UniformReal(Primitive):
    r"""Draws uniform numbers.

    .. math:: y_i \sim U[0, 1)

    Examples:
        >>> ms.ops.UniformReal()((2, 3)).shape
        (2, 3)
    """

    @prim_attr_register
    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self._seed = joined_seed(self.name, seed, seed2)

    def __call__(self, shape: Any) -> Tensor:
        return rand(shape, seed=self._seed)
