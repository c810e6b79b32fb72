"""The name that MindSpore would have given each Parameter, had it run the same code.

Names in msops follow the path. In MindSpore they depend on the order in which a network was put
together, so Cells note here each step at which it would rename something.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from msops.common.parameter import DEFAULT_NAME, Parameter

# The layers whose Parameters MindSpore keeps in an inner Cell, with that Cell's name.
_INNER_CELLS = {"BatchNorm3d": "bn2d."}
# What layers call their Parameters until a parent names them, where that is not the attribute.
_STATISTICS = {"moving_mean": "mean", "moving_variance": "variance"}
_FIRST_NAMES = {
    **dict.fromkeys(("BatchNorm1d", "BatchNorm2d", "SyncBatchNorm"), _STATISTICS),
    "PReLU": {"w": "a"},
}


def name_of(parameter: Parameter) -> str:
    ours, theirs = parameter._mindspore_name
    return theirs if ours == parameter.name else parameter.name  # Or the user has renamed it.


def set_name(parameter: Parameter, name: str) -> None:
    vars(parameter)["_mindspore_name"] = parameter.name, name


@contextlib.contextmanager
def unchanged(parameters: Iterable[Parameter]) -> Iterator[None]:
    """Surrounds a step at which only msops renames these."""
    names = [(parameter, name_of(parameter)) for parameter in parameters]
    yield
    for parameter, name in names:
        set_name(parameter, name)


def key_in(cell: Any, path: str) -> str:
    """What MindSpore calls, within its Cell, the Parameter at this path of `cell._params`."""
    if "." in path:
        return str(cell._tuple_keys.get(path, path))
    return _INNER_CELLS.get(_layer_of(cell), "") + path


def _layer_of(cell: Any) -> str:
    """The name of its class, or of the nearest base that is ours."""
    return next(k.__name__ for k in type(cell).__mro__ if k.__module__.startswith("msops."))


def note_member(cell: Any, path: str, parameter: Parameter, own_name: str) -> None:
    """A Parameter has joined a Cell. A member of a ParameterTuple is known there by its name."""
    if "." in path:
        if own_name == DEFAULT_NAME:
            unnamed = sum(key.startswith("Parameter$") for key in cell._tuple_keys.values())
            own_name = f"Parameter${unnamed + 1}"
        vars(cell)["_tuple_keys"] = {**cell._tuple_keys, path: own_name}
    elif own_name == DEFAULT_NAME or key_in(cell, path) != path:
        own_name = key_in(cell, path)
    set_name(parameter, _FIRST_NAMES.get(_layer_of(cell), {}).get(path, own_name))


def paths(root: Any, recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
    """Each Parameter once, with its path in MindSpore."""
    seen = set()
    for above, cell in root.cells_and_names() if recurse else [("", root)]:
        for path, parameter in cell._params.items():
            if id(parameter) not in seen:
                seen.add(id(parameter))
                yield f"{above}{'.' * bool(above)}{key_in(cell, path)}", parameter


def rename(cell: Any, prefix: str, recurse: bool = True) -> None:
    for path, parameter in paths(cell, recurse):
        set_name(parameter, prefix + path)


def sequence_prefix(sequence: Any) -> str:
    """What MindSpore puts before the position of a Cell that joins a list.

    A list there does not know its own path. It looks for its first item's position in the name of
    that item's first Parameter, and takes the last place found unless the second item agrees.
    """
    samples = []
    for key, cell in sequence._cells.items():
        if (parameter := next(cell.get_parameters(), None)) is not None:
            samples.append((key, name_of(parameter).split(".")))
        if len(samples) == 2:
            break
    if not samples:
        return ""
    (key, parts), *others = samples
    places = [place for place, part in enumerate(parts) if part == key]
    agreed = [p for p in places for other, its in others if its[p : p + 1] == [other]]
    end = agreed[0] if agreed else max(places, default=0)
    return "".join(f"{part}." for part in parts[:end])
