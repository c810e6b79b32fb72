"""Rewrites that keep a graph's results and make it cheaper to replay."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from msops.common.spec import UNKNOWN, OpSpec
from msops.common.tensor import to_host
from msops.infer.convolution import CONV
from msops.infer.geometry import is_channels_last
from msops.infer.pooling import AVG_POOL, MAX_POOL
from msops.kernels.backend import Backend
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.prepared import Prepared, input_specs

_KEEP_THE_BATCH = (*CONV, *MAX_POOL, *AVG_POOL, "BatchNormInfer", "BiasAdd", "Cast", "ReLU")


def optimize(graph: Graph, backend: Backend, *, freeze: bool) -> None:
    remove_dead_code(graph)
    fold_constants(graph, backend)
    _merge_into_convolutions(graph, _fuse_epilogue)
    if freeze:
        _merge_into_convolutions(graph, _fold_batch_norm)
        _merge_into_convolutions(graph, _fuse_epilogue)
        if backend.name != "reference":
            move_channels_last(graph)
            fold_constants(graph, backend)
    remove_dead_code(graph, report=False)


def remove_dead_code(graph: Graph, *, report: bool = True) -> None:
    live, kept = set(graph.results()), []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs):
            live.update(node.needs())
            kept.append(node)
    if report:
        graph.notes["dead operators removed"] += len(graph.nodes) - len(kept)
    graph.nodes = kept[::-1]
    graph.constants = {value: a for value, a in graph.constants.items() if value in live}
    graph.parameters = {value: p for value, p in graph.parameters.items() if value in live}


def fold_constants(graph: Graph, backend: Backend) -> None:
    kept, constants = [], graph.constants
    for node in graph.nodes:
        if not all(value in constants for value in node.needs()):
            kept.append(node)
            continue
        op = node.op.with_dims(lambda dim: dim.evaluate(lambda source: constants[source].shape))
        arrays = [constants[value] for value in node.inputs]
        results = Prepared(op, input_specs(op, arrays), backend, may_view=True).run(arrays)
        constants.update(zip(node.outputs, results, strict=True))
        graph.notes["constant operators folded"] += 1
    graph.nodes = kept


def _merge_into_convolutions(
    graph: Graph, merge: Callable[[Graph, Node, Node], Node | None]
) -> None:
    """Offers `merge` each convolution together with the only node that uses its result."""
    uses = graph.use_counts()
    nodes: dict[int, Node] = {}
    convolutions: dict[Value, int] = {}
    for place, node in enumerate(graph.nodes):
        for value in node.inputs:
            if value in convolutions and uses[value] == 1:
                merged = merge(graph, nodes[convolutions[value]], node)
                if merged is not None:
                    del nodes[convolutions[value]]  # It moves here, where all its inputs exist.
                    node = merged
                    break
        nodes[place] = node
        if node.op.name in CONV:
            convolutions[node.outputs[0]] = place
    graph.nodes = list(nodes.values())


def _follows_channels(conv: Node, user: Node) -> bool:
    """Whether `user` takes the convolution's result first, and reads its channels as such."""
    return user.inputs[0] is conv.outputs[0] and is_channels_last(
        user.op.attrs["data_format"]
    ) == is_channels_last(conv.op.attrs["data_format"])


def _fuse_epilogue(graph: Graph, conv: Node, user: Node) -> Node | None:
    done, (result,) = conv.op.attrs["epilogue"], conv.outputs
    others = tuple(value for value in user.inputs if value is not result)
    if "relu" in done or any(value.spec.dtype is not result.spec.dtype for value in others):
        return None
    if user.op.name == "ReLU":
        step = "relu"
    elif user.op.name == "BiasAdd" and not done and _follows_channels(conv, user):
        step = "bias"
    elif user.op.name == "Add" and "residual" not in done and _same_shape(graph, result, others[0]):
        step = "residual"
    else:
        return None
    graph.notes[f"{step} fused into a convolution"] += 1
    return Node(conv.op.derive(epilogue=(*done, step)), conv.inputs + others, user.outputs)


