"""How a product's kernel calls the elementwise chain that is fused after it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from msops.common.dtype import DType, accumulator
from msops.common.spec import OpSpec, Shape, Specs
from msops.infer.elementwise.chain import chain_of, own_inputs
from msops.kernels.cpu.elementwise.library import compiled
from msops.kernels.cpu.kernel import Table
from msops.kernels.strides import dense_strides


@dataclass(frozen=True)
class ChainCall:
    """The struct in epilogue.h. The default calls nothing."""

    function: int = 0
    first_extra: int = 0
    extras: int = 0
    rank: int = 0
    item_bytes: Table = None
    strides: Table = None


def broadcast_strides(shape: Shape, rank: int) -> Shape:
    """The strides of a C-contiguous array that is broadcast to `rank` axes."""
    shape = (1,) * (rank - len(shape)) + shape
    return tuple(step * (size > 1) for size, step in zip(shape, dense_strides(shape), strict=True))


def plan_chain(
    op: OpSpec, inputs: Specs, dtype: DType, strides_of: Callable[[Shape], Shape]
) -> tuple[ChainCall, str]:
    """The call of an operator's chain on its unrounded sums, and the source to add to its own.

    `strides_of` gives, for the shape of one of the chain's other inputs, its stride along each of
    the axes that the kernel walks.
    """
    chain = chain_of(op)
    if chain is None:
        return ChainCall(), ""
    function = compiled(chain.reading(accumulator(dtype)))
    first_extra = len(own_inputs(op, inputs))
    extras = inputs[first_extra:]
    strides = np.array([strides_of(spec.shape) for spec in extras], np.int64)
    call = ChainCall(
        function=function.address,
        first_extra=first_extra,
        extras=len(extras),
        rank=strides.shape[-1],
        item_bytes=np.array([spec.dtype.itemsize for spec in extras], np.int64),
        strides=strides,
    )
    return call, f"\n{function.source}"
