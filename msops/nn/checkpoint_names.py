"""Decides which entry of a checkpoint belongs to which Parameter."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from msops.common.parameter import Parameter
from msops.common.validator import Validator
from msops.nn import mindspore_names
from msops.nn.cell import Cell
from msops.nn.optimizer import Optimizer

Match = dict[int, str]  # By the id of a Parameter: the name of its entry.

_RENAME = "Call the network's update_parameters_name() before saving and before loading."


def match_names(check: Validator, net: Cell, stored: Mapping[str, Any], strict: bool) -> Match:
    """The entry for each Parameter that has one beyond doubt. Raises where there is doubt."""
    parameters = list(net.get_parameters())
    names = [p.name for p in parameters]
    prefix = "" if strict else _common_prefix(names, stored)
    for name, count in Counter(names).items():
        if count > 1 and prefix + name in stored:
            paths = [path for path, p in net.parameters_and_names() if p.name == name]
            _refuse(check, f"the Parameters at {', '.join(paths)} are all named '{name}'")
    match = {id(p): prefix + p.name for p in parameters if prefix + p.name in stored}
    if len(match) == len(parameters) or prefix:
        return match
    states = _optimizer_states(net)
    weights = [p for p in parameters if id(p) not in states]
    found = _by_unplaced_names(weights, stored) or _by_best_names(
        check, net, weights, stored, strict
    )
    for key, (kind, weight) in states.items():
        if key in match:
            found[key] = match[key]
        elif id(weight) in found and f"{kind}.{found[id(weight)]}" in stored:
            found[key] = f"{kind}.{found[id(weight)]}"
    return found


def named_as_in_mindspore(check: Validator, net: Cell) -> list[tuple[str, Parameter]]:
    """Each Parameter, with the name under which the same network in MindSpore looks for it."""
    states, named = _optimizer_states(net), dict[str, Parameter]()
    for parameter in net.get_parameters():
        kind, weight = states.get(id(parameter), ("", parameter))
        name = f"{kind}{'.' * bool(kind)}{mindspore_names.name_of(weight)}"
        if (other := named.setdefault(name, parameter)) is not parameter:
            raise ValueError(
                f"For '{check.operator}', MindSpore would call both '{other.name}' and "
                f"'{parameter.name}' by the name '{name}'. {_RENAME}"
            )
    return list(named.items())


def _refuse(check: Validator, reason: str) -> NoReturn:
    raise ValueError(
        f"For '{check.operator}', a name is ambiguous: {reason}. Nothing was loaded. Rename the "
        "entries of the dict or the Parameters, or leave the entry out."
    )


def _common_prefix(names: list[str], stored: Mapping[str, Any]) -> str:
    """What a wrapping Cell put before every name, if that is beyond doubt."""
    if not names or any(name in stored for name in names):
        return ""
    found = [key.removesuffix(names[0]) for key in stored if key.endswith(f".{names[0]}")]
    found = [prefix for prefix in found if all(prefix + name in stored for name in names)]
    shortest = min(found, key=len, default="")
    # An optimizer's state has the weights' names too, behind one more prefix.
    return (
        shortest
        if all(prefix.endswith(f".{shortest}") for prefix in found if prefix != shortest)
        else ""
    )


def _optimizer_states(net: Cell) -> dict[int, tuple[str, Parameter]]:
    """By id, each Parameter that is named after a weight, as "moment1.fc.bias" is."""
    states = {}
    for _, cell in net.cells_and_names():
        if isinstance(cell, Optimizer):
            weights = {weight.name: weight for weight in cell.parameters}
            for parameter in cell.get_parameters():
                kind, _, name = parameter.name.partition(".")
                if name in weights and weights.get(parameter.name) is not parameter:
                    states[id(parameter)] = kind, weights[name]
    return states


def _by_unplaced_names(weights: list[Parameter], stored: Mapping[str, Any]) -> Match:
    """The match if msops 0.1 saved a network that was put together just as this one was."""
    match = {id(p): p._unplaced_name or p.name for p in weights}
    is_whole = len(set(match.values()) & stored.keys()) == len(weights)
    return match if is_whole else {}


def _by_best_names(
    check: Validator, net: Cell, weights: list[Parameter], stored: Mapping[str, Any], strict: bool
) -> Match:
    theirs = _by_mindspores_names(check, net, weights, stored, strict)
    if not theirs:
        return _by_other_names(check, net, weights, stored)
    if len(theirs) < len(weights):  # msops 0.1 gave some of the same names as MindSpore.
        with contextlib.suppress(ValueError):
            if len(ours := _by_other_names(check, net, weights, stored)) == len(weights):
                return ours
    return theirs


def _by_mindspores_names(
    check: Validator, net: Cell, weights: list[Parameter], stored: Mapping[str, Any], strict: bool
) -> Match:
    """The match if MindSpore saved this network: as it was built, or with its paths as names."""
    ours = {p.name for p in weights}
    as_built = {id(p): mindspore_names.name_of(p) for p in weights}
    by_path = {id(p): path for path, p in mindspore_names.paths(net) if id(p) in as_built}
    matches = []
    for names in (as_built, by_path):
        prefix = "" if strict else _common_prefix(list(names.values()), stored)
        match = {key: prefix + name for key, name in names.items() if prefix + name in stored}
        theirs = set(match.values())
        if theirs - ours and (ours - theirs).isdisjoint(stored):  # Only their names explain it.
            matches.append(match)
    match = max(matches, key=len, default={})
    for name, count in Counter(match.values()).items():
        if count > 1:
            rivals = " and ".join(f"'{p.name}'" for p in weights if match.get(id(p)) == name)
            raise ValueError(
                f"For '{check.operator}', a name is ambiguous: MindSpore calls {rivals} by the "
                f"one name '{name}', and saved only one of them. Nothing was loaded. {_RENAME}"
            )
    return match


def _by_other_names(
    check: Validator, net: Cell, weights: list[Parameter], stored: Mapping[str, Any]
) -> Match:
    """Matches by name, then by another path to a shared Parameter, then by the end of a name."""
    match = {id(p): p.name for p in weights if p.name in stored}
    unused = stored.keys() - {p.name for p in net.get_parameters()}
    for path, parameter in _all_paths(net, net._own_prefix(), ()):
        if id(parameter) not in match and path in unused:
            match[id(parameter)] = path
            unused.remove(path)
    missing = [p for p in weights if id(p) not in match]
    options = {id(p): set(_short_names(p, stored)) & unused for p in missing}
    spare = {name for name in unused if len(getattr(stored[name], "shape", ())) > 0}
    # Unless one side is then used up, these may be two different networks.
    if not all(options.values()) and not (match and spare <= set().union(*options.values())):
        return match
    named = {p.name: p for p in weights if match.get(id(p)) == p.name}
    waiting = [p for p in missing if options[id(p)]]
    while waiting:
        parameter = min(waiting, key=lambda p: len(options[id(p)]))
        waiting = [p for p in waiting if p is not parameter]
        name, *others = sorted(options[id(parameter)])
        if others:
            _refuse(check, f"'{parameter.name}' could take '{name}' or '{others[0]}'")
        rivals = [p for p in waiting if options[id(p)] == {name}]
        # A Parameter that has its full name there could as well have had this short one.
        rivals += [
            named[longer]
            for longer in _short_names(parameter, stored)
            if longer in named and longer.endswith(f".{name}")
        ]
        if rivals:
            _refuse(check, f"'{name}' could be '{parameter.name}' or '{rivals[0].name}'")
        match[id(parameter)] = name
        for other in waiting:
            options[id(other)].discard(name)
    return match


def _short_names(parameter: Parameter, stored: Mapping[str, Any]) -> Iterator[str]:
    """The entries of its shape whose names are its own, less some of the Cells above it."""
    parts = parameter.name.split(".")
    for name in {".".join(parts[i:]) for i in range(1, len(parts))} | {parameter._unplaced_name}:
        if name is not None and getattr(stored.get(name), "shape", None) == parameter.shape:
            yield name


def _all_paths(cell: Cell, prefix: str, above: tuple[int, ...]) -> Iterator[tuple[str, Parameter]]:
    for name, parameter in cell._params.items():
        yield prefix + name, parameter
    for name, child in cell._cells.items():
        if id(child) not in above and not isinstance(child, Optimizer):
            inner = f"{prefix}{name}." if cell._auto_prefix or prefix else child._own_prefix()
            yield from _all_paths(child, inner, (*above, id(cell)))
