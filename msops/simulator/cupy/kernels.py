"""`cupy.RawKernel` and `cupy.RawModule`: those for NumPy, given device arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msops.kernels.gpu import driver
from msops.kernels.gpu.elf import Elf
from msops.kernels.gpu.errors import KernelFault, LaunchError
from msops.kernels.gpu.launch import Launch
from msops.simulator import arguments, launch, raw
from msops.simulator.cupy import machine
from msops.simulator.cupy.array import ndarray, require_current
from msops.simulator.cupy.memory import Memory, MemoryPointer, pointer_at
from msops.simulator.cupy.missing import refuse
from msops.simulator.program import CUDADriverError, Program

_MOST_SEARCHED_WORDS = 1024

_program_of = functools.cache(Program)


class _MayBeOurCubin(raw.Code):
    """msops's own back end loads cubins, whose sources are known."""

    @property
    def _program(self) -> Program:
        if self.file_path in driver.sources:
            path, _, setup = driver.sources[self.file_path]
            return _program_of(path, setup)
        return super()._program


class RawKernel(_MayBeOurCubin, raw.RawKernel):
    @property
    def _device(self) -> int:
        return machine.getDevice()

    def _run(self, plan: Launch, args: Sequence[Any], stream: Any) -> None:
        memories: list[Memory] = []
        values = list(args)
        for position, parameter in enumerate(self._function.signature.parameters[: len(values)]):
            value = values[position]
            if parameter.pointer and isinstance(value, int | np.integer) and value:
                value = pointer_at(int(value)) or refuse("memory that it did not allocate itself")
            if isinstance(value, ndarray | MemoryPointer):
                memories.append(value.data.mem if isinstance(value, ndarray) else value.mem)
                require_current(memories[-1])
                values[position] = value._host if isinstance(value, ndarray) else value.bytes
            if parameter.pointer == isinstance(value, ndarray | MemoryPointer):
                continue
            if isinstance(value, np.ndarray if parameter.pointer else ndarray | MemoryPointer):
                place = "host" if parameter.pointer else "device"
                raise LaunchError(
                    f"For the kernel '{self.name}', argument {position} must be {parameter}, but "
                    f"got an array on the {place}. CuPy passes a device array as its address, and "
                    "a NumPy array of one element as its value."
                )
        machine.enqueue(self.name, functools.partial(self._launch, plan, values, memories), stream)

    def _launch(self, plan: Launch, values: Sequence[Any], memories: Sequence[Memory]) -> None:
        try:
            launch.run(self._function, plan, arguments.pack(self._function.signature, values))
        except KernelFault:
            self._refuse_stored_pointers(values)
            raise
        for memory in memories:
            memory.given_to = self.name if memory.unwritten_words().any() else None

    def _refuse_stored_pointers(self, values: Sequence[Any]) -> None:
        """The kernel runs in another process, where only its pointer parameters lead to arrays."""
        for position, value in enumerate(values):
            data = np.asarray(value)
            if data.dtype.kind in "iuV" and data.itemsize % 8 == 0:
                words = np.frombuffer(data.tobytes(), np.uint64)[:_MOST_SEARCHED_WORDS]
                if any(map(pointer_at, words.tolist())):
                    refuse(
                        f"pointers within a struct, an array or an integer, which argument "
                        f"{position} of the kernel '{self.name}' has"
                    )


class RawModule(_MayBeOurCubin, raw.RawModule):
    _kernel_type = RawKernel

    def get_function(self, name: str) -> raw.RawKernel:
        if self.file_path in driver.sources:
            if name not in {
                symbol.name for symbol in Elf(Path(self.file_path).read_bytes()).symbols
            }:
                raise CUDADriverError(f"{self.file_path} has no {name!r}.")
            name = driver.sources[self.file_path][1]
        return super().get_function(name)

    def get_global(self, name: str) -> MemoryPointer:
        return MemoryPointer(Memory.over(super().get_global(name)), 0)
