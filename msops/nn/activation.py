"""Activations as layers. Each reads its settings at every call."""

from __future__ import annotations

from typing import Any

import numpy as np

from msops import ops
from msops.common.parameter import Parameter
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.nn.basic import ReLU
from msops.nn.cell import Cell

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "FastGelu", "HShrink", "HSigmoid", "HSwish", "Hardtanh",
    "LeakyReLU", "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "ReLU6", "SeLU", "SiLU", "Sigmoid",
    "SoftShrink", "Softmax", "Softmax2d", "Softmin", "Softsign", "Tanh", "Threshold",
    "get_activation",
]  # fmt: skip


class Sigmoid(Cell):
    """`ops.sigmoid` as a layer."""

    def construct(self, x: Any) -> Any:
        return ops.sigmoid(x)


class Tanh(Cell):
    """`ops.tanh` as a layer."""

    def construct(self, x: Any) -> Any:
        return ops.tanh(x)


class ReLU6(Cell):
    """`ops.relu6` as a layer."""

    def construct(self, x: Any) -> Any:
        return ops.relu6(x)


class SiLU(Cell):
    """`ops.silu` as a layer."""

    def construct(self, x: Any) -> Any:
        return ops.silu(x)


class Mish(Cell):
    """`ops.mish` as a layer."""

    def construct(self, x: Any) -> Any:
        return ops.mish(x)


class SeLU(Cell):
    """`ops.selu` as a layer."""

    def construct(self, x: Any) -> Any:
        return ops.selu(x)


class HSigmoid(Cell):
    """`ops.hardsigmoid` as a layer."""

    def construct(self, x: Any) -> Any:
        return ops.hardsigmoid(x)


class HSwish(Cell):
    """`ops.hardswish` as a layer."""

    def construct(self, x: Any) -> Any:
        return ops.hardswish(x)


class FastGelu(Cell):
    """`ops.fast_gelu` as a layer."""

    def construct(self, x: Any) -> Any:
        return ops.fast_gelu(x)


class Softsign(Cell):
    """`ops.softsign` as a layer."""

    def construct(self, x: Any) -> Any:
        return ops.softsign(x)


class LogSigmoid(Cell):
    """`ops.logsigmoid` as a layer."""

    def construct(self, x: Any) -> Any:
        return ops.logsigmoid(x)


class LeakyReLU(Cell):
    """`ops.leaky_relu` as a layer."""

    def __init__(self, alpha: float = 0.2) -> None:
        super().__init__()
        self.alpha = Validator("LeakyReLU").check_number("alpha", alpha)

    def construct(self, x: Any) -> Any:
        return ops.leaky_relu(x, self.alpha)


class ELU(Cell):
    """`ops.elu` as a layer."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = Validator("ELU").check_number("alpha", alpha)

    def construct(self, x: Any) -> Any:
        return ops.elu(x, self.alpha)


class CELU(Cell):
    """`ops.celu` as a layer."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = Validator("CELU").check_number("alpha", alpha)

    def construct(self, x: Any) -> Any:
        return ops.celu(x, self.alpha)


class HShrink(Cell):
    """`ops.hardshrink` as a layer."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = Validator("HShrink").check_number("lambd", lambd)

    def construct(self, x: Any) -> Any:
        return ops.hardshrink(x, self.lambd)


class SoftShrink(Cell):
    """`ops.softshrink` as a layer."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = Validator("SoftShrink").check_number("lambd", lambd)

    def construct(self, x: Any) -> Any:
        return ops.softshrink(x, self.lambd)


