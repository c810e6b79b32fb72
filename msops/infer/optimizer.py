"""Optimizer updates: the kernels' contracts, and their shapes and dtypes.

Each is pure and elementwise: old values in, new values out. `weight` and `gradient` share a shape
and a float dtype. The state (`velocity`, `mean`, `square`) has that shape and the accumulator
dtype, in which all arithmetic is done. `lr` and `momentum` are one float32 each, and `step` is one
int32 that counts the updates made before this one; they are tensors so that a compiled graph sees
them change. All three operators have the attributes `gradient_scale` and `weight_decay`, and
start from `g = gradient * gradient_scale + weight * weight_decay` (the second term is left out
when the decay is 0).

SGDUpdate(weight, gradient, lr) -> weight
    `weight -= lr * g`.

MomentumUpdate(weight, gradient, velocity, lr, momentum, step) -> weight, velocity
    `velocity = momentum * velocity + (1 - dampening) * g`, with no dampening at step 0. Then
    `weight -= lr * velocity`, or `lr * (g + momentum * velocity)` if the attribute `nesterov`.

AdamUpdate(weight, gradient, mean, square, lr, step) -> weight, mean, square
    `mean = beta1 * mean + (1 - beta1) * g` and `square = beta2 * square + (1 - beta2) * g^2`. With
    `t = step + 1` and `rate = lr * sqrt(1 - beta2^t) / (1 - beta1^t)`, computed in float64,
    `weight -= rate * mean / (sqrt(square) + epsilon)`. If `nesterov`, that last line has
    `beta1 * mean + (1 - beta1) * g` in place of `mean`.

A graph may join several updates in one, whose attribute `weights` counts them. Its inputs are each
weight with its gradient and its state, and then the scalars. Its outputs are theirs, in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from msops.common.dtype import FLOATS, DType, accumulator, float32, int32
from msops.common.spec import OpSpec, Shape, TensorSpec
from msops.common.validator import Validator
from msops.infer.registry import register_infer_shape, register_infer_type

T = TypeVar("T")

# The names of each one's state, and of its scalars.
UPDATES = {
    "SGDUpdate": ((), ("lr",)),
    "MomentumUpdate": (("velocity",), ("lr", "momentum", "step")),
    "AdamUpdate": (("mean", "square"), ("lr", "step")),
}
_SCALAR_TYPES = {"lr": float32, "momentum": float32, "step": int32}


def split_inputs(op: OpSpec, inputs: Sequence[T]) -> tuple[list[Sequence[T]], dict[str, T]]:
    """Each weight with its gradient and its state, and the scalars by name."""
    state, scalars = UPDATES[op.name]
    each = 2 + len(state)
    end = each * op.attrs.get("weights", 1)
    if len(inputs) != end + len(scalars):
        allowed = f"(weight, gradient, {', '.join(state + scalars)})"
        Validator(op.label).fail("inputs", allowed, f"{len(inputs)} of them", TypeError)
    groups = [inputs[first : first + each] for first in range(0, end, each)]
    return groups, dict(zip(scalars, inputs[end:], strict=True))


@register_infer_type(*UPDATES)
def update_type(op: OpSpec, *inputs: TensorSpec) -> DType | tuple[DType, ...]:
    check, (groups, scalars), dtypes = Validator(op.label), split_inputs(op, inputs), []
    for weight, gradient, *state in groups:
        dtypes.append(check.check_type_name("weight", weight.dtype, FLOATS))
        check.check_same_dtype("gradient", gradient.dtype, "weight", weight.dtype)
        for name, spec in zip(UPDATES[op.name][0], state, strict=True):
            dtypes.append(check.check_type_name(name, spec.dtype, {accumulator(weight.dtype)}))
    for name, spec in scalars.items():
        check.check_type_name(name, spec.dtype, {_SCALAR_TYPES[name]})
    return tuple(dtypes) if len(dtypes) > 1 else dtypes[0]


@register_infer_shape(*UPDATES)
def update_shape(op: OpSpec, *inputs: TensorSpec) -> Shape | tuple[Shape, ...]:
    check, (groups, scalars), shapes = Validator(op.label), split_inputs(op, inputs), []
    for weight, gradient, *state in groups:
        shapes.append(shape := check.check_shape("gradient", gradient.shape, weight.shape))
        for name, spec in zip(UPDATES[op.name][0], state, strict=True):
            shapes.append(check.check_shape(name, spec.shape, shape))
    for name, spec in scalars.items():
        if spec.size != 1:
            check.fail(name, "of one element", f"shape {spec.shape}")
    return tuple(shapes) if len(shapes) > 1 else shapes[0]