def _same_shape(graph: Graph, first: Value, second: Value) -> bool:
    """An unknown size might turn out to be 1 and broadcast, unless both have it from one place."""
    shape = first.spec.shape
    if shape != second.spec.shape or UNKNOWN in shape[1:]:
        return False
    if shape[0] != UNKNOWN:
        return True
    origins: dict[Value, Value] = {}  # The earliest value that is sure to have the same batch.
    for node in graph.nodes:
        sources = [origins.get(value, value) for value in node.inputs]
        is_even_sum = node.op.name == "Add" and sources[0] is sources[1]
        if node.op.name in _KEEP_THE_BATCH or is_even_sum:
            origins[node.outputs[0]] = sources[0]
    return origins.get(first, first) is origins.get(second, second)


def _fold_batch_norm(graph: Graph, conv: Node, user: Node) -> Node | None:
    if user.op.name != "BatchNormInfer" or not _follows_channels(conv, user):
        return None
    operands = (*user.inputs[1:], *conv.inputs[1:])
    if conv.op.attrs["epilogue"] not in ((), ("bias",)):
        return None
    if not all(value in graph.constants for value in operands):
        return None
    scale, shift, mean, variance, weight, *bias = (
        to_host(graph.constants[value]).astype(np.float64) for value in operands
    )
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + user.op.attrs["epsilon"])
        folded = [
            (weight * factor.reshape(-1, *[1] * (weight.ndim - 1))).astype(conv.outputs[0].dtype),
            (((bias[0] if bias else 0) - mean) * factor + shift).astype(conv.outputs[0].dtype),
        ]
    if not all(np.isfinite(array).all() for array in folded):
        return None
    peaks = np.abs(weight).reshape(len(weight), -1).max(axis=1) * np.abs(factor)
    if conv.outputs[0].dtype == np.float16 and ((peaks > 0) & (peaks < 2**-14)).any():
        return None  # A whole filter would underflow.
    graph.notes["BatchNorm folded into a convolution"] += 1
    inputs = (conv.inputs[0], *map(graph.constant, folded))
    return Node(conv.op.derive(epilogue=("bias",)), inputs, user.outputs)


def move_channels_last(graph: Graph) -> None:
    """Runs a chain of convolutions, and what lies between them, with channels last.

    That is their kernels' best layout. A transpose back follows each rewritten node, and all but
    those at the ends of the chain are then dead code.
    """
    if sum(node.op.name in CONV for node in graph.nodes) < 2:
        return
    nodes: list[Node] = []
    twins: dict[Value, Value] = {}

    def twin(value: Value) -> Value:
        rank = value.spec.ndim
        if rank > 1 and value not in twins:
            nodes.append(
                graph.node(OpSpec("Transpose", {"perm": (0, *range(2, rank), 1)}), [value])
            )
            twins[value] = nodes[-1].outputs[0]
        return twins.get(value, value)

    for node in graph.nodes:
        op = _channels_last_form(node, twins, graph)
        if op is None:
            nodes.append(node)
            continue
        moved = graph.node(op, [twin(value) for value in node.inputs])
        twins[node.outputs[0]], rank = moved.outputs[0], node.outputs[0].spec.ndim
        back = OpSpec("Transpose", {"perm": (0, rank - 1, *range(1, rank - 1))})
        nodes += [moved, Node(back, moved.outputs, node.outputs)]
        graph.notes["operators moved to channels-last"] += 1
    graph.nodes = nodes


def _channels_last_form(node: Node, twins: dict[Value, Value], graph: Graph) -> OpSpec | None:
    op, inputs = node.op, node.inputs
    if op.name in ("ReLU", "Add"):
        ranks = {value.spec.ndim for value in inputs}
        return op if len(ranks) == 1 and all(value in twins for value in inputs) else None
    is_conv = op.name in CONV and inputs[1] in graph.constants
    is_pool = op.name in MAX_POOL + AVG_POOL and len(node.outputs) == 1 and inputs[0] in twins
    if (is_conv or is_pool) and not is_channels_last(op.attrs["data_format"]):
        return op.derive(data_format=f"N{op.attrs['data_format'][2:]}C")
    return None
