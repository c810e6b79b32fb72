"""Registers an msops operator with PyTorch."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from msops.bridges.torch.launch import TORCH_DTYPES, Tensors, call_op, dtype_of, library
from msops.bridges.torch.program import Described, HostInterpreter
from msops.bridges.tracing import check_operator
from msops.common import tensor
from msops.common.dim import Dim
from msops.common.spec import OpSpec, TensorSpec
from msops.common.tensor import Tensor
from msops.common.traits import traits_of
from msops.ops.primitive import Primitive
from msops.runtime.dispatch import as_result

_MOST_ARGUMENTS = 16
_LEFT_OUT = "(default)"  # The dispatcher fills in every argument, and None may mean something else.
_numbers = itertools.count()
_functions: dict[Any, Callable[..., Any]] = {}


class _Held(Described):
    __slots__ = ("tensor",)

    def __init__(self, label: str, x: torch.Tensor) -> None:
        # A symbolic size stays symbolic unless an attribute needs its value.
        sizes: Any = (n if type(n) is int else Dim(None, self, i) for i, n in enumerate(x.shape))
        super().__init__(TensorSpec(tuple(sizes), dtype_of(label, x)))
        self.tensor = x


def _sizes(held: _Held) -> list[int]:
    return [int(size) for size in held.tensor.shape]


class _ToTorch(HostInterpreter):
    """Hands each operator that a front end calls to PyTorch."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def process(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        if op.dims():
            op = op.with_dims(lambda dim: dim.evaluate(_sizes))
        outputs = call_op(op, autocast(op, [self.unwrap(x) for x in inputs]))
        return as_result([tensor.wrap(_Held(op.label, y)) for y in outputs])

    def unwrap(self, x: Any) -> Any:
        if isinstance(x, tuple | list):
            return [self.unwrap(item) for item in x]  # A tuple would pin symbolic sizes.
        if not isinstance(x, Tensor):
            return x
        if isinstance(x._data, _Held):
            return x._data.tensor
        # A constant, such as the 2 of `x * 2`. PyTorch can trace one that is made from a list.
        constant = torch.tensor(x.tolist(), dtype=TORCH_DTYPES[x.dtype], device=self._device)
        return constant.reshape(x.shape)


def autocast(op: OpSpec, inputs: Tensors) -> Tensors:
    """Under autocast, the inputs in the type that the operator's trait asks for."""
    rule, device = traits_of(op.name).autocast, inputs[0].device.type if inputs else "meta"
    if rule is None or device == "meta" or not torch.is_autocast_enabled(device):
        return inputs
    dtype = torch.get_autocast_dtype(device) if rule == "half" else torch.float32
    return [x.to(dtype) if x.is_floating_point() and x.itemsize < 8 else x for x in inputs]


def _argument_names(primitive: Callable[..., Any]) -> list[str]:
    """The names by which the operator takes arguments, or numbered ones if it does not say."""
    binds = isinstance(primitive, Primitive)
    parameters = inspect.signature(primitive.bind if binds else primitive).parameters.values()  # type: ignore[attr-defined]
    if all(p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters):
        return [p.name for p in parameters]
    names = list(getattr(primitive, "_input_names", ()))
    return names if all(name.isidentifier() for name in names) else []


def wrap(primitive: Callable[..., Any]) -> Any:
    """Registers an msops operator with PyTorch, gradient included.

    Args:
        primitive: A Primitive, built in or from a plugin, or a function that calls some, such as
            `msops.ops.max_pool2d`. Its first argument must be a tensor.

    Returns:
        An operator of `torch.ops.msops` that takes the same arguments, with PyTorch's tensors in
        place of msops's. Several outputs come as a list. A registration lasts as long as the
        process, so wrap each operator once.

    Examples:
        >>> import torch
        >>> from msops import ops
        >>> from msops.bridges.torch import wrap
        >>> pool = wrap(ops.MaxPool(kernel_size=2, strides=2))
        >>> x = torch.tensor([[[[1.0, 4.0], [3.0, 2.0]]]], requires_grad=True)
        >>> pool(x).sum().backward()
        >>> x.grad.tolist()
        [[[[0.0, 1.0], [0.0, 0.0]]]]
    """
    label = check_operator(primitive)
    names = _argument_names(primitive)
    names += [f"arg{index}" for index in range(len(names), _MOST_ARGUMENTS)]

    def function(*given: Any, **named: Any) -> Any:
        passed = {
            name: value
            for name, value in (*zip(names, given, strict=False), *named.items())
            if not (isinstance(value, str) and value == _LEFT_OUT)
        }
        args = [passed.pop(name) for name in list(itertools.takewhile(passed.__contains__, names))]
        return primitive(*args, **passed)

    def kernel(*given: Any) -> Any:
        interpreter = _ToTorch(given[0].device)

        def hold(x: Any) -> Any:
            return tensor.wrap(_Held(label, x)) if isinstance(x, torch.Tensor) else x

        return interpreter.unwrap(interpreter.run(lambda: function(*map(hold, given))))

    first, *rest = names
    name = re.sub(r"[^A-Za-z0-9_]", "", label).lstrip("_") + f"_{next(_numbers)}"
    arguments = ", ".join(
        [f"Tensor {first}", *(f'Any? {argument}="{_LEFT_OUT}"' for argument in rest)]
    )
    library.define(f"{name}({arguments}) -> Any", tags=torch.Tag.pt2_compliant_tag)
    # It stands for the launches that it makes, both to autograd and, ahead of that, to torch.func.
    library.impl(name, kernel, "CompositeImplicitAutograd")
    library.impl(name, kernel, "FuncTorchDynamicLayerFrontMode")
    packet = getattr(torch.ops.msops, name)
    _functions[packet] = _functions[packet.default] = function
    return packet.default


def function_of(target: Any) -> Callable[..., Any] | None:
    """What an FX node's target computes, if `wrap` made it, and otherwise None.

    The function takes the node's arguments, with msops's tensors in place of PyTorch's.
    """
    return _functions.get(target)
