"""Loss functions."""

from __future__ import annotations

import math
from typing import Any

from msops import ops
from msops.common.dim import is_static
from msops.common.dtype import FLOATS, HALVES, INDICES, DType, accumulator
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.nn.cell import Cell
from msops.ops.elementwise.promotion import as_operand, common_dtype

__all__ = ["CrossEntropyLoss", "LossBase", "MSELoss", "SoftmaxCrossEntropyWithLogits"]

_REDUCTIONS = ("mean", "sum", "none")


class LossBase(Cell):
    """A Cell whose `get_loss` applies a `reduction`: "mean", "sum" or "none".

    Half types are computed in float32 and rounded once, so a result that fits does not overflow.
    """

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self._check = Validator(type(self).__name__)
        self.reduction = self._check.check_choice("reduction", reduction, _REDUCTIONS)

    def get_loss(self, x: Tensor, weights: Any = None) -> Any:
        """Reduces `x * weights`. A weight of 0 leaves out even an infinite loss."""
        dtype = x.dtype
        if weights is not None:
            weights = as_operand(self._check.operator, "weights", weights)
            dtype = common_dtype(self._check.operator, x, weights)
            x = _weighted(_widened(x), weights) if dtype in FLOATS else x * weights
        if self.reduction != "none":
            x = _widened(x).mean() if self.reduction == "mean" else x.sum()
        return _rounded(x, dtype)

    def _tensors(self, logits: Any, labels: Any) -> tuple[Tensor, Tensor]:
        name = self._check.operator
        return as_tensor(logits, name, "logits"), as_tensor(labels, name, "labels")


class _CheckedLoss(LossBase):
    """A built-in loss, whose settings are checked whenever they are assigned."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, self._checked(name, value))

    def _checked(self, name: str, value: Any) -> Any:
        return self._check.check_choice(name, value, _REDUCTIONS) if name == "reduction" else value


class MSELoss(_CheckedLoss):
    """The squared difference, `(logits - labels) ** 2`.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.MSELoss()(Tensor([1.0, 2.0]), Tensor([1.0, 5.0])))
        4.5
    """

    def construct(self, logits: Any, labels: Any) -> Any:
        logits, labels = self._tensors(logits, labels)
        dtype = common_dtype(self._check.operator, logits, labels)
        difference = _widened(logits) - _widened(labels)
        return _rounded(self.get_loss(difference * difference), dtype)


class SoftmaxCrossEntropyWithLogits(_CheckedLoss):
    """`-sum(labels * log(softmax(logits)))` for each row of (N, C) logits.

    Args:
        sparse: Whether the labels are N class numbers rather than (N, C) probabilities.
        reduction: "none", "mean" or "sum".

    Examples:
        >>> from msops import Tensor, nn
        >>> loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
        >>> print(f"{loss(Tensor([[0.0, 0.0]]), Tensor([1])):.4f}")
        0.6931
    """

    def __init__(self, sparse: bool = False, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.sparse = sparse
        self._dense = ops.SoftmaxCrossEntropyWithLogits()
        self._sparse_mean = ops.SparseSoftmaxCrossEntropyWithLogits()

    def _checked(self, name: str, value: Any) -> Any:
        if name == "sparse":
            return self._check.check_bool(name, value)
        return super()._checked(name, value)

    def construct(self, logits: Any, labels: Any) -> Any:
        check, (logits, labels) = self._check, self._tensors(logits, labels)
        if self.sparse and self.reduction == "mean":
            return self._sparse_mean(logits, labels)
        if self.sparse:
            check.check_rank("logits", logits.shape, 2)
            _check_classes(check, logits, labels, 1)
            losses = -_pick(ops.log_softmax(_widened(logits), 1), labels, 1)
        else:
            check.check_type_name("logits", logits.dtype, FLOATS)
            check.check_same_dtype("labels", labels.dtype, "logits", logits.dtype)
            losses = self._dense(_widened(logits), _widened(labels))[0]
        return _rounded(self.get_loss(losses), logits.dtype)


class CrossEntropyLoss(_CheckedLoss):
    """Cross-entropy of logits of shape (C,), (N, C) or (N, C, ...), as PyTorch defines it.

    The labels are class numbers, with the logits' shape less the class axis, or else probabilities
    with the logits' shape. A class with a probability or a weight of 0 adds nothing, even if its
    logit is -inf.

    Args:
        weight: A factor for each class. With class numbers, "mean" divides by the sum of the
            labels' factors.
        ignore_index: A class number that adds nothing to the loss or to that sum.
        reduction: "mean", "sum" or "none".
        label_smoothing: The share of each label that is spread evenly over all classes.

    Examples:
        >>> from msops import Tensor, nn
        >>> logits = Tensor([[0.0, 0.0], [9.0, 1.0]])
        >>> print(f"{nn.CrossEntropyLoss()(logits, Tensor([1, -100])):.4f}")
        0.6931
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(reduction)
        self.weight = weight
        self.ignore_index = ignore_index
        self.label_smoothing = label_smoothing

    def _checked(self, name: str, value: Any) -> Any:
        if name == "weight" and value is not None:
            value = as_tensor(value, self._check.operator, name)
            self._check.check_type_name(name, value.dtype, FLOATS)
            self._check.check_rank(name, value.shape, 1)
        elif name == "ignore_index":
            value = self._check.check_int(name, value)
        elif name == "label_smoothing":
            value = self._check.check_number(name, value, 0, 1)
        return super()._checked(name, value)

    def construct(self, logits: Any, labels: Any) -> Any:
        check, (logits, labels) = self._check, self._tensors(logits, labels)
        dtype = check.check_type_name("logits", logits.dtype, FLOATS)
        if not logits.ndim:
            check.fail("logits", "of rank 1 or more", "shape ()")
        axis, work = min(1, logits.ndim - 1), accumulator(dtype)
        logits, weight = logits.astype(work), self.weight
        if weight is not None:
            _check_shape(check, "weight", weight, logits.shape[axis : axis + 1])
            weight = weight.astype(work)
        if labels.dtype in FLOATS:
            _check_shape(check, "labels", labels, logits.shape)
            return self._of_probabilities(logits, labels.astype(work), weight, axis).astype(dtype)
        _check_classes(check, logits, labels, axis)
        return self._of_classes(logits, labels, weight, axis).astype(dtype)

    def _of_probabilities(self, logits: Any, labels: Any, weight: Any, axis: int) -> Any:
        if not self.label_smoothing:
            # A row that is all masked has no softmax, and needs none if its labels are all 0.
            is_masked = logits.max(axis=axis, keepdims=True) == -math.inf
            is_unused = (labels != 0).sum(axis, keepdims=True) == 0
            logits = ops.where(is_masked & is_unused, 0, logits)
        surprise = -ops.log_softmax(logits, axis)
        shares = labels if weight is None else labels * _along(weight, logits, axis)
        loss = _weighted(surprise, shares).sum(axis)
        return self.get_loss(self._smoothed(loss, surprise, weight, axis))

    def _of_classes(self, logits: Any, labels: Any, weight: Any, axis: int) -> Any:
        counted = labels != self.ignore_index
        labels = ops.where(counted, labels, 0)
        # What an ignored row holds must not reach the gradient as 0 * NaN.
        logits = ops.where(ops.expand_dims(counted, axis), logits, 0)
        surprise = -ops.log_softmax(logits, axis)
        loss, shares = _pick(surprise, labels, axis), counted.astype(logits.dtype)
        if weight is not None:
            shares = shares * ops.gather(weight, labels, 0)
            loss = _weighted(loss, shares)
        loss = ops.where(counted, self._smoothed(loss, surprise, weight, axis), 0)
        return loss.sum() / shares.sum() if self.reduction == "mean" else self.get_loss(loss)

    def _smoothed(self, loss: Any, surprise: Any, weight: Any, axis: int) -> Any:
        share = self.label_smoothing
        if not share:
            return loss
        if weight is not None:
            surprise = _weighted(surprise, _along(weight, surprise, axis))
        return _weighted(loss, 1 - share) + share * surprise.mean(axis)


