"""Optimizers. Each Parameter takes one fused operator a step, and no value is read on the host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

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

__all__ = ["SGD", "Adam", "AdamWeightDecay", "Momentum", "Optimizer"]

_GROUP_KEYS = ("params", "lr", "weight_decay")


class Optimizer(Cell):
    """What optimizers share. Calling one with a gradient for each of its `parameters` takes a step.

    A setting that is assigned later, such as `optimizer.weight_decay = 0`, is checked and applies
    from the next step, in compiled graphs too. A group keeps a value of its own. `global_step` is
    only the place in the schedule, and may be moved: Adam and SGD keep their own `update_count`.

    Args:
        learning_rate: A number; a sequence with one for each step; or a Cell that computes one from
            `global_step`. A number becomes the Parameter `learning_rate`, which may be changed.
        parameters: Parameters, or groups of them: dicts with "params" and, to override the
            arguments here, "lr" and "weight_decay".
        weight_decay: This multiple of each weight is added to its gradient. Outside groups,
            Parameters with "beta" or "gamma" in their names are spared.
        loss_scale: Gradients are divided by this first.
    """

    # The update is `_operator(weight, gradient, *_states, lr, *_scalars)`, by attribute names. An
    # optimizer of the user's own has none: it defines `construct`, and its attributes are its own.
    _operator = ""
    _states: tuple[str, ...] = ()
    _scalars: tuple[str, ...] = ()
    _flags: ClassVar[tuple[str, ...]] = ()
    update_count: Parameter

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
        self.global_step = _counter("global_step")
        self._one = Tensor(np.ones(1, np.int32))
        self.learning_rate = _rate(check, learning_rate, "learning_rate")

        groups, self._has_groups = _groups(check, parameters)
        weights: list[Parameter] = []
        self._rate_names: list[str] = []
        self._decays: list[float | None] = []  # None follows `weight_decay`.
        for index, group in enumerate(groups):
            rate_name = f"learning_rate_group_{index}" if "lr" in group else "learning_rate"
            if "lr" in group:
                setattr(self, rate_name, _rate(check, group["lr"], rate_name))
            decay = None
            if "weight_decay" in group:
                decay = check.check_number("weight_decay", group["weight_decay"], 0)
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

    def __setattr__(self, name: str, value: Any) -> None:
        if self._operator and not name.startswith("_"):
            value = self._checked(name, value)
        super().__setattr__(name, value)

    def _checked(self, name: str, value: Any) -> Any:
        """What to store in an attribute. Raises if it is not valid, or would have no effect."""
        check, is_built = self._check, "parameters" in vars(self)
        if name == "parameters" and is_built:
            check.fail(name, "left as they are: make a new optimizer for others", "new ones")
        if is_built and (
            (name == "learning_rate" and name not in self._rate_names)
            or (name == "weight_decay" and None not in self._decays and self._has_groups)
        ):
            check.fail(name, "left as it is, since every group has its own", value)
        if name == "weight_decay":
            return check.check_number(name, _number(check, name, value), 0)
        if name == "loss_scale":
            return _positive(check, name, _number(check, name, value))
        if name in self._flags:
            return check.check_bool(name, value)
        if is_built and name in self._rate_names:
            return self._checked_rate(name, value)
        if name in self._states:
            check.check_value_type(name, value, ParameterTuple)
            if len(value) != len(self.parameters):
                check.fail(name, f"one for each of the {len(self.parameters)} weights", len(value))
        elif name in ("global_step", *self._scalars):
            allowed = "a Parameter or a Tensor, as it holds a Parameter"
            if not isinstance(value, Tensor):
                check.fail(name, allowed, repr(value), TypeError)
            if value.size != 1:
                check.fail(name, "of one element", f"shape {value.shape}")
        return value

    def _checked_rate(self, name: str, value: Any) -> Any:
        if isinstance(value, Parameter):
            self._check.check_type_name(name, value.dtype, FLOATS)
            if value.ndim > 1 or not value.size:
                self._check.fail(name, "one rate or a table of them", f"shape {value.shape}")
            return value
        holds_one = isinstance(getattr(self, name), Parameter)
        is_one = isinstance(value, int | float) or (isinstance(value, Tensor) and value.size == 1)
        if holds_one and is_one:  # Cell writes a Tensor into the Parameter, and refuses a number.
            return value.reshape(getattr(self, name).shape) if isinstance(value, Tensor) else value
        rate = _rate(self._check, value, name)
        if holds_one and type(rate) is Tensor:  # A table is not to be written into it.
            delattr(self, name)
        return rate

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        """Does nothing: the weights take their names from the network, and the state from them."""

    def get_lr(self) -> Any:
        """The present learning rate. If a group has its own, a tuple of one for each Parameter."""
        rates = self._rates()
        if list(rates) == ["learning_rate"]:
            return rates["learning_rate"]
        return tuple(rates[name] for name in self._rate_names)

    def _rates(self) -> dict[str, Tensor]:
        return {n: self._current(getattr(self, n)) for n in dict.fromkeys(self._rate_names)}

    def _current(self, rate: Any) -> Tensor:
        current: Tensor = rate
        if isinstance(rate, Cell):
            current = rate(self.global_step.reshape(()))
        elif rate.ndim and not (isinstance(rate, Parameter) and rate.size == 1):
            current = ops.gather(rate, self.global_step, 0).reshape(())
        return _as_float32(current)

    def _zero_state(self, prefix: str) -> ParameterTuple:
        # Never in a half type, in which the square of a small gradient would be 0.
        return ParameterTuple(
            Parameter(np.zeros(p.shape, accumulator(p.dtype).numpy), f"{prefix}.{p.name}", False)
            for p in self.parameters
        )

    def _attrs(self) -> dict[str, Any]:
        """The update's own attributes, from the settings as they are now."""
        raise NotImplementedError(f"For '{type(self).__name__}', 'construct' must be defined.")

    def construct(self, gradients: Sequence[Any]) -> None:
        check = self._check
        check.check_value_type("gradients", gradients, (tuple, list))
        if len(gradients) != len(self.parameters):
            allowed = f"one for each of the {len(self.parameters)} Parameters"
            check.fail("gradients", allowed, len(gradients))
        attrs = {**self._attrs(), "gradient_scale": 1 / self.loss_scale}
        decays = [self.weight_decay if decay is None else decay for decay in self._decays]
        updates = {
            decay: OpSpec(self._operator, {**attrs, "weight_decay": decay}, check.operator)
            for decay in set(decays)
        }
        rates, states = self._rates(), [getattr(self, name) for name in self._states]
        scalars = [
            _as_float32(getattr(self, name)) if name == "momentum" else getattr(self, name)
            for name in self._scalars
        ]
        counters = [self.global_step]
        if "update_count" in self._scalars:
            counters.append(self.update_count)
        writes = [(counter, counter + self._one) for counter in counters]
        for weight, gradient, rate, decay, *state in zip(
            self.parameters, gradients, self._rate_names, decays, *states, strict=True
        ):
            gradient = as_tensor(gradient, check.operator, "gradients")
            values = call(updates[decay], weight, gradient, *state, rates[rate], *scalars)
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

    _operator = "SGDUpdate"
    _flags = ("nesterov",)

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
        if momentum or check.check_number("dampening", dampening, 0):
            self._operator = "MomentumUpdate"
            self._states, self._scalars = ("accum",), ("momentum", "update_count")
            self.momentum = Parameter(np.float32(momentum), "momentum", requires_grad=False)
            self.accum = self._zero_state("accum")
            self.update_count = _counter("update_count")
        self.dampening = dampening
        self.nesterov = nesterov

    def _checked(self, name: str, value: Any) -> Any:
        check, value = self._check, super()._checked(name, value)
        if name == "dampening" or (name == "momentum" and not self._states):
            value = check.check_number(name, _number(check, name, value), 0)
            if value and not self._states:
                check.fail(name, "0 in an SGD that was made with no momentum", value)
            if value and getattr(self, "nesterov", False):
                check.fail(name, "0 while 'nesterov' is True", value)
        if name == "nesterov" and value and (self.dampening or not self._states):
            check.fail(name, "False unless 'momentum' is above 0 and 'dampening' is 0", True)
        return value

    def _attrs(self) -> dict[str, Any]:
        return {"dampening": self.dampening, "nesterov": self.nesterov} if self._states else {}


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

    _operator = "MomentumUpdate"
    _states = ("moments",)
    _scalars = ("momentum", "global_step")  # With no dampening, the step makes no difference.
    _flags = ("use_nesterov",)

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
        self.use_nesterov = use_nesterov
        self.momentum = Parameter(np.float32(momentum), "momentum", requires_grad=False)
        self.moments = self._zero_state("moments")

    def _attrs(self) -> dict[str, Any]:
        return {"dampening": 0.0, "nesterov": self.use_nesterov}


