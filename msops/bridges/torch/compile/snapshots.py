"""The weights of frozen models, as they were at the first call."""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict
from types import FrameType
from typing import Any

import torch
from torch._dynamo import eval_frame
from torch.utils.weak import WeakIdKeyDictionary

from msops.common.cache import BoundedCache

VERSIONS_KEPT = 64  # Of each graph.


def is_weight(x: Any) -> bool:
    """Whether Dynamo found it among a module's parameters or buffers."""
    return isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type")


class Snapshot:
    """That of one result of `torch.compile`, with all that was made from it."""

    def __init__(self) -> None:
        self._copies = WeakIdKeyDictionary()
        self.versions: dict[object, BoundedCache[Any, Any]] = defaultdict(
            lambda: BoundedCache(VERSIONS_KEPT)
        )

    def of(self, weight: torch.Tensor) -> torch.Tensor:
        if weight not in self._copies:
            with torch.inference_mode(False):
                self._copies[weight] = weight.detach().clone()
        copy: torch.Tensor = self._copies[weight]
        return copy


_snapshots: weakref.WeakKeyDictionary[object, Snapshot] = weakref.WeakKeyDictionary()


def current_snapshot(graph: object) -> Snapshot:
    """That of the compiled model that is being called, or of `graph` if it is called directly.

    Dynamo gives one graph to every `torch.compile` of the same code, and tells it nothing of which
    is calling. Only the stack does. Without it, compiling a model again would keep its old weights.
    """
    owner = graph
    frame: FrameType | None = sys._getframe()
    while frame is not None and owner is graph:
        if frame.f_globals is vars(eval_frame):
            context = frame.f_locals.get("self")
            owner = context if isinstance(context, eval_frame.OptimizeContext) else graph
        frame = frame.f_back
    return _snapshots.get(owner) or _snapshots.setdefault(owner, Snapshot())
