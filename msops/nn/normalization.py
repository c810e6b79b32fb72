"""Normalization layers."""

from __future__ import annotations

from operator import attrgetter
from typing import Any, ClassVar

from msops.common.dtype import DType, float32
from msops.common.initializer import initializer
from msops.common.parameter import Parameter
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.normalization import DATA_FORMATS
from msops.nn.layer import Attributes, HeldPrimitive, Layer, unshared
from msops.ops.arguments import apply
from msops.ops.normalization.batch import batch_norm_op, normalize
from msops.ops.normalization.layer import LayerNorm as LayerNormPrimitive
from msops.ops.normalization.layer import (
    check_epsilon,
    group_inputs,
    group_op,
    layer_norm_axes,
    normalize_and_track,
    normalize_from_axis,
)
from msops.ops.normalization.vector import lrn_op

__all__ = [
    "LRN", "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "InstanceNorm1d",
    "InstanceNorm2d", "InstanceNorm3d", "LayerNorm", "SyncBatchNorm",
]  # fmt: skip


class _BatchShare(float):
    """What `momentum` reads. Given back to a layer, it stands for the argument that made it."""

    kept: float


class _BatchNorm(Layer):
    _ranks: ClassVar[tuple[int, ...]]
    _formats: ClassVar[tuple[str, ...]] = ("NCHW", "NHWC")
    _settings = (
        "num_features", "eps", "momentum", "affine", "use_batch_statistics", "data_format", "format"
    )  # fmt: skip
    _initial_only = ("gamma_init", "beta_init", "moving_mean_init", "moving_var_init", "dtype")
    _last_attribute = "beta"

    eps: float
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

    @property
    def momentum(self) -> float:
        """As in MindSpore, it reads as 1 minus the argument. Assign what the argument would be."""
        share = _BatchShare(round(1 - self._kept_share(), 15))
        share.kept = self._kept_share()
        return share

    @momentum.setter
    def momentum(self, value: float) -> None:
        vars(self)["momentum"] = value

    def _kept_share(self) -> float:
        kept: float = vars(self)["momentum"]
        return kept

    def _changed(self, name: str, value: Any) -> Attributes:
        check = self._check
        if name == "num_features":
            return {name: self._check_size(name, value, "gamma", 0)}
        if name == "momentum":
            kept = value.kept if isinstance(value, _BatchShare) else value
            return {name: check.check_number(name, kept, 0, 1)}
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
        return batch_norm_op(label, training, self.eps, 1 - self._kept_share(), self.data_format)

    def construct(self, x: Any) -> Tensor:
        x = as_tensor(x, self._check.operator, "x")
        self._check.check_rank("x", x.shape, *self._ranks)
        forced = self.use_batch_statistics
        op = self._operator(self.training if forced is None else forced)
        return normalize(op, x, self.gamma, self.beta, self.moving_mean, self.moving_variance)[0]

    def extend_repr(self) -> str:
        return f"num_features={self.num_features}, eps={self.eps}, momentum={self._kept_share()}"


