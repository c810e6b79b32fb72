"""The small layers around pooling and convolution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from msops import ops
from msops.common.dtype import DType, float32
from msops.common.errors import UnsupportedError
from msops.common.initializer import Uniform, initializer
from msops.common.parameter import Parameter
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.nn.cell import Cell
from msops.nn.layer import Attributes, Layer
from msops.nn.padding import Pad  # Earlier releases pickled it under this path.
from msops.ops.primitive import Primitive

__all__ = ["Dense", "Flatten", "Identity", "Pad", "ReLU"]


class Identity(Cell):
    """Returns its input. It accepts, and ignores, the arguments of the layer that it replaces."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def construct(self, input: Any) -> Any:
        return input


class ReLU(Cell):
    """`max(x, 0)`. NaN stays NaN."""

    def __init__(self) -> None:
        super().__init__()
        self.relu = ops.ReLU()

    def construct(self, input: Any) -> Any:
        return self.relu(input)


class Flatten(Layer):
    """Merges the axes from `start_dim` to `end_dim`, both included, into one.

    Examples:
        >>> import numpy as np
        >>> from msops import nn
        >>> nn.Flatten()(np.zeros((2, 3, 4))).shape
        (2, 12)
    """

    _settings, _last_attribute = ("start_dim", "end_dim"), "end_dim"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = Validator("Flatten").check_int("start_dim", start_dim)
        self.end_dim = Validator("Flatten").check_int("end_dim", end_dim)

    def _changed(self, name: str, value: Any) -> Attributes:
        return {name: Validator("Flatten").check_int(name, value)}

    def construct(self, x: Any) -> Any:
        return ops.flatten(x, start_dim=self.start_dim, end_dim=self.end_dim)


class Dense(Layer):
    """`activation(x @ weight.T + bias)`, over the last axis of `x`.

    Args:
        in_channels: The size of the input's last axis.
        out_channels: The size of the output's.
        weight_init: What `initializer` takes. By default, uniform within `1 / sqrt(in_channels)`.
        bias_init: Likewise.
        has_bias: Whether to add a bias.
        activation: None, a name that `get_activation` knows, a Cell or a Primitive.
        dtype: That of the Parameters.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.Dense(3, 2, weight_init="ones", bias_init=0.5)(Tensor([[1.0, 2.0, 3.0]])))
        [[6.5 6.5]]
    """

    _settings = ("in_channels", "out_channels", "has_bias", "bias", "activation")
    _initial_only = ("weight_init", "bias_init", "dtype")
    _last_attribute = "bias"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        activation: Any = None,
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        check = Validator("Dense")
        self.in_channels = check.check_int("in_channels", in_channels, 1)
        self.out_channels = check.check_int("out_channels", out_channels, 1)
        self.has_bias = check.check_bool("has_bias", has_bias)
        self.activation = _activation(check, activation)
        self.matmul, self.bias_add = ops.MatMul(transpose_b=True), ops.BiasAdd()

        def parameter(name: str, init: Any, shape: tuple[int, ...]) -> Parameter:
            if isinstance(init, Tensor):
                check.check_shape(f"{name}_init", init.shape, shape)
            init = Uniform(1 / math.sqrt(in_channels)) if init is None else init
            return Parameter(initializer(init, shape, dtype), name)

        self.weight = parameter("weight", weight_init, (out_channels, in_channels))
        self.bias = parameter("bias", bias_init, (out_channels,)) if has_bias else None

    def _changed(self, name: str, value: Any) -> Attributes:
        if name in ("bias", "has_bias"):
            return self._bias_changed(name, value)
        if name == "activation":
            is_function = callable(value) and not isinstance(value, type)
            return {name: value if is_function else _activation(Validator("Dense"), value)}
        return {name: self._check_size(name, value, "weight", int(name == "in_channels"))}

    def construct(self, x: Any) -> Any:
        x = as_tensor(x, "Dense", "x")
        shape = x.shape
        if not shape or (type(shape[-1]) is int and shape[-1] != self.in_channels):
            allowed = f"of size {self.in_channels} on its last axis"
            Validator("Dense").fail("x", allowed, f"shape {shape}")
        if len(shape) != 2:
            x = x.reshape((math.prod(shape[:-1]), shape[-1]))
        y = self.matmul(x, self.weight)
        if self.bias is not None:
            y = self.bias_add(y, self.bias)
        if self.activation is not None:
            y = self.activation(y)
        return y if len(shape) == 2 else y.reshape((*shape[:-1], self.out_channels))

    def extend_repr(self) -> str:
        return (
            f"input_channels={self.in_channels}, output_channels={self.out_channels}, "
            f"has_bias={self.has_bias}"
        )


def _activation(check: Validator, activation: Any) -> Callable[..., Any] | None:
    if not isinstance(activation, str):
        kinds = (Cell, Primitive, str, type(None))
        checked: Callable[..., Any] | None = check.check_value_type("activation", activation, kinds)
        return checked
    named: dict[str, type[Primitive]] = {"relu": ops.ReLU, "sigmoid": ops.Sigmoid, "tanh": ops.Tanh}
    if activation not in named:
        from msops.nn.activation import get_activation  # Which imports this file.

        try:
            return get_activation(activation)
        except KeyError:
            raise UnsupportedError(f"activation='{activation}' in 'Dense'") from None
    return named[activation]()
