"""What Dynamo calls: it takes a graph, and translates it anew for each set of shapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from msops.bridges.torch.compile.assembly import Assembly
from msops.bridges.torch.compile.calls import LABEL, tensors_in
from msops.bridges.torch.compile.partition import memory_of
from msops.bridges.torch.compile.progress import announcing
from msops.bridges.torch.compile.recording import Recording, Untranslatable, name_of, record
from msops.bridges.torch.compile.report import GraphReport, Left, note_graph
from msops.bridges.torch.compile.snapshots import (
    VERSIONS_KEPT,
    Snapshot,
    current_snapshot,
    is_weight,
)
from msops.common import registry
from msops.common.cache import BoundedCache
from msops.common.errors import warn_once
from msops.common.validator import Validator
from msops.kernels.launches import getter
from msops.runtime.graph.arena import Arenas

_overrides: list[None] = []  # Its length tells graphs that a kernel or rule has been replaced.
registry.on_override.append(lambda: _overrides.append(None))


class _Version(NamedTuple):
    run: Callable[..., Any]
    report: GraphReport
    written: Sequence[int] = ()  # The arguments that it writes, if none shared its memory.
    weights: Sequence[torch.Tensor] = ()  # Those that are frozen. Held, their ids stay their own.


def _has_fixed_shape(placeholder: fx.Node) -> bool:
    example = placeholder.meta.get("example_value")
    return isinstance(example, torch.Tensor) and all(type(n) is int for n in example.shape)


def _is_number(placeholder: fx.Node) -> bool:
    """Dynamo passes a Python float that has varied as a tensor, and reads it back in the graph."""
    return bool(placeholder.users) and all(user.target == "item" for user in placeholder.users)


def _require_plain_tensors(args: Sequence[Any]) -> None:
    for x in tensors_in(args):
        if x.is_cuda:
            warn_once(
                "torch.compile on CUDA",
                "The msops back end of torch.compile runs on the CPU, so graphs with CUDA tensors "
                "stay with PyTorch.",
            )
        if not x.is_cpu:
            raise Untranslatable(f"it has a tensor on {x.device}")
        if type(x) not in (torch.Tensor, torch.nn.Parameter):
            raise Untranslatable(f"it has a {type(x).__name__}, a subclass of Tensor")


class CompiledGraph:
    """One of Dynamo's graphs, with a version for each set of shapes that it has met."""

    def __init__(self, module: fx.GraphModule, *, freeze: bool) -> None:
        self._module, self._freeze = module, freeze
        self._placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._numbers = [i for i, node in enumerate(self._placeholders) if _is_number(node)]
        self._varying = [i for i, x in enumerate(self._placeholders) if not _has_fixed_shape(x)]
        self._weights: list[int] | None = None
        self._versions: BoundedCache[Any, _Version] = BoundedCache(VERSIONS_KEPT)
        self._arenas: dict[int, Arenas] = defaultdict(Arenas)

    def __call__(self, *args: Any) -> Any:
        key: tuple[Any, ...] = (len(_overrides), *[args[i].item() for i in self._numbers])
        for index in self._varying:
            x = args[index]
            key += (x.shape, x.stride()) if isinstance(x, torch.Tensor) else (x,)
        versions, snapshot = self._versions, None
        if self._freeze:
            if self._weights is None:
                self._weights = [index for index, x in enumerate(args) if is_weight(x)]
                self._pick_weights = getter(self._weights)
            snapshot = current_snapshot(self)
            versions = snapshot.versions[self]
            key += tuple(map(id, self._pick_weights(args)))  # Models share graphs.
        version = versions.get(key) or versions.put(key, self._translate(args, snapshot))
        if version.written and _share_memory(args, version.written):
            cause = "it writes to an input whose memory another one shares"
            version = self._untranslated(cause, self._copies(args, snapshot))
        note_graph(version.report)
        return version.run(*args)

    def _copies(self, args: Sequence[Any], snapshot: Snapshot | None) -> dict[int, torch.Tensor]:
        return {i: snapshot.of(args[i]) for i in self._weights or ()} if snapshot else {}

    def _translate(self, args: Sequence[Any], snapshot: Snapshot | None) -> _Version:
        weights = self._pick_weights(args) if snapshot else ()
        frozen = self._copies(args, snapshot)
        args = [frozen.get(index, x) for index, x in enumerate(args)]
        numbers = {self._placeholders[index]: args[index].item() for index in self._numbers}
        try:
            _require_plain_tensors(args)
            with announcing("translating a graph"):
                recording = record(self._module, args, numbers)
        except Untranslatable as cause:
            return self._untranslated(str(cause), frozen)._replace(weights=weights)
        fakes = [recording.values[node] for node in self._placeholders]
        copies = {fakes[index]: copy for index, copy in frozen.items()}
        run = Assembly(self._module, recording, copies, self._arenas).module.forward
        return _Version(run, _report(recording), _written(recording, fakes), weights)

    def _untranslated(self, cause: str, frozen: Mapping[int, torch.Tensor]) -> _Version:
        def run(*args: Any) -> Any:
            return self._module.forward(*(frozen.get(i, x) for i, x in enumerate(args)))

        calls = (node for node in self._module.graph.nodes if node.op.startswith("call_"))
        left = [Left(name_of(node), f"the whole graph stays, as {cause}") for node in calls]
        return _Version(run, GraphReport(0, left))


def _report(recording: Recording) -> GraphReport:
    steps = [step for step in recording.steps if step.reads or step.results]
    left = [Left(name_of(step.node), step.reason) for step in steps if step.reason]
    return GraphReport(len(steps) - len(left), left)


def _written(recording: Recording, fakes: Sequence[Any]) -> list[int]:
    memory = {memory_of(x) for step in recording.steps for x in step.writes}
    places = [
        i for i, x in enumerate(fakes) if isinstance(x, torch.Tensor) and memory_of(x) in memory
    ]
    return [] if _share_memory(fakes, places) else places


def _share_memory(args: Sequence[Any], written: Sequence[int]) -> bool:
    """Whether another argument has the memory of one of these."""
    own = {memory_of(args[index]) for index in written}
    return sum(memory_of(x) in own for x in args if isinstance(x, torch.Tensor)) > len(own)


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The entry point that `backend="msops"` names. `options` may hold `freeze`."""
    check, options = Validator(LABEL), options or {}
    if mode is not None:
        check.fail("mode", "left out with the msops back end", repr(mode))
    for name in options:
        check.check_choice("options", name, ("freeze",))
    graph = CompiledGraph(module, freeze=check.check_bool("freeze", options.get("freeze", False)))
    return graph.__call__
