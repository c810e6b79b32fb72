"""MindSpore's module-level validator, as its guide to writing operators uses it.

The functions keep its order of arguments, which varies. `msops.Validator` words their errors.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msops.common.dtype import AbstractType
from msops.common.validator import Validator as _Validator

EQ, NE, LT, LE, GT, GE, INC_NEITHER, INC_LEFT, INC_RIGHT, INC_BOTH, IN, NOT_IN = range(1, 13)

_RELATIONS: dict[int, tuple[str, Callable[[Any, Any], Any]]] = {
    EQ: ("equal to", operator.eq),
    NE: ("other than", operator.ne),
    LT: ("less than", operator.lt),
    LE: ("at most", operator.le),
    GT: ("greater than", operator.gt),
    GE: ("at least", operator.ge),
    IN: ("among", lambda item, items: item in items),
    NOT_IN: ("none of", lambda item, items: item not in items),
}
_RANGES = {INC_NEITHER: (GT, LT), INC_LEFT: (GE, LT), INC_RIGHT: (GT, LE), INC_BOTH: (GE, LE)}

Name = str | None


def _validator(prim_name: Name) -> _Validator:
    return _Validator(prim_name or "this call")


def _several(items: Any) -> tuple[Any, ...]:
    return tuple(items) if isinstance(items, Iterable) else (items,)


def check_value_type(
    arg_name: Name, arg_value: Any, valid_types: Any, prim_name: Name = None
) -> Any:
    return _validator(prim_name).check_value_type(
        arg_name or "value", arg_value, _several(valid_types)
    )


def check_isinstance(arg_name: str, arg_value: Any, classes: Any) -> Any:
    if not isinstance(arg_value, classes):
        _validator(None).fail(arg_name, f"an instance of {classes}", repr(arg_value))
    return arg_value


def check_bool(arg_value: Any, arg_name: Name = None, prim_name: Name = None) -> Any:
    return check_value_type(arg_name, arg_value, bool, prim_name)


def check_string(
    arg_value: Any, valid_values: Sequence[str], arg_name: Name = None, prim_name: Name = None
) -> Any:
    return check_number(arg_name, arg_value, list(valid_values), IN, prim_name)


def check(
    arg_name: Name,
    arg_value: Any,
    value_name: str,
    value: Any,
    rel: int = EQ,
    prim_name: Name = None,
    excp_cls: type[Exception] = ValueError,
) -> Any:
    words, holds = _RELATIONS[rel]
    if not holds(arg_value, value):
        allowed = f"{words} {f'{value_name}, ' if value_name else ''}{value}"
        _validator(prim_name).fail(arg_name or "value", allowed, repr(arg_value), excp_cls)
    return arg_value


def check_number(arg_name: Name, arg_value: Any, value: Any, rel: int, prim_name: Name) -> Any:
    return check(arg_name, arg_value, "", value, rel, prim_name)


def check_is_number(
    arg_value: Any, arg_type: type, arg_name: Name = None, prim_name: Name = None
) -> Any:
    check_value_type(arg_name, arg_value, arg_type, prim_name)
    if isinstance(arg_value, float) and not math.isfinite(arg_value):
        _validator(prim_name).fail(arg_name or "value", "finite", arg_value)
    return arg_value


def check_number_range(
    arg_value: Any,
    lower_limit: Any,
    upper_limit: Any,
    rel: int,
    value_type: type,
    arg_name: Name = None,
    prim_name: Name = None,
) -> Any:
    check_value_type(arg_name, arg_value, value_type, prim_name)
    for limit, side in zip((lower_limit, upper_limit), _RANGES[rel], strict=True):
        check_number(arg_name, arg_value, limit, side, prim_name)
    return arg_value


def _checks_of(kind: type) -> dict[str, Callable[..., Any]]:
    """`check_int`, `check_int_range`, `check_positive_int` and so on, or the same for float."""

    def is_kind(arg_value: Any, arg_name: Name = None, prim_name: Name = None) -> Any:
        return check_is_number(arg_value, kind, arg_name, prim_name)

    def compare(
        arg_value: Any, value: Any, rel: int, arg_name: Name = None, prim_name: Name = None
    ) -> Any:
        return check_number(
            arg_name, is_kind(arg_value, arg_name, prim_name), value, rel, prim_name
        )

    def equal(arg_value: Any, value: Any, arg_name: Name = None, prim_name: Name = None) -> Any:
        return compare(arg_value, value, EQ, arg_name, prim_name)

    def within(
        arg_value: Any,
        lower_limit: Any,
        upper_limit: Any,
        rel: int,
        arg_name: Name = None,
        prim_name: Name = None,
    ) -> Any:
        return check_number_range(
            arg_value, lower_limit, upper_limit, rel, kind, arg_name, prim_name
        )

    def of_sign(sign: str, rel: int) -> dict[str, Callable[..., Any]]:
        def one(arg_value: Any, arg_name: Name = None, prim_name: Name = None) -> Any:
            return compare(arg_value, 0, rel, arg_name, prim_name)

        def each(sequence: Any, arg_name: Name = None, prim_name: Name = None) -> Any:
            for item in sequence:
                one(item, arg_name, prim_name)
            return sequence

        return {f"check_{sign}_{name}": one, f"check_{sign}_{name}_sequence": each}

    name = kind.__name__
    checks: dict[str, Callable[..., Any]] = {
        f"check_{name}": compare,
        f"check_is_{name}": is_kind,
        f"check_equal_{name}": equal,
        f"check_{name}_range": within,
    }
    for sign, rel in {
        "positive": GT,
        "negative": LT,
        "non_positive": LE,
        "non_negative": GE,
    }.items():
        checks |= of_sign(sign, rel)
    return checks


globals().update(_checks_of(int) | _checks_of(float))


def check_type_name(arg_name: str, arg_type: Any, valid_types: Any, prim_name: Name) -> Any:
    """Requires one of these dtypes, or a member of one of these abstract ones."""
    kinds = _several(valid_types)
    if not any(
        arg_type in k.members if isinstance(k, AbstractType) else arg_type is k for k in kinds
    ):
        allowed = f"of a dtype among {', '.join(map(str, kinds))}"
        _validator(prim_name).fail(arg_name, allowed, arg_type, TypeError)
    return arg_type


def check_subclass(
    arg_name: str,
    type_: Any,
    template_types: Any,
    prim_name: Name,
    addition_error_info: Name = None,
) -> None:
    check_type_name(arg_name, type_, template_types, prim_name)


def check_tensor_dtype_valid(
    arg_name: str, arg_type: Any, valid_dtypes: Any, prim_name: Name
) -> None:
    check_type_name(arg_name, arg_type, valid_dtypes, prim_name)


def check_types_same_and_valid(args: Mapping[str, Any], valid_values: Any, prim_name: Name) -> None:
    for name, dtype in args.items():
        check_type_name(name, dtype, valid_values, prim_name)
        _validator(prim_name).check_same_dtype(name, dtype, *next(iter(args.items())))


def check_tensors_dtypes_same_and_valid(
    args: Mapping[str, Any], valid_dtypes: Any, prim_name: Name
) -> None:
    check_types_same_and_valid(args, valid_dtypes, prim_name)
