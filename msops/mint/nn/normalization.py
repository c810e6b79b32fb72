"""Normalization layers, with PyTorch's arguments and Parameter names."""

from __future__ import annotations

from typing import Any, ClassVar

from msops.common.dtype import DType, float32, int64
from msops.common.initializer import initializer
from msops.common.parameter import Parameter
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.mint.nn.functional import normalization as functional
from msops.nn.cell import Cell
from msops.ops.arguments import as_sizes
from msops.ops.structure import assign

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "InstanceNorm1d", "InstanceNorm2d",
    "InstanceNorm3d", "LayerNorm", "LocalResponseNorm", "RMSNorm", "SyncBatchNorm",
]  # fmt: skip


def _filled(
    name: str, init: str, shape: Any, dtype: DType | None, *, wanted: bool, trained: bool = True
) -> Parameter | None:
    return Parameter(initializer(init, shape, dtype or float32), name, trained) if wanted else None


class _Tracking(Cell):
    """A layer that may keep running statistics."""

    _ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        check = self._check = Validator(type(self).__name__)
        size = self.num_features = check.check_int("num_features", num_features, 1)
        self.eps, self.momentum = eps, momentum
        self.affine = check.check_bool("affine", affine)
        self.track_running_stats = check.check_bool("track_running_stats", track_running_stats)
        self.weight = _filled("weight", "ones", size, dtype, wanted=affine)
        self.bias = _filled("bias", "zeros", size, dtype, wanted=affine)
        kept = {"wanted": track_running_stats, "trained": False}
        self.running_mean = _filled("running_mean", "zeros", size, dtype, **kept)
        self.running_var = _filled("running_var", "ones", size, dtype, **kept)
        self.num_batches_tracked = _filled("num_batches_tracked", "zeros", (), int64, **kept)

    def _checked(self, input: Any) -> Tensor:
        x = as_tensor(input, self._check.operator, "input")
        self._check.check_rank("input", x.shape, *self._ranks)
        return x

    def _arguments(self) -> tuple[Any, Any, Any, Any, bool]:
        """The running statistics, the weights, and whether to use the input's statistics."""
        is_used = self.track_running_stats or not self.training
        running = (self.running_mean, self.running_var) if is_used else (None, None)
        return *running, self.weight, self.bias, self.training or self.running_mean is None

    def extend_repr(self) -> str:
        names = ("num_features", "eps", "momentum", "affine", "track_running_stats")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class _BatchNorm(_Tracking):
    def construct(self, input: Any) -> Tensor:
        x, momentum, count = self._checked(input), self.momentum, self.num_batches_tracked
        if not (self.training and self.track_running_stats) or count is None:
            return functional.batch_norm(x, *self._arguments(), 0.0, self.eps)
        momentum = 1 / (count.item() + 1) if momentum is None else momentum
        y = functional.batch_norm(x, *self._arguments(), momentum, self.eps)
        assign(count, count + 1)
        return y


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for inputs of shape (N, C) or (N, C, L)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`functional.batch_norm` of images. `momentum` is a batch's share of the running statistics,
    or None for the plain average of all batches."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm2d` for volumes."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """`BatchNorm2d` for inputs of rank 2 to 5. msops is one process, whose batch is the whole."""

    _ranks = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, dtype)
        if process_group is not None:
            self._check.fail("process_group", "None in one process", repr(process_group))


class _InstanceNorm(_Tracking):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, dtype)

    def construct(self, input: Any) -> Tensor:
        x = self._checked(input)
        batch = x if x.ndim == max(self._ranks) else x.unsqueeze(0)
        y = functional.instance_norm(batch, *self._arguments(), self.momentum or 0.0, self.eps)
        return y if batch is x else y[0]


class InstanceNorm1d(_InstanceNorm):
    """`functional.instance_norm` of an (N, C, L) or (C, L) input."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`functional.instance_norm` of an (N, C, H, W) or (C, H, W) input."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`functional.instance_norm` of an (N, C, D, H, W) or (C, D, H, W) input."""

    _ranks = (4, 5)


class GroupNorm(Cell):
    """`functional.group_norm`, with a learnt `weight` and `bias` if `affine`."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        check = Validator("GroupNorm")
        self.num_groups = check.check_int("num_groups", num_groups, 1)
        self.num_channels = check.check_int("num_channels", num_channels, 1)
        if num_channels % num_groups:
            check.fail("num_groups", f"a divisor of 'num_channels', {num_channels}", num_groups)
        self.eps, self.affine = (
            check.check_number("eps", eps, 0),
            check.check_bool("affine", affine),
        )
        self.weight = _filled("weight", "ones", num_channels, dtype, wanted=affine)
        self.bias = _filled("bias", "zeros", num_channels, dtype, wanted=affine)

    def construct(self, input: Any) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(Cell):
    """`functional.layer_norm`, with a learnt `weight` and `bias` if `elementwise_affine`."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        shape = self.normalized_shape = as_sizes("LayerNorm", "normalized_shape", normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight = _filled("weight", "ones", shape, dtype, wanted=elementwise_affine)
        self.bias = _filled("bias", "zeros", shape, dtype, wanted=elementwise_affine and bias)

    def construct(self, input: Any) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Cell):
    """`functional.rms_norm`, with a learnt `weight` if `elementwise_affine`."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float | None = None,
        elementwise_affine: bool = True,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        shape = self.normalized_shape = as_sizes("RMSNorm", "normalized_shape", normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight = _filled("weight", "ones", shape, dtype, wanted=elementwise_affine)

    def construct(self, input: Any) -> Tensor:
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class LocalResponseNorm(Cell):
    """`functional.local_response_norm`, with the same arguments."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def construct(self, input: Any) -> Tensor:
        return functional.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
