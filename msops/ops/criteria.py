"""Losses as functions. Half types are computed in float32 and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msops.common.dim import is_static
from msops.common.dtype import FLOATS, HALVES, INDICES, DType, accumulator
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.activation import log_softmax
from msops.ops.elementwise.operands import where
from msops.ops.elementwise.promotion import common_dtype
from msops.ops.gather import gather, gather_elements
from msops.ops.layout.reshaping import broadcast_to, expand_dims
from msops.ops.nonlinearity import logsigmoid

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "huber_loss",
    "l1_loss", "mse_loss", "nll_loss", "smooth_l1_loss",
]  # fmt: skip

REDUCTIONS = ("mean", "sum", "none")
_LEAST_LOG = -100  # So that a certain and wrong answer has a finite loss.


def reduced(x: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return x
    return widened(x).mean() if reduction == "mean" else x.sum()


def _pairwise(
    operator: str, input: Any, target: Any, reduction: str, loss: Callable[..., Tensor]
) -> Tensor:
    check = Validator(operator)
    check.check_choice("reduction", reduction, REDUCTIONS)
    x, y = as_tensor(input, operator, "input"), as_tensor(target, operator, "target")
    dtype = check.check_type_name("input", common_dtype(operator, x, y), FLOATS)
    return reduced(loss(x.to(accumulator(dtype)), y.to(accumulator(dtype))), reduction).to(dtype)


def mse_loss(input: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The squared difference. `reduction` is "mean", "sum" or "none", here as in every loss."""
    return _pairwise("mse_loss", input, target, reduction, lambda x, y: (x - y).square())


