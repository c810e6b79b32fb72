"""The rules that `grad` and `vmap` look up by operator name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from msops.common.registry import Registry
from msops.common.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

Grads: TypeAlias = tuple[Tensor | None, ...]

# None marks an operator that has declared it has no gradient.
bprops: Registry[str, Callable[..., Grads] | None] = Registry("bprop")
forward_rules: Registry[str, Callable[..., Any]] = Registry("forward rule")
batching_rules: Registry[str, Callable[..., Any]] = Registry("batching rule")


def register_bprop(*names: str, override: bool = False) -> Callable[[F], F]:
    """Registers `bprop(op, *inputs, out, dout, *, needs)`, written in operators.

    It returns a tuple with one gradient for each input, of that input's shape and dtype. It may
    give None where `needs` is False, and for a gradient that is zero. With several outputs, `out`
    and `dout` are tuples, and `dout` holds None for each output that is not a float.
    """
    return bprops.decorator(names, override)


def register_no_gradient(*names: str, override: bool = False) -> None:
    """Says that these operators have no gradient. Differentiating through one is an error."""
    bprops.add(names, None, override=override)


def register_forward(*names: str, override: bool = False) -> Callable[[F], F]:
    """Registers `rule(op, *inputs) -> (out, saved)`, which runs in the operator's place when a
    gradient will be needed. The bprop then receives `saved`, a tensor or a tuple, as its `out`.
    """
    return forward_rules.decorator(names, override)


def register_batching(*names: str, override: bool = False) -> Callable[[F], F]:
    """Registers `rule(op, inputs, batched, size)` for `vmap`, written in operators.

    An input for which `batched` is True has an extra first axis of length `size`. The rule
    returns the operator's result with that first axis on every output. An operator with no rule
    is called once for each item.
    """
    return batching_rules.decorator(names, override)
