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
"""

from __future__ import annotations

from msops.common.dtype import FLOATS, DType, accumulator, float32, int32
from msops.common.spec import OpSpec, Shape, TensorSpec
from msops.common.validator import Validator
from msops.infer.registry import register_infer_shape, register_infer_type

# The inputs after `weight` and `gradient`.
_INPUTS = {
    "SGDUpdate": ("lr",),
    "MomentumUpdate": ("velocity", "lr", "momentum", "step"),
    "AdamUpdate": ("mean", "square", "lr", "step"),
}
_SCALARS = {"lr": float32, "momentum": float32, "step": int32}


@register_infer_type(*_INPUTS)
def update_type(
    op: OpSpec, weight: TensorSpec, gradient: TensorSpec, *rest: TensorSpec
) -> DType | tuple[DType, ...]:
    check, names = Validator(op.label), _INPUTS[op.name]
    if len(rest) != len(names):
        allowed = f"(weight, gradient, {', '.join(names)})"
        check.fail("inputs", allowed, f"{len(rest) + 2} of them", TypeError)
    check.check_type_name("weight", weight.dtype, FLOATS)
    check.check_same_dtype("gradient", gradient.dtype, "weight", weight.dtype)
    for name, spec in zip(names, rest, strict=True):
        check.check_type_name(name, spec.dtype, {_SCALARS.get(name, accumulator(weight.dtype))})
    state = [accumulator(weight.dtype) for name in names if name not in _SCALARS]
    return (weight.dtype, *state) if state else weight.dtype


@register_infer_shape(*_INPUTS)
def update_shape(
    op: OpSpec, weight: TensorSpec, gradient: TensorSpec, *rest: TensorSpec
) -> Shape | tuple[Shape, ...]:
    check = Validator(op.label)
    shape = check.check_shape("gradient", gradient.shape, weight.shape)
    state = []
    for name, spec in zip(_INPUTS[op.name], rest, strict=True):
        if name not in _SCALARS:
            state.append(check.check_shape(name, spec.shape, shape))
        elif spec.size != 1:
            check.fail(name, "of one element", f"shape {spec.shape}")
    return (shape, *state) if state else shape
