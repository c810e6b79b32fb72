"""Activations, dropout, Linear and losses as layers. Most only hold their function's settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from msops import nn, ops
from msops.common.dtype import float32
from msops.common.modules import offer
from msops.common.parameter import Parameter
from msops.common.validator import Validator
from msops.mint.nn import functional

# Each layer's function.
_OF_INPUT = {
    "CELU": "celu", "Dropout": "dropout", "Dropout1d": "dropout1d", "Dropout2d": "dropout2d",
    "Dropout3d": "dropout3d", "ELU": "elu", "GELU": "gelu", "GLU": "glu",
    "Hardshrink": "hardshrink", "Hardsigmoid": "hardsigmoid", "Hardswish": "hardswish",
    "Hardtanh": "hardtanh", "LeakyReLU": "leaky_relu", "LogSigmoid": "logsigmoid",
    "LogSoftmax": "log_softmax", "Mish": "mish", "ReLU": "relu", "ReLU6": "relu6", "SELU": "selu",
    "SiLU": "silu", "Sigmoid": "sigmoid", "Softmax": "softmax", "Softmin": "softmin",
    "Softplus": "softplus", "Softshrink": "softshrink", "Softsign": "softsign", "Tanh": "tanh",
    "Threshold": "threshold",
}  # fmt: skip
_OF_INPUT_AND_TARGET = {
    "BCELoss": "binary_cross_entropy", "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
    "CrossEntropyLoss": "cross_entropy", "HuberLoss": "huber_loss", "L1Loss": "l1_loss",
    "MSELoss": "mse_loss", "NLLLoss": "nll_loss", "SmoothL1Loss": "smooth_l1_loss",
}  # fmt: skip


class _FunctionLayer(nn.Cell):
    """Its settings are its function's arguments after the tensors. The function checks them."""

    _function: ClassVar[Callable[..., Any]]
    _arguments: ClassVar[inspect.Signature]
    _follows_training: ClassVar[bool]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            bound = self._arguments.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"For '{type(self).__name__}', {error}.") from None
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            setattr(self, name, value)

    def _applied(self, *tensors: Any) -> Any:
        names = (*self._arguments.parameters, *("training",) * self._follows_training)
        return type(self)._function(*tensors, **{name: getattr(self, name) for name in names})

    def extend_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._arguments.parameters)


class _OfInput(_FunctionLayer):
    def construct(self, input: Any) -> Any:
        return self._applied(input)


class _OfInputAndTarget(_FunctionLayer):
    def construct(self, input: Any, target: Any) -> Any:
        return self._applied(input, target)


def _layer(name: str, function_name: str) -> type:
    base, tensors = (_OfInput, 1) if name in _OF_INPUT else (_OfInputAndTarget, 2)
    function = getattr(functional, function_name)
    after = list(inspect.signature(function).parameters.values())[tensors:]
    settings = inspect.Signature([p for p in after if p.name not in ("training", "dtype")])
    members = {
        "__module__": __name__,
        "__doc__": f"`functional.{function_name}` as a layer.",
        "__signature__": settings,
        "_function": staticmethod(function),
        "_arguments": settings,
        "_follows_training": any(p.name == "training" for p in after),
    }
    return type(name, (base,), members)


class Linear(nn.Dense):
    """`input @ weight.T + bias`. It is `nn.Dense` with PyTorch's arguments."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Any = None,
    ) -> None:
        dtype = float32 if dtype is None else dtype
        super().__init__(in_features, out_features, weight_init, bias_init, bias, dtype=dtype)

    @property
    def in_features(self) -> int:
        return self.in_channels

    @property
    def out_features(self) -> int:
        return self.out_channels


class PReLU(nn.Cell):
    """`functional.prelu` with `num_parameters` slopes that are learned, each `init` at first."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25, dtype: Any = None) -> None:
        super().__init__()
        check = Validator("PReLU")
        self.num_parameters = check.check_int("num_parameters", num_parameters, 1)
        slopes = ops.full(num_parameters, check.check_number("init", init), dtype=dtype)
        self.weight = Parameter(slopes, "weight")

    def construct(self, input: Any) -> Any:
        return ops.prelu(input, self.weight)


__all__ = offer(__name__, {
    **{name: _layer(name, own) for name, own in (_OF_INPUT | _OF_INPUT_AND_TARGET).items()},
    "Flatten": nn.Flatten, "Identity": nn.Identity, "Linear": Linear, "PReLU": PReLU,
})  # fmt: skip