def l1_loss(input: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The absolute difference."""
    return _pairwise("l1_loss", input, target, reduction, lambda x, y: (x - y).abs())


def _smooth_distance(difference: Tensor, beta: float) -> Tensor:
    if not beta:
        return difference.abs()
    is_near = difference.abs() < beta
    near = where(is_near, difference, 0)
    return where(is_near, near.square() * (0.5 / beta), difference.abs() - beta / 2)


def smooth_l1_loss(input: Any, target: Any, beta: float = 1.0, reduction: str = "none") -> Tensor:
    """`d * d / (2 * beta)` for a difference d below `beta`, and `abs(d) - beta / 2` otherwise."""
    Validator("smooth_l1_loss").check_number("beta", beta, 0)
    return _pairwise(
        "smooth_l1_loss", input, target, reduction, lambda x, y: _smooth_distance(x - y, beta)
    )


def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """`delta` times `smooth_l1_loss` with `beta=delta`."""
    if Validator("huber_loss").check_number("delta", delta) <= 0:
        Validator("huber_loss").fail("delta", "above 0", delta)
    return _pairwise(
        "huber_loss", input, target, reduction, lambda x, y: delta * _smooth_distance(x - y, delta)
    )


def _times(loss: Tensor, weight: Any) -> Tensor:
    return loss if weight is None else loss * broadcast_to(weight, loss.shape).to(loss.dtype)


def binary_cross_entropy(
    logits: Any, labels: Any, weight: Any = None, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy of probabilities, with each logarithm at least -100."""

    def loss(p: Tensor, y: Tensor) -> Tensor:
        _check_shape(Validator("binary_cross_entropy"), "labels", y, p.shape)
        # The branch that is not taken must have a finite gradient.
        log_yes = where(p == 0, _LEAST_LOG, where(p == 0, 1, p).log().clamp(_LEAST_LOG))
        log_no = where(p == 1, _LEAST_LOG, (-where(p == 1, 0, p)).log1p())
        return _times(-(y * log_yes + (1 - y) * log_no), weight)

    return _pairwise("binary_cross_entropy", logits, labels, reduction, loss)


def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, pos_weight: Any = None, reduction: str = "mean"
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`. `pos_weight` multiplies the positive term."""
    operator = "binary_cross_entropy_with_logits"

    def loss(x: Tensor, y: Tensor) -> Tensor:
        _check_shape(Validator(operator), "target", y, x.shape)
        missed = weighted(-logsigmoid(x), _times(y, pos_weight))
        return _times(missed + weighted(-logsigmoid(-x), 1 - y), weight)

    return _pairwise(operator, input, target, reduction, loss)


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The function behind `nn.CrossEntropyLoss`, which describes the arguments."""
    settings = weight, ignore_index, reduction, label_smoothing
    return _entropy("cross_entropy", input, target, *settings)


def nll_loss(
    inputs: Any,
    target: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy` of class numbers, for inputs that are already log-probabilities."""
    return _entropy("nll_loss", inputs, target, weight, ignore_index, reduction, label_smoothing)


def _entropy(
    operator: str, x: Any, y: Any, weight: Any, ignored: int, reduction: str, smoothing: float
) -> Tensor:
    check = Validator(operator)
    entropy = CrossEntropy(
        check,
        None if weight is None else as_tensor(weight, operator, "weight"),
        check.check_int("ignore_index", ignored),
        check.check_choice("reduction", reduction, REDUCTIONS),
        check.check_number("label_smoothing", smoothing, 0, 1),
        lambda loss: reduced(loss, reduction),
        takes_logits=operator == "cross_entropy",
    )
    loss: Tensor = entropy(as_tensor(x, operator, "input"), as_tensor(y, operator, "target"))
    return loss


@dataclass(frozen=True)
class CrossEntropy:
    """One set of checked settings. `get_loss` applies the reduction."""

    check: Validator
    weight: Tensor | None
    ignore_index: int
    reduction: str
    label_smoothing: float
    get_loss: Callable[[Tensor], Any]
    takes_logits: bool = True

    def __call__(self, logits: Any, labels: Any) -> Any:
        check = self.check
        dtype = check.check_type_name("logits", logits.dtype, FLOATS)
        if not logits.ndim:
            check.fail("logits", "of rank 1 or more", "shape ()")
        axis, work = min(1, logits.ndim - 1), accumulator(dtype)
        logits, weight = logits.astype(work), self.weight
        if weight is not None:
            _check_shape(check, "weight", weight, logits.shape[axis : axis + 1])
            weight = weight.astype(work)
        if labels.dtype in FLOATS and self.takes_logits:
            _check_shape(check, "labels", labels, logits.shape)
            return self._of_probabilities(logits, labels.astype(work), weight, axis).astype(dtype)
        check_classes(check, logits, labels, axis)
        return self._of_classes(logits, labels, weight, axis).astype(dtype)

    def _of_probabilities(self, logits: Any, labels: Any, weight: Any, axis: int) -> Any:
        if not self.label_smoothing:
            # A row that is all masked has no softmax, and needs none if its labels are all 0.
            is_masked = logits.max(axis=axis, keepdims=True) == -math.inf
            is_unused = (labels != 0).sum(axis, keepdims=True) == 0
            logits = where(is_masked & is_unused, 0, logits)
        surprise = -log_softmax(logits, axis)
        shares = labels if weight is None else labels * _along(weight, logits, axis)
        loss = weighted(surprise, shares).sum(axis)
        return self.get_loss(self._smoothed(loss, surprise, weight, axis))

    def _of_classes(self, logits: Any, labels: Any, weight: Any, axis: int) -> Any:
        counted = labels != self.ignore_index
        labels = where(counted, labels, 0)
        # What an ignored row holds must not reach the gradient as 0 * NaN.
        logits = where(expand_dims(counted, axis), logits, 0)
        surprise = -(log_softmax(logits, axis) if self.takes_logits else logits)
        loss, shares = pick(surprise, labels, axis), counted.astype(logits.dtype)
        if weight is not None:
            shares = shares * gather(weight, labels, 0)
            loss = weighted(loss, shares)
        loss = where(counted, self._smoothed(loss, surprise, weight, axis), 0)
        return loss.sum() / shares.sum() if self.reduction == "mean" else self.get_loss(loss)

    def _smoothed(self, loss: Any, surprise: Any, weight: Any, axis: int) -> Any:
        share = self.label_smoothing
        if not share:
            return loss
        if weight is not None:
            surprise = weighted(surprise, _along(weight, surprise, axis))
        return weighted(loss, 1 - share) + share * surprise.mean(axis)


def widened(x: Tensor) -> Tensor:
    return x.astype(accumulator(x.dtype)) if x.dtype in HALVES else x


def rounded(x: Tensor, dtype: DType) -> Tensor:
    """Undoes `widened`."""
    return x.astype(dtype) if dtype in HALVES and x.dtype is not dtype else x


def weighted(loss: Any, factor: Any) -> Any:
    """`loss * factor`, in which 0 times an infinite loss is 0."""
    if isinstance(factor, int | float) and factor:
        return loss * factor
    return where((loss == math.inf) & (factor == 0), 0, loss) * factor


def _along(weight: Tensor, x: Tensor, axis: int) -> Tensor:
    return weight.reshape((-1,) + (1,) * (x.ndim - axis - 1))


def _check_shape(check: Validator, name: str, x: Tensor, expected: tuple[int, ...]) -> None:
    check.check_rank(name, x.shape, len(expected))
    if is_static(x.shape + expected):
        check.check_shape(name, x.shape, expected)


def check_classes(check: Validator, logits: Tensor, labels: Tensor, axis: int) -> None:
    check.check_type_name("labels", labels.dtype, INDICES)
    _check_shape(check, "labels", labels, logits.shape[:axis] + logits.shape[axis + 1 :])


def pick(values: Tensor, labels: Tensor, axis: int) -> Any:
    """The value at each label. A label that is no class raises, a negative one included."""
    labels = where(labels < 0, 2**31 - 1, labels)  # GatherD would count it from the end.
    column = labels.reshape((*labels.shape[:axis], 1, *labels.shape[axis:]))
    return gather_elements(values, axis, column).reshape(labels.shape)
