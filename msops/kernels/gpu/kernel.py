"""The base class of kernels written in CUDA."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, TypeAlias, cast

import numpy as np

from msops.common.dtype import DType
from msops.common.modules import folder_of
from msops.common.spec import Array, Arrays, OpSpec, Shape
from msops.kernels.backend import get_backend
from msops.kernels.build.sources import macro_text
from msops.kernels.gpu.arguments import Divider, bytes_type, cuda_type, divider, index_type, record
from msops.kernels.gpu.backend import KernelBackend
from msops.kernels.gpu.launch import Device, Launch
from msops.kernels.gpu.replay.recording import Fail, recorder
from msops.kernels.gpu.source import Setup, read_source
from msops.kernels.kernel_mod import KernelMod

__all__ = [
    "CudaKernel", "Divider", "FirstError", "Instantiation", "Launch", "bytes_type", "cuda_type",
    "divider", "index_type", "record",
]  # fmt: skip

TemplateArgument: TypeAlias = DType | int | bool | str
_Launcher: TypeAlias = Callable[..., Sequence[Shape] | None]


@dataclass(frozen=True)
class Instantiation:
    """One `__global__` function with its template arguments, and what its machine code must show.

    Attributes:
        name: The function's name.
        template: Its template arguments: dtypes, ints, bools or C++ text.
        file: The source, if it is not the kernel class's `file`.
        tuned: Whether a register spill is an error.
        instructions: Those that must be in its sm_90 code, such as "LDG.E.128" and "HMMA".
        least_arch: The oldest architecture on which it is launched.
        defines: Macros to add to the kernel class's `defines`.
        threads: The size of the block that its registers must allow. `plan` sets it.
    """

    name: str
    template: Sequence[TemplateArgument] = ()
    file: str | Path | None = None
    tuned: bool = False
    instructions: Sequence[str] = ()
    least_arch: int = 75
    defines: Mapping[str, object] = field(default_factory=dict, hash=False)
    threads: int = field(default=1, compare=False)

    @property
    def expression(self) -> str:
        """As C++ writes it: `scale<float, 4>`."""
        if not self.template:
            return self.name
        return f"{self.name}<{', '.join(map(_template_text, self.template))}>"


def _template_text(argument: TemplateArgument) -> str:
    if isinstance(argument, DType):
        return cuda_type(argument)
    return str(argument).lower() if isinstance(argument, bool | np.bool_) else str(argument)


class CudaKernel(KernelMod):
    """A kernel that launches functions of a .cu file, on a GPU or in the simulator.

    A subclass names its `file`, calls `plan` in `resize`, and calls the plans in `launch`::

        @register_kernel("Scale", backend="cuda", dtypes=FLOATS)
        class ScaleKernel(CudaKernel):
            file = "scale.cu"

            def resize(self, inputs, outputs):
                x = inputs[0]
                self.scale = self.plan("scale", x.dtype, grid=self.grid_for(x.size))

            def launch(self, inputs, workspace, outputs):
                self.scale(inputs[0], outputs[0], inputs[0].size, self.op.attrs["factor"])

    A plan checks its arguments against the function's signature. A pointer takes an array of its
    element type, a slice of the workspace, or None. A number takes a Python number, or a NumPy
    scalar of exactly its type. A struct takes a frozen dataclass, whose fields are checked against
    it by name, order and kind, or a `record` or a ctypes Structure of its size.

    Attributes:
        file: The CUDA source, relative to the module of the class that sets it.
        alignment: `launch` gets inputs and outputs whose addresses are multiples of this. The rare
            view that is not goes through a copy. Set it to 1 if no load is wider than an element.
        defines: The macros that the file is compiled with.
        structs: The dataclasses that its launches take as arguments.
        planned: The instantiations that `resize` has planned.
    """

    file: ClassVar[str | Path]
    alignment: ClassVar[int] = 16
    defines: Mapping[str, object] = {}
    structs: ClassVar[tuple[type, ...]] = ()

    _folder: ClassVar[Path]

    def __init__(self, op: OpSpec, backend: str = "cuda") -> None:
        super().__init__(op, backend)
        self.planned: list[Instantiation] = []
        self._host = cast(KernelBackend, get_backend(backend))
        self._default_variant = ""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "file" in vars(cls):
            cls._folder = folder_of(cls)
        if not hasattr(cls.launch, "supervised"):
            cls.launch = _supervise(cls.launch)  # type: ignore[method-assign]

    @classmethod
    def instantiations(cls) -> Iterable[Instantiation]:
        """Everything that `plan` may be asked for, so that NVRTC can check it all with no GPU.

        Listing is optional, but a class that lists any must list all.
        """
        return ()

    @classmethod
    def locate(cls, instantiation: Instantiation) -> Path:
        return cls._folder / (instantiation.file or cls.file)

    @classmethod
    def complete(cls, instantiation: Instantiation) -> Instantiation:
        """With its file's path, and with this class's macros."""
        defines = {**cls.defines, **instantiation.defines}
        return replace(instantiation, file=cls.locate(instantiation), defines=defines)

    @property
    def device(self) -> Device:
        """The GPU that is being planned for: its `arch`, `multiprocessors` and `shared_bytes`."""
        return self._host.properties()

    def grid_for(self, count: int, block: int = 256) -> int:
        """The blocks for a grid-stride loop over `count` items: one item a thread, up to a cap."""
        return min(-(-count // block), self.device.multiprocessors * (16384 // block))

    def plan(
        self,
        name: str,
        *template: TemplateArgument,
        grid: int | Sequence[int],
        block: int | Sequence[int] = 256,
        shared_bytes: int = 0,
        file: str | Path | None = None,
        defines: Mapping[str, object] | None = None,
        wrapper: Path | None = None,
    ) -> Launch:
        """Compiles `name<template...>` if need be, and fixes the geometry of its launches.

        Args:
            name: A `__global__` function.
            template: Its template arguments: dtypes, ints, bools or C++ text.
            grid: The blocks, along up to three axes. With none, the launch does nothing.
            block: The threads of each block.
            shared_bytes: The dynamic shared memory of each block.
            file: A source to use in place of `self.file`.
            defines: Macros to add to `self.defines`.
            wrapper: A generated file that includes the source, to compile in its place.
        """
        path = self._folder / (file or self.file)
        wanted = Instantiation(name, template, path)
        expression = wanted.expression
        listed = _listed(cast(type, type(self)))
        if listed and (path, expression) not in listed:
            raise LookupError(f"{type(self).__name__}.instantiations() must list {expression}.")
        defines = {**self.defines, **(defines or {})}
        if wrapper:  # What is listed of the machine code does not hold for it.
            path, wanted = wrapper, replace(wanted, file=wrapper)
        function = self._host.load(path, expression, Setup(macro_text(defines), self.structs))
        launch = Launch(function, self.device, grid, block, shared_bytes)
        wanted = listed.get((path, expression), wanted)
        threads = math.prod(launch.block)
        self.planned.append(replace(wanted, file=path, defines=defines, threads=threads))
        names = " + ".join(dict.fromkeys(planned.expression for planned in self.planned))
        if self.variant == self._default_variant:
            self.variant = names
        self._default_variant = names
        files = dict.fromkeys(map(self.locate, self.planned))
        texts = (read_source(file).own_text for file in files)
        self.source = f"// {names}\n" + macro_text(defines) + "\n".join(texts)
        return launch

    def reset_resource(self) -> None:
        self.planned = []


@functools.cache
def _listed(kernel: type[CudaKernel]) -> dict[tuple[Path, str], Instantiation]:
    return {(kernel.locate(each), each.expression): each for each in kernel.instantiations()}


_launching: ContextVar[CudaKernel | None] = ContextVar("msops_launching", default=None)


def _supervise(launch: _Launcher) -> Any:
    """Gives `launch` aligned buffers and, in the simulator, checks that it wrote its outputs."""

    @functools.wraps(launch)
    def supervised(
        self: CudaKernel, inputs: Arrays, workspace: Array, outputs: Arrays
    ) -> Sequence[Shape] | None:
        host, alignment = self._host, self.alignment
        if host.on_device:  # The usual launch, kept short: a small kernel takes microseconds.
            addresses = 0
            for array in (*inputs, *outputs):
                addresses |= array.data.ptr
            if not addresses % alignment:
                return launch(self, inputs, workspace, outputs)
        elif _launching.get() is self:  # Through super().
            return launch(self, inputs, workspace, outputs)
        inputs = [
            _copy(host, array) if host.address(array) % alignment else array for array in inputs
        ]
        targets = [
            _like(host, array) if host.address(array) % alignment else array for array in outputs
        ]
        if workspace is not None and workspace.size > self.workspace_size:
            workspace = workspace[: self.workspace_size]
        token = _launching.set(self)
        try:
            with host.watch(inputs, workspace, targets) as watch:
                shapes = launch(self, inputs, workspace, targets)
                if watch:
                    watch.finish(self.variant, shapes)
        finally:
            _launching.reset(token)
        for output, target in zip(outputs, targets, strict=True):
            if target is not output:
                output[...] = target
        return shapes

    supervised.supervised = True  # type: ignore[attr-defined]
    return supervised


def _like(host: KernelBackend, array: Array) -> Array:
    return host.workspace(array.nbytes)[: array.nbytes].view(array.dtype).reshape(array.shape)


def _copy(host: KernelBackend, array: Array) -> Array:
    copy = _like(host, array)
    copy[...] = array
    return copy


class FirstError:
    """Lets a kernel report bad data, such as an index out of range, so that `launch` can raise.

    Reserve the first `FirstError.size` bytes of the workspace, and pass `flag` for a parameter
    `msops::FirstError* error`. A thread calls `error->report(position)`.
    """

    size = 64

    def __init__(self, workspace: Array) -> None:
        self.flag = workspace[:8]
        self.flag.fill(0xFF)

    def position(self) -> int | None:
        """The lowest position reported, if any. Reading it waits for the kernel."""
        position = int(self.flag.view(np.int64)[0])
        return None if position == -1 else position

    def check(self, values: Array, fail: Fail) -> None:
        """If a position was reported, calls `fail` with the integer at that place in `values`.

        It waits for the kernel, except in a graph's replay of a `replayable` launch. There `fail`
        is called when a value is next read, and until then no graph changes a Parameter.
        """
        if (recording := recorder.get()) is not None:
            recording.defer(self.flag, values, fail)
        elif (position := self.position()) is not None:
            fail(int(values.reshape(-1)[position]))
