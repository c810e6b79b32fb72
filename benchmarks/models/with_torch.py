"""Each model in eager PyTorch, and its export for the other peers."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.cpu.cases import Job
from benchmarks.cpu.with_torch import version  # noqa: F401  It also sets the number of threads.
from benchmarks.models import zoo
from benchmarks.models.works import WORKS

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def job_of(name: str, work: str, prepare: Callable[[Any], Any], layout: str = "first") -> Job:
    """`prepare` turns the model into what is called."""
    entry, (batch, trains) = zoo.entry_named(name), WORKS[work]
    model, x = zoo.build(entry).train(trains), zoo.sample(entry, batch)
    if layout == "last":
        memory_format = _CHANNELS_LAST[x.ndim]
        model.to(memory_format=memory_format)  # type: ignore[call-overload]
        x = x.contiguous(memory_format=memory_format)
    network = prepare(model)
    if not trains:
        infer = torch.no_grad()(functools.partial(network, x))
        return Job(infer, lambda: [infer().numpy()])

    def step() -> torch.Tensor:
        model.zero_grad()
        y: torch.Tensor = network(x)
        y.backward(y.detach())  # type: ignore[no-untyped-call]
        return y

    def results() -> list[np.ndarray]:
        torch.manual_seed(0)
        y = step().detach().numpy()
        return [y, np.array([w.grad.norm() for w in model.parameters() if w.grad is not None])]

    return Job(step, results)


def model(name: str, work: str, layout: str) -> Job:
    return job_of(name, work, lambda network: network, layout)


def export(name: str, work: str, folder: str) -> Job:
    """Writes the ONNX file that ONNX Runtime and OpenVINO read, unless it is there."""
    entry, file = zoo.entry_named(name), Path(folder) / f"{name}-{work}.onnx"
    if not file.exists():
        x = zoo.sample(entry, WORKS[work].batch)
        np.save(file.with_suffix(".npy"), x.numpy())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(zoo.build(entry).eval(), (x,), file, opset_version=17, dynamo=False)
    return Job(lambda: None)
