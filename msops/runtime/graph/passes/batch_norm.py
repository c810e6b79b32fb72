"""Folds a BatchNorm into the convolution before it, where both hold only constants."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from msops.common.tensor import to_host
from msops.infer.convolution import CONV
from msops.runtime.graph.ir import Node, Value
from msops.runtime.graph.passes.epilogues import follows_channels
from msops.runtime.graph.passes.rewriter import Rewriter


def fold_batch_norm(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    conv = node.op.name == "BatchNormInfer" and rewriter.sole_producer(node.inputs[0], *CONV)
    if not conv or not follows_channels(conv, node):
        return None
    graph, dtype = rewriter.graph, conv.outputs[0].dtype
    operands = (*node.inputs[1:], *conv.inputs[1:])
    if conv.op.attrs["epilogue"] not in ((), ("bias",)):
        return None
    if not all(value in graph.constants for value in operands):
        return None
    scale, shift, mean, variance, weight, *bias = (
        to_host(graph.constants[value]).astype(np.float64) for value in operands
    )
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + node.op.attrs["epsilon"])
        folded = [
            (weight * factor.reshape(-1, *[1] * (weight.ndim - 1))).astype(dtype),
            (((bias[0] if bias else 0) - mean) * factor + shift).astype(dtype),
        ]
    if not all(np.isfinite(array).all() for array in folded):
        return None
    peaks = np.abs(weight).reshape(len(weight), -1).max(axis=1) * np.abs(factor)
    if dtype == np.float16 and ((peaks > 0) & (peaks < 2**-14)).any():
        return None  # A whole filter would underflow.
    rewriter.note("BatchNorm folded into a convolution")
    constants = map(graph.constant, folded)
    return rewriter.emit(conv.op.derive(epilogue=("bias",)), conv.inputs[0], *constants)
