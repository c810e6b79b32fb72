"""The Python side of shim.cpp: answers MindSpore's calls, on its own buffers."""

from __future__ import annotations

import ctypes
import functools
import threading
from pathlib import Path
from typing import Any

import numpy as np

from msops.bridges.mindspore.computation import Job
from msops.common.errors import BackendError
from msops.common.spec import Array, TensorSpec
from msops.kernels.cpu.toolchain import KERNEL_FLAGS, get_toolchain

_MOST_AXES = 64
_MESSAGE_BYTES = 4096
DEFINES = {"MOST_AXES": _MOST_AXES, "MESSAGE_BYTES": _MESSAGE_BYTES}

# MindSpore's C++ library, with its `operator new` and its function that throws std::runtime_error.
_CPP_LIBRARY = "libstdc++.so.6"
_CPP_FUNCTIONS = ("_Znwm", "_ZSt21__throw_runtime_errorPKc")

# A compiled graph may call any of these at any time, so none is ever dropped.
_jobs: list[Job] = []
_lock = threading.Lock()


class _Reply(ctypes.Structure):
    _fields_ = (
        ("is_done", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * _MOST_AXES),
        ("message", ctypes.c_char * _MESSAGE_BYTES),
    )


def enrol(job: Job) -> int:
    """The length of the ticket that stands for this job."""
    with _lock:
        _jobs.append(job)
        return len(_jobs)


def _view(address: int | None, spec: TensorSpec) -> Array:
    if not spec.size:
        return np.empty(spec.shape, spec.dtype.numpy)
    memory = (ctypes.c_char * spec.nbytes).from_address(address or 0)
    return np.frombuffer(memoryview(memory), spec.dtype.numpy).reshape(spec.shape)


def _answer(buffers: Any, ranks: Any, shapes: Any, reply: _Reply) -> None:
    def spec(index: int, dtype: Any) -> TensorSpec:
        return TensorSpec(tuple(shapes[index][: ranks[index]]) if ranks[index] else (), dtype)

    job = _jobs[shapes[0][0] - 1]
    specs = [spec(index, dtype) for index, dtype in enumerate(job.dtypes, 1)]
    if buffers:
        specs.append(spec(len(specs) + 1, job.result_dtype))
        *operands, out = (_view(buffers[index], each) for index, each in enumerate(specs, 1))
        job.run(operands, out)
    else:
        shape = job.infer_shape(specs)
        reply.rank, reply.shape[: len(shape)] = len(shape), shape


def _reply_to(buffers: Any, ranks: Any, shapes: Any, pointer: Any) -> None:
    reply = pointer.contents
    try:
        _answer(buffers, ranks, shapes, reply)
        reply.is_done = 1
    except BaseException as error:  # ctypes would only print it.
        text = f"{type(error).__name__}: {error}"
        clipped = text.encode(errors="replace")[: _MESSAGE_BYTES - 1]
        reply.message = clipped.decode(errors="ignore").encode()


_callback = ctypes.CFUNCTYPE(
    None,
    ctypes.POINTER(ctypes.c_void_p),
    ctypes.POINTER(ctypes.c_int),
    ctypes.POINTER(ctypes.POINTER(ctypes.c_int64)),
    ctypes.POINTER(_Reply),
)(_reply_to)


@functools.cache
def entry_point() -> str:
    """The shim, compiled and connected, in the form that `ops.Custom` takes."""
    try:
        cpp = ctypes.CDLL(_CPP_LIBRARY)
    except OSError as error:
        raise BackendError(f"The MindSpore bridge needs Linux and its libstdc++: {error}") from None
    flags = [flag for flag in KERNEL_FLAGS if flag != "-fno-exceptions"]
    source = Path(__file__).with_suffix(".cpp")
    path = get_toolchain().build(source, DEFINES, [*flags, "-funwind-tables"])
    ctypes.CDLL(str(path)).msops_connect(_callback, *(cpp[name] for name in _CPP_FUNCTIONS))
    return f"{path}:Msops"
