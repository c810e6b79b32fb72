"""Runs the reference kernel of an operator with no CUDA of its own as CuPy's array functions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import cast

import numpy as np

from msops.common.spec import Array, Arrays, Shape
from msops.kernels.kernel_mod import KernelMod


class _ArrayFunctions(KernelMod):
    variant = "CuPy array functions"

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> Sequence[Shape] | None:
        with np.errstate(all="ignore"):  # In the simulator NumPy computes, and a GPU never warns.
            return super().launch(inputs, workspace, outputs)


@functools.cache
def on_device(reference: type) -> type[KernelMod]:
    kind = type(reference.__name__, (_ArrayFunctions, reference), {"__module__": __name__})
    return cast(type[KernelMod], kind)
