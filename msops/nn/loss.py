"""Loss functions."""

from __future__ import annotations

from typing import Any

from msops import ops
from msops.common.dim import is_static
from msops.common.dtype import FLOATS, INDICES, accumulator
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.nn.cell import Cell

__all__ = ["CrossEntropyLoss", "LossBase", "MSELoss", "SoftmaxCrossEntropyWithLogits"]


class LossBase(Cell):
    """A Cell whose `get_loss` applies a `reduction`: "mean", "sum" or "none"."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self._check = Validator(type(self).__name__)
        self.reduction = self._check.check_choice("reduction", reduction, ("mean", "sum", "none"))

    def get_loss(self, x: Tensor, weights: Any = None) -> Any:
        if weights is not None:
            x = x * weights
        if self.reduction == "none":
            return x
        return x.mean() if self.reduction == "mean" else x.sum()

    def _tensors(self, logits: Any, labels: Any) -> tuple[Tensor, Tensor]:
        name = self._check.operator
        return as_tensor(logits, name, "logits"), as_tensor(labels, name, "labels")


class MSELoss(LossBase):
    """The squared difference, `(logits - labels) ** 2`.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.MSELoss()(Tensor([1.0, 2.0]), Tensor([1.0, 5.0])))
        4.5
    """

    def construct(self, logits: Any, labels: Any) -> Any:
        logits, labels = self._tensors(logits, labels)
        difference = logits - labels
        return self.get_loss(difference * difference)


class SoftmaxCrossEntropyWithLogits(LossBase):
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
        self.sparse = self._check.check_bool("sparse", sparse)
        self._dense = ops.SoftmaxCrossEntropyWithLogits()
        self._sparse_mean = ops.SparseSoftmaxCrossEntropyWithLogits()

    def construct(self, logits: Any, labels: Any) -> Any:
        logits, labels = self._tensors(logits, labels)
        if not self.sparse:
            return self.get_loss(self._dense(logits, labels)[0])
        if self.reduction == "mean":
            return self._sparse_mean(logits, labels)
        self._check.check_rank("logits", logits.shape, 2)
        _check_classes(self._check, logits, labels, 1)
        return self.get_loss(-_pick(ops.log_softmax(logits, 1), labels, 1))


class CrossEntropyLoss(LossBase):
    """Cross-entropy of logits of shape (C,), (N, C) or (N, C, ...), as PyTorch defines it.

    The labels are class numbers, with the logits' shape less the class axis, or else probabilities
    with the logits' shape.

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
        check = self._check
        if weight is not None:
            weight = as_tensor(weight, check.operator, "weight")
            check.check_type_name("weight", weight.dtype, FLOATS)
            check.check_rank("weight", weight.shape, 1)
        self.weight = weight
        self.ignore_index = check.check_int("ignore_index", ignore_index)
        self.label_smoothing = check.check_number("label_smoothing", label_smoothing, 0, 1)

    def construct(self, logits: Any, labels: Any) -> Any:
        check, (logits, labels) = self._check, self._tensors(logits, labels)
        dtype = check.check_type_name("logits", logits.dtype, FLOATS)
        if not logits.ndim:
            check.fail("logits", "of rank 1 or more", "shape ()")
        axis, work = min(1, logits.ndim - 1), accumulator(dtype)
        surprise, weight = -ops.log_softmax(logits.astype(work), axis), self.weight
        if weight is not None:
            _check_shape(check, "weight", weight, logits.shape[axis : axis + 1])
            weight = weight.astype(work)
            surprise = surprise * weight.reshape((-1,) + (1,) * (logits.ndim - axis - 1))

        if labels.dtype in FLOATS:
            _check_shape(check, "labels", labels, logits.shape)
            loss = self._smoothed((surprise * labels.astype(work)).sum(axis), surprise, axis)
            return self.get_loss(loss).astype(dtype)

        _check_classes(check, logits, labels, axis)
        counted = labels != self.ignore_index
        labels = ops.where(counted, labels, 0)
        loss = ops.where(counted, self._smoothed(_pick(surprise, labels, axis), surprise, axis), 0)
        if self.reduction != "mean":
            return self.get_loss(loss).astype(dtype)
        shares = counted.astype(work)
        if weight is not None:
            shares = shares * ops.gather(weight, labels, 0)
        return (loss.sum() / shares.sum()).astype(dtype)

    def _smoothed(self, loss: Any, surprise: Any, axis: int) -> Any:
        share = self.label_smoothing
        return (1 - share) * loss + share * surprise.mean(axis) if share else loss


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
