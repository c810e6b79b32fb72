"""Loads compiled kernels, and makes Python callables of them that cost as little as a built-in."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from msops.common.errors import BackendError, CompileError
from msops.common.spec import Array, Arrays
from msops.kernels import memory
from msops.kernels.build.sources import Source, macro_text
from msops.kernels.build.structs import Layout, describing_text, layout_size
from msops.kernels.cpu import cores
from msops.kernels.cpu.toolchain import INCLUDE_FOLDER, KERNEL_FLAGS, RUNTIME_SOURCE, get_toolchain

# (inputs, workspace, outputs, cores) -> status
Launcher: TypeAlias = Callable[[Arrays, Array, Arrays, bytes | None], int]

# The stable part of Python's C interface that the launcher calls, in the order of its `Python`.
# It is handed over at run time, so that no Python headers are needed.
_PYTHON_FUNCTIONS = (
    "PySequence_Size", "PySequence_GetItem", "Py_DecRef", "PyType_IsSubtype", "PyBytes_AsString",
    "PyBytes_Size", "PyLong_FromLong", "PyErr_SetString", "PyEval_SaveThread",
    "PyEval_RestoreThread", "PyCFunction_NewEx", "PyLong_AsLong",
)  # fmt: skip

# What MSOPS_KERNEL adds for a file whose functions take named structs.
_DESCRIBE = """
namespace msops_layout {
template <class Params, class Buffers> Layout<Params> of(int (*)(const Params&, Buffers));
}
#define MSOPS_DESCRIBE(name) \\
  MSOPS_EXPORT const decltype(msops_layout::of(msops_body_##name)) msops_layout_##name{};
"""


class _Entry(ctypes.Structure):
    """What MSOPS_KERNEL exports."""

    _fields_ = (("function", ctypes.c_void_p), ("params_size", ctypes.c_int64))


class Library:
    """One compiled source file, connected to the thread pool."""

    def __init__(
        self,
        path: Path,
        defines: Mapping[str, object],
        flags: Sequence[str],
        structs: tuple[type, ...] = (),
    ) -> None:
        self._files = Source(path, (INCLUDE_FOLDER,))
        self.path = path
        self._structs = structs
        self._entries: dict[str, _Entry] = {}
        self._layouts: dict[str, Layout] = {}
        prelude = describing_text(structs) + _DESCRIBE if structs else ""
        binary = get_toolchain().build(path, defines, (*KERNEL_FLAGS, *flags), prelude=prelude)
        self._handle = _load(binary, path)
        if hasattr(self._handle, "msops_pool"):
            pool = ctypes.cast(_runtime().msops_parallel_for, ctypes.c_void_p)
            ctypes.c_void_p.in_dll(self._handle, "msops_pool").value = pool.value
        self.source = macro_text(defines) + self._files.own_text

    def edited(self) -> bool:
        return self._files.edited()

    def pointer(self, name: str) -> int:
        """The value of an exported pointer."""
        return ctypes.c_void_p.in_dll(self._handle, name).value or 0

    def _entry(self, name: str) -> _Entry:
        try:
            return self._entries.get(name) or self._entries.setdefault(
                name, _Entry.in_dll(self._handle, f"msops_kernel_{name}")
            )
        except ValueError:
            raise CompileError(f"{self.path} does not define MSOPS_KERNEL({name}, ...).") from None

    def layout(self, name: str) -> Layout:
        """That of the parameters of the kernel of this name."""
        if name not in self._layouts:
            self._entry(name)
            words = ctypes.c_char * layout_size(self._structs)
            data = bytes(words.in_dll(self._handle, f"msops_layout_{name}"))
            self._layouts[name] = Layout(name, self._structs, data)
        return self._layouts[name]

    def launcher(self, name: str, params: bytes) -> Launcher:
        """The kernel of this name, with a copy of its parameters bound."""
        entry = self._entry(name)
        if len(params) != entry.params_size:
            raise TypeError(
                f"The kernel '{name}' in {self.path} takes {entry.params_size} bytes of "
                f"parameters, but got {len(params)}. An int is an int64_t and a float a double."
            )
        launcher: Launcher = _runtime().msops_bind(struct.pack("P", entry.function) + params)
        return launcher


_libraries: dict[tuple[Path, str, tuple[type, ...]], Library] = {}


def get_library(
    path: Path,
    defines: Mapping[str, object],
    flags: Sequence[str] = (),
    structs: tuple[type, ...] = (),
) -> Library:
    """The library for this source as it is now, compiled only if the cache lacks it."""
    key = (path, repr((sorted(defines.items()), flags)), structs)
    library = _libraries.get(key)
    if library is None or library.edited():
        library = _libraries[key] = Library(path, defines, flags, structs)
    return library


def replayer(table: bytes) -> Callable[[Arrays, int, bytes | None], int]:
    """(frame, first launch, cores) -> status * 2**32 + the number of launches made by then."""
    replay: Callable[[Arrays, int, bytes | None], int] = _runtime().msops_bind_replay(table)
    return replay


def _load(binary: Path, source: Path) -> ctypes.PyDLL:
    try:
        return ctypes.PyDLL(str(binary))
    except OSError as error:
        raise CompileError(f"{source} was compiled, but could not be loaded: {error}") from None


@functools.cache
def _runtime() -> Any:
    """The launcher and the thread pool, which all kernels share."""
    header_size = object.__basicsize__
    probe = np.empty(1)
    words = (ctypes.c_void_p * 2).from_address(id(probe) + header_size - struct.calcsize("P"))
    if list(words) != [id(np.ndarray), memory.address(probe)]:
        raise BackendError(
            "This build of Python or NumPy lays arrays out in a way that the 'cpu' back end "
            "does not know. Set MSOPS_BACKEND=reference."
        )
    threads = cores.thread_count()
    runtime = _load(get_toolchain().runtime, RUNTIME_SOURCE)
    table = [
        *(ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _PYTHON_FUNCTIONS),
        *map(id, (None, np.ndarray, TypeError)),
        header_size,
    ]
    oversubscribed = threads > len(cores.allowed_cores())
    runtime.msops_start((ctypes.c_void_p * len(table))(*table), threads, oversubscribed)
    for bind in (runtime.msops_bind, runtime.msops_bind_replay):
        bind.argtypes, bind.restype = (ctypes.py_object,), ctypes.py_object
    return runtime