class Hardtanh(Cell):
    """`ops.hardtanh` as a layer."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0) -> None:
        super().__init__()
        self.min_val = Validator("Hardtanh").check_number("min_val", min_val)
        self.max_val = Validator("Hardtanh").check_number("max_val", max_val)

    def construct(self, x: Any) -> Any:
        return ops.hardtanh(x, self.min_val, self.max_val)


class Threshold(Cell):
    """`ops.threshold` as a layer."""

    def __init__(self, threshold: float, value: float) -> None:
        super().__init__()
        self.threshold = Validator("Threshold").check_number("threshold", threshold)
        self.value = Validator("Threshold").check_number("value", value)

    def construct(self, x: Any) -> Any:
        return ops.threshold(x, self.threshold, self.value)


class Softmax(Cell):
    """`ops.softmax` as a layer."""

    def __init__(self, axis: Any = -1) -> None:
        super().__init__()
        self.axis = axis

    def construct(self, x: Any) -> Any:
        return ops.softmax(x, self.axis)


class LogSoftmax(Cell):
    """`ops.log_softmax` as a layer."""

    def __init__(self, axis: Any = -1) -> None:
        super().__init__()
        self.axis = axis

    def construct(self, x: Any) -> Any:
        return ops.log_softmax(x, self.axis)


class Softmin(Cell):
    """`ops.softmin` as a layer."""

    def __init__(self, axis: Any = -1) -> None:
        super().__init__()
        self.axis = axis

    def construct(self, x: Any) -> Any:
        return ops.softmin(x, self.axis)


class GLU(Cell):
    """`ops.glu` as a layer."""

    def __init__(self, axis: Any = -1) -> None:
        super().__init__()
        self.axis = axis

    def construct(self, x: Any) -> Any:
        return ops.glu(x, self.axis)


class Softmax2d(Cell):
    """`ops.softmax` over the channels of a (C, H, W) or (N, C, H, W) input."""

    def construct(self, x: Any) -> Any:
        Validator("Softmax2d").check_rank("x", as_tensor(x, "Softmax2d", "x").shape, 3, 4)
        return ops.softmax(x, -3)


class GELU(Cell):
    """`ops.gelu` as a layer. As in MindSpore, the layer takes the tanh form by default."""

    approximate: str | bool

    def __init__(self, approximate: bool = True) -> None:
        super().__init__()
        is_tanh = Validator("GELU").check_bool("approximate", approximate)
        self.approximate = "tanh" if is_tanh else "none"

    def construct(self, x: Any) -> Any:
        form = self.approximate
        return ops.gelu(x, ("tanh" if form else "none") if isinstance(form, bool) else form)


class PReLU(Cell):
    """`ops.prelu` with slopes that are learned.

    Args:
        channel: How many slopes: 1, or the size of the input's axis 1.
        w: Their first value: a float, or a list or a Tensor with one for each.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.PReLU(2, [0.5, 0.25])(Tensor([[-4.0, -4.0]])))
        [[-2. -1.]]
    """

    def __init__(self, channel: int = 1, w: Any = 0.25) -> None:
        super().__init__()
        check = Validator("PReLU")
        check.check_int("channel", channel, 1)
        check.check_value_type("w", w, (float, np.float32, list, Tensor))
        if not isinstance(w, Tensor):
            slopes = w if isinstance(w, list) else [w] * channel
            w = Tensor(np.array([check.check_number("w", slope) for slope in slopes], np.float32))
        check.check_shape("w", w.shape, (channel,))
        self.w = Parameter(w, "a")

    def construct(self, x: Any) -> Any:
        x = as_tensor(x, "PReLU", "x")
        return ops.prelu(x, ops.cast(self.w, x.dtype))


_BY_NAME: dict[str, type[Cell]] = {
    "softmin": Softmin, "softmax": Softmax, "softmax2d": Softmax2d, "logsoftmax": LogSoftmax,
    "relu": ReLU, "relu6": ReLU6, "silu": SiLU, "tanh": Tanh, "hardtanh": Hardtanh, "gelu": GELU,
    "fast_gelu": FastGelu, "elu": ELU, "sigmoid": Sigmoid, "softsign": Softsign, "prelu": PReLU,
    "leakyrelu": LeakyReLU, "hswish": HSwish, "hsigmoid": HSigmoid, "logsigmoid": LogSigmoid,
    "softshrink": SoftShrink, "hshrink": HShrink, "mish": Mish,
}  # fmt: skip


def get_activation(name: str | None, prim_name: str | None = None) -> Cell | None:
    """A new layer for a name such as "relu6" or "gelu", or None for None."""
    if name is None:
        return None
    if name not in _BY_NAME:
        allowed = f"one of {', '.join(_BY_NAME)}"
        Validator(prim_name or "get_activation").fail("name", allowed, repr(name), KeyError)
    return _BY_NAME[name]()
