"""PyTorch's pooling and convolution layers, on msops's kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Optional

import torch

from msops.bridges.torch.launch import (
    autocast,
    call_op,
    has_own_dispatch,
    has_tangent,
    in_transform,
    lies_channels_last,
)
from msops.bridges.torch.operator import wrap
from msops.common.spec import OpSpec
from msops.ops.convolution.attrs import conv_op
from msops.ops.convolution.transposed import (
    TRANSPOSED,
    checked_output_padding,
    convolve_transposed,
)
from msops.ops.pooling.attrs import avg_pool_op, max_pool_op
from msops.ops.sliding import FORMATS
from msops.runtime.dispatch import call

_jit: Any = torch.jit

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
# How many window cells a call must read for msops to be ahead: channels first, and last. PyTorch
# reads them one at a time, except in its channels-last kernels for these two kinds of pooling.
_LEAST_READS = {"max": (1 << 18, 1 << 22), "average": (1 << 19, 1 << 22)}
_OTHERWISE_LEAST = (1 << 19, 1 << 19)
# Working out so many of a convolution's output channels from a cell costs as much as reading it.
_CHANNELS_PER_READ = 32
_BUILDERS: dict[str, Callable[..., OpSpec]] = {
    "max": max_pool_op,
    "average": avg_pool_op,
    "convolution": conv_op,
}


def _layer(x: Any, recipe: tuple[Any, ...], weight: Any = None, bias: Any = None) -> Any:
    return call(_BUILDERS[recipe[0]](*recipe[1:]), *(t for t in (x, weight, bias) if t is not None))


def _transposed_layer(x: Any, recipe: tuple[Any, ...], weight: Any, output_padding: Any) -> Any:
    op = conv_op(*recipe[1:])
    return convolve_transposed(op, x, weight, None, checked_output_padding(op, output_padding))


_traceable_layer, _convolve_transposed = wrap(_layer), wrap(_transposed_layer)
# PyTorch 2.6 cannot tell an export from a compile, so there a layer is its own under both.
_is_exporting = getattr(torch.compiler, "is_exporting", lambda: True)


def _is_traced_for_others(x: Any) -> bool:
    """Whether the call is being recorded for a file or a graph that must run without msops."""
    if torch.compiler.is_dynamo_compiling():
        return _is_exporting()
    return not isinstance(x, torch.Tensor) or has_own_dispatch(x) or _jit.is_tracing()


class Layer(torch.nn.Module):
    """Comes before one of PyTorch's layers in a class's bases, and takes over its `forward`."""

    rank: ClassVar[int]
    pytorchs_forward: ClassVar[Callable[..., torch.Tensor]]  # TorchScript has no `super`.
    if TYPE_CHECKING:  # TorchScript would read it.
        _least: tuple[int, int]  # The smallest input worth taking: channels first, and last.

    def __init_subclass__(cls) -> None:
        if "rank" in vars(cls):
            own = vars(cls.__bases__[1])["forward"]
            # A copy, since TorchScript files a method under the function's own name.
            cls.pytorchs_forward = FunctionType(
                own.__code__, own.__globals__, "pytorchs_forward", own.__defaults__, own.__closure__
            )

    def recipe(self: Any) -> tuple[Any, ...]:
        """The key of a builder and its arguments, from the layer's attributes as they are now."""
        raise NotImplementedError

    def op(self) -> OpSpec:
        kind, *arguments = self.recipe()
        return _BUILDERS[kind](*arguments)

    def mismatch(self: Any) -> str | None:
        """Why msops would not give what PyTorch does with these attributes, or None."""
        try:
            self.op()
        except (TypeError, ValueError):
            return "settings that msops refuses"
        return self._unusual_option()  # type: ignore[no-any-return]

    def _unusual_option(self) -> str | None:
        """An option that is on and that `recipe` leaves out. One may be set at any time."""
        # Of several NaNs in a window, PyTorch's index names the last and msops's the first.
        if self.__dict__.get("return_indices"):
            return "return_indices=True"
        is_zeros = self.__dict__.get("padding_mode", "zeros") == "zeros"
        return None if is_zeros else "a padding mode other than zeros"

    def break_even(self) -> tuple[int, int]:
        """The inputs, in elements, from which msops's kernels win back the cost of calling them."""
        kind, work = self.recipe()[0], self._work()
        is_usual = kind in _LEAST_READS and (kind, self.rank) != ("average", 3)
        first, last = _LEAST_READS[kind] if is_usual else _OTHERWISE_LEAST
        return int(first / work), int(last / work)

    def _work(self) -> float:
        """For each element of the input, counted in reads of a window's cell."""
        attrs = self.op().attrs
        return float(math.prod(attrs["kernel_size"]) / math.prod(attrs["strides"]))

    def _tensors(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # Autocast on the CPU runs 3-D pooling in float32.
        is_raised = self.rank == 3 and x.is_cpu and x.itemsize == 2
        return (x.float() if is_raised and torch.is_autocast_enabled("cpu") else x,)

    def _takes(self, x: torch.Tensor) -> bool:
        return (
            not _is_traced_for_others(x)  # First, since a look at a size would be recorded.
            and x.numel() >= self._least[0]
            and (x.numel() >= self._least[1] or not lies_channels_last(x))
            and x.dim() == self.rank + 2
            and x.dtype in _FLOATS
            and x.layout == torch.strided
            and (x.is_cpu or x.is_cuda)
            and self._unusual_option() is None
            and not in_transform()
            and not has_tangent(self._tensors(x))
        )

    def _run(self, x: torch.Tensor) -> torch.Tensor:
        tensors = self._tensors(x)
        if torch.compiler.is_dynamo_compiling():
            return _traceable_layer(tensors[0], self.recipe(), *tensors[1:])  # type: ignore[no-any-return]
        op = self.op()
        return call_op(op, autocast(op, tensors))[0]

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not _jit.is_scripting():
            return self._run(input) if self._takes(input) else super().forward(input)
        return self.pytorchs_forward(input)


class _Pool(Layer):
    def mismatch(self) -> str | None:
        if reason := super().mismatch():
            return reason
        attrs = self.op().attrs
        axes = zip(attrs["kernel_size"], attrs["dilation"], attrs["pads"], strict=True)
        # PyTorch refuses wider padding, and gives -inf for a dilated window of only padding.
        if any(pad and (2 * pad > size or step > 1) for size, step, (pad, _) in axes):
            return "padding that is dilated, or over half the window"
        return None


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

    def mismatch(self) -> str | None:
        is_zero = getattr(self, "divisor_override", None) == 0
        return "divisor_override=0" if is_zero else super().mismatch()


class Convolution(Layer):
    def mismatch(self: Any) -> str | None:
        return super().mismatch() if self.weight.numel() else "an empty weight"

    def _work(self: Any) -> float:
        reads = math.prod(self.kernel_size) / (1 if self.transposed else math.prod(self.stride))
        return float(reads * (1 + self.out_channels / self.groups / _CHANNELS_PER_READ))

    def _tensors(self: Any, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (x, self.weight) if self.bias is None else (x, self.weight, self.bias)


class _Conv(Convolution):
    def recipe(self: Any) -> tuple[Any, ...]:
        names = ("Conv3D" if self.rank == 3 else "Conv2D", f"Conv{self.rank}d")
        padding = (self.padding, 0) if isinstance(self.padding, str) else ("pad", self.padding)
        window = (self.stride, *padding, self.dilation, self.groups, FORMATS[self.rank][0])
        return "convolution", *names, self.rank, self.bias is not None, *window


class _ConvTranspose(Convolution):
    def recipe(self: Any) -> tuple[Any, ...]:
        names = (TRANSPOSED[self.rank], f"ConvTranspose{self.rank}d")
        window = (self.stride, "pad", self.padding, self.dilation, self.groups)
        return "convolution", *names, self.rank, False, *window, FORMATS[self.rank][0]

    def _run(self: Any, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = _convolve_transposed(x, self.recipe(), self.weight, self.output_padding)
        return y if self.bias is None else y.add_(self.bias.view(-1, *(1,) * self.rank))

    # TorchScript reads the annotation, and in older versions knows only this form of it.
    def forward(
        self,
        input: torch.Tensor,
        output_size: Optional[list[int]] = None,  # noqa: UP045
    ) -> torch.Tensor:
        if not _jit.is_scripting():
            if isinstance(output_size, torch.fx.Proxy):
                return _leaf_call(self, input, output_size)
            if output_size is None and self._takes(input):
                return self._run(input)
            y: torch.Tensor = super(Layer, self).forward(input, output_size)
            return y
        return self.pytorchs_forward(input, output_size)


def _leaf_call(layer: Layer, x: Any, output_size: Any) -> Any:
    """FX cannot follow what PyTorch's layer does with `output_size`, so it gets the whole call."""
    return output_size.tracer.create_proxy("call_method", "forward", (layer, x, output_size), {})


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


class MsopsConvTranspose1d(_ConvTranspose, torch.nn.ConvTranspose1d):
    rank = 1


class MsopsConvTranspose2d(_ConvTranspose, torch.nn.ConvTranspose2d):
    rank = 2


class MsopsConvTranspose3d(_ConvTranspose, torch.nn.ConvTranspose3d):
    rank = 3


REPLACEMENTS: dict[type, Any] = {
    ours.__bases__[1]: ours
    for kind in (_MaxPool, _AvgPool, _Conv, _ConvTranspose)
    for ours in kind.__subclasses__()
}
ORIGINALS: dict[type, Any] = {ours: theirs for theirs, ours in REPLACEMENTS.items()}
