"""Convolution and its gradients in C++. docs/cpu-convolution.md describes the algorithms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from msops.common.dtype import FLOATS, accumulator
from msops.common.spec import Array, Arrays, OpSpec, Specs
from msops.infer.convolution import CONV, CONV_FILTER_GRAD, CONV_INPUT_GRAD
from msops.kernels import memory
from msops.kernels.cpu import cores
from msops.kernels.cpu.convolution import params
from msops.kernels.cpu.convolution.blocks import ConvPlan
from msops.kernels.cpu.convolution.plan import WINOGRAD, plan_convolution, plan_without_winograd
from msops.kernels.cpu.convolution.problem import Pass, problem_of
from msops.kernels.cpu.convolution.settings import winograd_allowed
from msops.kernels.cpu.gemm.epilogue import plan_chain
from msops.kernels.cpu.gemm.machine import Machine
from msops.kernels.cpu.gemm.packings import Packing, shared_packing
from msops.kernels.cpu.kernel import CpuKernel
from msops.kernels.cpu.library import Launcher
from msops.kernels.registry import register_kernel

_selected_cores = cores.selected.get


class _Route(CpuKernel):
    """One plan of a convolution, compiled and bound."""

    file = "channels.cpp"

    def __init__(self, owner: ConvolutionKernel, plan: ConvPlan, weight: Array | None) -> None:
        super().__init__(owner.op, owner.backend)
        self.defines = owner.defines
        problem, itemsize = owner.problem, owner.machine.itemsize

        def follow(packed: Array | None, pack_only: bool = False) -> None:
            layout = params.Memory(
                workers=self.max_workers,
                scratch_size=plan.scratch,
                shared_size=plan.shared,
                frozen=packed,
                pack_only=pack_only,
            )
            struct = plan.params(problem=problem.params(owner.chain_call), memory=layout)
            self.bind(plan.algorithm, struct, file=plan.file)

        def fill(packed: Array) -> bool:
            follow(packed, pack_only=True)
            # Packing reads only the second input, writes no output, and shares no memory.
            scratch = memory.aligned_bytes(self.max_workers * plan.scratch * itemsize)
            return self.attempt([weight, weight], scratch, [packed])

        self.packing: Packing | None = None
        if weight is not None:
            layout = (plan.algorithm, plan.packing, problem.which, problem.channels_last)
            dtype = accumulator(owner.dtype).numpy
            self.packing = shared_packing(
                weight, (*layout, problem.groups, owner.machine), plan.packed, dtype, fill
            )
        self.declines_weight = weight is not None and self.packing is None
        follow(self.packing.packed if self.packing else None)

    def attempt(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> bool:
        """Launches, and returns False if the algorithm declined these inputs."""
        return self._launcher(inputs, workspace, outputs, _selected_cores()) != params.DECLINED


@register_kernel(*CONV, *CONV_INPUT_GRAD, *CONV_FILTER_GRAD, backend="cpu", dtypes=FLOATS)
class ConvolutionKernel(CpuKernel):
    """It has a direct plan and, where that is faster, one of Winograd's. `use_winograd` and the
    data choose between them at each launch, so each is compiled when it is first needed."""

    file = "channels.cpp"
    takes_chain = True

    def __init__(self, op: OpSpec, backend: str = "cpu") -> None:
        super().__init__(op, backend)
        self._plans: list[ConvPlan] = []  # The direct one is first.
        self._routes: dict[bool, _Route] = {}
        self._weight: Array | None = None
        self._has_winograd = False

    def init(self, inputs: Specs, outputs: Specs) -> None:
        super().init(inputs, outputs)
        self.dtype = outputs[0].dtype
        self.machine = Machine.of(self, self.dtype)
        self.defines = {**self.defines, **self.machine.defines, **params.DEFINES}

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        self.problem = problem_of(self.op, inputs)
        self.chain_call, self._chain_source = plan_chain(
            self.op, inputs, self.dtype, partial(self.problem.extra_strides, outputs[0].shape)
        )
        self._adopt(plan_convolution(self.problem, self.machine), None)

    def freeze(self, inputs: Sequence[Array | None]) -> None:
        plan = plan_convolution(self.problem, self.machine, frozen=True)
        if inputs[1] is not None and plan.packed and self.problem.which != Pass.FILTER_GRAD:
            self._adopt(plan, inputs[1])

    def _adopt(self, best: ConvPlan, weight: Array | None) -> None:
        frozen = weight is not None
        self._weight, self._has_winograd = weight, best.algorithm in WINOGRAD
        self._plans = [best]
        if self._has_winograd:
            self._plans.insert(0, plan_without_winograd(self.problem, self.machine, frozen))
        self._routes = {}
        self.workspace_size = self.machine.itemsize * max(
            self.max_workers * plan.scratch + plan.shared + (0 if frozen else plan.packed)
            for plan in self._plans
        )
        self._launcher = self._preferred_route()._launcher

    def _route(self, winograd: bool) -> _Route:
        return self._routes.get(winograd) or self._routes.setdefault(
            winograd, _Route(self, self._plans[winograd], self._weight)
        )

    def _preferred_route(self) -> _Route:
        if self._has_winograd and winograd_allowed():
            route = self._route(True)
            if not route.declines_weight:
                return route
        return self._route(False)

    @property
    def variant(self) -> str:  # type: ignore[override]
        return self._preferred_route().variant if self._plans else ""

    @property
    def source(self) -> str:  # type: ignore[override]
        return self._preferred_route().source + self._chain_source if self._plans else ""

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        if status := self.sole_launcher()(inputs, workspace, outputs, _selected_cores()):
            self.handle_status(status, inputs, workspace, outputs)

    def sole_launcher(self) -> Launcher:
        return self._preferred_route()._launcher if self._has_winograd else self._launcher

    def handle_status(self, status: int, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        """Winograd has declined the data."""
        self._route(False).launch(inputs, workspace, outputs)

    def reset_resource(self) -> None:
        super().reset_resource()
        self._plans, self._routes, self._weight, self._has_winograd = [], {}, None, False
