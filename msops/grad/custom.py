"""Gradients written MindSpore's way: `bprop_getters`, `Custom`'s `bprop` and `Cell.bprop`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from msops import ops
from msops.common.dtype import FLOATS
from msops.common.errors import UnsupportedError, warn_once
from msops.common.interpreter import current
from msops.common.parameter import Parameter
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor
from msops.common.tree import leaves, map_leaves
from msops.common.validator import Validator
from msops.grad.layout import Flags, Tensors
from msops.grad.registry import Grads, batching_rules, bprops, forward_rules
from msops.grad.tape import Tape, checked_gradients, filled_like
from msops.grad.vmap import _Batcher, vmap
from msops.infer.registry import shape_rules
from msops.ops.custom import CUSTOM, Handle
from msops.ops.primitive import Primitive
from msops.runtime.dispatch import as_outputs, as_result, call, present, present_all
from msops.runtime.graph.trace import depend_on

F = TypeVar("F", bound=Callable[..., Any])
# Takes the inputs, the outputs, the outputs' gradients, and which inputs need one.
Rule = Callable[[Tensors, Tensors, Tensors, Flags], Grads]

# Takes some inputs and then what was computed from them, and returns the latter. Its attribute
# `rule` gives the inputs' gradients. Transformations consume it, so it needs no kernel.
_WITH_RULE = "Cell.bprop"


class _BpropGetters:
    def register(self, prim: type[Primitive] | str) -> Callable[[F], F]:
        """Registers `getter(primitive)`, which returns `bprop(*inputs, out, dout)`.

        It takes the place of any gradient that the operator had.
        """
        if not (isinstance(prim, str) or (isinstance(prim, type) and issubclass(prim, Primitive))):
            allowed = "a subclass of Primitive, or its name"
            Validator("bprop_getters.register").fail("prim", allowed, repr(prim), TypeError)
        name, kind = (prim, Primitive) if isinstance(prim, str) else (prim.__name__, prim)
        if (
            hasattr(ops, name)
            and name not in shape_rules.entries
            and kind in (Primitive, getattr(ops, name))
        ):
            raise UnsupportedError(f"a new bprop for '{name}', which is made of other operators")

        def register(getter: F) -> F:
            bprops.add([name], functools.partial(_bprop_from, getter, kind), override=True)
            return getter

        return register


bprop_getters = _BpropGetters()


def _primitive_of(op: OpSpec, kind: type[Primitive]) -> Any:
    """The one that was called, or else one with its attributes."""
    if isinstance(handle := op.attrs.get("primitive"), Handle):
        return handle.target
    primitive = object.__new__(kind)
    vars(primitive).update(op.attrs, name=op.name, attrs=dict(op.attrs), _spec=op)
    return primitive


def _bprop_from(
    getter: Callable[[Any], Any], kind: type[Primitive], op: OpSpec, *tensors: Any, needs: Flags
) -> Grads:
    *inputs, out, dout = tensors
    if op.name in forward_rules.entries:  # Then `out` is what that rule saved.
        out = call(op, *inputs)
    bprop = getter(_primitive_of(op, kind))
    depend_on(bprop)
    dout = as_result(_with_zeros(as_outputs(dout), as_outputs(out)))
    return _converted(op.label, inputs, needs, _as_tuple(bprop(*inputs, out, dout)))


def _bprop_of_custom(custom: Any) -> Any:
    if custom.bprop is None:
        raise RuntimeError(f"Cannot differentiate through '{CUSTOM}': it was given no 'bprop'.")
    return custom.bprop


def _with_zeros(douts: Sequence[Tensor | None], outputs: Tensors) -> list[Tensor]:
    return [filled_like(y, 0) if dy is None else dy for y, dy in zip(outputs, douts, strict=True)]


def _as_tuple(gradients: Any) -> tuple[Any, ...]:
    return tuple(gradients) if isinstance(gradients, tuple | list) else (gradients,)


def _converted(label: str, inputs: Tensors, needs: Flags, gradients: Sequence[Any]) -> Grads:
    """Checked, once each float has its input's dtype."""
    gradients = list(present_all(gradients))
    for index, (x, gradient) in enumerate(zip(inputs, gradients, strict=False)):
        if isinstance(gradient, Tensor) and gradient.dtype is not x.dtype and x.dtype in FLOATS:
            gradients[index] = gradient.astype(x.dtype) if gradient.dtype in FLOATS else gradient
    return checked_gradients(OpSpec(label), inputs, needs, gradients)


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def _refilled(tree: Any, tensors: Tensors) -> Any:
    pending = iter(tensors)
    return map_leaves(lambda leaf: next(pending) if isinstance(leaf, Tensor) else leaf, tree)


def is_differentiating() -> bool:
    level = current.get()
    while level is not None and not isinstance(level, Tape):
        level = level.parent
    return level is not None


