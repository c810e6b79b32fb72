"""Activations, dropout, the linear map and losses, with PyTorch's arguments."""

from __future__ import annotations

from typing import Any

from msops import ops
from msops.common.dtype import int64
from msops.common.modules import offer
from msops.common.tensor import Tensor, as_tensor
from msops.mint import tensors
from msops.ops.dropout import drop


def _placed(result: Tensor, input: Any, inplace: bool) -> Tensor:
    return ops.assign(input, result) if inplace and result is not input else result


def _plain(function: Any) -> Any:
    return lambda input, inplace=False: _placed(function(input), input, inplace)


def _with_alpha(function: Any) -> Any:
    return lambda input, alpha=1.0, inplace=False: _placed(function(input, alpha), input, inplace)


def _dropping(name: str, spatial: int | None) -> Any:
    def function(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        # PyTorch's dropout2d takes any input as a batch, even one of rank 3.
        axes = max(input.ndim - 2, 0) if spatial == 2 else spatial
        return _placed(drop(name, input, p, training, axes), input, inplace)

    return function


def _softmax(function: Any) -> Any:
    def along(input: Any, dim: int | None = None, dtype: Any = None) -> Any:
        x = as_tensor(input, function.__name__, "input")
        dim = int(x.ndim not in (0, 1, 3)) if dim is None else dim
        return function(x if dtype is None else x.to(dtype), dim)

    return along


def _one_hot(tensor: Any, num_classes: int = -1) -> Tensor:
    """It looks each row up, so that an index out of range raises."""
    count = int(ops.amax(tensor)) + 1 if num_classes == -1 else num_classes
    known = ops.gather(ops.arange(count), ops.where(tensor < 0, count, tensor), 0)
    return ops.one_hot(known, count).to(int64)


__all__ = offer(__name__, {
    **{name: _plain(getattr(ops, name)) for name in (
        "hardsigmoid", "hardswish", "mish", "relu", "relu6", "selu", "silu",
    )},
    **{name: _with_alpha(getattr(ops, name)) for name in ("celu", "elu")},
    **{name: _softmax(getattr(ops, name)) for name in ("log_softmax", "softmax", "softmin")},
    **{name: getattr(ops, name) for name in (
        "cross_entropy", "gelu", "hardshrink", "huber_loss", "l1_loss", "mse_loss", "prelu",
        "softplus", "softshrink", "tanh",
    )},
    "sigmoid": vars(tensors)["sigmoid"],
    "logsigmoid": lambda input: ops.logsigmoid(input),
    "softsign": lambda input: ops.softsign(input),
    "glu": lambda input, dim=-1: ops.glu(input, dim),
    "leaky_relu": lambda input, negative_slope=0.01, inplace=False: _placed(
        ops.leaky_relu(input, negative_slope), input, inplace
    ),
    "hardtanh": lambda input, min_val=-1.0, max_val=1.0, inplace=False: _placed(
        ops.hardtanh(input, min_val, max_val), input, inplace
    ),
    "threshold": lambda input, threshold, value, inplace=False: _placed(
        ops.threshold(input, threshold, value), input, inplace
    ),
    "dropout": _dropping("dropout", None),
    **{f"dropout{n}d": _dropping(f"dropout{n}d", n) for n in (1, 2, 3)},
    "linear": ops.dense,
    "one_hot": _one_hot,
    "nll_loss": lambda input, target, weight=None, ignore_index=-100, reduction="mean": (
        ops.nll_loss(input, target, weight, ignore_index, reduction)
    ),
    "smooth_l1_loss": lambda input, target, reduction="mean", beta=1.0: ops.smooth_l1_loss(
        input, target, beta, reduction
    ),
    "binary_cross_entropy": lambda input, target, weight=None, reduction="mean": (
        ops.binary_cross_entropy(input, target, weight, reduction)
    ),
    "binary_cross_entropy_with_logits": (
        lambda input, target, weight=None, reduction="mean", pos_weight=None: (
            ops.binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction)
        )
    ),
})  # fmt: skip
