"""Optimizers. Each Parameter takes one fused operator a step, and no value is read on the host."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from msops import ops
from msops.common.dtype import FLOATS, accumulator, float32
from msops.common.errors import UnsupportedError
from msops.common.parameter import Parameter, ParameterTuple
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.nn.cell import Cell
from msops.runtime.dispatch import as_outputs, call
from msops.runtime.mutation import assign_all

__all__ = ["SGD", "Adam", "Momentum", "Optimizer"]

_GROUP_KEYS = ("params", "lr", "weight_decay")


class Optimizer(Cell):
    """What optimizers share. Calling one with a gradient for each of its `parameters` takes a step.

    Args:
        learning_rate: A number; a sequence with one for each step; or a Cell that computes one from
            `global_step`. A number becomes the Parameter `learning_rate`, which may be changed.
        parameters: Parameters, or groups of them: dicts with "params" and, to override the
            arguments here, "lr" and "weight_decay".
        weight_decay: This multiple of each weight is added to its gradient. Outside groups,
            Parameters with "beta" or "gamma" in their names are spared.
        loss_scale: Gradients are divided by this first.
    """

    def __init__(
        self,
        learning_rate: Any,
        parameters: Iterable[Any],
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(auto_prefix=False)
        check = self._check = Validator(type(self).__name__)
        self.loss_scale = _positive(check, "loss_scale", loss_scale)
        self.weight_decay = check.check_number("weight_decay", weight_decay, 0)
        self.global_step = Parameter(np.zeros(1, np.int32), "global_step", requires_grad=False)
        self._one = Tensor(np.ones(1, np.int32))
        self.learning_rate = _rate(check, learning_rate, "learning_rate")

        weights: list[Parameter] = []
        self._rate_names: list[str] = []
        self._decays: list[float] = []
        for index, group in enumerate(_groups(check, parameters, self.weight_decay)):
            rate_name = f"learning_rate_group_{index}" if "lr" in group else "learning_rate"
            if "lr" in group:
                setattr(self, rate_name, _rate(check, group["lr"], rate_name))
            decay = check.check_number("weight_decay", group.get("weight_decay", weight_decay), 0)
            for weight in group["params"]:
                check.check_value_type("params", weight, Parameter)
                check.check_type_name(weight.name, weight.dtype, FLOATS)
                weights.append(weight)
                self._rate_names.append(rate_name)
                self._decays.append(decay)
        if not weights or len(set(map(id, weights))) < len(weights):
            names = [weight.name for weight in weights]
            check.fail("params", "one or more Parameters, each listed once", names)
        self.parameters = ParameterTuple(weights)

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        """Does nothing: the weights take their names from the network, and the state from them."""

    def get_lr(self) -> Tensor:
        """The present learning rate of the Parameters that have none of their own."""
        return self._current(self.learning_rate)

    def _current(self, rate: Any) -> Tensor:
        current: Tensor = rate
        if isinstance(rate, Cell):
            current = rate(self.global_step.reshape(())).astype(float32)
        elif rate.ndim:
            current = ops.gather(rate, self.global_step, 0).reshape(())
        return current

    def _zero_state(self, prefix: str) -> ParameterTuple:
        # Never in a half type, in which the square of a small gradient would be 0.
        return ParameterTuple(
            Parameter(np.zeros(p.shape, accumulator(p.dtype).numpy), f"{prefix}.{p.name}", False)
            for p in self.parameters
        )

    def _use(
        self,
        operator: str,
        states: Sequence[ParameterTuple] = (),
        scalars: Sequence[Parameter] = (),
        **attrs: Any,
    ) -> None:
        """Chooses the update: `operator(weight, gradient, *states, lr, *scalars)`."""
        attrs["gradient_scale"] = 1 / self.loss_scale
        self._scalars = list(scalars)
        self._updates: list[tuple[Any, ...]] = [
            (OpSpec(operator, {**attrs, "weight_decay": decay}, self._check.operator), *tensors)
            for decay, *tensors in zip(self._decays, self.parameters, *states, strict=True)
        ]

    def construct(self, gradients: Sequence[Any]) -> None:
        check = self._check
        check.check_value_type("gradients", gradients, (tuple, list))
        if len(gradients) != len(self.parameters):
            allowed = f"one for each of the {len(self.parameters)} Parameters"
            check.fail("gradients", allowed, len(gradients))
        rates = {n: self._current(getattr(self, n)) for n in dict.fromkeys(self._rate_names)}
        writes = [(self.global_step, self.global_step + self._one)]
        for (op, weight, *state), gradient, rate in zip(
            self._updates, gradients, self._rate_names, strict=True
        ):
            gradient = as_tensor(gradient, check.operator, "gradients")
            values = call(op, weight, gradient, *state, rates[rate], *self._scalars)
            writes += zip((weight, *state), as_outputs(values), strict=True)
        assign_all(writes)  # Only now, so that a refused gradient changes nothing.


class SGD(Optimizer):
    r"""Stochastic gradient descent, with momentum :math:`\mu` if it is asked for.

    .. math::
        v \leftarrow \mu v + (1 - \text{dampening}) g, \qquad w \leftarrow w - \text{lr} \cdot v

    The first step is not dampened. With `nesterov`, the weights move by :math:`g + \mu v`.
    `Optimizer` describes the other arguments.

    Examples:
        >>> import msops as ms
        >>> w = ms.Parameter([1.0, 2.0], name="w")
        >>> ms.nn.SGD([w], learning_rate=0.5)((ms.Tensor([1.0, -1.0]),))
        >>> print(w.asnumpy())
        [0.5 2.5]
    """

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 0.1,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        check = self._check
        momentum = check.check_number("momentum", momentum, 0)
        self.dampening = check.check_number("dampening", dampening, 0)
        self.nesterov = check.check_bool("nesterov", nesterov)
        if nesterov and (dampening or not momentum):
            check.fail("nesterov", "False unless 'momentum' is above 0 and 'dampening' is 0", True)
        if not momentum and not dampening:
            self._use("SGDUpdate")
            return
        self.momentum = Parameter(np.float32(momentum), "momentum", requires_grad=False)
        self.accum = self._zero_state("accum")
        scalars = (self.momentum, self.global_step)
        self._use(
            "MomentumUpdate",
            [self.accum],
            scalars,
            dampening=self.dampening,
            nesterov=self.nesterov,
        )


class Momentum(Optimizer):
    r"""Gradient descent with momentum :math:`\mu`.

    .. math::
        v \leftarrow \mu v + g, \qquad w \leftarrow w - \text{lr} \cdot v

    With `use_nesterov`, the weights move by :math:`g + \mu v`. `Optimizer` describes the other
    arguments.

    Examples:
        >>> import msops as ms
        >>> w = ms.Parameter([0.0], name="w")
        >>> optimizer = ms.nn.Momentum([w], learning_rate=1.0, momentum=0.5)
        >>> for _ in range(2):
        ...     optimizer((ms.Tensor([1.0]),))
        >>> print(w.asnumpy())
        [-2.5]
    """

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any,
        momentum: float,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        momentum = self._check.check_number("momentum", momentum, 0)
        self.use_nesterov = self._check.check_bool("use_nesterov", use_nesterov)
        self.momentum = Parameter(np.float32(momentum), "momentum", requires_grad=False)
        self.moments = self._zero_state("moments")
        scalars = (self.momentum, self.global_step)
        self._use(
            "MomentumUpdate", [self.moments], scalars, dampening=0.0, nesterov=self.use_nesterov
        )


class Adam(Optimizer):
    r"""Adam, in MindSpore's form: `eps` is added before the bias correction, not after it.

    .. math::
        m \leftarrow \beta_1 m + (1 - \beta_1) g, \qquad
        v \leftarrow \beta_2 v + (1 - \beta_2) g^2, \qquad
        w \leftarrow w - \text{lr} \frac{\sqrt{1 - \beta_2^t}}{1 - \beta_1^t}
        \frac{m}{\sqrt{v} + \epsilon}

    With `use_nesterov`, :math:`\beta_1 m + (1 - \beta_1) g` stands for :math:`m` in the last rule.
    `use_locking` has no effect. `Optimizer` describes the other arguments.

    Examples:
        >>> import msops as ms
        >>> w = ms.Parameter([1.0, 1.0], name="w")
        >>> ms.nn.Adam([w], learning_rate=0.25)((ms.Tensor([100.0, -3.0]),))
        >>> print(w.asnumpy().round(4))
        [0.75 1.25]
    """

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        use_locking: bool = False,
        use_nesterov: bool = False,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
        use_amsgrad: bool = False,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        check = self._check
        for name, beta in (("beta1", beta1), ("beta2", beta2)):
            if not 0 < check.check_number(name, beta) < 1:
                check.fail(name, "above 0 and below 1", beta)
        check.check_bool("use_locking", use_locking)
        if check.check_bool("use_amsgrad", use_amsgrad):
            raise UnsupportedError("use_amsgrad=True in 'Adam'")
        self.moment1, self.moment2 = self._zero_state("moment1"), self._zero_state("moment2")
        self._use(
            "AdamUpdate",
            [self.moment1, self.moment2],
            [self.global_step],
            beta1=float(beta1),
            beta2=float(beta2),
            epsilon=_positive(check, "eps", eps),
            nesterov=check.check_bool("use_nesterov", use_nesterov),
        )


def _positive(check: Validator, name: str, value: Any) -> float:
    if check.check_number(name, value) <= 0:
        check.fail(name, "above 0", value)
    return float(value)


def _rate(check: Validator, value: Any, name: str) -> Parameter | Tensor | Cell:
    """A Parameter for one rate, a Tensor for a table of them, or the Cell that computes them."""
    if isinstance(value, Cell):
        return value
    if isinstance(value, Tensor | np.ndarray):
        value = value.tolist()
    if not isinstance(value, Iterable) or isinstance(value, str):
        rate = np.float32(check.check_number("learning_rate", value, 0))
        return Parameter(rate, name, requires_grad=False)
    table = [check.check_number("learning_rate", rate, 0) for rate in value]
    if not table:
        check.fail("learning_rate", "a number or a sequence of them", "an empty sequence")
    return Tensor(table)


def _groups(check: Validator, parameters: Any, decay: float) -> list[dict[str, Any]]:
    if parameters is None or not isinstance(parameters, Iterable) or isinstance(parameters, Tensor):
        error = ValueError if parameters is None else TypeError
        check.fail("params", "a list of Parameters or of dicts", type(parameters).__name__, error)
    items = list(parameters)
    if all(isinstance(item, Parameter) for item in items):
        return [
            {"params": [p], "weight_decay": 0 if "beta" in p.name or "gamma" in p.name else decay}
            for p in items
        ]
    for group in items:
        check.check_value_type("params", group, dict)
        for key in group.keys() & {"order_params", "grad_centralization"}:
            raise UnsupportedError(f"the key '{key}' in a group of Parameters")
        if "params" not in group or not group.keys() <= set(_GROUP_KEYS):
            allowed = "groups with the key 'params', and perhaps 'lr' and 'weight_decay'"
            check.fail("params", allowed, f"the keys {list(group)}", KeyError)
    return items
