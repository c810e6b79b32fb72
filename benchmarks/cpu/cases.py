"""What is timed: the layers, functions and networks, with the data that every library gets."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

LISTS = {"main": "workloads.json", "other": "other_layers.json"}
LAYOUTS = ("first", "last")
PASSES = ("forward", "train")


class Job(NamedTuple):
    """What a library makes of a case: a call to time, and its results as channels-first arrays."""

    run: Callable[[], Any]
    results: Callable[[], list[np.ndarray]] = list


@dataclass(frozen=True)
class Layer:
    """One layer in one layout and pass. Shapes are channels-first, and arguments PyTorch's."""

    name: str
    fn: str
    x: list[int]
    kwargs: dict[str, Any]
    w: list[int] | None = None
    layout: str = "first"
    phase: str = "forward"

    def with_batch(self, batch: int) -> Layer:
        return replace(self, x=[batch, *self.x[1:]])

    def per_axis(self, name: str, default: Any = None) -> list[int]:
        if name == "kernel_size" and self.w:
            return self.w[2:]
        value = self.kwargs.get(name, default)
        return [value] * (len(self.x) - 2) if isinstance(value, int) else value

    @property
    def is_transposed(self) -> bool:
        return self.fn.startswith("conv_transpose")

    @property
    def family(self) -> str:
        return "convolution" if self.w else self.fn

    @property
    def y(self) -> list[int]:
        sizes = []
        arguments = ("kernel_size", None), ("stride", 1), ("padding", 0), ("dilation", 1)
        for n, k, s, p, d in zip(self.x[2:], *(self.per_axis(*a) for a in arguments), strict=True):
            if self.is_transposed:
                sizes.append((n - 1) * s - 2 * p + d * (k - 1) + 1)
                continue
            steps = (n + 2 * p - d * (k - 1) - 1) / s
            size = (math.ceil if self.kwargs.get("ceil_mode") else math.floor)(steps) + 1
            sizes.append(size - ((size - 1) * s >= n + p and "ceil_mode" in self.kwargs))
        return [self.x[0], self.w[self.is_transposed] if self.w else self.x[1], *sizes]

    @property
    def flops(self) -> int:
        """Those of the direct method. Training adds both gradients."""
        windows = math.prod(self.x if self.is_transposed else self.y)
        forward = 2 * windows * math.prod(self.w[1:]) if self.w else 0
        return forward * (3 if self.phase == "train" else 1)

    @property
    def traffic(self) -> int:
        """The bytes read and written if each pass touches each of its tensors once."""
        forward = 4 * sum(math.prod(shape) for shape in (self.x, self.y, self.w or [0]))
        return forward * (1 if self.phase == "forward" else 3 if self.w else 2)

    def inputs(self) -> list[np.ndarray]:
        return [normal(self.x, 0), *([normal(self.w, 1)] if self.w else [])]

    def dy(self) -> np.ndarray:
        return normal(self.y, 2)


def load_layers(list_name: str) -> list[Layer]:
    text = (Path(__file__).parents[1] / LISTS[list_name]).read_text("utf-8")
    return [Layer(**entry) for entry in json.loads(text)]


@dataclass(frozen=True)
class FamilyLayer:
    """A call `fn(x, **kwargs, **weights, **buffers)` of `torch.nn.functional`, channels first.

    `weights` and `buffers` give the shapes of further tensors. Training differentiates `weights`.
    """

    family: str
    name: str
    fn: str
    x: list[int]
    kwargs: dict[str, Any]
    weights: dict[str, list[int]] = field(default_factory=dict)
    buffers: dict[str, list[int]] = field(default_factory=dict)
    layouts: tuple[str, ...] = LAYOUTS
    layout: str = "first"
    phase: str = "forward"

    def inputs(self) -> list[np.ndarray]:
        shapes = self.x, *self.weights.values()
        return [normal(shape, seed) for seed, shape in enumerate(shapes)]

    def bound(self, function: Any, tensor: Callable[[np.ndarray], Any]) -> Callable[..., Any]:
        """`function`, as one of the arrays of `inputs`. Buffers are positive, as variances are."""
        fixed = {k: tuple(v) if isinstance(v, list) else v for k, v in self.kwargs.items()}
        fixed |= {name: tensor(1 + normal(shape, 9) ** 2) for name, shape in self.buffers.items()}
        if not self.weights:
            return partial(function, **fixed)
        return lambda x, *rest: function(x, **fixed, **dict(zip(self.weights, rest, strict=True)))


def load_families() -> dict[str, list[FamilyLayer]]:
    lists = json.loads((Path(__file__).parents[1] / "families.json").read_text("utf-8"))
    return {name: [FamilyLayer(name, **entry) for entry in lists[name]] for name in lists}


