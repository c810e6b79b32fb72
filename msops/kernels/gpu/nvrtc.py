"""Compiles CUDA with NVRTC, which needs no GPU.

CuPy's own compile step flushes subnormals to zero and its cache ignores headers, so msops calls
the library itself and hands CuPy the finished cubin.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.machinery
import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msops.common.errors import BackendError, CompileError
from msops.kernels.build import cache
from msops.kernels.gpu import everyday
from msops.kernels.gpu.source import PLAIN, Setup, program_text

OPTIONS = ("--std=c++17", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")

_WMMA = "crt/mma.h"
_TOOLKIT = "/usr/local/cuda"


class Cubin(NamedTuple):
    """`symbols` maps each instantiation to its name in the cubin."""

    cubin: bytes
    log: str
    symbols: dict[str, str]


@functools.cache
def _library() -> tuple[Any, str]:
    """NVRTC and the folder of CUDA's headers."""
    advice = (
        "Run: pip install 'cuda-toolkit[nvrtc,cudart,crt,cccl]==13.*' cuda-pathfinder (for "
        "CUDA 12, 'cuda-toolkit[nvrtc,cudart,nvcc,cccl]==12.*')."
    )
    try:
        from cuda import pathfinder

        if cupy := sys.modules.get("cupy"):
            # The finder prefers a loaded library, and CuPy loads the one that suits the driver.
            cupy.cuda.nvrtc.getVersion()
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
        headers = pathfinder.find_nvidia_header_directory("cudart")
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise BackendError(f"NVRTC was not found ({cause}). {advice}") from None
    if headers is None or not os.path.isfile(os.path.join(headers, "cuda_fp16.h")):
        raise BackendError(f"NVRTC is installed, but CUDA's headers were not found. {advice}")
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    return library, headers


@functools.cache
def include_folders() -> tuple[Path, ...]:
    """CUDA's headers. The runtime's wheel lacks crt/mma.h, so a toolkit may have to supply it."""
    from cuda import pathfinder

    headers = Path(_library()[1])
    nvcc = shutil.which("nvcc")
    others = [
        pathfinder.find_nvidia_header_directory("nvcc"),
        nvcc and Path(nvcc).resolve().parents[1] / "include",
        Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or _TOOLKIT, "include"),
    ]
    for folder in (headers, *map(Path, filter(None, others))):
        if (folder / _WMMA).is_file() and _major_version(folder) in (None, version()[0]):
            return tuple(dict.fromkeys([headers, folder]))
    return (headers,)


@functools.cache
def _library_folders() -> tuple[Path, ...]:
    """The headers of CCCL, which cooperative groups need, and of CuPy, where they are installed."""
    from cuda import pathfinder

    cccl = pathfinder.find_nvidia_header_directory("cccl")
    cupy = importlib.machinery.PathFinder.find_spec("cupy")  # Without importing it.
    folders = [Path(cccl)] if cccl else []
    if cupy and cupy.origin:
        folders.append(Path(cupy.origin).with_name("_core") / "include")
    return tuple(folders)


def _major_version(folder: Path) -> int | None:
    header = folder / "cuda_runtime_api.h"
    text = header.read_text(errors="replace") if header.is_file() else ""
    match = re.search(r"#define\s+CUDART_VERSION\s+(\d+)", text)
    return int(match[1]) // 1000 if match else None


def has_wmma() -> bool:
    """Whether `#include <mma.h>` compiles here."""
    return (include_folders()[-1] / _WMMA).is_file()


def _call(name: str, *arguments: Any) -> None:
    library = _library()[0]
    if status := getattr(library, name)(*arguments):
        raise CompileError(f"{name} failed: {library.nvrtcGetErrorString(status).decode()}")


@functools.cache
def version() -> tuple[int, int]:
    """NVRTC's version. Raises BackendError, with the fix, if it is not installed."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


@functools.cache
def architectures() -> tuple[int, ...]:
    count = ctypes.c_int()
    _call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
    numbers = (ctypes.c_int * count.value)()
    _call("nvrtcGetSupportedArchs", numbers)
    return tuple(numbers)


def settings() -> str:
    """All that a compile depends on besides its text and target, for cache keys."""
    return repr((version(), OPTIONS, has_wmma(), everyday.settings()))


def compile_text(
    text: str, name: str, expressions: Sequence[str], arch: int, options: Sequence[str] = ()
) -> Cubin:
    """Compiles these instantiations for `sm_<arch>`."""
    if arch not in architectures():
        raise BackendError(
            f"NVRTC {'.'.join(map(str, version()))} compiles for sm_{min(architectures())} to "
            f"sm_{max(architectures())}, but not for sm_{arch}. Install the CUDA version that "
            "supports this GPU."
        )
    flags = [*OPTIONS, f"--gpu-architecture=sm_{arch}", *options]
    flags += [f"-I{folder}" for folder in (*include_folders(), *_library_folders())]
    definitions, text = everyday.supply(text)
    first_line = f"#line 1 {json.dumps(name, ensure_ascii=False)}\n"
    text = everyday.NVRTC_PRELUDE + definitions + first_line + text
    program = ctypes.c_void_p()
    _call("nvrtcCreateProgram", ctypes.byref(program), text.encode(), name.encode(), 0, None, None)
    try:
        for expression in expressions:
            _call("nvrtcAddNameExpression", program, expression.encode())
        try:
            array = (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
            _call("nvrtcCompileProgram", program, len(flags), array)
        except CompileError:
            raise CompileError(
                f"NVRTC failed to compile {name} for sm_{arch}.\n{_log(program)}"
            ) from None
        symbols = {}
        for expression in expressions:
            symbol = ctypes.c_char_p()
            _call("nvrtcGetLoweredName", program, expression.encode(), ctypes.byref(symbol))
            symbols[expression] = (symbol.value or b"").decode()
        return Cubin(_output(program, "nvrtcGetCUBIN"), _log(program), symbols)
    finally:
        _call("nvrtcDestroyProgram", ctypes.byref(program))


def _output(program: ctypes.c_void_p, getter: str) -> bytes:
    size = ctypes.c_size_t()
    _call(f"{getter}Size", program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    _call(getter, program, buffer)
    return buffer.raw


def _log(program: ctypes.c_void_p) -> str:
    return _output(program, "nvrtcGetProgramLog").rstrip(b"\0").decode(errors="replace")


def build(path: Path, expression: str, arch: int, setup: Setup = PLAIN) -> tuple[Path, str]:
    """One instantiation's cubin in the disk cache, and the kernel's name in it."""
    text = program_text(path, expression, setup)
    key = [text, settings(), str(arch)]
    stem = re.sub(r"\W.*", "", expression)

    @functools.cache
    def program() -> Cubin:
        return compile_text(text, path.name, [expression], arch)

    cubin = cache.fetch(f"{stem}.cubin", key, lambda file: file.write_bytes(program().cubin))
    name = cache.fetch(
        f"{stem}.symbol", key, lambda file: file.write_text(program().symbols[expression])
    )
    return cubin, name.read_text()
