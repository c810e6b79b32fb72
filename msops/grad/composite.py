"""Composites: operators that are defined by other operators."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msops.common.dtype import ALL_DTYPES
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.common.traits import register_traits
from msops.grad.layout import Flags, Tensors
from msops.grad.registry import Grads, batching_rules, bprops
from msops.grad.transforms import GradOperation
from msops.grad.vmap import vmap
from msops.infer.registry import composites, shape_rules, type_rules
from msops.kernels.registry import kernels
from msops.runtime import composite
from msops.runtime.dispatch import as_outputs, as_result

F = TypeVar("F", bound=Callable[..., Any])


def register_composite(*names: str, override: bool = False) -> Callable[[F], F]:
    """Registers `definition(op, *inputs)`, which computes an operator from other operators.

    It returns a Tensor or a tuple of them, and supplies the operator's inference, a kernel for
    every back end, its derivatives of every order and its batching rule. In a graph its parts fuse
    with their neighbours. A kernel, a bprop or a batching rule that is registered for the operator
    takes the place of the one supplied, with no `override`.

    Examples:
        >>> import msops as ms
        >>> @ms.register_composite("RmsScale")
        ... def rms_scale(op, x):
        ...     return x / (x.square().mean(-1, True) + op.attrs["epsilon"]).sqrt()
        >>> print(ms.call(ms.OpSpec("RmsScale", {"epsilon": 0.0}), ms.Tensor([3.0, -3.0])))
        [ 1. -1.]
    """
    composites.checked(names)

    def register(definition: F) -> F:
        for name in names:
            # The first of these refuses a name that is taken, before anything else is registered.
            type_rules.add([name], composite.infer_type, override=override)
            shape_rules.add([name], composite.infer_shape, override=override)
            composites.add([name], definition, override=override)
            keys = [(name, "reference", dtype) for dtype in ALL_DTYPES]
            kernels.add(keys, composite.CompositeKernel, override=override, default=True)
            bprops.add([name], _bprop, override=override, default=True)
            batching_rules.add([name], _batching, override=override, default=True)
            register_traits(name, kept_axes=composite.kept_axes, override=override)
        return definition

    return register


def pull_back(
    function: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    primals: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    needs: Flags,
) -> Grads:
    """The gradients of `function`, which runs again under a tape."""

    def of_needed(*needed: Tensor) -> tuple[Tensor, ...]:
        tracked = iter(needed)
        return tuple(
            function([next(tracked) if n else x for x, n in zip(primals, needs, strict=True)])
        )

    differentiate = GradOperation(get_all=True, sens_param=True)(of_needed)
    found = iter(differentiate(*itertools.compress(primals, needs), tuple(cotangents)))
    return tuple(next(found) if need else None for need in needs)


def _bprop(op: OpSpec, *tensors: Any, needs: Flags) -> Grads:
    """It computes the forward pass again. A graph merges that with the first."""
    douts = as_outputs(tensors[-1])
    seeded = [dout is not None for dout in douts]

    def forward(inputs: Sequence[Tensor]) -> list[Tensor]:
        return list(itertools.compress(composite.outputs_of(op, inputs), seeded))

    return pull_back(forward, tensors[:-2], list(itertools.compress(douts, seeded)), needs)


def _batching(op: OpSpec, inputs: Tensors, batched: Flags, size: int) -> Any:
    axes = tuple(0 if has_axis else None for has_axis in batched)
    return as_result(vmap(lambda *items: composite.outputs_of(op, items), axes)(*inputs))
