"""InferShape and InferType: tensor specs in, tensor specs out."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from msops.common.dtype import DType
from msops.common.registry import Registry
from msops.common.spec import UNKNOWN, OpSpec, Specs, TensorSpec
from msops.common.validator import Validator, is_int

F = TypeVar("F", bound=Callable[..., Any])

_MAX_RANK = 32 if np.__version__.startswith("1.") else 64

shape_rules: Registry[str, Callable[..., Any]] = Registry("InferShape", defines_operator=True)
type_rules: Registry[str, Callable[..., Any]] = Registry("InferType", defines_operator=True)
# Each composite's definition, from which its other rules follow.
composites: Registry[str, Callable[..., Any]] = Registry("composite")
value_dependent: Registry[str, tuple[int, ...]] = Registry("list of value-dependent inputs")


def register_infer_shape(*names: str, override: bool = False) -> Callable[[F], F]:
    """Registers `rule(op, *input_specs)`, which returns the output's shape.

    An operator with several outputs returns a tuple of shapes. A size of -1 is unknown, in the
    inputs and in the result. The rule runs after InferType, and raises on a bad shape.
    """
    return shape_rules.decorator(names, override)


def register_infer_type(*names: str, override: bool = False) -> Callable[[F], F]:
    """Registers `rule(op, *input_specs)`, which returns the output's dtype or a tuple of them."""
    return type_rules.decorator(names, override)


def register_value_dependent(*names: str, inputs: tuple[int, ...], override: bool = False) -> None:
    """Says that these inputs' values decide the output's shape.

    Inference then finds their elements in `spec.value`, or None while a graph is compiled.
    """
    value_dependent.add(names, tuple(inputs), override=override)


def value_dependent_inputs(name: str) -> tuple[int, ...]:
    return value_dependent.entries.get(name, ())


def infer(op: OpSpec, inputs: Specs) -> tuple[TensorSpec, ...]:
    """The specs of an operator's outputs. A bad dtype or shape raises here."""
    type_rule, shape_rule = type_rules.find(op.name), shape_rules.find(op.name)
    if type_rule is None or shape_rule is None:
        missing = "register_infer_type" if type_rule is None else "register_infer_shape"
        raise NotImplementedError(f"For '{op.name}', no rule is registered with {missing}.")
    try:
        dtypes = type_rule(op, *inputs)
    except TypeError:
        _check_input_count(op, type_rule, len(inputs))
        raise
    shapes = shape_rule(op, *inputs)
    if not isinstance(dtypes, tuple):
        dtypes, shapes = (dtypes,), (shapes,)
    if not all(isinstance(dtype, DType) for dtype in dtypes):
        raise TypeError(f"For '{op.name}', InferType must return msops dtypes, but got {dtypes}.")
    if not _is_sequence(shapes) or len(shapes) != len(dtypes) or not all(map(_is_shape, shapes)):
        raise TypeError(
            f"For '{op.name}', InferShape must return a tuple of sizes (-1 if unknown) for each "
            f"of the {len(dtypes)} outputs, but got {shapes}."
        )
    outputs = tuple(TensorSpec(tuple(map(int, s)), d) for s, d in zip(shapes, dtypes, strict=True))
    for spec in outputs:
        _check_addressable(op, spec)
    return outputs


def _check_addressable(op: OpSpec, spec: TensorSpec) -> None:
    """NumPy's limits, which hold even for an empty array or a view."""
    if spec.ndim > _MAX_RANK:
        Validator(op.label).fail("output", f"of rank {_MAX_RANK} at most", f"rank {spec.ndim}")
    size = math.prod(max(n, 1) for n in spec.shape) * spec.dtype.itemsize
    if size > sys.maxsize:
        raise MemoryError(
            f"For '{op.label}', the output {spec} would take {size:,} bytes of addresses, but an "
            f"array can have only {sys.maxsize:,}."
        )


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list)


def _is_shape(shape: Any) -> bool:
    return _is_sequence(shape) and all(is_int(size) and size >= UNKNOWN for size in shape)


def _check_input_count(op: OpSpec, rule: Callable[..., Any], count: int) -> None:
    signature = inspect.signature(rule)
    try:
        signature.bind(op, *range(count))
    except TypeError:
        names = ", ".join(list(signature.parameters)[1:])
        raise TypeError(
            f"For '{op.label}', the inputs must be ({names}), but got {count} of them."
        ) from None
