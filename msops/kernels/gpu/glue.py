"""The operators with no CUDA of their own, which run as CuPy's array functions.

Their reference kernels call only NumPy functions that hand CuPy arrays over to CuPy, so each is
registered for "cuda" as it is, and tensors stay on the device.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from typing import cast

import numpy as np

from msops.common.dtype import FLOATS
from msops.common.spec import Array, Arrays, Shape
from msops.kernels.kernel_mod import KernelMod, ViewKernel
from msops.kernels.reference.reduction import widened
from msops.kernels.registry import _kernels, register_kernel

_FAMILIES = (
    "activation", "creation", "elementwise", "indexing", "layout", "linear", "loss",
    "normalization", "optimizer", "reduction", "unique",
)  # fmt: skip


class _ArrayFunctions(KernelMod):
    variant = "CuPy array functions"

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> Sequence[Shape] | None:
        with np.errstate(all="ignore"):  # In the simulator NumPy computes, and a GPU never warns.
            return super().launch(inputs, workspace, outputs)


@register_kernel("FloorDiv", "FloorMod", backend="cuda", dtypes=FLOATS)
class FloorDivisionKernel(KernelMod):
    """CuPy floors a rounded quotient, so its 1 // 0.1 is 10. Python's rule starts from fmod."""

    takes_strided_inputs = True
    variant = _ArrayFunctions.variant

    @np.errstate(all="ignore")
    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        x, y = map(widened, inputs)
        rest = np.fmod(x, y)
        wraps = (rest != 0) & ((rest < 0) != (y < 0))
        if self.op.name == "FloorMod":
            outputs[0][...] = np.copysign(np.where(wraps, rest + y, rest), y)
        else:
            quotient = (x - rest) / y - wraps  # Whole, but for rounding.
            floor = np.floor(quotient)
            floor = np.copysign(floor + (quotient - floor > 0.5), x / y)
            outputs[0][...] = np.where(y == 0, x / y, floor)


@functools.cache
def _on_device(reference: type) -> type[KernelMod]:
    kind = type(reference.__name__, (_ArrayFunctions, reference), {"__module__": __name__})
    return cast(type[KernelMod], kind)


def _register() -> None:
    modules = {importlib.import_module(f"msops.kernels.reference.{f}").__name__ for f in _FAMILIES}
    for (name, _, dtype), kernel in list(_kernels.entries.items()):
        # A view needs no kernel on any back end.
        is_glue = kernel.__module__ in modules and not issubclass(kernel, ViewKernel)
        if is_glue and (name, "cuda", dtype) not in _kernels.entries:
            register_kernel(name, backend="cuda", dtypes=[dtype])(_on_device(cast(type, kernel)))


_register()
