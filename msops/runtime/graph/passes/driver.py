"""The passes, and the order in which they run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from msops.kernels.backend import HOST, Backend
from msops.runtime.graph.ir import Graph
from msops.runtime.graph.passes import epilogues, fusion, pooling, reshapes, transposes
from msops.runtime.graph.passes.batch_norm import fold_batch_norm
from msops.runtime.graph.passes.composites import inline_composite
from msops.runtime.graph.passes.constants import fold_constant
from msops.runtime.graph.passes.dead_code import remove_dead_code
from msops.runtime.graph.passes.layout import move_channels_last
from msops.runtime.graph.passes.rewriter import rules
from msops.runtime.graph.passes.subexpressions import merge_subexpressions
from msops.runtime.graph.passes.updates import join_updates

PASSES: dict[str, Callable[[Graph, Backend], None]] = {
    "composites": rules(inline_composite),
    "constants": rules(fold_constant),
    "subexpressions": merge_subexpressions,
    "transposes": rules(
        transposes.simplify_transpose, reshapes.join_reshapes, reshapes.skip_stop_gradient
    ),
    "matmul flags": rules(transposes.transposes_into_flags),
    "epilogues": rules(epilogues.fuse_fixed_step),
    "pooling order": rules(pooling.pool_before_convolution, pooling.pool_after_convolution),
    "batch norm": rules(fold_batch_norm),
    "layout": move_channels_last,
    "late reshapes": rules(
        fusion.lower_bias_add, reshapes.reshape_later, reshapes.join_product, reshapes.join_reshapes
    ),
    "fusion": fusion.fuse_chains,
    "chained epilogues": rules(epilogues.fuse_chain),
    "epilogues of several outputs": epilogues.fuse_chains_after_first_outputs,
    "updates": join_updates,
}

_ALWAYS = ("composites", "constants", "subexpressions", "transposes", "matmul flags", "epilogues")
_IF_FROZEN = ("pooling order", "batch norm", "epilogues")
# The reference kernels gain nothing from these, and stay an oracle for them.
_IF_NATIVE = (
    "layout", "transposes", "subexpressions", "late reshapes", "constants", "fusion",
    "chained epilogues", "epilogues of several outputs", "updates",
)  # fmt: skip

_skipped: ContextVar[frozenset[str]] = ContextVar("msops_skipped_passes", default=frozenset())


@contextlib.contextmanager
def without_passes(*names: str) -> Iterator[None]:
    """Graphs that are compiled in this block skip these passes, or all of them."""
    assert PASSES.keys() >= set(names)
    token = _skipped.set(frozenset(names or PASSES))
    try:
        yield
    finally:
        _skipped.reset(token)


def optimize(graph: Graph, backend: Backend, *, freeze: bool) -> None:
    graph.notes["dead operators removed"] += remove_dead_code(graph)
    for name in _ALWAYS + _IF_FROZEN * freeze + _IF_NATIVE * (backend is not HOST):
        if name not in _skipped.get():
            PASSES[name](graph, backend)
            remove_dead_code(graph)
