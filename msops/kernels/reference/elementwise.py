"""Elementwise operators, written so that CuPy arrays can run them too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from msops.common.dtype import ALL_DTYPES, COMPLEXES, INTEGERS, bool_
from msops.common.spec import Array, Arrays, Specs
from msops.infer.elementwise import BINARY, BOOLS, COMPARISONS, UNARY
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_kernel

UFUNCS: dict[str, Any] = {
    "Neg": np.negative,
    "Square": np.square,
    "Abs": np.absolute,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "LogicalNot": np.logical_not,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.true_divide,
    "RealDiv": np.true_divide,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.remainder,
    "Pow": np.power,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
}


def divide_toward_zero(x: Array, y: Array, out: Array) -> None:
    floor = np.floor_divide(x, y)  # Not through fmod, which CuPy computes in float64.
    np.add(floor, (floor < 0) & (floor * y != x), out=out)


def _integer_power(x: Array, y: Array, out: Array) -> None:
    """NumPy refuses negative exponents. Their result is 0 unless the base is 1 or -1."""
    negative = y < 0
    np.power(x, np.where(negative, y & 1, y), out=out)
    np.multiply(out, ~negative | (np.absolute(x) == 1), out=out)


_FOR_INTEGERS = {"RealDiv": divide_toward_zero, "Pow": _integer_power}


class UfuncKernel(KernelMod):
    takes_strided_inputs = True

    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.function: Callable[..., Any] = UFUNCS[self.op.name]
        if inputs[0].dtype in INTEGERS:
            self.function = _FOR_INTEGERS.get(self.op.name, self.function)

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        self.function(*inputs, out=outputs[0])


for _name in UFUNCS:
    _dtypes = BOOLS if _name in COMPARISONS else (UNARY | BINARY)[_name]
    register_kernel(_name, backend="reference", dtypes=_dtypes)(UfuncKernel)


@register_kernel("Select", backend="reference", dtypes=ALL_DTYPES)
class SelectKernel(KernelMod):
    takes_strided_inputs = True

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        outputs[0][...] = np.where(*inputs)


@register_kernel("Cast", "Identity", "StopGradient", backend="reference", dtypes=ALL_DTYPES)
class CopyKernel(KernelMod):
    takes_strided_inputs = True

    def init(self, inputs: Specs, outputs: Specs) -> None:
        keeps_imaginary = outputs[0].dtype in COMPLEXES or outputs[0].dtype is bool_
        self.drops_imaginary = inputs[0].dtype in COMPLEXES and not keeps_imaginary

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        outputs[0][...] = inputs[0].real if self.drops_imaginary else inputs[0]
