"""Matrix products in half types. cuBLAS takes them as they are, and adds in float32."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

from msops.common.dtype import HALVES, bfloat16
from msops.common.spec import Array, Arrays, OpSpec, Specs
from msops.kernels.backend import get_backend
from msops.kernels.generated import merged_axes
from msops.kernels.gpu import driver
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import register_default_kernel

_ONE, _ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)
_MOST_INT = 2**31 - 1


@register_default_kernel("MatMul", "BatchMatMul", backend="cuda", dtypes=HALVES)
class HalfProductKernel(KernelMod):
    variant = "cuBLAS"

    @classmethod
    def accepts(cls, op: OpSpec, inputs: Specs) -> bool:
        return all(0 not in x.shape and max(x.shape) <= _MOST_INT for x in inputs)

    def resize(self, inputs: Specs, outputs: Specs) -> None:
        (y,) = outputs
        backend: Any = get_backend(self.backend)
        # The simulator has no cuBLAS, and cuBLAS has no bfloat16 before sm_80.
        self.widens = not backend.on_device or (
            y.dtype is bfloat16 and backend.properties().arch < 80
        )
        self.flips = self.op.attrs["transpose_a"], self.op.attrs["transpose_b"]
        self.batches, strides = merged_axes(y.shape[:-2], [x.shape[:-2] for x in (*inputs, y)])
        sizes = [math.prod(x.shape[-2:]) for x in (*inputs, y)]
        self.strides = [[n * size for n in each] for each, size in zip(strides, sizes, strict=True)]

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        (y,) = outputs
        a, b = (x.swapaxes(-1, -2) if t else x for x, t in zip(inputs, self.flips, strict=True))
        if self.widens:
            with np.errstate(all="ignore"):
                y[...] = np.matmul(a.astype(np.float32), b.astype(np.float32))
        elif y.ndim == 2 and y.size > 1:
            np.matmul(a, b, out=y)
        else:  # CuPy would widen a batch, and round each term of a lone dot product.
            self._multiply_batches(inputs[0], inputs[1], y, terms=a.shape[-1])

    def _multiply_batches(self, a: Array, b: Array, y: Array, terms: int) -> None:
        cuda = driver.import_cupy().cuda
        cublas, handle = cuda.cublas, cuda.get_cublas_handle()
        kind = cuda.runtime.CUDA_R_16BF if y.dtype == bfloat16.numpy else cuda.runtime.CUDA_R_16F
        flip_a, flip_b = (cublas.CUBLAS_OP_T if t else cublas.CUBLAS_OP_N for t in self.flips)
        *outer, count = self.batches
        for place in itertools.product(*map(range, outer)):
            left, right, result = (
                (x.data.ptr + x.itemsize * _dot(place, steps), kind, x.shape[-1], steps[-1])
                for x, steps in zip((a, b, y), self.strides, strict=True)
            )
            # Read by columns, as cuBLAS does, each matrix is its transpose: so b comes first.
            cublas.gemmStridedBatchedEx(
                handle, flip_b, flip_a, y.shape[-1], y.shape[-2], terms, _ONE.ctypes.data, *right,
                *left, _ZERO.ctypes.data, *result, count, cublas.CUBLAS_COMPUTE_32F,
                cublas.CUBLAS_GEMM_DEFAULT,
            )  # fmt: skip


def _dot(place: tuple[int, ...], steps: list[int]) -> int:
    total: int = sum(map(operator.mul, place, steps))
    return total
