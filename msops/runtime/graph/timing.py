"""The time of each launch of a graph, beside the least that the machine allows."""

from __future__ import annotations

import functools
import math
import statistics
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from msops.common.dtype import FLOATS, accumulator
from msops.common.spec import Array, OpSpec, Specs, TensorSpec
from msops.common.validator import Validator
from msops.infer.convolution import CONV, CONV_FILTER_GRAD, CONV_INPUT_GRAD, convolution_of
from msops.runtime.graph.ir import Value
from msops.runtime.graph.plan import Plan
from msops.runtime.prepared import Prepared


class StepTime(NamedTuple):
    """`least` is the longer of its arithmetic at the peak rate, and a copy of its bytes."""

    op: OpSpec
    kernel: str
    inputs: Specs
    seconds: float
    least: float
    bound: str  # Which of the two: "peak" or "copy".


@dataclass(frozen=True, repr=False)
class Timing:
    """Print it, or read its `steps`."""

    steps: tuple[StepTime, ...]

    def _lines(self) -> Iterator[str]:
        kinds: dict[str, list[StepTime]] = defaultdict(list)
        yield f"{'ms':>9}  share of limit"
        for step in self.steps:
            kinds[f"{step.op.name} ({step.kernel})"].append(step)
            shapes = ", ".join(map(str, step.inputs[:2]))
            yield _line([step], f"of {step.bound}  {step.op.name}({shapes}), {step.kernel}")
        yield "By kernel:"
        for kind, steps in sorted(kinds.items(), key=lambda pair: -_seconds(pair[1])):
            yield _line(steps, f"{len(steps)} x {kind}")
        yield _line(self.steps, "in all")

    def __repr__(self) -> str:
        return "\n".join(self._lines())


def _seconds(steps: Sequence[StepTime]) -> float:
    return sum(step.seconds for step in steps)


def _line(steps: Sequence[StepTime], text: str) -> str:
    share = sum(step.least for step in steps) / (_seconds(steps) or 1)
    return f"{_seconds(steps) * 1e3:9.3f}  {share:4.0%} {text}"


def _multiplies(kernel: Prepared) -> int:
    """Those of the direct method. Other operators count as bound by memory."""
    op, inputs = kernel.op, kernel.inputs
    if op.name in CONV + CONV_INPUT_GRAD + CONV_FILTER_GRAD:
        conv = convolution_of(op, inputs)
        return math.prod(conv.output_shape) * math.prod(conv.filter_shape[1:])
    if op.name in ("MatMul", "BatchMatMul"):
        return kernel.outputs[0].size * inputs[0].shape[-2 if op.attrs["transpose_a"] else -1]
    return 0


def _best(work: Callable[[], None]) -> float:
    return min(timeit.repeat(work, number=1, repeat=7))


def _stand_in(spec: TensorSpec) -> Array:
    if spec.dtype not in FLOATS:
        return np.zeros(spec.shape, spec.dtype.numpy)
    return np.random.default_rng(0).uniform(0.5, 1, spec.shape).astype(spec.dtype.numpy)


def time_plans(plans: Sequence[Plan | None], known: Mapping[Value, Array], repeats: int) -> Timing:
    """Inputs that are not `known` get numbers of their own."""
    from msops.kernels.cpu import limits  # Importing msops loads no back end.

    check = Validator("explain")
    check.check_int("repeats", repeats, 1)
    peak_seconds = _best(limits.peak()) / limits.PEAK_FLOPS
    copy_seconds = functools.cache(lambda bits: _best(limits.copy(1 << bits)) / (1 << bits))
    steps = []
    for plan in plans:
        if plan is None or plan.backend.name != "cpu":
            given = plan.backend.name if plan else "one with a size that is not known yet"
            check.fail("graph to time", "on the cpu back end, with every size known", given)
        imports = [
            plan.backend.adopt(known[value]) if value in known else _stand_in(plan.specs[value])
            for value in plan.stage.imports
        ]
        for step, times in plan.time(imports, repeats).items():
            kernel, node = plan.kernels[step], plan.stage.nodes[step]
            inputs, outputs = ([plan.specs[value] for value in each] for each in node[1:])
            slices = outputs[0].size // (kernel.outputs[0].size or 1) if kernel.is_direct else 1
            work = 2 * slices * _multiplies(kernel) * accumulator(outputs[0].dtype).itemsize / 4
            traffic = sum(max(spec.nbytes, 0) for spec in (*inputs, *outputs))
            copy = traffic * copy_seconds(min(max(traffic.bit_length(), 10), 29))
            least = max((work * peak_seconds, "peak"), (copy, "copy"))
            name = kernel.kernel.variant or type(kernel.kernel).__name__
            steps.append(StepTime(node.op, name, inputs, statistics.median(times), *least))
    return Timing(tuple(steps))
