"""`RawKernel` and `RawModule`, with CuPy's signatures."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, TextIO

from msops.common.errors import user_frame
from msops.common.validator import Validator
from msops.kernels.gpu import simulator
from msops.kernels.gpu.errors import LaunchError
from msops.kernels.gpu.launch import DEFAULT_SHARED_BYTES, MOST_THREADS, Launch
from msops.kernels.gpu.occupancy import Resources
from msops.kernels.gpu.simulator.function import SimulatedFunction
from msops.kernels.gpu.simulator.variables import variable
from msops.simulator import arguments, launch
from msops.simulator.program import CUDADriverError, Program, program_for

_ATTRIBUTES = (
    "max_threads_per_block", "shared_size_bytes", "const_size_bytes", "local_size_bytes",
    "num_regs", "ptx_version", "binary_version", "cache_mode_ca", "max_dynamic_shared_size_bytes",
    "preferred_shared_memory_carveout",
)  # fmt: skip


class Code:
    """What a kernel and a module share. As in CuPy, nothing is compiled until it is needed."""

    file_path: str | None = None
    name_expressions: tuple[str, ...] | None = None

    def __init__(
        self,
        code: str | None,
        options: tuple[str, ...],
        backend: str,
        translate_cucomplex: bool,
        enable_cooperative_groups: bool,
        jitify: bool | None,
    ) -> None:
        check = Validator(type(self).__name__)
        self.code = None if code is None else check.check_value_type("code", code, str)
        self.options = check.check_value_type("options", options, tuple)
        for option in options:
            check.check_value_type("options", option, str)
        self.backend = check.check_choice("backend", backend, ("nvrtc", "nvcc"))
        self.translate_cucomplex, self.jitify = translate_cucomplex, jitify
        self.enable_cooperative_groups = enable_cooperative_groups
        self._script = user_frame()[1].rpartition(":")[0]

    @property
    def _program(self) -> Program:
        if self.code is None:
            raise NotImplementedError(
                f"The simulator runs CUDA source, so it cannot load {self.file_path}. Pass `code`."
            )
        is_for_nvrtc = self.backend == "nvrtc" and not (self.jitify or self.translate_cucomplex)
        names = self.name_expressions or ()
        return program_for(self.code, self.options, names, is_for_nvrtc, self._script)

    def compile(self, log_stream: TextIO | None = None) -> None:
        """Compiles it now, and writes NVRTC's output to `log_stream`."""
        if (compiled := self._program.compiled) and log_stream:
            log_stream.write(compiled.log)


