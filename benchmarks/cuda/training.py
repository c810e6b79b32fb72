"""Times a ResNet's training step on a GPU by the clock, beside eager PyTorch."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import msops as ms
from benchmarks.cuda import networks
from benchmarks.gpu import Gpu

_ROUNDS = 3
_TOLERANCE = 5e-3  # Of a loss, after the steps before it have gone their slightly different ways.

Step = Callable[[], Any]


class Workload(NamedTuple):
    widths: tuple[int, ...] = networks.RESNET_18
    batch: int = 64
    side: int = 224
    classes: int = 1000
    steps: int = 10  # In one round.


def _ours(gpu: Gpu, work: Workload, *, cuda_graphs: bool) -> tuple[Step, list[np.ndarray]]:
    """With its first weights."""
    ms.set_seed(0)
    net = networks.resnet(networks.Ours, work.widths, work.classes)
    weights = [weight.asnumpy().copy() for weight in net.trainable_params()]
    optimizer = ms.nn.Momentum(net.trainable_params(), networks.RATE, networks.MOMENTUM)
    compiled = ms.jit(networks.training_step(net, optimizer), fullgraph=True)
    inputs = [gpu.arrays.asarray(x) for x in networks.batch(work.batch, work.side, work.classes)]

    def step() -> Any:
        before = ms.get_context("cuda_graphs")
        ms.set_context(cuda_graphs=cuda_graphs)
        try:
            return compiled(*inputs)
        finally:
            ms.set_context(cuda_graphs=before)

    return step, weights


def _pytorchs(gpu: Gpu, work: Workload, weights: list[np.ndarray], *, last: bool) -> Step:
    import torch

    layout = torch.channels_last if last else torch.contiguous_format
    net = networks.resnet(networks.pytorchs(), work.widths, work.classes)
    for parameter, weight in zip(net.parameters(), weights, strict=True):
        parameter.data.copy_(torch.from_numpy(weight))
    net = net.to(gpu.torch_device, memory_format=layout)
    optimizer = torch.optim.SGD(net.parameters(), networks.RATE, networks.MOMENTUM)
    arrays = networks.batch(work.batch, work.side, work.classes)
    x, labels = (torch.from_numpy(array).to(gpu.torch_device) for array in arrays)
    x = x.contiguous(memory_format=layout)

    def step() -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _seconds(step: Step, count: int) -> float:
    """Of one step. Reading the last loss waits for the device."""
    step().item()
    start = time.perf_counter()
    losses = [step() for _ in range(count)]
    losses[-1].item()
    return (time.perf_counter() - start) / count


def race(gpu: Gpu, work: Workload) -> dict[str, float]:
    """The seconds of a step, for each way to run it."""
    plain, weights = _ours(gpu, work, cuda_graphs=False)
    steps = {
        "msops": plain,
        "msops, with CUDA graphs": _ours(gpu, work, cuda_graphs=True)[0],
        "PyTorch, channels first": _pytorchs(gpu, work, weights, last=False),
        "PyTorch, channels last": _pytorchs(gpu, work, weights, last=True),
    }
    losses = {name: [step().item() for _ in range(3)] for name, step in steps.items()}
    expected = losses["PyTorch, channels first"]
    for name, own in losses.items():
        if not np.allclose(own, expected, rtol=_TOLERANCE, atol=0):
            raise SystemExit(f"The losses of {name} are {own}, but PyTorch's are {expected}.")
    rounds = [[_seconds(step, work.steps) for step in steps.values()] for _ in range(_ROUNDS)]
    return dict(zip(steps, map(statistics.median, zip(*rounds, strict=True)), strict=True))