def _widened(x: Tensor) -> Tensor:
    return x.astype(accumulator(x.dtype)) if x.dtype in HALVES else x


def _rounded(x: Tensor, dtype: DType) -> Tensor:
    """Undoes `_widened`."""
    return x.astype(dtype) if dtype in HALVES and x.dtype is not dtype else x


def _weighted(loss: Any, factor: Any) -> Any:
    """`loss * factor`, in which 0 times an infinite loss is 0."""
    if isinstance(factor, int | float) and factor:
        return loss * factor
    return ops.where((loss == math.inf) & (factor == 0), 0, loss) * factor


def _along(weight: Tensor, x: Tensor, axis: int) -> Tensor:
    return weight.reshape((-1,) + (1,) * (x.ndim - axis - 1))


def _check_shape(check: Validator, name: str, x: Tensor, expected: tuple[int, ...]) -> None:
    check.check_rank(name, x.shape, len(expected))
    if is_static(x.shape + expected):
        check.check_shape(name, x.shape, expected)


def _check_classes(check: Validator, logits: Tensor, labels: Tensor, axis: int) -> None:
    check.check_type_name("labels", labels.dtype, INDICES)
    _check_shape(check, "labels", labels, logits.shape[:axis] + logits.shape[axis + 1 :])


def _pick(values: Tensor, labels: Tensor, axis: int) -> Any:
    """The value at each label. A label that is no class raises, a negative one included."""
    labels = ops.where(labels < 0, 2**31 - 1, labels)  # GatherD would count it from the end.
    column = labels.reshape((*labels.shape[:axis], 1, *labels.shape[axis:]))
    return ops.gather_elements(values, axis, column).reshape(labels.shape)
