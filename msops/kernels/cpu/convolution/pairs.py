"""Plans bfloat16 convolution by dot products of pairs. pairs.cpp says how it works."""

from __future__ import annotations

from dataclasses import replace

from msops.kernels.cpu.convolution import params
from msops.kernels.cpu.convolution.blocks import ConvPlan, direct_blocks, direct_plan
from msops.kernels.cpu.convolution.problem import Problem
from msops.kernels.cpu.convolution.tiles import staged
from msops.kernels.cpu.gemm.machine import Machine


def plan_pairs(problem: Problem, machine: Machine, cycles: int) -> ConvPlan:
    halved = {"outputs" if problem.backward else "inputs": problem.source_channels // 2}
    half = replace(problem, **halved)  # type: ignore[arg-type]
    tile, blocking = direct_blocks(problem, machine, cycles, along_pixels=False)
    stagings = [
        staged(each, machine, tile, blocking.groups * each.source_channels, False, False)
        for each in (problem, half)
    ]
    direct = direct_plan(problem, machine, cycles, tile, blocking, stagings[0])
    paired = direct_plan(half, machine, cycles, tile, blocking, stagings[1])
    cells_at = direct.scratch + machine.line

    def struct(problem: params.ProblemParams, memory: params.Memory) -> params.Pairs:
        return params.Pairs(
            direct=direct.params(problem=problem, memory=memory),
            paired=paired.params(problem=replace(problem, **halved), memory=memory),  # type: ignore[arg-type]
            cells_at=cells_at,
            packed_at=direct.packed,
        )

    return direct._replace(
        algorithm="pairs",
        file="pairs.cpp",
        params=struct,
        scratch=cells_at + stagings[1].size + 2 * machine.line,  # The last vector may run on.
        packed=direct.packed + paired.packed,
    )
