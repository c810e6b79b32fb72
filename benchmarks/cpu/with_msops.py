"""Each case through msops's public functions."""

from __future__ import annotations

from functools import partial

import numpy as np

import msops as ms
from benchmarks.cpu import cases
from benchmarks.cpu.cases import Function, Job, Layer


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
    if case.w:
        kwargs["pad_mode"] = "pad"
    function = partial(getattr(ms.ops, case.fn), **kwargs)
    inputs = [_tensor(array, case.layout, dtype) for array in case.inputs()]
    run = forward = partial(function, *inputs)
    if case.phase == "train":
        gradient = ms.ops.GradOperation(get_all=True, sens_param=True)(function)
        run = partial(gradient, *inputs, _tensor(case.dy(), case.layout, dtype))

    def results() -> list[np.ndarray]:
        arrays = [t.asnumpy() for t in (forward(), *(run() if case.phase == "train" else ()))]
        return [np.moveaxis(a, -1, 1) if case.layout == "last" else a for a in arrays]

    return Job(run, results)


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