class RawKernel(Code):
    """`cupy.RawKernel` for NumPy arrays: the simulator runs it, and checks every access.

    Args:
        code: CUDA source.
        name: A kernel that the code declares `extern "C"`.
        options: NVRTC's. `-D`, `-U`, `-I` and `--maxrregcount` have an effect.
        backend: "nvrtc" or "nvcc". With the first, NVRTC must accept the code if it is installed.
        translate_cucomplex: As in CuPy.
        enable_cooperative_groups: As in CuPy.
        jitify: As in CuPy. NVRTC is then not asked.

    Examples:
        >>> import numpy as np
        >>> from msops.simulator import RawKernel
        >>> code = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'
        >>> x = np.arange(4, dtype=np.float32)
        >>> RawKernel(code, "twice")((1,), (4,), (x,))
        >>> print(x)
        [0. 2. 4. 6.]
    """

    ptx_version = binary_version = simulator.DEVICE.arch
    cache_mode_ca = 0
    const_size_bytes = -1  # CuPy's value for an attribute that is not known.
    preferred_shared_memory_carveout = -1

    def __init__(
        self,
        code: str,
        name: str,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        translate_cucomplex: bool = False,
        *,
        enable_cooperative_groups: bool = False,
        jitify: bool | None = None,
    ) -> None:
        super().__init__(
            code, options, backend, translate_cucomplex, enable_cooperative_groups, jitify
        )
        self.name = self.__name__ = Validator("RawKernel").check_value_type("name", name, str)

    def __call__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[Any],
        *,
        shared_mem: int = 0,
        stream: Any = None,
    ) -> None:
        """Runs the grid, and returns when it has ended.

        Raises:
            KernelFault: If the kernel does what is undefined on a GPU.
            LaunchError: If a GPU would refuse the launch, or misread an argument.
        """
        function = self._function
        plan = Launch(
            function,
            simulator.DEVICE,
            self._sizes("grid", grid),
            self._sizes("block", block),
            shared_mem,
        )
        if shared_mem > self.max_dynamic_shared_size_bytes:
            raise LaunchError(
                f"For the kernel '{self.name}', the 'shared_mem' must be at most "
                f"{self.max_dynamic_shared_size_bytes}, but got {shared_mem}. Set its "
                "max_dynamic_shared_size_bytes first."
            )
        if self._resources and (refusal := self._resources.refusal(math.prod(plan.block))):
            raise LaunchError(f"The kernel '{self.name}' {refusal}.")
        self._run(plan, args, stream)

    def _run(self, plan: Launch, args: Sequence[Any], stream: Any) -> None:
        with launch.aligned_as_on_a_gpu(arguments.pack(self._function.signature, args)) as packed:
            launch.run(self._function, plan, packed)

    def _sizes(self, name: str, given: tuple[int, ...]) -> tuple[Any, ...]:
        """CuPy takes only a tuple, and launches one block where none is asked for."""
        Validator(self.name).check_value_type(name, given, tuple)
        return tuple(max(n, 1) if hasattr(n, "__index__") else n for n in given)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_function"}

    def compile(self, log_stream: TextIO | None = None) -> None:
        """Compiles it now, and writes NVRTC's output to `log_stream`."""
        super().compile(log_stream)
        self._function  # noqa: B018

    @functools.cached_property
    def _function(self) -> SimulatedFunction:
        return self._program.load(self.name)

    @property
    def _device(self) -> int:
        return 0

    @property
    def _resources(self) -> Resources | None:
        self.compile()
        compiled = self._program.compiled
        return compiled.kernels[self.name] if compiled else None

    @property
    def kernel(self) -> RawKernel:
        self.compile()
        return self

    @property
    def attributes(self) -> dict[str, int]:
        """CuPy's. Those that only NVRTC knows are -1 without it."""
        return {name: getattr(self, name) for name in _ATTRIBUTES}

    @property
    def num_regs(self) -> int:
        return self._resources.registers if self._resources else -1

    @property
    def local_size_bytes(self) -> int:
        return self._resources.local_bytes if self._resources else -1

    @property
    def max_threads_per_block(self) -> int:
        return self._resources.most_threads if self._resources else MOST_THREADS

    @property
    def shared_size_bytes(self) -> int:
        return self._function.static_shared_bytes

    @property
    def max_dynamic_shared_size_bytes(self) -> int:
        usual = DEFAULT_SHARED_BYTES - self.shared_size_bytes
        return self._program.dynamic_shared_bytes.get((self.name, self._device), usual)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size: int) -> None:
        room = simulator.DEVICE.shared_bytes - self.shared_size_bytes
        Validator(self.name).check_int("max_dynamic_shared_size_bytes", size, 0, room)
        self._program.dynamic_shared_bytes[self.name, self._device] = int(size)


class RawModule(Code):
    """`cupy.RawModule` for NumPy arrays: several kernels, which share their file's variables.

    Args:
        code: CUDA source.
        path: A cubin or PTX file, which the simulator cannot run.
        options: As for `RawKernel`.
        backend: As for `RawKernel`.
        translate_cucomplex: As in CuPy.
        enable_cooperative_groups: As in CuPy.
        name_expressions: The kernels that are not `extern "C"`, such as "scale<float>".
        jitify: As for `RawKernel`.
    """

    _kernel_type: ClassVar[type[RawKernel]] = RawKernel

    def __init__(
        self,
        code: str | None = None,
        *,
        path: str | None = None,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        name_expressions: Iterable[str] | None = None,
        jitify: bool | None = None,
    ) -> None:
        super().__init__(
            code, options, backend, translate_cucomplex, enable_cooperative_groups, jitify
        )
        check = Validator("RawModule")
        if (code is None) == (path is None):
            raise TypeError("For 'RawModule', exactly one of 'code' and 'path' must be given.")
        if path is not None:
            self.file_path = check.check_value_type("path", path, str)
        if name_expressions is not None:
            if code is None or backend != "nvrtc":
                check.fail("name_expressions", "None without code for NVRTC", name_expressions)
            self.name_expressions = tuple(name_expressions)

    def get_function(self, name: str) -> RawKernel:
        """The kernel with that `extern "C"` name, or that one of `name_expressions`."""
        kernel = self._kernel_type("", name)
        vars(kernel).update(vars(self))
        return kernel.kernel

    def get_global(self, name: str) -> Any:
        """The bytes of a `__device__` or `__constant__` variable, as an array to read or write."""
        self.compile()
        try:
            return variable(self._program.path, name, self._program.setup)
        except KeyError:
            raise CUDADriverError(
                f"The code has no device or constant variable {name!r}."
            ) from None
