"""Each case in ONNX Runtime, which has only channels-first forward passes on a CPU."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.cpu import cases
from benchmarks.cpu.cases import Job, Layer

_OPERATORS = {
    "max_pool2d": "MaxPool",
    "avg_pool3d": "AveragePool",
    "conv2d": "Conv",
    "conv3d": "Conv",
    "conv_transpose2d": "ConvTranspose",
    "conv_transpose3d": "ConvTranspose",
}


def version() -> str:
    return f"ONNX Runtime {onnxruntime.__version__}"


def session_of(model: bytes | str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["MSOPS_NUM_THREADS"])
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class _Graph:
    """Builds a model from the input "x". Weights are constants, which it packs ahead of time."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if isinstance(value, np.ndarray):
                self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
                value = self.constants[-1].name
            names.append(value)
        output = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def job(self, x: np.ndarray) -> Job:
        given = helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)
        result = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "case", [given], [result], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        run = partial(session_of(model.SerializeToString()).run, None, {"x": x})
        return Job(run, run)


def layer(case: Layer) -> Job:
    attributes: dict[str, Any] = {
        "kernel_shape": case.per_axis("kernel_size"),
        "strides": case.per_axis("stride", 1),
        "pads": case.per_axis("padding", 0) * 2,
    }
    if case.w:
        attributes["group"] = case.kwargs.get("groups", 1)
    else:
        attributes["ceil_mode"] = int(case.kwargs.get("ceil_mode", False))
    if case.fn == "avg_pool3d":
        attributes["count_include_pad"] = int(case.kwargs.get("count_include_pad", True))
    else:
        attributes["dilations"] = case.per_axis("dilation", 1)
    graph, (x, *weights) = _Graph(), case.inputs()
    graph.add(_OPERATORS[case.fn], "x", *weights, **attributes)
    return graph.job(x)


def resnet(batch: int) -> Job:
    graph, weights = _Graph(), cases.resnet_weights()

    def convolve(x: str, filters: Any, bias: Any, stride: int, padding: int) -> str:
        return graph.add("Conv", x, filters, bias, strides=[stride] * 2, pads=[padding] * 4)

    relu, add = partial(graph.add, "Relu"), partial(graph.add, "Add")
    pool = partial(graph.add, "MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    features = graph.add("GlobalAveragePool", cases.folded_resnet("x", convolve, relu, add, pool))
    head = weights["fc.weight"], weights["fc.bias"]
    graph.add("Gemm", graph.add("Flatten", features), *head, transB=1)
    return graph.job(cases.normal((batch, 3, 224, 224), 0))
