"""Softmax cross-entropy."""

from __future__ import annotations

from msops.common.validator import Validator
from msops.ops.arguments import documented
from msops.ops.primitive import Primitive, prim_attr_register

__all__ = ["SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"]


@documented()
class SoftmaxCrossEntropyWithLogits(Primitive):
    r"""Measures each row of scores against a row of class probabilities.

    .. math:: loss_n = -\sum_c labels_{nc} \ln \operatorname{softmax}(logits_n)_c

    Inputs:
        - **logits** (Tensor) - Of shape (N, C) and a float type.
        - **labels** (Tensor) - Of the same shape and dtype.

    Outputs:
        - **loss** (Tensor) - Of shape (N,).
        - **dlogits** (Tensor) - `softmax(logits) - labels`.

    Raises:
        TypeError: If the dtypes differ or are not floats.
        ValueError: If the shapes differ or are not of rank 2.

    Examples:
        >>> import msops as ms
        >>> op = ms.ops.SoftmaxCrossEntropyWithLogits()
        >>> print(*op(ms.Tensor([[0.0, 0.0]]), ms.Tensor([[1.0, 0.0]])))
        [0.6931472] [[-0.5  0.5]]
    """

    @prim_attr_register
    def __init__(self) -> None:
        self.init_prim_io_names(["logits", "labels"], ["loss", "dlogits"])


@documented()
class SparseSoftmaxCrossEntropyWithLogits(Primitive):
    r"""Measures each row of scores against one class, and averages over the rows.

    .. math:: loss = -\frac{1}{N} \sum_n \ln \operatorname{softmax}(logits_n)_{labels_n}

    Args:
        is_grad (bool): Whether to return the loss's gradient in its place. Default: False.

    Inputs:
        - **logits** (Tensor) - Of shape (N, C) and a float type.
        - **labels** (Tensor) - Of shape (N,), int32 or int64.

    Outputs:
        Tensor of rank 0, or of shape (N, C) with `is_grad`.

    Raises:
        TypeError: If a dtype is another.
        ValueError: If the shapes do not match.
        RuntimeError: If a label is not from 0 to C - 1.

    Examples:
        >>> import msops as ms
        >>> op = ms.ops.SparseSoftmaxCrossEntropyWithLogits()
        >>> print(op(ms.Tensor([[0.0, 0.0]]), ms.Tensor([1])))
        0.6931472
    """

    @prim_attr_register
    def __init__(self, is_grad: bool = False) -> None:
        Validator(self.name).check_bool("is_grad", is_grad)
        self.init_prim_io_names(["logits", "labels"], ["output"])
