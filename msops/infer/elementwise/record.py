"""The record that declares an elementwise operator, and the inference that follows from it.

Each folder derives its own part of the operator through `for_each_record`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from msops.common.dtype import ALL_DTYPES, COMPLEXES, FLOATS, DType
from msops.common.registry import Registry, deriving_for
from msops.common.spec import OpSpec, Shape, TensorSpec
from msops.common.traits import register_traits
from msops.common.validator import Validator
from msops.infer.elementwise.promotion import BOOLS, broadcast_shapes
from msops.infer.registry import shape_rules, type_rules

Derivative = Callable[..., Any] | None


@dataclass(frozen=True)
class Elementwise:
    """The arguments of `register_elementwise`, with a derivative and a domain for each input."""

    name: str
    dtypes: frozenset[DType]
    numpy: Callable[..., Any]
    expression: str
    derivatives: tuple[Derivative, ...] | None
    inputs: tuple[str, ...]
    attributes: tuple[str, ...]
    conditions: tuple[str, ...]
    output_dtype: DType | str | None
    broadcasts: bool
    domains: tuple[tuple[float, float] | None, ...]
    ulps: float
    override: bool

    @property
    def output_dtypes(self) -> frozenset[DType]:
        """Those under which its kernels are registered."""
        if isinstance(self.output_dtype, str):
            return ALL_DTYPES
        return frozenset([self.output_dtype]) if self.output_dtype else self.dtypes

    def attributes_of(self, op: OpSpec) -> dict[str, Any]:
        if missing := [name for name in self.attributes if name not in op.attrs]:
            allowed = f"among the operator's attributes ({', '.join(op.attrs) or 'it has none'})"
            Validator(op.label).fail(missing[0], allowed, "no such attribute", TypeError)
        return {name: op.attrs[name] for name in self.attributes}

    def add_to(self, registry: Registry[Any, Any], part: Any, keys: Sequence[Any] = ()) -> None:
        """Registers a part that follows from this record."""
        registry.add(keys or [self.name], part, override=self.override)


records: Registry[str, Elementwise] = Registry("elementwise record", defines_operator=True)

_followers: list[Callable[[Elementwise], None]] = []


def for_each_record(derive: Callable[[Elementwise], None]) -> Callable[[Elementwise], None]:
    """Calls `derive` with each record that there is, and with each that comes later."""
    _followers.append(derive)
    for record in list(records.entries.values()):
        with deriving_for(record.name):
            derive(record)
    return derive


def register_elementwise(
    name: str,
    *,
    numpy: Callable[..., Any],
    expression: str,
    derivative: Derivative | Sequence[Derivative] = None,
    dtypes: Collection[DType] = FLOATS,
    inputs: Sequence[str] = ("x",),
    attributes: Sequence[str] = (),
    conditions: Sequence[str] = (),
    output_dtype: DType | str | None = None,
    broadcasts: bool = True,
    domain: Any = None,
    ulps: float = 4,
    override: bool = False,
) -> None:
    """Declares an elementwise operator. Its inference, three kernels, gradient, batching rule and
    samples follow, and graphs fuse it with its neighbours.

    Args:
        name: The operator's name.
        numpy: `numpy(*inputs, **attributes)` returns the result. Half types arrive as float32.
        expression: The same as one C expression over the inputs and attributes, from which the
            C++ and CUDA kernels are generated. Every number in it has the inputs' type.
        derivative: `derivative(*inputs, out, dout, **attributes)` returns an input's gradient,
            written in operators; broadcasting is undone for it. Give one for each input, with
            None where the gradient is zero. With none at all, the operator has no gradient.
        dtypes: Those that the inputs, which share one, may have. Complex ones run in NumPy.
        inputs: The inputs' names.
        attributes: The attributes that it reads. Each distinct value costs a compile, so make a
            number that changes often an input.
        conditions: The inputs that are bools, whatever the dtype of the others.
        output_dtype: The output's dtype if it is not the inputs', or the attribute that holds it.
        broadcasts: If False, the inputs must have one shape.
        domain: `(low, high)`, or such a pair for each input: the finite values on which the
            checker tries it. By default, all that the dtype holds.
        ulps: The error allowed in each element, in units in the last place.
        override: Whether it may replace an operator of this name.

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> ms.register_elementwise(
        ...     "Squash",
        ...     numpy=lambda x: x / (1 + np.abs(x)),
        ...     expression="x / (1 + abs(x))",
        ...     derivative=lambda x, out, dout: dout / (1 + x.abs()).square(),
        ... )
        >>> print(ms.call(ms.OpSpec("Squash"), ms.Tensor([1.0, -3.0])))
        [ 0.5  -0.75]
    """
    check = Validator("register_elementwise")
    inputs = _names(check, "inputs", inputs)
    attributes = _names(check, "attributes", attributes)
    conditions = _names(check, "conditions", conditions)
    if not set(conditions) < set(inputs):
        check.fail("inputs", f"the conditions {conditions} and at least one more", inputs)
    if len({*inputs, *attributes}) != len(inputs + attributes):
        check.fail("inputs", "named apart from each other and from the attributes", inputs)
    if not callable(numpy):
        check.fail("numpy", "a function", repr(numpy), TypeError)
    for dtype in check.check_value_type("dtypes", dtypes, (set, frozenset, tuple, list)):
        check.check_type_name("dtypes", dtype, ALL_DTYPES)
    if output_dtype is not None and output_dtype not in attributes:
        check.check_type_name("output_dtype", output_dtype, ALL_DTYPES)
    record = Elementwise(
        name=name,
        dtypes=frozenset(dtypes),
        numpy=numpy,
        expression=check.check_value_type("expression", expression, str),
        derivatives=_derivatives(check, derivative, len(inputs)),
        inputs=inputs,
        attributes=attributes,
        conditions=conditions,
        output_dtype=output_dtype,
        broadcasts=check.check_bool("broadcasts", broadcasts),
        domains=_domains(check, domain, len(inputs)),
        ulps=check.check_number("ulps", ulps, 0),
        override=check.check_bool("override", override),
    )
    # The first of these refuses a name that is taken, before anything else is registered.
    record.add_to(type_rules, _infer_type)
    record.add_to(shape_rules, _infer_shape)
    record.add_to(records, record)
    # A derivative that is right for real numbers would need to be conjugated.
    is_real = COMPLEXES.isdisjoint(dtypes)
    register_traits(name, elementwise=True, complex_gradient=is_real, override=override)
    for derive in _followers:
        derive(record)


def _names(check: Validator, argument: str, names: Any) -> tuple[str, ...]:
    for name in check.check_value_type(argument, names, (tuple, list)):
        if not (isinstance(name, str) and name.isidentifier()):
            check.fail(argument, "names that C could use", repr(names))
    return tuple(names)


def _derivatives(check: Validator, given: Any, count: int) -> tuple[Derivative, ...] | None:
    if given is None:
        return None
    rules = tuple(given) if isinstance(given, tuple | list) else (given,)
    if len(rules) != count or not all(rule is None or callable(rule) for rule in rules):
        allowed = f"a function or None for each of the {count} inputs"
        check.fail("derivative", allowed, repr(given), TypeError)
    return rules


def _domains(check: Validator, given: Any, count: int) -> tuple[tuple[float, float] | None, ...]:
    def bounds(pair: Any) -> tuple[float, float] | None:
        if pair is None:
            return None
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            check.fail("domain", "a pair (low, high), or one for each input", repr(given))
        low = check.check_number("domain", pair[0])
        return low, check.check_number("domain", pair[1], low)

    is_for_each = isinstance(given, tuple | list) and len(given) == count
    if is_for_each and all(pair is None or isinstance(pair, tuple | list) for pair in given):
        return tuple(map(bounds, given))
    return (bounds(given),) * count


def _infer_type(op: OpSpec, *inputs: TensorSpec) -> DType:
    record, check = records.entries[op.name], Validator(op.label)
    if len(inputs) != len(record.inputs):
        check.fail("inputs", f"({', '.join(record.inputs)})", f"{len(inputs)} of them", TypeError)
    dtypes = {name: spec.dtype for name, spec in zip(record.inputs, inputs, strict=True)}
    for name in record.conditions:
        check.check_type_name(name, dtypes.pop(name), BOOLS)
    first, dtype = next(iter(dtypes.items()))
    check.check_type_name(first, dtype, record.dtypes)
    for name, other in dtypes.items():
        check.check_same_dtype(name, other, first, dtype)
    attributes = record.attributes_of(op)
    if isinstance(chosen := record.output_dtype, str):
        return check.check_type_name(chosen, attributes[chosen], ALL_DTYPES)
    return chosen or dtype


def _infer_shape(op: OpSpec, *inputs: TensorSpec) -> Shape:
    record = records.entries[op.name]
    if record.broadcasts:
        return broadcast_shapes(op.label, *(spec.shape for spec in inputs))
    shape = inputs[-1].shape
    for name, spec in zip(record.inputs, inputs, strict=True):
        shape = Validator(op.label).check_shape(name, spec.shape, shape)
    return shape
