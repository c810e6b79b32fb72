"""Inference for the window operators, whose output's shape is their input's value.

    WINDOWS  (window_length) -> y of that length, in the float type `dtype`

All carry `periodic` and `max_length`, HammingWindow `alpha` and `beta`, and KaiserWindow `beta`. A
kernel takes the length from its output's shape and never reads the input.

With `t = n / window_span(op, length)`,
Bartlett is `1 - |2t - 1|`, Kaiser is `I0(2 beta sqrt(t (1 - t))) / I0(beta)`, and the others are
`a - b cos 2πt + c cos 4πt` with `cosine_terms(op)`. Length 1 is `[1]`.
Values are computed in float64 and rounded once.
"""

from __future__ import annotations

from msops.common.dtype import FLOATS, INTEGERS, DType
from msops.common.registry import newcomers
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.validator import Validator
from msops.infer.registry import register_infer_shape, register_infer_type, register_value_dependent

newcomers.add("KaiserWindow")
WINDOWS = ("BartlettWindow", "BlackmanWindow", "HammingWindow", "KaiserWindow")
MAX_LENGTH = 1_000_000

register_value_dependent(*WINDOWS, inputs=(0,))


def window_span(op: OpSpec, length: int) -> int:
    """The position at which the window would return to its first value."""
    return length if op.attrs["periodic"] else length - 1


def cosine_terms(op: OpSpec) -> tuple[float, float, float]:
    if op.name == "BlackmanWindow":
        return 0.42, 0.5, 0.08
    return (op.attrs["alpha"], op.attrs["beta"], 0.0) if op.name == "HammingWindow" else (0, 0, 0)


def kaiser_beta(op: OpSpec) -> float:
    """Its magnitude, since I0 is even."""
    return float(abs(op.attrs["beta"])) if op.name == "KaiserWindow" else 0.0


@register_infer_type(*WINDOWS)
def window_type(op: OpSpec, window_length: TensorSpec) -> DType:
    check = Validator(op.label)
    check.check_type_name("window_length", window_length.dtype, INTEGERS)
    return check.check_type_name("dtype", op.attrs["dtype"], FLOATS)


@register_infer_shape(*WINDOWS)
def window_shape(op: OpSpec, window_length: TensorSpec) -> Shape:
    check = Validator(op.label)
    if window_length.size not in (1, UNKNOWN):
        check.fail("window_length", "of one element", f"shape {window_length.shape}")
    if window_length.value is None:
        return (UNKNOWN,)
    return (check.check_int("window_length", window_length.value[0], 0, op.attrs["max_length"]),)
