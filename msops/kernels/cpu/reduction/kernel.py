"""Reductions in C++."""

from __future__ import annotations

from dataclasses import dataclass

from msops.common.dtype import FLOATS, INDICES, INTEGERS, DType, as_dtype, bool_, int64, uint8
from msops.common.spec import Specs
from msops.infer.elementwise import ORDERED
from msops.infer.reduction import reduced_axes
from msops.kernels.cpu.kernel import CpuKernel, c_type
from msops.kernels.cpu.loops.axes import SumPlan, sum_plan
from msops.kernels.registry import register_default_kernel, register_kernel

_SUMS = ("ReduceSum", "SumToShape")


@dataclass(frozen=True)
class Sum:
    plan: SumPlan
    divisor: float


@dataclass(frozen=True)
class Fold:
    plan: SumPlan
    wide_positions: bool


@register_kernel(*_SUMS, "ReduceMean", "BiasAddGrad", backend="cpu", dtypes=FLOATS)
class SumKernel(CpuKernel):
    file = "sum.cpp"

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        shape = inputs[0].shape
        plan = sum_plan(shape, reduced_axes(self.op, shape))
        self.workspace_size = plan.scratch_bytes()
        self.variant = "sum_rows" if plan.along_rows else "sum_columns"
        divisor = plan.summed.size if self.op.name == "ReduceMean" else 1
        self.bind("sum", Sum(plan, divisor))


@register_default_kernel(*_SUMS, backend="cpu", dtypes=INTEGERS | {bool_})
@register_default_kernel("ReduceMax", "ReduceMin", backend="cpu", dtypes=ORDERED)
@register_default_kernel("Argmax", backend="cpu", dtypes=INDICES)
class FoldKernel(CpuKernel):
    """The reductions that never round, so that their order does not matter."""

    file = "fold.cpp"

    def choose(self, dtype: DType) -> tuple[str, DType]:
        """The function, and the type that it takes the elements for."""
        if self.op.name in _SUMS and dtype is not bool_:
            return "total", as_dtype(f"u{dtype.itemsize}")  # Signed ones wrap to the same bits.
        entry = {"ReduceMin": "least", "Argmax": "argmax"}.get(self.op.name, "greatest")
        return entry, uint8 if dtype is bool_ else dtype

    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.entry, dtype = self.choose(inputs[0].dtype)
        self.defines = {"DTYPE": c_type(dtype)}

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        shape = inputs[0].shape
        plan = sum_plan(shape, reduced_axes(self.op, shape))
        self.workspace_size = plan.scratch_bytes(terms=2 if self.entry == "argmax" else 1)
        self.variant = f"{self.entry}_{'rows' if plan.along_rows else 'columns'}"
        self.bind(self.entry, Fold(plan, wide_positions=outputs[0].dtype is int64))
