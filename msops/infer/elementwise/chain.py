"""Chains: elementwise operators fused into one expression.

    FusedElementwise  (*inputs) -> outputs, all of the shape that the inputs broadcast to

It holds its Chain in the attribute `chain`, and so may a convolution or a matrix product. There
the chain's input 0 is the operator's own result, and its other inputs follow the operator's.

A chain gives the same bits as its operators one by one, except that half types are computed in
float32. They are rounded where they are stored, cast or compared.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from msops.common.dtype import DType
from msops.common.registry import newcomers
from msops.common.spec import OpSpec, Shape, Specs, TensorSpec
from msops.infer.elementwise.promotion import broadcast_shapes
from msops.infer.elementwise.record import records
from msops.infer.registry import register_infer_shape, register_infer_type

FUSED = "FusedElementwise"
NUMBER = "number"  # A step with no operands, which gives its attribute `value`.
newcomers.add(FUSED)

MOST_OPERANDS = 32  # Inputs and outputs together.
MOST_STEPS = 96  # Compilers slow down on longer ones.


class Link(NamedTuple):
    """One operator of a chain. Values are numbered: the chain's inputs, then each step's result."""

    name: str
    attributes: tuple[tuple[str, Any], ...]
    operands: tuple[int, ...]
    dtype: DType  # Of the result.

    @staticmethod
    def of(op: OpSpec, operands: tuple[int, ...], dtype: DType) -> Link:
        attributes = records.entries[op.name].attributes_of(op)
        return Link(op.name, tuple(attributes.items()), operands, dtype)


class Chain(NamedTuple):
    inputs: tuple[DType, ...]
    steps: tuple[Link, ...]
    outputs: tuple[int, ...]

    @property
    def dtypes(self) -> tuple[DType, ...]:
        """That of each value."""
        return *self.inputs, *(step.dtype for step in self.steps)

    @property
    def output_dtypes(self) -> tuple[DType, ...]:
        dtypes = self.dtypes
        return tuple(dtypes[value] for value in self.outputs)

    def reading(self, dtype: DType) -> Chain:
        """With input 0 in another dtype: the float32 sums of a half type, say."""
        return self._replace(inputs=(dtype, *self.inputs[1:]))

    def with_inputs(self, places: Sequence[int]) -> Chain:
        """With input i at `places[i]`. Several may share a place."""
        count = max(places) + 1
        numbers = [*places, *range(count, count + len(self.steps))]
        return Chain(
            tuple(self.inputs[places.index(place)] for place in range(count)),
            tuple(s._replace(operands=tuple(numbers[v] for v in s.operands)) for s in self.steps),
            tuple(numbers[value] for value in self.outputs),
        )

    def __str__(self) -> str:
        return " > ".join(step.name for step in self.steps if step.name != NUMBER)


def chain_of(op: OpSpec) -> Chain | None:
    """The chain in an operator's attributes, if it has one."""
    if op.attrs.get("chain") is None:
        return None
    inputs, steps, outputs = op.attrs["chain"]
    return Chain(inputs, tuple(map(Link._make, steps)), outputs)


def chain_for(op: OpSpec, inputs: Specs, output: DType) -> Chain:
    """What an elementwise kernel computes. One operator is a chain of length one."""
    if op.name == FUSED and (chain := chain_of(op)):
        return chain
    count = len(inputs)
    step = Link.of(op, tuple(range(count)), output)
    return Chain(tuple(spec.dtype for spec in inputs), (step,), (count,))


def own_inputs(op: OpSpec, inputs: Specs) -> Specs:
    """A product's inputs, without those of the chain that follows it."""
    chain = chain_of(op)
    return inputs[: len(inputs) + 1 - len(chain.inputs)] if chain else inputs


@register_infer_type(FUSED)
def fused_type(op: OpSpec, *inputs: TensorSpec) -> tuple[DType, ...]:
    chain = chain_of(op)
    assert chain is not None and chain.inputs == tuple(spec.dtype for spec in inputs)
    return chain.output_dtypes


@register_infer_shape(FUSED)
def fused_shape(op: OpSpec, *inputs: TensorSpec) -> tuple[Shape, ...]:
    shape = broadcast_shapes(op.label, *(spec.shape for spec in inputs))
    return (shape,) * len(fused_type(op, *inputs))
