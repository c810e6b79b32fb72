"""Runs a function of msops's front ends on PyTorch's tensors, one launch for each operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from msops.bridges.torch.fingerprint import digest_of
from msops.bridges.torch.launch import TORCH_DTYPES, autocast, call_op, dtype_of, has_own_dispatch
from msops.bridges.torch.program import Described, HostInterpreter
from msops.common.dim import Dim
from msops.common.spec import OpSpec, TensorSpec
from msops.common.tensor import Tensor, wrap
from msops.runtime.dispatch import as_result

_TAG = "+msops-"
_traces: set[str] = set()


class _Held(Described):
    __slots__ = ("number", "tensor")

    def __init__(self, label: str, x: torch.Tensor, number: int) -> None:
        # A symbolic size stays symbolic unless an attribute needs its value.
        sizes: Any = (n if type(n) is int else Dim(None, self, i) for i, n in enumerate(x.shape))
        super().__init__(TensorSpec(tuple(sizes), dtype_of(label, x)))
        self.tensor, self.number = x, number


def _sizes(held: _Held) -> list[int]:
    return [int(size) for size in held.tensor.shape]


class _ToTorch(HostInterpreter):
    """Hands each operator that a front end calls to PyTorch.

    Attributes:
        steps: What it has done so far, with a number in the place of each tensor.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self.steps: list[Any] = []

    def process(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        if op.dims():
            op = op.with_dims(lambda dim: dim.evaluate(_sizes))
        self.steps.append(op.key)
        outputs = call_op(op, autocast(op, [self.unwrap(x) for x in inputs]))
        return as_result([self.hold(op.label, y) for y in outputs])

    def hold(self, label: str, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        self.steps.append("new")
        return wrap(_Held(label, x, len(self.steps)))

    def unwrap(self, x: Any) -> Any:
        if isinstance(x, tuple | list):
            return [self.unwrap(item) for item in x]  # A tuple would pin symbolic sizes.
        if not isinstance(x, Tensor):
            return x
        if isinstance(x._data, _Held):
            self.steps.append(x._data.number)
            return x._data.tensor
        # A constant, such as the 2 of `x * 2`. PyTorch can trace one that is made from a list.
        values = x.tolist()
        self.steps.append((values, x.dtype))
        constant = torch.tensor(values, dtype=TORCH_DTYPES[x.dtype], device=self._device)
        return constant.reshape(x.shape)


def run_front_end(function: Callable[..., Any], label: str, arguments: Sequence[Any]) -> Any:
    """The function's result. Its first argument is a tensor."""
    interpreter = _ToTorch(arguments[0].device)
    held = [interpreter.hold(label, x) for x in arguments]
    result = interpreter.unwrap(interpreter.run(lambda: function(*held)))
    if has_own_dispatch(arguments[0]) or torch.compiler.is_compiling():
        _add_to_cache_key(digest_of(label, interpreter.steps))
    return result


def _add_to_cache_key(trace: str) -> None:
    """PyTorch's disk cache knows an operator by its name, which was fixed at `wrap`. The function
    may since have read a new value, so the key must also cover what it has just done."""
    _traces.add(trace)
    config: Any = torch.compiler.config
    users_tag = config.cache_key_tag.partition(_TAG)[0]
    config.cache_key_tag = users_tag + _TAG + digest_of(*sorted(_traces))
