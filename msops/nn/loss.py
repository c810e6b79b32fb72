"""Loss functions."""

from __future__ import annotations

from typing import Any

from msops import ops
from msops.common.dtype import FLOATS
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.nn.cell import Cell
from msops.ops.criteria import (
    REDUCTIONS,
    CrossEntropy,
    check_classes,
    pick,
    reduced,
    rounded,
    weighted,
    widened,
)
from msops.ops.elementwise.promotion import as_operand, common_dtype

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "LossBase", "MSELoss", "NLLLoss",
    "SmoothL1Loss", "SoftmaxCrossEntropyWithLogits",
]  # fmt: skip


class LossBase(Cell):
    """A Cell whose `get_loss` applies a `reduction`: "mean", "sum" or "none".

    Half types are computed in float32 and rounded once, so a result that fits does not overflow.
    """

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self._check = Validator(type(self).__name__)
        self.reduction = self._check.check_choice("reduction", reduction, REDUCTIONS)

    def get_loss(self, x: Tensor, weights: Any = None) -> Any:
        """Reduces `x * weights`. A weight of 0 leaves out even an infinite loss."""
        dtype = x.dtype
        if weights is not None:
            weights = as_operand(self._check.operator, "weights", weights)
            dtype = common_dtype(self._check.operator, x, weights)
            x = weighted(widened(x), weights) if dtype in FLOATS else x * weights
        return rounded(reduced(x, self.reduction), dtype)

    def _tensors(self, logits: Any, labels: Any) -> tuple[Tensor, Tensor]:
        name = self._check.operator
        return as_tensor(logits, name, "logits"), as_tensor(labels, name, "labels")


class _CheckedLoss(LossBase):
    """A built-in loss, whose settings are checked whenever they are assigned."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, self._checked(name, value))

    def _checked(self, name: str, value: Any) -> Any:
        return self._check.check_choice(name, value, REDUCTIONS) if name == "reduction" else value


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
        difference = widened(logits) - widened(labels)
        return rounded(self.get_loss(difference * difference), dtype)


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
            check_classes(check, logits, labels, 1)
            losses = -pick(ops.log_softmax(widened(logits), 1), labels, 1)
        else:
            check.check_type_name("logits", logits.dtype, FLOATS)
            check.check_same_dtype("labels", labels.dtype, "logits", logits.dtype)
            losses = self._dense(widened(logits), widened(labels))[0]
        return rounded(self.get_loss(losses), logits.dtype)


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
        settings = self.weight, self.ignore_index, self.reduction, self.label_smoothing
        return CrossEntropy(self._check, *settings, self.get_loss)(*self._tensors(logits, labels))


class NLLLoss(CrossEntropyLoss):
    """`CrossEntropyLoss` of class numbers, for inputs that are already log-probabilities."""

    def __init__(
        self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(weight, ignore_index, reduction)

    def construct(self, logits: Any, labels: Any) -> Any:
        return ops.nll_loss(logits, labels, self.weight, self.ignore_index, self.reduction)


class L1Loss(_CheckedLoss):
    """`ops.l1_loss` as a layer."""

    def construct(self, logits: Any, labels: Any) -> Any:
        return ops.l1_loss(logits, labels, self.reduction)


class SmoothL1Loss(_CheckedLoss):
    """`ops.smooth_l1_loss` as a layer."""

    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.beta = self._check.check_number("beta", beta, 0)

    def construct(self, logits: Any, labels: Any) -> Any:
        return ops.smooth_l1_loss(logits, labels, self.beta, self.reduction)


class BCELoss(_CheckedLoss):
    """`ops.binary_cross_entropy` as a layer."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = weight

    def construct(self, logits: Any, labels: Any) -> Any:
        return ops.binary_cross_entropy(logits, labels, self.weight, self.reduction)


class BCEWithLogitsLoss(_CheckedLoss):
    """`ops.binary_cross_entropy_with_logits` as a layer."""

    def __init__(
        self,
        reduction: str = "mean",
        weight: Tensor | None = None,
        pos_weight: Tensor | None = None,
    ) -> None:
        super().__init__(reduction)
        self.weight, self.pos_weight = weight, pos_weight

    def construct(self, logits: Any, labels: Any) -> Any:
        settings = self.weight, self.pos_weight, self.reduction
        return ops.binary_cross_entropy_with_logits(logits, labels, *settings)
