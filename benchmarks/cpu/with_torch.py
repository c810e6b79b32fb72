"""Each case in PyTorch."""

from __future__ import annotations

import os
import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.cpu import cases
from benchmarks.cpu.cases import FamilyLayer, Function, Job, Layer

torch.set_num_threads(int(os.environ["MSOPS_NUM_THREADS"]))


def version() -> str:
    return f"PyTorch {torch.__version__}"


def _tensor(array: np.ndarray, layout: str) -> torch.Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d} if layout == "last" else {}
    memory_format = formats.get(array.ndim, torch.contiguous_format)
    return torch.from_numpy(array).clone(memory_format=memory_format)


def layer(case: Layer, dtype: str = "float32") -> Job:
    is_training, kind = case.phase == "train", getattr(torch, dtype)
    inputs = [_tensor(x, case.layout).to(kind).requires_grad_(is_training) for x in case.inputs()]
    forward = partial(getattr(functional, case.fn), *inputs, **case.kwargs)
    if not is_training:
        return Job(forward, lambda: [forward().float().numpy()])
    dy = _tensor(case.dy(), case.layout).to(kind)

    def train() -> Any:
        return torch.autograd.grad(forward(), inputs, dy)

    return Job(train, lambda: [t.detach().float().numpy() for t in (forward(), *train())])


def family_layer(case: FamilyLayer) -> Job:
    is_training = case.phase == "train"
    inputs = [_tensor(array, case.layout).requires_grad_(is_training) for array in case.inputs()]
    forward = partial(case.bound(getattr(functional, case.fn), torch.from_numpy), *inputs)
    if not is_training:
        return Job(forward, lambda: [forward().numpy()])
    dy = _tensor(cases.normal(forward().shape, 7), case.layout)

    def train() -> Any:
        return torch.autograd.grad(forward(), inputs, dy)

    return Job(train, lambda: [t.detach().numpy() for t in (forward(), *train())])


def function(case: Function) -> Job:
    run = partial(case.written_with(torch), *(_tensor(x, "first") for x in case.inputs()))
    return Job(run, lambda: [run().numpy()])


def resnet(batch: int, layout: str, frozen: bool) -> Job:
    """With oneDNN's channels-last kernels, whatever the layout of the input."""

    def convolve(x: Any, filters: Any, bias: Any, stride: int, padding: int) -> Any:
        weight, bias = _tensor(filters, "last"), torch.from_numpy(bias)
        return graph.call_function(torch.conv2d, (x, hold(weight), hold(bias), stride, padding))

    def hold(tensor: torch.Tensor) -> Any:
        name = f"constant{len(graph.nodes)}"
        root.register_buffer(name, tensor)
        return graph.get_attr(name)

    def call(function: Any, *fixed: Any) -> Any:
        return lambda *inputs: graph.call_function(function, (*inputs, *fixed))

    root, graph, weights = torch.nn.Module(), torch.fx.Graph(), cases.resnet_weights()
    last = {"memory_format": torch.channels_last}
    node = graph.call_method("contiguous", (graph.placeholder("x"),), last)
    pool = call(torch.max_pool2d, 3, 2, 1)
    node = cases.folded_resnet(node, convolve, call(torch.relu_), call(torch.add), pool)
    head = [hold(torch.from_numpy(weights[name])) for name in ("fc.weight", "fc.bias")]
    graph.output(call(functional.linear, *head)(call(torch.mean, (2, 3))(node)))
    model: Any = torch.fx.GraphModule(root, graph).eval()
    x = _tensor(cases.normal((batch, 3, 224, 224), 0), layout)
    if frozen:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # TorchScript is deprecated, but it is often faster.
            model = torch.jit.optimize_for_inference(torch.jit.trace(model, x))
    run = torch.inference_mode()(partial(model, x))
    return Job(run, lambda: [run().numpy()])


def lenet(layout: str) -> Job:
    arrays, images, labels = cases.lenet_data()
    weights = {name: _tensor(array, layout).requires_grad_() for name, array in arrays.items()}
    conv1, conv2, fc1, fc2, fc3 = (
        (weights[f"{name}.weight"], weights[f"{name}.bias"]) for name in cases.LENET_SHAPES
    )
    x, target = _tensor(images, layout), torch.from_numpy(labels)
    optimizer = torch.optim.Adam(weights.values(), cases.LENET_RATE, fused=True)

    def step() -> torch.Tensor:
        h = functional.max_pool2d(functional.conv2d(x, *conv1, padding=2).relu_(), 2)
        h = functional.max_pool2d(functional.conv2d(h, *conv2).relu_(), 2).flatten(1)
        h = functional.linear(functional.linear(h, *fc1).relu_(), *fc2).relu_()
        loss = functional.cross_entropy(functional.linear(h, *fc3), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return Job(step, lambda: [np.array([step().item() for _ in range(5)])])