class BatchNorm2d(_BatchNorm):
    """`ops.BatchNorm` over images, with a learnt scale `gamma` and shift `beta`.

    After `set_train()` it uses each batch's statistics, and updates `moving_mean` and
    `moving_variance`. Otherwise it uses those.

    Args:
        num_features: The number of channels.
        eps: Added to the variance.
        momentum: The share of the moving statistics that a step keeps: 1 minus PyTorch's momentum.
            The attribute reads as the other share, 0.1 by default.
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


class SyncBatchNorm(_BatchNorm):
    """`BatchNorm2d` for inputs of rank 2 to 5. msops is one process, whose batch is the whole.

    `process_groups` is None or names only rank 0.
    """

    _ranks = (2, 3, 4, 5)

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
        process_groups: Any = None,
        dtype: DType = float32,
    ) -> None:
        inits = (gamma_init, beta_init, moving_mean_init, moving_var_init)
        super().__init__(
            num_features, eps, momentum, affine, *inits, use_batch_statistics, dtype=dtype
        )
        if process_groups not in (None, 0, [], [[0]]):
            self._check.check_value_type("process_groups", process_groups, list)
            self._check.fail("process_groups", "None or [[0]] in one process", process_groups)
        self.process_groups = process_groups


class _ScaledAndShifted(Layer):
    """A layer with the Parameters `gamma` and `beta`, which it makes last."""

    _initial_only = ("gamma_init", "beta_init", "dtype")
    _last_attribute = "beta"

    def __init__(self) -> None:
        super().__init__()
        self._check = Validator(type(self).__name__)

    def _set(self, **settings: Any) -> None:
        for name, value in settings.items():
            self._store(self._changed(name, value))

    def _make_weights(self, shape: Any, inits: tuple[Any, Any], dtype: DType, affine: bool) -> None:
        self.gamma = Parameter(initializer(inits[0], shape, dtype), "gamma", affine)
        self.beta = Parameter(initializer(inits[1], shape, dtype), "beta", affine)

    def _changed(self, name: str, value: Any) -> Attributes:
        if name in ("eps", "epsilon"):
            return {name: check_epsilon(self._check, name, value)}
        if name == "affine":
            self.gamma.requires_grad = self.beta.requires_grad = self._check.check_bool(name, value)
            return {name: value}
        return {name: self._check_size(name, value, "gamma", 0)}


class LayerNorm(_ScaledAndShifted):
    """`ops.LayerNorm` with a learnt scale `gamma` and shift `beta`.

    Args:
        normalized_shape: That of `gamma` and `beta`: the input's from `begin_params_axis` on.
        begin_norm_axis: The first of the axes that share a mean and a variance.
        begin_params_axis: The first axis that `gamma` and `beta` have.
        gamma_init, beta_init: Their initializers.
        epsilon: Added to the variance.
        dtype: That of the Parameters. The input may have any float dtype.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.LayerNorm((2,))(Tensor([[1.0, 3.0]])).asnumpy().round(3))
        [[-1.  1.]]
    """

    _settings = ("normalized_shape", "begin_norm_axis", "begin_params_axis", "epsilon")

    begin_norm_axis: int
    begin_params_axis: int
    epsilon: float
    layer_norm = HeldPrimitive(
        LayerNormPrimitive, attrgetter("begin_norm_axis", "begin_params_axis", "epsilon")
    )

    def __init__(
        self,
        normalized_shape: Any,
        begin_norm_axis: int = -1,
        begin_params_axis: int = -1,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        epsilon: float = 1e-7,
        dtype: DType = float32,
    ) -> None:
        super().__init__()
        check = self._check
        if not check.check_value_type("normalized_shape", normalized_shape, (tuple, list)):
            check.fail("normalized_shape", "one size or more", normalized_shape)
        shape = check.check_ints("normalized_shape", normalized_shape, len(normalized_shape), 0)
        self.normalized_shape = shape
        self._set(
            begin_norm_axis=begin_norm_axis, begin_params_axis=begin_params_axis, epsilon=epsilon
        )
        self._make_weights(shape, (gamma_init, beta_init), dtype, affine=True)

    def _changed(self, name: str, value: Any) -> Attributes:
        if name.endswith("axis"):
            return {name: self._check.check_int(name, value)}
        if name != "normalized_shape":
            return super()._changed(name, value)
        if unshared(value) != self.gamma.shape:
            self._check.fail(name, f"{self.gamma.shape} until 'gamma' is replaced", value)
        return {name: self.gamma.shape}

    def construct(self, input_x: Any) -> Tensor:
        label = self._check.operator
        x = as_tensor(input_x, label, "input_x")
        axes = layer_norm_axes(label, x, self.begin_norm_axis, self.begin_params_axis)
        return normalize_from_axis(label, x, self.gamma, self.beta, axes, self.epsilon)[0]

    def extend_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._settings)


class GroupNorm(_ScaledAndShifted):
    """`ops.GroupNorm` with a learnt scale `gamma` and shift `beta` for each channel.

    Args:
        num_groups: Into how many runs the channels are split.
        num_channels: The size of the channel axis.
        eps: Added to the variance.
        affine: Whether `gamma` and `beta` are trained.
        gamma_init, beta_init: Their initializers.
        dtype: That of the Parameters. The input may have any float dtype.
        data_format: "NCHW" or "NCDHW" for channels on axis 1, "NHWC" or "NDHWC" for the last.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.GroupNorm(2, 4)(Tensor([[1.0, 3.0, 50.0, 10.0]])).asnumpy().round(3))
        [[-1.  1.  1. -1.]]
    """

    _settings = ("num_groups", "num_channels", "eps", "affine", "data_format")

    num_groups: int
    eps: float
    data_format: str

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: DType = float32,
        *,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        self.num_channels = self._check.check_int("num_channels", num_channels, 1)
        self.affine = self._check.check_bool("affine", affine)
        self._set(num_groups=num_groups, eps=eps, data_format=data_format)
        self._make_weights(num_channels, (gamma_init, beta_init), dtype, affine)

    def _changed(self, name: str, value: Any) -> Attributes:
        if name == "data_format":
            return {name: self._check.check_choice(name, value, DATA_FORMATS)}
        if name != "num_groups":
            return super()._changed(name, value)
        if self.num_channels % self._check.check_int(name, value, 1):
            self._check.fail(name, f"a divisor of 'num_channels', {self.num_channels}", value)
        return {name: int(value)}

    def construct(self, x: Any) -> Tensor:
        op = group_op(self._check.operator, self.num_groups, self.eps, self.data_format)
        return apply(op, *group_inputs(op, x, self.gamma, self.beta))

    def extend_repr(self) -> str:
        return f"num_groups={self.num_groups}, num_channels={self.num_channels}"


class _InstanceNorm(_ScaledAndShifted):
    _rank: ClassVar[int]
    _settings = ("num_features", "eps", "momentum", "affine", "data_format")

    eps: float
    momentum: float
    data_format: str

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: DType = float32,
        *,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        self.num_features = self._check.check_int("num_features", num_features, 1)
        self.affine = self._check.check_bool("affine", affine)
        self._set(eps=eps, momentum=momentum, data_format=data_format)
        zeros, ones = (initializer(init, num_features, dtype) for init in ("zeros", "ones"))
        self.moving_mean = Parameter(zeros, "moving_mean", False)
        self.moving_variance = Parameter(ones, "moving_variance", False)
        self._make_weights(num_features, (gamma_init, beta_init), dtype, affine)

    def _changed(self, name: str, value: Any) -> Attributes:
        if name == "data_format":
            return {name: self._check.check_choice(name, value, DATA_FORMATS)}
        if name != "momentum":
            return super()._changed(name, value)
        self._check.check_value_type(name, value, float)
        return {name: self._check.check_number(name, value, 0, 1)}

    def construct(self, x: Any) -> Tensor:
        x = as_tensor(x, self._check.operator, "x")
        self._check.check_rank("x", x.shape, self._rank)
        op = group_op(self._check.operator, self.num_features, self.eps, self.data_format)
        inputs = group_inputs(op, x, self.gamma, self.beta)
        if not self.training:
            return apply(op, *inputs)
        moving = self.moving_mean, self.moving_variance
        return normalize_and_track(op, inputs, moving, self.momentum)

    def extend_repr(self) -> str:
        return f"num_features={self.num_features}, eps={self.eps}, momentum={self.momentum}"


class InstanceNorm2d(_InstanceNorm):
    """Normalizes each channel of each image by its own mean and variance, in training or not.

    After `set_train()` it also updates `moving_mean` and `moving_variance`, which it never uses.

    Args:
        num_features: The number of channels.
        eps: Added to the variance.
        momentum: The share of the way that the moving statistics go to a batch's average.
        affine: Whether `gamma` and `beta` are trained.
        gamma_init, beta_init: Their initializers.
        dtype: That of the Parameters. The input may have any float dtype.
        data_format: "NCHW" or "NCDHW" for channels on axis 1, "NHWC" or "NDHWC" for the last.

    Examples:
        >>> from msops import Tensor, nn
        >>> print(nn.InstanceNorm2d(1)(Tensor([[[[1.0, 3.0]]]])).asnumpy().round(3))
        [[[[-1.  1.]]]]
    """

    _rank = 4


class InstanceNorm1d(_InstanceNorm):
    """`InstanceNorm2d` for inputs of shape (N, C, L)."""

    _rank = 3


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm2d` for volumes."""

    _rank = 5


class LRN(Layer):
    """`ops.LRN`, with the same arguments."""

    _settings = ("depth_radius", "bias", "alpha", "beta", "norm_region")
    _last_attribute = "norm_region"

    def __init__(
        self,
        depth_radius: int = 5,
        bias: float = 1.0,
        alpha: float = 1.0,
        beta: float = 0.5,
        norm_region: str = "ACROSS_CHANNELS",
    ) -> None:
        super().__init__()
        given = (depth_radius, bias, alpha, beta, norm_region)
        lrn_op("LRN", *given)  # Checks them.
        self._store(dict(zip(self._settings, given, strict=True)))

    def _changed(self, name: str, value: Any) -> Attributes:
        lrn_op("LRN", *(value if n == name else getattr(self, n) for n in self._settings))
        return {name: value}

    def construct(self, input_x: Any) -> Tensor:
        op = lrn_op("LRN", *(getattr(self, name) for name in self._settings))
        return apply(op, as_tensor(input_x, "LRN", "input_x"))
