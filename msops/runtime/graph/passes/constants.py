"""Computes once what depends on constants alone."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from msops.common.spec import Array
from msops.common.tensor import to_host
from msops.kernels.backend import Backend
from msops.runtime.graph.ir import Node, Value
from msops.runtime.graph.passes.rewriter import Rewriter
from msops.runtime.graph.sizes import Sizes
from msops.runtime.prepared import Prepared, input_specs, spec_of

_LEAST_SHARED_BYTES = 1024

_shared: dict[Any, weakref.ref[Array]] = {}


def fold_constant(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    graph, constants = rewriter.graph, rewriter.graph.constants
    if not all(value in constants for value in node.needs()):
        return None
    op = Sizes.among(graph, constants).resolve(node.op)
    arrays = [constants[value] for value in node.inputs]
    results = Prepared(op, input_specs(op, arrays), rewriter.backend, may_view=True).run(arrays)
    rewriter.note("constant operators folded")
    return [graph.constant(array) for array in results]


def shared(constant: Array, backend: Backend) -> Array:
    """An equal array that another graph holds, or else this one. So a frozen function keeps one
    copy of its folded weights, and its kernels one of their packed form, for all its shapes."""
    if constant.nbytes < _LEAST_SHARED_BYTES:
        return constant
    digest = hashlib.sha256(to_host(constant).reshape(-1).view(np.uint8).data).digest()
    key = (backend.name, backend.device_of([constant]), spec_of(constant), digest)
    known = _shared.get(key)
    if (array := known and known()) is not None:
        return array
    if len(_shared) % 256 == 255:
        for stale in [each for each, held in _shared.copy().items() if held() is None]:
            _shared.pop(stale, None)
    _shared[key] = weakref.ref(constant)
    return constant