def call_with_bprop(
    label: str,
    construct: Callable[..., Any],
    bprop: Callable[..., Any],
    weights: Sequence[Parameter],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """`construct(*args, **kwargs)`, whose gradient is `bprop(*args, out, dout, **kwargs)`."""
    arguments = present_all([*args, *kwargs.values()])
    inputs = [*_tensors_in(arguments), *map(present, weights)]
    output = present_all(construct(*args, **kwargs))

    def rule(inputs: Tensors, outputs: Tensors, douts: Tensors, needs: Flags) -> Grads:
        given = _refilled(arguments, inputs)
        named = dict(zip(kwargs, given[len(args) :], strict=True))
        out, dout = _refilled(output, outputs), _refilled(output, douts)
        returned, by_weight = _as_tuple(bprop(*given[: len(args)], out, dout, **named)), {}
        if weights and len(returned) == 2 and _maps_parameters(returned[1]):
            returned, by_weight = _as_tuple(returned[0]), {id(w): g for w, g in returned[1].items()}
        for weight, is_needed in zip(weights, needs[len(needs) - len(weights) :], strict=True):
            if is_needed and id(weight) not in by_weight:
                message = f"For '{label}', 'bprop' gives '{weight.name}' no gradient, so it is 0."
                warn_once(message, message)
        gradients = _one_for_each_tensor(label, arguments, returned)
        return _converted(label, inputs, needs, gradients + [by_weight.get(id(w)) for w in weights])

    outputs = _tensors_in(output)
    return _refilled(output, _attach(rule, inputs, outputs)) if outputs else output


def _maps_parameters(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(key, Parameter) for key in value)


def _one_for_each_tensor(label: str, arguments: list[Any], returned: Sequence[Any]) -> list[Any]:
    check, gradients = Validator(label), []
    if len(returned) != len(arguments):
        allowed = f"one gradient for each of the {len(arguments)} arguments of 'construct'"
        check.fail("result of bprop", allowed, len(returned), RuntimeError)
    for index, (argument, gradient) in enumerate(zip(arguments, returned, strict=True)):
        items = list(leaves(argument))
        is_absent = gradient is None or not _tensors_in(argument)
        parts = [None] * len(items) if is_absent else list(leaves(gradient))
        if len(parts) != len(items):
            check.fail(
                f"gradient of argument {index}", f"{len(items)} items", len(parts), TypeError
            )
        gradients += [part for x, part in zip(items, parts, strict=True) if isinstance(x, Tensor)]
    return gradients


def _attach(rule: Rule, inputs: Tensors, outputs: Tensors) -> Tensors:
    """Passes down the stack of interpreters, and stops at each that follows one of the tensors."""
    top, tensors = current.get(), [*inputs, *outputs]
    if top is None:
        return outputs
    if isinstance(top, Tape):
        is_followed = any(top.source_of(x) and x.dtype in top.carriers for x in tensors)
        if not is_followed:
            inputs, outputs = list(map(top.untracked, inputs)), list(map(top.untracked, outputs))
    else:
        is_followed = isinstance(top, _Batcher) and any(
            top.batch_of(x) is not None for x in tensors
        )
    if is_followed:
        op = OpSpec(_WITH_RULE, {"rule": Handle.to(rule), "inputs": len(inputs)})
        return as_outputs(call(op, *tensors))
    try:
        current.set(top.parent)
        return _attach(rule, inputs, outputs)
    finally:
        current.set(top)


def _forward(op: OpSpec, *tensors: Tensor) -> tuple[Any, Any]:
    count = op.attrs["inputs"]
    result = as_result(_attach(op.attrs["rule"].target, tensors[:count], tensors[count:]))
    return result, result


def _backward(op: OpSpec, *tensors: Any, needs: Flags) -> Grads:
    count, outputs = op.attrs["inputs"], as_outputs(tensors[-2])
    douts = _with_zeros(as_outputs(tensors[-1]), outputs)
    gradients = op.attrs["rule"].target(tensors[:count], outputs, douts, needs[:count])
    return (*gradients, *[None] * len(outputs))


def _batching(op: OpSpec, tensors: Tensors, batched: Flags, size: int) -> Any:
    count, rule = op.attrs["inputs"], op.attrs["rule"].target

    def mapped(inputs: Tensors, outputs: Tensors, douts: Tensors, needs: Flags) -> Any:
        return vmap(functools.partial(rule, needs=needs))(inputs, outputs, douts)

    pairs = zip(tensors, batched, strict=True)
    whole = [x if has_axis else ops.broadcast_to(x, (size, *x.shape)) for x, has_axis in pairs]
    return as_result(_attach(mapped, whole[:count], whole[count:]))


bprops.add([CUSTOM], functools.partial(_bprop_from, _bprop_of_custom, Primitive))
bprops.add([_WITH_RULE], _backward)
forward_rules.add([_WITH_RULE], _forward)
batching_rules.add([_WITH_RULE], _batching)
