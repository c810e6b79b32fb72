"""Batch normalization."""

from __future__ import annotations

from typing import Any

from msops.common.parameter import Parameter
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.infer.normalization import DATA_FORMATS
from msops.ops.primitive import Primitive, cached_op, prim_attr_register
from msops.runtime.dispatch import call
from msops.runtime.mutation import assign_all

__all__ = ["BatchNorm", "batch_norm"]


@cached_op
def batch_norm_op(
    label: str, training: Any, epsilon: Any, momentum: Any, data_format: Any
) -> OpSpec:
    """The operator for training or for inference, with its attributes checked."""
    check = Validator(label)
    attrs = {
        "epsilon": check.check_number("epsilon", epsilon, 0, 1),
        "data_format": check.check_choice("data_format", data_format, DATA_FORMATS),
    }
    if epsilon == 0:
        check.fail("epsilon", "above 0", epsilon)
    momentum = check.check_number("momentum", momentum, 0, 1)
    if check.check_bool("training", training):
        return OpSpec("BatchNormTrain", {**attrs, "momentum": momentum}, label)
    return OpSpec("BatchNormInfer", attrs, label)


def normalize(
    op: OpSpec, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, with the mean and variance used. Training updates those that are Parameters."""
    if op.name == "BatchNormInfer":
        return call(op, x, scale, bias, mean, variance), mean, variance
    y, batch_mean, batch_variance, *moved = call(op, x, scale, bias, mean, variance)
    writes = zip((mean, variance), moved, strict=True)
    assign_all([write for write in writes if isinstance(write[0], Parameter)])
    return y, batch_mean, batch_variance


class BatchNorm(Primitive):
    r"""Gives each channel a mean of 0 and a variance of 1, then scales and shifts it.

    .. math::
        y = \frac{x - \mu}{\sqrt{\sigma^2 + \epsilon}} \cdot \text{scale} + \text{bias}

    In training, :math:`\mu` and :math:`\sigma^2` are those of the batch. `mean` and `variance`,
    if they are Parameters, then move a share `momentum` of the way to the batch's mean and unbiased
    variance. In inference, :math:`\mu` and :math:`\sigma^2` are `mean` and `variance`.

    Args:
        is_training (bool): Whether to use the batch's statistics. Default: False.
        epsilon (float): Added to the variance; above 0 and at most 1. Default: 1e-5.
        momentum (float): From 0 to 1. Default: 0.1.
        data_format (str): "NCHW" or "NCDHW" for channels on axis 1, "NHWC" or "NDHWC" for
            channels on the last axis. Default: "NCHW".

    Inputs:
        - **input_x** (Tensor) - A float tensor of rank 2 or more, with C channels.
        - **scale** (Tensor) - Shape (C,), in float32 or the dtype of `input_x`.
        - **bias** (Tensor) - Like `scale`.
        - **mean** (Tensor) - Like `scale`.
        - **variance** (Tensor) - Like `scale`.

    Outputs:
        Five tensors: y, shaped like `input_x`; :math:`\mu` and :math:`\sigma^2`; and those two
        again. The statistics of a batch are constants to `grad`.

    Raises:
        TypeError: An attribute or a dtype is of the wrong type.
        ValueError: An attribute is out of range, the shapes disagree, or a training batch is empty.

    Supported Platforms:
        ``CPU`` ``GPU``

    Examples:
        >>> from msops import Tensor, ops
        >>> x = Tensor([[1.0, 10.0], [3.0, 30.0]])
        >>> ones, zeros = Tensor([1.0, 1.0]), Tensor([0.0, 0.0])
        >>> y, mean, variance, _, _ = ops.BatchNorm(is_training=True)(x, ones, zeros, zeros, ones)
        >>> print(y.asnumpy().round(3), mean, variance)
        [[-1. -1.]
         [ 1.  1.]] [ 2. 20.] [  1. 100.]
    """

    @prim_attr_register
    def __init__(
        self,
        is_training: bool = False,
        epsilon: float = 1e-5,
        momentum: float = 0.1,
        data_format: str = "NCHW",
    ) -> None:
        Validator(self.name).check_bool("is_training", is_training)
        self._op = batch_norm_op(self.name, is_training, epsilon, momentum, data_format)
        self.init_prim_io_names(["input_x", "scale", "bias", "mean", "variance"], ["output_x"])

    def bind(self, input_x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> Any:
        return self._op, super().bind(input_x, scale, bias, mean, variance)[1]

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        self._check_arguments(args, kwargs)
        op, inputs = self.bind(*args, **kwargs)
        y, *statistics = normalize(op, *inputs)
        return y, *statistics, *statistics


def batch_norm(
    input_x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any,
    bias: Any,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    data_format: str = "NCHW",
) -> Tensor:
    """Batch normalization, as `BatchNorm` defines it. Returns y alone.

    Examples:
        >>> from msops import Tensor, ops
        >>> mean, variance, weight, bias = (Tensor([value]) for value in (1.0, 3.0, 2.0, 0.5))
        >>> print(ops.batch_norm(Tensor([[5.0]]), mean, variance, weight, bias, eps=1.0))
        [[4.5]]
    """
    op = batch_norm_op("batch_norm", training, eps, momentum, data_format)
    given = {
        "input_x": input_x, "weight": weight, "bias": bias,
        "running_mean": running_mean, "running_var": running_var,
    }  # fmt: skip
    return normalize(op, *(as_tensor(x, op.label, name) for name, x in given.items()))[0]