def normal(shape: Any, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


TINY = Layer("tiny", "max_pool2d", [1, 1, 4, 4], {"kernel_size": 2})


def _gelu(ops: Any, x: Any) -> Any:
    return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _gate(ops: Any, x: Any, gate: Any, shortcut: Any) -> Any:
    return ops.relu(x * ops.sigmoid(gate) + shortcut)


_CHAINS = {"gelu": _gelu, "gate": _gate}


@dataclass(frozen=True)
class Function:
    """A function that msops.ops and torch both have, or a chain of such, on float32 inputs."""

    name: str
    fn: str
    shapes: tuple[tuple[int, ...], ...]
    arguments: tuple[Any, ...] = ()

    @property
    def family(self) -> str:
        return "chain" if self.fn in _CHAINS else "softmax" if self.arguments else "elementwise"

    @property
    def traffic(self) -> int:
        """The bytes of the inputs and of the output, which is as large as the first."""
        return 4 * sum(map(math.prod, (*self.shapes, self.shapes[0])))

    def inputs(self) -> list[np.ndarray]:
        return [normal(shape, seed) for seed, shape in enumerate(self.shapes)]

    def written_with(self, ops: Any) -> Callable[..., Any]:
        function = partial(_CHAINS[self.fn], ops) if self.fn in _CHAINS else getattr(ops, self.fn)
        return lambda *inputs: function(*inputs, *self.arguments)


_SMALL, _LARGE, _HUGE = (1, 64, 56, 56), (16, 64, 56, 56), (16, 64, 112, 112)
FUNCTIONS = (
    *(
        Function(f"{fn}-{size}", fn, (shape,))
        for fn in ("sigmoid", "tanh", "exp")
        for size, shape in (("small", _SMALL), ("large", _LARGE))
    ),
    Function("softmax-10-classes", "softmax", ((8192, 10),), (-1,)),
    Function("softmax-attention", "softmax", ((8, 12, 197, 197),), (-1,)),
    Function("softmax-vocabulary", "softmax", ((16, 50257),), (-1,)),
    Function("softmax-channels", "softmax", ((2, 21, 128, 128),), (1,)),
    Function("log-softmax-1000", "log_softmax", ((256, 1000),), (-1,)),
    Function("chain-gelu", "gelu", (_HUGE,)),
    Function("chain-gate", "gate", (_HUGE, (*_HUGE[:2], 1, 1), _HUGE)),
)


def resnet_convolutions() -> dict[str, tuple[int, int, int, int, str]]:
    """ResNet-18's convolutions by PyTorch's names: inputs, outputs, size, stride, BatchNorm."""
    found, inputs = {"conv1": (3, 64, 7, 2, "bn1")}, 64
    for stage, outputs in enumerate((64, 128, 256, 512), 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            stride = 1 if inputs == outputs else 2
            found[f"{block}.conv1"] = (inputs, outputs, 3, stride, f"{block}.bn1")
            found[f"{block}.conv2"] = (outputs, outputs, 3, 1, f"{block}.bn2")
            if stride == 2:
                found[f"{block}.downsample.0"] = (inputs, outputs, 1, 2, f"{block}.downsample.1")
            inputs = outputs
    return found


def resnet_weights() -> dict[str, np.ndarray]:
    """Random weights that keep the activations near 1."""
    weights = {"fc.weight": normal((1000, 512), 0) / 23, "fc.bias": normal(1000, 1)}
    for seed, (name, (inputs, outputs, size, _, norm)) in enumerate(resnet_convolutions().items()):
        filters = normal((outputs, inputs, size, size), seed)
        weights[f"{name}.weight"] = filters / (size * math.sqrt(inputs))
        noise = np.tanh(normal((4, outputs), seed)) / 4
        weights |= {f"{norm}.weight": 1 + noise[0], f"{norm}.running_var": 1 + noise[1]}
        weights |= {f"{norm}.bias": noise[2], f"{norm}.running_mean": noise[3]}
    return weights


def folded_resnet(x: Any, convolve: Any, relu: Any, add: Any, pool: Any) -> Any:
    """ResNet-18 up to its head, with BatchNorm folded, in terms of a peer's operators."""
    weights, convolutions = resnet_weights(), resnet_convolutions()

    def layer(name: str, x: Any) -> Any:
        *_, size, stride, norm = convolutions[name]
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        filters = weights[f"{name}.weight"] * gain[:, None, None, None]
        return convolve(x, filters, bias, stride, size // 2)

    x = pool(relu(layer("conv1", x)))
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        downsample = f"{block}.downsample.0"
        shortcut = layer(downsample, x) if downsample in convolutions else x
        x = relu(add(layer(f"{block}.conv2", relu(layer(f"{block}.conv1", x))), shortcut))
    return x


LENET_RATE = 1e-5
LENET_SHAPES = {
    "conv1": (6, 1, 5, 5), "conv2": (16, 6, 5, 5),
    "fc1": (120, 400), "fc2": (84, 120), "fc3": (10, 84),
}  # fmt: skip


def lenet_data() -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Weights, and a batch of 64 images with their labels."""
    weights = {}
    for seed, (name, shape) in enumerate(LENET_SHAPES.items()):
        weights[f"{name}.weight"] = normal(shape, seed) / math.sqrt(math.prod(shape[1:]))
        weights[f"{name}.bias"] = normal(shape[0], seed) / 10
    return weights, normal((64, 1, 28, 28), 9), np.arange(64) % 10
