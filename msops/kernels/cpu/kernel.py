"""The base class of kernels written in C++."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from msops.common.dtype import DType, accumulator
from msops.common.modules import folder_of
from msops.common.spec import Array, Arrays, OpSpec, Specs
from msops.kernels import memory
from msops.kernels.build.structs import Table, is_struct
from msops.kernels.cpu import cores
from msops.kernels.cpu.library import Launcher, get_library
from msops.kernels.cpu.toolchain import get_toolchain
from msops.kernels.kernel_mod import KernelMod

__all__ = ["CpuKernel", "Table", "c_type"]

_C_TYPES = {
    "bool": "bool", "float16": "msops::float16", "bfloat16": "msops::bfloat16", "float32": "float",
    "float64": "double", "complex64": "msops::complex64", "complex128": "msops::complex128",
}  # fmt: skip

_selected_cores = cores.selected.get


def c_type(dtype: DType) -> str:
    """The C++ type of one element."""
    return _C_TYPES.get(dtype.name, f"{dtype.name}_t")


class CpuKernel(KernelMod):
    """A kernel whose launch is one C++ function, declared with MSOPS_KERNEL.

    A subclass names its `file` and calls `bind` in `resize`::

        @dataclass(frozen=True)
        class Scale:  # struct Scale { int64_t size; double factor; };
            size: int
            factor: float

        @register_kernel("Scale", backend="cpu", dtypes=FLOATS)
        class ScaleKernel(CpuKernel):
            file = "scale.cpp"

            def resize(self, inputs, outputs):
                self.bind("scale", Scale(inputs[0].size, self.op.attrs["factor"]))

    Attributes:
        file: The C++ source, relative to the module of the class that sets it.
        flags: Further compiler flags.
        defines: The macros that the file is compiled with. `init` sets `DTYPE` to the C++ type
            of the first output. Each distinct set of them costs one compile.
        structs: The types that `bind` is given, if the functions of one file take several. One
            compile then serves them all.
    """

    file: ClassVar[str | Path]
    flags: ClassVar[tuple[str, ...]] = ()
    defines: Mapping[str, object] = {}
    structs: ClassVar[tuple[type, ...]] = ()

    _folder: ClassVar[Path]

    def __init__(self, op: OpSpec, backend: str = "cpu") -> None:
        super().__init__(op, backend)
        self._launcher: Launcher = _unbound
        self._entry = ""
        self._tables: list[Array] = []

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "file" in vars(cls):
            cls._folder = folder_of(cls)

    @property
    def vector_bytes(self) -> int:
        """The width of `msops::Vec`: 16, 32 or 64."""
        return get_toolchain().vector_bytes

    @property
    def vector_registers(self) -> int:
        return get_toolchain().vector_registers

    @property
    def max_workers(self) -> int:
        """`parallel_for` passes worker indices below this. Size scratch by it, never chunks."""
        return cores.thread_count()

    def lanes(self, dtype: DType) -> int:
        """The elements of `dtype` that one `msops::load` reads."""
        return self.vector_bytes // accumulator(dtype).itemsize

    def init(self, inputs: Specs, outputs: Specs) -> None:
        self.defines = {"DTYPE": c_type(outputs[0].dtype), **self.defines}

    def bind(
        self,
        entry: str,
        params: Any,
        defines: Mapping[str, object] | None = None,
        file: str | Path | None = None,
    ) -> None:
        """Chooses the function that `launch` runs, compiling it if need be.

        Args:
            entry: The name given to MSOPS_KERNEL.
            params: The function's parameter struct: a dataclass, whose fields are checked against
                it by name, order and kind. Only the size is checked of a ctypes Structure, bytes,
                or a tuple of the fields in order. There an int or bool is an `int64_t`, a float is
                a `double`, a NumPy array is a pointer to its elements, and nested tuples and lists
                are flattened.
            defines: Macros to add to `self.defines`.
            file: A source to use in place of `self.file`.
        """
        path = self._folder / (file or self.file)
        structs = self.structs
        named = is_struct(params, structs)
        if named and type(params) not in structs:
            structs = (type(params),)
        library = get_library(path, {**self.defines, **(defines or {})}, self.flags, structs)
        tables: list[Array] = []
        packed = library.layout(entry).pack(params, tables) if named else pack(params, tables)
        self._launcher = library.launcher(entry, packed)
        self._tables = tables
        self.source = library.source
        if self.variant in ("", self._entry):
            self.variant = entry
        self._entry = entry

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        if status := self._launcher(inputs, workspace, outputs, _selected_cores()):
            self.handle_status(status, inputs, workspace, outputs)

    def sole_launcher(self) -> Launcher | None:
        """The C++ function, if `launch` does no more than call it. A graph then calls it itself."""
        is_plain = type(self).launch is CpuKernel.launch
        return self._launcher if is_plain and self._launcher is not _unbound else None

    def handle_status(self, status: int, inputs: Arrays, workspace: Array, outputs: Arrays) -> None:
        """What follows a launch that did not return 0."""
        raise self.error(status, inputs)

    def error(self, status: int, inputs: Arrays) -> Exception:
        """The exception for a function that returned `status` and not 0."""
        return RuntimeError(f"For '{self.op.label}', the C++ kernel failed with status {status}.")

    def reset_resource(self) -> None:
        self._launcher = _unbound
        self._tables = []


def _unbound(*arguments: object) -> int:
    raise RuntimeError("A CpuKernel must call bind in resize before it is launched.")


def pack(value: Any, tables: list[Array]) -> bytes:
    """The bytes of a parameter struct. The arrays that it points to are added to `tables`."""
    if isinstance(value, int | np.integer | np.bool_):
        return struct.pack("q", int(value))
    if isinstance(value, float | np.floating):
        return struct.pack("d", value)
    if isinstance(value, tuple | list):
        return b"".join(pack(item, tables) for item in value)
    if isinstance(value, np.ndarray):
        tables.append(np.ascontiguousarray(value))
        return struct.pack("Q", memory.address(tables[-1]))
    if value is None:
        return bytes(8)
    if isinstance(value, bytes | ctypes.Structure):
        return bytes(value)
    raise TypeError(
        "For 'CpuKernel.bind', the 'params' must hold ints, floats, NumPy arrays, None, bytes or "
        f"ctypes Structures, but got {type(value).__name__}."
    )