class _WithMoments(Optimizer):
    """Checks the settings that the Adams share."""

    def _checked(self, name: str, value: Any) -> Any:
        check, value = self._check, super()._checked(name, value)
        if name in ("beta1", "beta2"):
            value = check.check_number(name, _number(check, name, value))
            if not 0 < value < 1:
                check.fail(name, "above 0 and below 1", value)
        elif name == "eps":
            value = _positive(check, name, _number(check, name, value))
        elif name == "use_amsgrad" and value:
            raise UnsupportedError("use_amsgrad=True in 'Adam'")
        return value


class Adam(_WithMoments):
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

    _operator = "AdamUpdate"
    _states = ("moment1", "moment2")
    _scalars = ("update_count",)
    _flags = ("use_locking", "use_nesterov", "use_amsgrad")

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
        self.beta1, self.beta2, self.eps = beta1, beta2, eps
        self.use_locking, self.use_nesterov = use_locking, use_nesterov
        self.use_amsgrad = use_amsgrad
        self.moment1, self.moment2 = self._zero_state("moment1"), self._zero_state("moment2")
        self.update_count = _counter("update_count")

    def _attrs(self) -> dict[str, Any]:
        return {
            "beta1": self.beta1,
            "beta2": self.beta2,
            "epsilon": self.eps,
            "nesterov": self.use_nesterov,
        }


