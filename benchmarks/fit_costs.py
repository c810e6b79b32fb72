"""Fits the constants that choose a convolution's algorithm: `python -m benchmarks.fit_costs`.

It times every algorithm that applies to each of some random layers, and prints the `Costs` whose
estimates come nearest, for msops/kernels/cpu/convolution/plan.py. Run nothing else meanwhile.
"""

from __future__ import annotations

import argparse
import math
import random
import timeit
from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple
from unittest import mock

import numpy as np

import msops as ms
from msops import ops
from msops.kernels.backend import get_backend
from msops.kernels.cpu import limits
from msops.kernels.cpu.convolution import kernel, plan
from msops.kernels.cpu.convolution.plan import Costs
from msops.kernels.cpu.convolution.problem import Problem
from msops.kernels.cpu.gemm.machine import Machine
from msops.runtime.graph.jit import Compiled
from msops.runtime.graph.passes.driver import without_passes
from msops.runtime.prepared import Prepared

CHANNELS = (2, 3, 8, 16, 16, 24, 32, 32, 48, 64, 64, 96, 128, 192, 256, 512)
FILTERS = ((1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (7, 7), (1, 7), (7, 1), (3, 1), (3, 3, 3))


class Measurement(NamedTuple):
    problem: Problem
    machine: Machine
    frozen: bool
    cycles: dict[str, float]  # By algorithm.

    def estimates(self, costs: Costs) -> dict[str, float]:
        common = plan.memory_cycles(self.problem, self.machine)
        own = plan.estimate_cycles(self.problem, self.machine, self.frozen, costs)
        return {name: cycles + common for name, cycles in own.items()}


def random_pass(rng: random.Random) -> Prepared:
    """One pass of a layer of 10 to 1,000 million multiplies, or a tenth of that with groups."""
    while True:
        window, inputs, outputs = rng.choice(FILTERS), rng.choice(CHANNELS), rng.choice(CHANNELS)
        groups = rng.choice((1, 1, 1, 1, 1, 1, inputs, max(inputs // 8, 1)))
        outputs, stride = outputs if groups == 1 else inputs, rng.choice((1, 1, 1, 2))
        sizes = [rng.choice((7, 8, 14, 17, 28, 35, 56, 112, 160))] * len(window)
        batch = rng.choice((1, 1, 4, 8))
        pixels = batch * math.prod(sizes)
        work = pixels / stride ** len(window) * math.prod(window) * inputs * outputs / groups
        if 1e7 <= work * (10 if groups > 1 else 1) <= 1e9 and pixels * max(inputs, outputs) < 8e6:
            break
    shapes = [(batch, inputs, *sizes), (outputs, inputs // groups, *window)]
    layout, spatial = "NC" + "DHW"[-len(window) :], "DHW"[-len(window) :]
    if rng.random() < 0.65:
        shapes, layout = [(n, *rest, c) for n, c, *rest in shapes], f"N{spatial}C"
    convolve, pads = (ops.conv2d, ops.conv3d)[len(window) - 2], tuple(k // 2 for k in window)

    def layer(x: ms.Tensor, w: ms.Tensor) -> ms.Tensor:
        return convolve(x, w, None, stride, "pad", pads, 1, groups, data_format=layout)

    function = rng.choice((layer, layer, ms.grad(layer, 0), ms.grad(layer, 1)))
    with ms.use_backend("reference"), without_passes():
        tensors = [ms.Tensor(shape=shape, dtype=ms.float32) for shape in shapes]
        node = Compiled(function).compile(tensors, {})[0].graph.nodes[-1]  # type: ignore[union-attr]
    return Prepared(node.op, [value.spec for value in node.inputs], get_backend("cpu"))


def measure(layer: Prepared, frozen: bool, cycles_per_second: float) -> Measurement:
    problem, machine = layer.kernel.problem, layer.kernel.machine  # type: ignore[attr-defined]
    rng, cycles = np.random.default_rng(0), {}
    arrays = [ms.Tensor(rng.random(x.shape, np.float32)).asnumpy() for x in layer.inputs]
    for name, estimate in plan.estimate_cycles(problem, machine, frozen).items():
        forced = plan.cheapest(problem, machine, {name: estimate})
        with mock.patch.object(kernel, "plan_convolution", return_value=forced):
            prepared = Prepared(layer.op, layer.inputs, layer.backend)
            prepared.kernel.freeze([None, arrays[1] if frozen else None])
        times = timeit.repeat(lambda run=prepared.run: run(arrays), number=1, repeat=7)
        cycles[name] = min(times) * cycles_per_second
    return Measurement(problem, machine, frozen, cycles)


def misfit(costs: Costs, measurements: Sequence[Measurement]) -> float:
    """Only how the near contenders for a layer compare matters. What the layers leave open stays
    as it is, which also holds the unit."""
    total = sum(math.log(new / old) ** 2 for new, old in zip(costs, Costs(), strict=True)) / 4
    for each in measurements:
        estimates, best = each.estimates(costs), min(each.cycles.values())
        errors = [math.log(estimates[n] / c) for n, c in each.cycles.items() if c < 2.5 * best]
        mean = sum(errors) / len(errors)
        total += sum((error - mean) ** 2 for error in errors) + mean**2 / 10
    return total


def fit(measurements: Sequence[Measurement]) -> Costs:
    costs, least = Costs(), misfit(Costs(), measurements)
    for step in (1.4, 1.4, 1.2, 1.2, 1.1, 1.1, 1.04, 1.04):
        for name in Costs._fields:
            for factor in (step, 1 / step):
                trial = costs._replace(**{name: float(f"{getattr(costs, name) * factor:.3g}")})
                if (found := misfit(trial, measurements)) < least:
                    costs, least = trial, found
    return costs


def regret(costs: Costs, measurements: Sequence[Measurement]) -> str:
    ratios = []
    for each in measurements:
        estimates = each.estimates(costs)
        chosen = min(estimates, key=estimates.__getitem__)
        ratios.append(each.cycles[chosen] / min(each.cycles.values()))
    return f"mean {geometric_mean(ratios):.3f}, worst {max(ratios):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=500)
    count, rng = parser.parse_args().layers, random.Random(0)
    layers = [random_pass(rng) for _ in range(count)]
    lanes = layers[0].kernel.machine.lanes  # type: ignore[attr-defined]
    rate = limits.PEAK_FLOPS / min(timeit.repeat(limits.peak(), number=1, repeat=20)) / (4 * lanes)
    measurements = [
        measure(x, "Filter" not in x.op.name and rng.random() < 0.4, rate) for x in layers
    ]
    held_out, costs = measurements[::4], fit([x for i, x in enumerate(measurements) if i % 4])
    print(f"{costs}\nOn a quarter that was held out, the chosen algorithm's time over the best's:")
    print(f"  as it stands: {regret(Costs(), held_out)}\n  as fitted: {regret(costs, held_out)}")


if __name__ == "__main__":
    main()
