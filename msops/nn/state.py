"""A Cell's Parameters by path, for `state_dict` and `load_state_dict`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msops.common.parameter import Parameter
from msops.common.tensor import as_tensor
from msops.common.validator import Validator
from msops.nn import mindspore_names
from msops.runtime.mutation import overwrite_all


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def every_path(
    cell: Any, prefix: str = "", above: tuple[int, ...] = ()
) -> Iterator[tuple[str, str, Parameter]]:
    """Each path to a Parameter, as msops and as MindSpore write it."""
    for path, parameter in cell._params.items():
        yield prefix + path, prefix + mindspore_names.key_in(cell, path), parameter
    above = (*above, id(cell))
    for name, child in cell._cells.items():
        if id(child) not in above:
            yield from every_path(child, f"{prefix}{name}.", above)


def load(cell: Any, entries: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    check = Validator("load_state_dict")
    check.check_value_type("state_dict", entries, Mapping)
    check.check_bool("strict", strict)
    writes, missing, used = [], [], set()
    for ours, theirs, parameter in every_path(cell):
        key = ours if ours in entries else theirs
        if key not in entries:
            missing.append(ours)
            continue
        name = f"state_dict[{key}]"
        value = as_tensor(entries[key], check.operator, name)
        check.check_shape(name, value.shape, parameter.shape)
        writes.append((parameter, value.asnumpy().astype(parameter.dtype.numpy)))
        used.add(key)
    unexpected = [key for key in entries if key not in used]
    if strict and (missing or unexpected):
        given = f"missing keys {missing} and unexpected keys {unexpected}"
        check.fail("state_dict", "of the Cell's own keys when 'strict' is set", given, RuntimeError)
    overwrite_all(writes)
    return IncompatibleKeys(missing, unexpected)