class AdamWeightDecay(_WithMoments):
    r"""Adam with no bias correction, and with a decay that does not pass through the moments.

    .. math::
        w \leftarrow w - \text{lr} (\frac{m}{\sqrt{v} + \epsilon} + \text{weight decay} \cdot w)

    `Adam` describes the moments, and `Optimizer` the other arguments.

    Examples:
        >>> import msops as ms
        >>> w = ms.Parameter([4.0], name="w")
        >>> ms.nn.AdamWeightDecay([w], learning_rate=0.5, weight_decay=0.25)((ms.Tensor([0.0]),))
        >>> print(w.asnumpy())
        [3.5]
    """

    _operator = "AdamWeightDecayUpdate"
    _states = ("moments1", "moments2")

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self.beta1, self.beta2, self.eps = beta1, beta2, eps
        self.moments1, self.moments2 = self._zero_state("adam_m"), self._zero_state("adam_v")

    def _attrs(self) -> dict[str, Any]:
        return {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.eps}


def missing_update_counts(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The `update_count`s for saved moments that have none: their steps are in `global_step`."""
    counts = {}
    for name, value in stored.items():
        if name == "global_step" or name.endswith(".global_step"):
            prefix = name.removesuffix("global_step")
            states = (f"{prefix}moment1.", f"{prefix}accum.")
            if f"{prefix}update_count" not in stored and any(n.startswith(states) for n in stored):
                counts[f"{prefix}update_count"] = value
    return counts


def _counter(name: str) -> Parameter:
    return Parameter(np.zeros(1, np.int32), name, requires_grad=False)


def _as_float32(x: Tensor) -> Tensor:
    return x if x.dtype is float32 else x.astype(float32)


def _number(check: Validator, name: str, value: Any) -> Any:
    """The number in a Tensor. A Parameter is refused, since its later values would be missed."""
    if isinstance(value, Parameter):
        check.fail(name, "a number or a Tensor of one", "a Parameter", TypeError)
    return value.item() if isinstance(value, Tensor) and value.size == 1 else value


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


def _groups(check: Validator, parameters: Any) -> tuple[list[dict[str, Any]], bool]:
    """The groups, and whether the caller made them."""
    if parameters is None or not isinstance(parameters, Iterable) or isinstance(parameters, Tensor):
        error = ValueError if parameters is None else TypeError
        check.fail("params", "a list of Parameters or of dicts", type(parameters).__name__, error)
    items = list(parameters)
    if all(isinstance(item, Parameter) for item in items):
        spared = {"weight_decay": 0}
        return [
            {"params": [p], **(spared if "beta" in p.name or "gamma" in p.name else {})}
            for p in items
        ], False
    for group in items:
        check.check_value_type("params", group, dict)
        for key in group.keys() & {"order_params", "grad_centralization"}:
            raise UnsupportedError(f"the key '{key}' in a group of Parameters")
        if "params" not in group or not group.keys() <= set(_GROUP_KEYS):
            allowed = "groups with the key 'params', and perhaps 'lr' and 'weight_decay'"
            check.fail("params", allowed, f"the keys {list(group)}", KeyError)
    return items, True
