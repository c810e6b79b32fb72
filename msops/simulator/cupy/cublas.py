"""The one function of cuBLAS that msops calls itself. Its matrices are stored by columns."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msops.common.dtype import bfloat16, float16, float32
from msops.simulator.cupy import machine
from msops.simulator.cupy.array import require_current
from msops.simulator.cupy.memory import pointer_at
from msops.simulator.cupy.missing import refuse

TYPES = {"CUDA_R_32F": 0, "CUDA_R_16F": 2, "CUDA_R_16BF": 14}
CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_GEMM_DEFAULT": -1,
}

_DTYPES = dict(zip(TYPES.values(), (float32.numpy, float16.numpy, bfloat16.numpy), strict=True))


def get_cublas_handle() -> int:
    return 1 + machine.getDevice()


def _matrices(
    shape: tuple[int, int, int], ptr: int, kind: int, leading: int, stride: int, flipped: int = 0
) -> NDArray[Any]:
    """`shape` is the count, the rows and the columns, after any transpose."""
    (count, rows, columns), dtype = shape, _DTYPES[kind]
    rows, columns = (columns, rows) if flipped else (rows, columns)
    pointer = pointer_at(ptr)
    if pointer is None or leading < rows:
        raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
    require_current(pointer.mem)
    steps = [dtype.itemsize * step for step in (stride, 1, leading)]
    stack = np.ndarray((count, rows, columns), dtype, pointer.bytes, strides=steps)
    return stack.swapaxes(1, 2) if flipped else stack


def gemmStridedBatchedEx(
    handle: int, transa: int, transb: int, m: int, n: int, k: int, alpha: int,
    A: int, Atype: int, lda: int, strideA: int, B: int, Btype: int, ldb: int, strideB: int,
    beta: int, C: int, Ctype: int, ldc: int, strideC: int, batchCount: int, computeType: int,
    algo: int,
) -> None:  # fmt: skip
    if computeType != CONSTANTS["CUBLAS_COMPUTE_32F"] or not _DTYPES.keys() >= {
        Atype,
        Btype,
        Ctype,
    }:
        refuse("cuBLAS's products in other types than float32 and the halves")
    machine.note("compute", "matmul")
    left = _matrices((batchCount, m, k), A, Atype, lda, strideA, transa)
    right = _matrices((batchCount, k, n), B, Btype, ldb, strideB, transb)
    result = _matrices((batchCount, m, n), C, Ctype, ldc, strideC)
    scale, kept = (ctypes.c_float.from_address(address).value for address in (alpha, beta))
    with np.errstate(all="ignore"):
        product = scale * (left.astype(np.float32) @ right.astype(np.float32))
        result[...] = product + kept * result.astype(np.float32) if kept else product
