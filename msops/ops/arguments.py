"""Turns what users pass to the glue operators into tensors and attributes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from msops.common.dim import Dim
from msops.common.dtype import ALL_DTYPES, FLOATS, DType, as_dtype, describe
from msops.common.interpreter import Abstract, is_tracing
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor, is_tensor_like
from msops.common.validator import Validator, is_int
from msops.runtime.dispatch import call, present

T = TypeVar("T", bound=type)

Bound: TypeAlias = tuple[OpSpec, Sequence[Tensor]]  # What `Primitive.bind` returns.


def run(bound: Bound) -> Tensor:
    """Calls an operator that has one output."""
    result: Tensor = call(bound[0], *bound[1])
    return result


def apply(op: OpSpec, *inputs: Tensor) -> Tensor:
    """`call`, for an operator that has one output."""
    result: Tensor = call(op, *inputs)
    return result


def _is_transformed(tensor: Tensor) -> bool:
    return not is_tracing() and isinstance(present(tensor)._data, Abstract)


def plain(value: Any) -> Any:
    """A tensor or array that stands for an axis or a shape, as Python numbers."""
    if isinstance(value, Tensor) and value.dtype in FLOATS and _is_transformed(value):
        raise RuntimeError(
            "Under 'grad' or 'vmap', a float tensor cannot stand for a number such as a bound of "
            "'arange' or the value of 'pad'. Use ops.stop_gradient if it is meant to be a constant."
        )
    return value.tolist() if is_tensor_like(value) or isinstance(value, np.generic) else value


def as_sizes(operator: str, name: str, value: Any) -> tuple[Any, ...]:
    """One int or a sequence of them, as a tuple. A size may be a Dim."""
    value = plain(value)
    items = value if isinstance(value, tuple | list) else (value,)
    sizes = tuple([item if type(item) is int else plain(item) for item in items])
    if not all(is_int(size) or isinstance(size, Dim) for size in sizes):
        Validator(operator).fail(name, "an int or a tuple of ints", repr(value), TypeError)
    return sizes


def as_axis(operator: str, name: str, value: Any, rank: int) -> int:
    """One axis, counted from the front. A tensor of rank 0 counts as having one."""
    if is_tensor_like(value) and value.shape == (1,):
        value = value.item()
    return Validator(operator).check_axis(name, plain(value), max(rank, 1))


def as_axes(
    operator: str, name: str, value: Any, rank: int, if_repeated: type[Exception] = ValueError
) -> tuple[int, ...]:
    """Distinct axes, counted from the front, in the order given."""
    axes = tuple([as_axis(operator, name, axis, rank) for axis in as_sizes(operator, name, value)])
    if len(set(axes)) != len(axes):
        Validator(operator).fail(name, "free of repeated axes", value, if_repeated)
    return axes


def as_dtype_argument(operator: str, value: Any, default: DType | None = None) -> DType:
    if value is None and default is not None:
        return default
    try:
        return as_dtype(value)
    except TypeError:
        pass
    Validator(operator).fail("dtype", f"one of {describe(ALL_DTYPES)}", repr(value), TypeError)


def as_tensors(operator: str, values: Any) -> list[Tensor]:
    check = Validator(operator)
    if not isinstance(values, tuple | list):
        check.fail("tensors", "a tuple or a list of tensors", type(values).__name__, TypeError)
    if not values:
        check.fail("tensors", "at least one tensor", values)
    return [as_tensor(value, operator, f"tensors[{i}]") for i, value in enumerate(values)]


def documented(sections: str = "") -> Callable[[T], T]:
    """Puts the sections that several Primitives share, and the platforms, before "Examples:"."""

    def complete(primitive: T) -> T:
        shared = f"{inspect.cleandoc(sections)}\n\nSupported Platforms:\n    ``CPU`` ``GPU``"
        own = inspect.cleandoc(primitive.__doc__ or "")
        primitive.__doc__ = own.replace("Examples:", f"{shared.lstrip()}\n\nExamples:")
        return primitive

    return complete


def described(
    *inputs: str, args: str = "", output: str = "Tensor like the input."
) -> Callable[[T], T]:
    """`documented` for a simple Primitive. Each input is "name: what it is"."""
    listed = "".join("    - **{}** -{}\n".format(*line.split(":", 1)) for line in inputs)
    arguments = "".join(f"    {line}\n" for line in args.splitlines())
    sections = (
        f"Inputs:\n{listed}\nOutputs:\n    {output}\n\nRaises:\n"
        "    TypeError: If an argument has another type or dtype.\n"
        "    ValueError: If a setting, an axis or a size is out of range."
    )
    add_sections = documented("\n" + (f"Args:\n{arguments}\n" if args else "") + sections)

    def complete(primitive: T) -> T:
        own = inspect.cleandoc(primitive.__doc__ or "")
        primitive.__doc__ = own.replace("Examples:\n", "Examples:\n    >>> import msops as ms\n")
        add_sections(primitive)
        return primitive

    return complete
