"""Each case through msops's public functions."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

import numpy as np

import msops as ms
from benchmarks.cpu import cases
from benchmarks.cpu.cases import FamilyLayer, Function, Job, Layer
from msops.mint.nn import functional


def version() -> str:
    from msops.kernels.cpu.toolchain import get_toolchain

    return f"msops with {get_toolchain().version} for {get_toolchain().instructions}"


def _tensor(array: np.ndarray, layout: str, dtype: str = "float32") -> ms.Tensor:
    if layout == "last" and array.ndim >= 4:
        array = np.moveaxis(array, 1, -1)
    return ms.Tensor(np.ascontiguousarray(array), getattr(ms, dtype))


def layer(case: Layer, dtype: str = "float32") -> Job:
    spatial = "DHW"[5 - len(case.x) :]
    kwargs = {k: tuple(v) if isinstance(v, list) else v for k, v in case.kwargs.items()}
    if case.layout == "last":
        kwargs["data_format"] = f"N{spatial}C"
    if case.w and not case.is_transposed:
        kwargs["pad_mode"] = "pad"
    function = partial(getattr(ms.ops, case.fn), **kwargs)
    inputs = [_tensor(array, case.layout, dtype) for array in case.inputs()]
    run = forward = partial(function, *inputs)
    if case.phase == "train":
        gradient = ms.ops.GradOperation(get_all=True, sens_param=True)(function)
        run = partial(gradient, *inputs, _tensor(case.dy(), case.layout, dtype))

    def results() -> list[np.ndarray]:
        tensors = forward(), *(run() if case.phase == "train" else ())
        arrays = [tensor.asnumpy().astype(np.float32, copy=False) for tensor in tensors]
        return [np.moveaxis(a, -1, 1) if case.layout == "last" else a for a in arrays]

    return Job(run, results)


def _channels_last(name: str, rank: int) -> Any:
    """The function for arrays whose last axis holds the channels."""
    if name == "pad":
        return lambda x, pad, **kwargs: functional.pad(x, (0, 0, *pad), **kwargs)
    for function in (getattr(module, name, None) for module in (functional, ms.ops)):
        if function and "data_format" in inspect.signature(function).parameters:
            return partial(function, data_format=f"N{'DHW'[5 - rank :]}C")
    function, to_first = getattr(functional, name), (0, rank - 1, *range(1, rank - 1))
    to_last = (0, *range(2, rank), 1)
    return lambda x, **kwargs: function(x.transpose(to_first), **kwargs).transpose(to_last)


def family_layer(case: FamilyLayer) -> Job:
    is_last = case.layout == "last"
    function = _channels_last(case.fn, len(case.x)) if is_last else getattr(functional, case.fn)
    call = case.bound(function, ms.Tensor)
    inputs = [_tensor(array, case.layout) for array in case.inputs()]
    run = forward = partial(call, *inputs)

    def channels_first(tensor: ms.Tensor) -> np.ndarray:
        array = tensor.asnumpy()
        return np.moveaxis(array, -1, 1) if is_last and array.ndim >= 4 else array

    if case.phase == "forward":
        return Job(run, lambda: [channels_first(forward())])
    dy = _tensor(cases.normal(channels_first(forward()).shape, 7), case.layout)
    run = partial(ms.ops.GradOperation(get_all=True, sens_param=True)(call), *inputs, dy)
    return Job(run, lambda: [channels_first(tensor) for tensor in (forward(), *run())])


def function(case: Function) -> Job:
    call = case.written_with(ms.ops)
    if case.family == "chain":
        call = ms.jit(call, fullgraph=True)
    run = partial(call, *map(ms.Tensor, case.inputs()))
    return Job(run, lambda: [run().asnumpy()])


def on_cores(case: Layer, mask: int) -> Job:
    run = layer(case).run

    def confined() -> None:
        with ms.use_cores(mask):
            run()

    return Job(confined)


def resnet(batch: int, layout: str) -> Job:
    from examples.resnet import ResNet18, pytorch_name

    net, weights = ResNet18("NHWC" if layout == "last" else "NCHW"), cases.resnet_weights()
    for parameter in net.get_parameters():
        parameter.set_data(_tensor(weights[pytorch_name(parameter.name)], layout))
    net.set_train(False)
    x = _tensor(cases.normal((batch, 3, 224, 224), 0), layout)
    run = partial(ms.jit(net, freeze=True, fullgraph=True), x)
    return Job(run, lambda: [run().asnumpy()])


def lenet() -> Job:
    from examples.mnist import LeNet5

    weights, images, labels = cases.lenet_data()
    net = LeNet5()
    for parameter in net.get_parameters():
        parameter.set_data(ms.Tensor(weights[parameter.name]))
    loss = ms.nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    optimizer = ms.nn.Adam(net.trainable_params(), cases.LENET_RATE)
    step = ms.nn.TrainOneStepCell(ms.nn.WithLossCell(net, loss), optimizer)
    step.set_train()
    run = partial(ms.jit(step, fullgraph=True), ms.Tensor(images), ms.Tensor(labels))
    return Job(run, lambda: [np.array([run().asnumpy() for _ in range(5)])])
