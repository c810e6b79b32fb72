"""Batch normalization layers."""

from __future__ import annotations

from typing import Any, ClassVar

from msops.common.dtype import DType, float32
from msops.common.initializer import initializer
from msops.common.parameter import Parameter
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.nn.layer import Attributes, Layer
from msops.ops.normalization import batch_norm_op, normalize

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"]


class _BatchNorm(Layer):
    _ranks: ClassVar[tuple[int, ...]]
    _formats: ClassVar[tuple[str, ...]] = ("NCHW", "NHWC")
    _settings = (
        "num_features", "eps", "momentum", "affine", "use_batch_statistics", "data_format", "format"
    )  # fmt: skip
    _initial_only = ("gamma_init", "beta_init", "moving_mean_init", "moving_var_init", "dtype")
    _last_attribute = "beta"

    eps: float
    momentum: float
    use_batch_statistics: bool | None
    data_format: str

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        data_format: str = "NCHW",
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        check = self._check = Validator(type(self).__name__)
        self.num_features = check.check_int("num_features", num_features, 1)
        self._store(self._changed("momentum", momentum))
        self._store(self._changed("data_format", data_format))
        self._store(self._changed("use_batch_statistics", use_batch_statistics))
        self._store(self._changed("eps", eps))

        def vector(init: Any, name: str, trained: bool) -> Parameter:
            return Parameter(initializer(init, num_features, dtype), name, trained)

        check.check_bool("affine", affine)
        self.moving_mean = vector(moving_mean_init, "moving_mean", False)
        self.moving_variance = vector(moving_var_init, "moving_variance", False)
        self.gamma = vector(gamma_init, "gamma", affine)
        self.beta = vector(beta_init, "beta", affine)

    def _changed(self, name: str, value: Any) -> Attributes:
        check = self._check
        if name == "num_features":
            return {name: self._check_size(name, value, "gamma", 0)}
        if name == "momentum":
            return {name: check.check_number(name, value, 0, 1)}
        if name in ("data_format", "format"):
            return {"data_format": check.check_choice("data_format", value, self._formats)}
        if name == "eps":
            batch_norm_op(check.operator, False, value, 0.1, self.data_format)  # Checks it.
        elif name == "affine":
            self.gamma.requires_grad = self.beta.requires_grad = check.check_bool(name, value)
        elif value is not None and not isinstance(value, bool):
            check.fail(name, "a bool or None", repr(value))
        return {name: value}

    def _operator(self, training: bool) -> Any:
        label = self._check.operator
        return batch_norm_op(label, training, self.eps, 1 - self.momentum, self.data_format)

    def construct(self, x: Any) -> Tensor:
        x = as_tensor(x, self._check.operator, "x")
        self._check.check_rank("x", x.shape, *self._ranks)
        forced = self.use_batch_statistics
        op = self._operator(self.training if forced is None else forced)
        return normalize(op, x, self.gamma, self.beta, self.moving_mean, self.moving_variance)[0]

    def extend_repr(self) -> str:
        return f"num_features={self.num_features}, eps={self.eps}, momentum={self.momentum}"


class BatchNorm2d(_BatchNorm):
    """`ops.BatchNorm` over images, with a learnt scale `gamma` and shift `beta`.

    After `set_train()` it uses each batch's statistics, and updates `moving_mean` and
    `moving_variance`. Otherwise it uses those.

    Args:
        num_features: The number of channels.
        eps: Added to the variance.
        momentum: The share of the moving statistics that a step keeps: 1 minus PyTorch's momentum.
        affine: Whether `gamma` and `beta` are trained.
        gamma_init, beta_init, moving_mean_init, moving_var_init: Their initializers.
        use_batch_statistics: True or False overrides `set_train`.
        data_format: "NCHW" or "NHWC".
        dtype: That of the Parameters. float32 suits an input of any float dtype.

    Examples:
        >>> import numpy as np
        >>> from msops import nn
        >>> layer = nn.BatchNorm2d(1).set_train()
        >>> y = layer(np.array([[[[1.0, 3.0]]]], np.float32))
        >>> print(y.asnumpy().round(3), layer.moving_mean.asnumpy())
        [[[[-1.  1.]]]] [0.2]
    """

    _ranks = (4,)


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for inputs of shape (N, C) or (N, C, L)."""

    _ranks = (2, 3)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm2d` for volumes. `data_format`, a keyword, is "NCDHW" or "NDHWC"."""

    _ranks = (5,)
    _formats = ("NCDHW", "NDHWC")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        dtype: DType = float32,
        *,
        data_format: str = "NCDHW",
    ) -> None:
        inits = (gamma_init, beta_init, moving_mean_init, moving_var_init)
        super().__init__(
            num_features, eps, momentum, affine, *inits, use_batch_statistics, data_format, dtype
        )
