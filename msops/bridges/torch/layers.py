"""PyTorch's pooling and convolution layers, on msops's kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import torch

from msops.bridges.torch.launch import call_op, lies_channels_last
from msops.bridges.torch.operator import autocast, wrap
from msops.common.spec import OpSpec
from msops.common.validator import Validator
from msops.ops.convolution.attrs import conv_op
from msops.ops.pooling.attrs import avg_pool_op, max_pool_op
from msops.ops.sliding import FORMATS
from msops.runtime.dispatch import call

M = TypeVar("M", bound=torch.nn.Module)

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
# How many window cells a call must read for msops to be ahead: channels first, and last. PyTorch
# reads them one at a time, except in its channels-last kernels for these two kinds of pooling.
_LEAST_READS = {"max": (1 << 18, 1 << 22), "average": (1 << 19, 1 << 22)}
_OTHERWISE_LEAST = (1 << 19, 1 << 19)
_BUILDERS: dict[str, Callable[..., OpSpec]] = {
    "max": max_pool_op,
    "average": avg_pool_op,
    "convolution": conv_op,
}


def _layer(x: Any, recipe: tuple[Any, ...], weight: Any = None, bias: Any = None) -> Any:
    return call(_BUILDERS[recipe[0]](*recipe[1:]), *(t for t in (x, weight, bias) if t is not None))


_traceable_layer = wrap(_layer)


class _Layer(torch.nn.Module):
    """Comes before one of PyTorch's layers in a class's bases, and takes over its `forward`."""

    rank: ClassVar[int]
    _least: tuple[int, int]  # The smallest input worth taking: channels first, and last.

    def recipe(self: Any) -> tuple[Any, ...]:
        """The key of a builder and its arguments, from the layer's attributes as they are now."""
        raise NotImplementedError

    def is_matched(self: Any) -> bool:
        """Whether msops gives what PyTorch does with these attributes."""
        raise NotImplementedError

    def is_plain(self) -> bool:
        """Whether the options that `recipe` leaves out are off. They may be set at any time."""
        # Of several NaNs in a window, PyTorch's index names the last and msops's the first.
        options = self.__dict__
        return not options.get("return_indices") and options.get("padding_mode", "zeros") == "zeros"

    def tensors(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # Autocast on the CPU runs 3-D pooling in float32.
        is_raised = self.rank == 3 and x.is_cpu and x.itemsize == 2
        return (x.float() if is_raised and torch.is_autocast_enabled("cpu") else x,)

    def forward(self, input: torch.Tensor) -> Any:
        if not (
            input.numel() >= self._least[0]
            and (input.numel() >= self._least[1] or not lies_channels_last(input))
            and input.dim() == self.rank + 2
            and input.dtype in _FLOATS
            and input.layout == torch.strided
            and (input.is_cpu or input.is_cuda)
            and self.is_plain()
        ):
            return super().forward(input)
        recipe, tensors = self.recipe(), self.tensors(input)
        if torch.compiler.is_compiling():
            return _traceable_layer(tensors[0], recipe, *tensors[1:])
        op = _BUILDERS[recipe[0]](*recipe[1:])
        return call_op(op, autocast(op, tensors))[0]


class _Pool(_Layer):
    def is_matched(self: Any) -> bool:
        attrs = _BUILDERS[self.recipe()[0]](*self.recipe()[1:]).attrs
        axes = zip(attrs["kernel_size"], attrs["dilation"], attrs["pads"], strict=True)
        # PyTorch refuses wider padding, and gives -inf for a dilated window of only padding.
        return all(not pad or (2 * pad <= size and step == 1) for size, step, (pad, _) in axes)


class _MaxPool(_Pool):
    def recipe(self: Any) -> tuple[Any, ...]:
        window = (self.kernel_size, self.stride, "pad", self.padding, self.dilation, self.ceil_mode)
        layout = FORMATS[self.rank][0]
        return "max", f"MaxPool{self.rank}d", self.rank, *window, False, layout, None


class _AvgPool(_Pool):
    def recipe(self: Any) -> tuple[Any, ...]:
        window = (self.kernel_size, self.stride, "pad", self.padding, self.ceil_mode)
        divisor = (self.count_include_pad, getattr(self, "divisor_override", None) or 0)
        return (
            "average",
            f"AvgPool{self.rank}d",
            self.rank,
            *window,
            *divisor,
            FORMATS[self.rank][0],
        )

    def is_matched(self: Any) -> bool:
        return getattr(self, "divisor_override", None) != 0 and super().is_matched()


class _Conv(_Layer):
    def recipe(self: Any) -> tuple[Any, ...]:
        names = ("Conv3D" if self.rank == 3 else "Conv2D", f"Conv{self.rank}d")
        padding = (self.padding, 0) if isinstance(self.padding, str) else ("pad", self.padding)
        window = (self.stride, *padding, self.dilation, self.groups, FORMATS[self.rank][0])
        return "convolution", *names, self.rank, self.bias is not None, *window

    def is_matched(self: Any) -> bool:
        conv_op(*self.recipe()[1:])
        return bool(self.weight.numel())

    def tensors(self: Any, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (x, self.weight) if self.bias is None else (x, self.weight, self.bias)


class MsopsMaxPool1d(_MaxPool, torch.nn.MaxPool1d):
    rank = 1


class MsopsMaxPool2d(_MaxPool, torch.nn.MaxPool2d):
    rank = 2


class MsopsMaxPool3d(_MaxPool, torch.nn.MaxPool3d):
    rank = 3


class MsopsAvgPool1d(_AvgPool, torch.nn.AvgPool1d):
    rank = 1


class MsopsAvgPool2d(_AvgPool, torch.nn.AvgPool2d):
    rank = 2


class MsopsAvgPool3d(_AvgPool, torch.nn.AvgPool3d):
    rank = 3


class MsopsConv1d(_Conv, torch.nn.Conv1d):
    rank = 1


class MsopsConv2d(_Conv, torch.nn.Conv2d):
    rank = 2


class MsopsConv3d(_Conv, torch.nn.Conv3d):
    rank = 3


_REPLACEMENTS: dict[type, Any] = {
    ours.__bases__[1]: ours
    for kind in (_MaxPool, _AvgPool, _Conv)
    for ours in kind.__subclasses__()
}


def accelerate(model: M, *, convolution: bool = False, always: bool = False) -> M:
    """Moves a model's pooling layers onto msops's kernels, in place, and returns the model.

    Each layer stays the same object and becomes a subclass of what it was, so the `state_dict`,
    hooks and optimizers are untouched. Layers that msops cannot match are left alone.

    Args:
        model: Any `torch.nn.Module`.
        convolution: Whether to move its Conv1d, Conv2d and Conv3d layers too.
        always: Whether to take small inputs too. Otherwise a layer leaves them to PyTorch's own
            kernel, which is done before a call through Python would be.

    Examples:
        >>> import torch
        >>> from msops.bridges.torch import accelerate
        >>> model = accelerate(torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), torch.nn.MaxPool2d(2)))
        >>> [type(layer).__name__ for layer in model]
        ['Conv2d', 'MsopsMaxPool2d']
    """
    check = Validator("accelerate")
    check.check_value_type("model", model, torch.nn.Module)
    check.check_bool("convolution", convolution)
    check.check_bool("always", always)
    for layer in model.modules():
        theirs = type(layer)  # Exactly: a subclass may compute something else.
        ours = _REPLACEMENTS.get(theirs)
        if (
            ours is None
            or "forward" in vars(layer)
            or (issubclass(ours, _Conv) and not convolution)
        ):
            continue
        layer.__class__ = ours
        if _is_matched(layer):
            vars(layer)["_least"] = (0, 0) if always else _break_even(layer)
        else:
            layer.__class__ = theirs
    return model


def _break_even(layer: Any) -> tuple[int, int]:
    """The inputs, in elements, from which msops's kernels win back the cost of calling them."""
    kind, *arguments = layer.recipe()
    attrs = _BUILDERS[kind](*arguments).attrs
    reads = math.prod(attrs["kernel_size"] or layer.kernel_size) / math.prod(attrs["strides"])
    is_3d_average = kind == "average" and layer.rank == 3
    first, last = _OTHERWISE_LEAST if is_3d_average else _LEAST_READS.get(kind, _OTHERWISE_LEAST)
    return int(first / reads), int(last / reads)


def _is_matched(layer: Any) -> bool:
    try:
        return bool(layer.is_plain() and layer.is_matched())
    except (TypeError, ValueError):  # Attributes that msops refuses.
        return False
