"""Cells that turn a network into a training step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msops.common.parameter import ParameterTuple
from msops.common.validator import Validator
from msops.grad.transforms import value_and_grad
from msops.nn.cell import Cell
from msops.nn.layer import Attributes, Layer
from msops.nn.optimizer import Optimizer
from msops.runtime.graph.jit import uncompiled

__all__ = ["TrainOneStepCell", "WithLossCell"]


class WithLossCell(Layer):
    """Computes `loss_fn(backbone(data), label)`."""

    _settings, _last_attribute = ("backbone", "loss_fn"), "_loss_fn"

    def __init__(self, backbone: Cell, loss_fn: Callable[..., Any]) -> None:
        super().__init__(auto_prefix=False)
        self._backbone = backbone
        self._loss_fn = loss_fn

    def _changed(self, name: str, value: Any) -> Attributes:
        # A subclass may read either name.
        return {f"_{name}": value} | ({} if type(self) is WithLossCell else {name: value})

    @property
    def backbone_network(self) -> Cell:
        return self._backbone

    def construct(self, data: Any, label: Any) -> Any:
        return self._loss_fn(self._backbone(data), label)


class TrainOneStepCell(Layer):
    """Computes a loss and its gradients, steps the optimizer, and returns the loss.

    In graph mode all of that is one graph.

    Args:
        network: A Cell that returns the loss.
        optimizer: It holds the Parameters to train.
        sens: Multiplies the gradients. Give the optimizer the same number as `loss_scale`.
        return_grad: Whether to return a dict of the gradients, by name, after the loss.

    Examples:
        >>> from msops import Tensor, nn
        >>> net = nn.Dense(1, 1, weight_init="zeros", has_bias=False)
        >>> optimizer = nn.SGD(net.trainable_params(), learning_rate=0.25)
        >>> step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer)
        >>> [step(Tensor([[1.0]]), Tensor([[2.0]])).item() for _ in range(3)]
        [4.0, 1.0, 0.25]
    """

    _settings = ("network", "optimizer", "sens", "return_grad")
    _last_attribute = "return_grad"

    network: Cell
    optimizer: Optimizer
    sens: float
    return_grad: bool

    def __init__(
        self,
        network: Cell,
        optimizer: Optimizer,
        sens: float | None = None,
        return_grad: bool = False,
    ) -> None:
        super().__init__(auto_prefix=False)
        for name, value in zip(
            self._settings, (network, optimizer, sens, return_grad), strict=True
        ):
            self._store(self._changed(name, value))

    def _changed(self, name: str, value: Any) -> Attributes:
        check = Validator("TrainOneStepCell")
        if name == "sens":
            value = 1.0 if value is None else check.check_number(name, value)
            if value == 0:
                check.fail(name, "other than 0", value)
        elif name == "return_grad":
            check.check_bool(name, value)
        else:
            check.check_value_type(
                name, uncompiled(value), Cell if name == "network" else Optimizer
            )
        return {name: value}

    @property
    def weights(self) -> ParameterTuple:
        return self.optimizer.parameters

    def _objective(self, *inputs: Any) -> tuple[Any, Any]:
        loss = self.network(*inputs)
        return loss if self.sens == 1 else loss * self.sens, loss

    def construct(self, *inputs: Any) -> Any:
        differentiate = value_and_grad(self._objective, None, self.weights, has_aux=True)
        (_, loss), gradients = differentiate(*inputs)
        self.optimizer(gradients)
        if self.return_grad:
            return loss, {w.name: g for w, g in zip(self.weights, gradients, strict=True)}
        return loss
