"""What the generated elementwise kernels of both native back ends share."""

from __future__ import annotations

from collections.abc import Sequence

from msops.common.dtype import ALL_DTYPES, COMPLEXES, REALS
from msops.common.spec import OpSpec, Shape, Specs
from msops.infer.elementwise.chain import FUSED, chain_for
from msops.infer.elementwise.record import Elementwise, for_each_record
from msops.infer.linear import channel_axis
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_default_kernel
from msops.kernels.strides import dense_strides, merge_axes

_ADD = OpSpec("Add")


class GeneratedKernel(KernelMod):
    """Computes a chain. Graphs fuse the operators whose kernel is one of these."""

    @classmethod
    def accepts(cls, op: OpSpec, inputs: Specs) -> bool:
        return COMPLEXES.isdisjoint(spec.dtype for spec in inputs)

    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.chain = chain_for(self.formula(), inputs, outputs[0].dtype)

    def formula(self) -> OpSpec:
        return self.op

    def operands(self, inputs: Specs) -> Specs:
        """The inputs, in the shapes in which they broadcast."""
        return inputs


class _BiasAdd(GeneratedKernel):
    def formula(self) -> OpSpec:
        return _ADD

    def operands(self, inputs: Specs) -> Specs:
        x, bias = inputs
        after = x.ndim - 1 - channel_axis(self.op, x.ndim)
        return x, bias._replace(shape=bias.shape + (1,) * after)


def register_generated(kernel: type[GeneratedKernel], backend: str) -> None:
    """Makes this the back end's kernel for chains, for BiasAdd and for each record."""

    def derive(record: Elementwise) -> None:
        if dtypes := record.output_dtypes - COMPLEXES:
            register_default_kernel(record.name, backend=backend, dtypes=dtypes)(kernel)

    for_each_record(derive)
    register_default_kernel(FUSED, backend=backend, dtypes=ALL_DTYPES - COMPLEXES)(kernel)
    bias_add = type("BiasAddKernel", (_BiasAdd, kernel), {"__module__": kernel.__module__})
    register_default_kernel("BiasAdd", backend=backend, dtypes=REALS)(bias_add)


def merged_axes(
    shape: Shape, operands: Sequence[Shape], least_rank: int = 1
) -> tuple[Shape, list[Shape]]:
    """`shape` with as few axes as will do, and the strides in it, counted in elements, of each
    contiguous operand that broadcasts to it."""

    def strides(operand: Shape) -> list[int]:
        operand = (1,) * (len(shape) - len(operand)) + operand
        pairs = zip(operand, dense_strides(operand), strict=True)
        return [0 if size == 1 else step for size, step in pairs]

    sizes, *steps = merge_axes(shape, *map(strides, operands))
    spare = max(least_rank - len(sizes), 0)
    return (1,) * spare + sizes, [(0,) * spare + each for each in steps]
