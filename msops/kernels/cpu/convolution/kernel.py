"""Convolution and its gradients in C++. docs/cpu-convolution.md describes the algorithms."""

from __future__ import annotations

from collections.abc import Sequence

from msops.common.dtype import FLOATS, HALVES, accumulator
from msops.common.spec import Array, Specs
from msops.infer.convolution import CONV, CONV_FILTER_GRAD, CONV_INPUT_GRAD
from msops.kernels import memory
from msops.kernels.cpu.convolution.blocks import Plan
from msops.kernels.cpu.convolution.plan import plan_convolution
from msops.kernels.cpu.convolution.problem import Pass, problem_of
from msops.kernels.cpu.convolution.tiles import Machine
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.registry import register_kernel


@register_kernel(*CONV, *CONV_INPUT_GRAD, *CONV_FILTER_GRAD, backend="cpu", dtypes=FLOATS)
class ConvolutionKernel(CpuKernel):
    file = "channels.cpp"

    def init(self, inputs: Specs, outputs: Specs) -> None:
        super().init(inputs, outputs)
        dtype = outputs[0].dtype
        self.machine = Machine(
            self.lanes(dtype), self.vector_registers, accumulator(dtype).itemsize, dtype in HALVES
        )

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.problem = problem_of(self.op, inputs)
        self._follow(plan_convolution(self.problem, self.machine))

    def freeze(self, inputs: Sequence[Array | None]) -> None:
        weight, plan = inputs[1], plan_convolution(self.problem, self.machine, frozen=True)
        if weight is None or not plan.packed or self.problem.which == Pass.FILTER_GRAD:
            return
        packed = memory.aligned_bytes(plan.packed * self.machine.itemsize)
        self._follow(plan, packed, pack_only=True)
        # Packing reads only the second input, and writes no output.
        self.launch([weight, weight], memory.aligned_bytes(self.workspace_size), [packed])
        self._follow(plan, packed)

    def _follow(self, plan: Plan, packed: Array = None, pack_only: bool = False) -> None:
        workers = self.max_workers
        size = workers * plan.scratch + plan.shared + (plan.packed if packed is None else 0)
        self.workspace_size = size * self.machine.itemsize
        layout = (workers, plan.scratch, plan.shared, packed, pack_only) if plan.params else ()
        self.bind(plan.algorithm, (self.problem.params(), layout, plan.params), file=plan.file)
