"""A kernel that has been inferred, initialised and resized for one set of inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from msops.common.dtype import as_dtype
from msops.common.errors import warn_once
from msops.common.interrupts import when_dropped
from msops.common.spec import UNKNOWN, Array, Arrays, OpSpec, Specs, TensorSpec
from msops.infer.registry import infer, value_dependent_inputs
from msops.kernels import memory
from msops.kernels.backend import HOST, Backend, get_backend
from msops.kernels.kernel_mod import KernelMod, ViewKernel
from msops.kernels.registry import choose_kernel, find_kernel


def spec_of(array: Array, *, with_value: bool = False) -> TensorSpec:
    value = tuple(array.ravel().tolist()) if with_value else None
    return TensorSpec(tuple(array.shape), as_dtype(array.dtype), value)


def input_specs(op: OpSpec, arrays: Arrays) -> tuple[TensorSpec, ...]:
    """The specs of an operator's inputs, with the values that its inference needs."""
    needed = value_dependent_inputs(op.name)
    return tuple(spec_of(array, with_value=i in needed) for i, array in enumerate(arrays))


def carve(block: Array, offset: int, spec: TensorSpec) -> Array:
    """An array of this spec inside a block of bytes."""
    return block[offset : offset + spec.nbytes].view(spec.dtype.numpy).reshape(spec.shape)


class Prepared:
    """An operator ready to launch. It never changes, so threads may share it.

    Its kernel's resources are released when the last cache or caller lets go of it.

    Attributes:
        outputs: The inferred outputs. A size that the data decides is unknown.
        buffers: What to allocate for them.
        backend: Where the caller's tensors live.
        runner: Where the kernel runs: the same, or the host if only a reference kernel exists.
        is_direct: Whether `kernel.launch` may be called as it is, on the caller's buffers.
    """

    kernel: KernelMod

    def __init__(
        self, op: OpSpec, inputs: Specs, backend: Backend, *, may_view: bool = False
    ) -> None:
        """`may_view` says that only `run` will be called, so that a view needs no compile."""
        self.op, self.inputs, self.backend = op, tuple(inputs), backend
        self.outputs = infer(op, self.inputs)
        kind, backend_name = choose_kernel(op, self.inputs, self.outputs[0].dtype, backend.name)
        self.is_view = issubclass(kind, ViewKernel)
        if self.is_view and may_view:
            plain = find_kernel(op.name, HOST.name, self.outputs[0].dtype)
            if plain and issubclass(plain, ViewKernel):
                kind, backend_name = plain, HOST.name
        self.runner = backend if self.is_view else get_backend(backend_name)
        if backend.on_device and self.runner is HOST:
            warn_once(
                ("host copy", op.name),
                f"'{op.name}' has no CUDA kernel, so its tensors are copied to the host and back.",
            )
        kernel = kind(op, backend_name)
        self.is_data_dependent = any(UNKNOWN in spec.shape for spec in self.outputs)
        self.buffers = self.outputs
        if self.is_data_dependent:
            bounds = zip(kernel.output_bounds(self.inputs), self.outputs, strict=True)
            self.buffers = tuple(TensorSpec(tuple(shape), spec.dtype) for shape, spec in bounds)
        for spec in self.buffers:
            self._check_fits(f"output {spec}", spec.nbytes)
        self.is_empty = not any(spec.size for spec in self.buffers)
        if not self.is_empty:
            kernel.init(self.inputs, self.outputs)
            kernel.resize(self.inputs, self.outputs)
            self._check_fits("workspace", kernel.workspace_size)
            self._resetter = when_dropped(kernel.reset_resource)
        self.kernel = kernel
        self.is_direct = self.runner is not HOST and not self.is_empty
        self.allocations = [
            (self._allocator(spec), spec.shape, spec.dtype.numpy) for spec in self.buffers
        ]

    def _allocator(self, spec: TensorSpec) -> Any:
        is_small = not self.runner.on_device and spec.nbytes < memory.POOLED_FROM
        return np.empty if is_small else self.runner.empty

    def _check_fits(self, what: str, size: int) -> None:
        capacity = self.runner.capacity()
        if size > capacity and not self.is_view:
            raise MemoryError(
                f"For '{self.op.label}', the {what} would take {size:,} bytes "
                f"({size / 2**30:,.1f} GiB), but there are only {capacity / 2**30:,.1f} GiB."
            )

    @property
    def workspace_size(self) -> int:
        """The bytes that `launch` needs from its caller, in `backend`'s memory."""
        return 0 if self.runner.on_device != self.backend.on_device else self.kernel.workspace_size

    def run(self, arrays: Arrays) -> Sequence[Array]:
        """Launches on any arrays of the right specs, into new outputs."""
        kernel, runner = self.kernel, self.runner
        strided, inputs = kernel.takes_strided_inputs, []
        for array in arrays:
            inputs.append(runner.adopt(array, strided))
        if self.is_view and not self.is_empty:
            return (kernel.view(inputs[0]),)  # type: ignore[attr-defined]
        outputs: tuple[Array, ...] = ()
        for empty, shape, dtype in self.allocations:
            outputs += (empty(shape, dtype),)
        workspace = runner.workspace(kernel.workspace_size) if kernel.workspace_size else None
        launch = kernel.launch if self.is_direct else self._launch_on_runner
        shapes = launch(inputs, workspace, outputs)
        if self.is_data_dependent:
            outputs = tuple(self.trim(outputs, shapes))
        if runner is not self.backend and self.backend.on_device:
            return [self.backend.adopt(output) for output in outputs]
        return outputs

    def launch(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> Any:
        """Launches on buffers that `backend` has adopted or allocated."""
        if not self.backend.on_device or self.runner is self.backend:
            return self._launch_on_runner(inputs, workspace, outputs)
        results = self.run(inputs)
        for output, result in zip(outputs, results, strict=True):
            output.reshape(-1)[: result.size] = result.reshape(-1)
        return [result.shape for result in results]

    def _launch_on_runner(self, inputs: Arrays, workspace: Array, outputs: Arrays) -> Any:
        if self.is_empty:
            return [spec.shape for spec in self.buffers]
        with np.errstate(all="ignore"):  # inf - inf is a result like any other, not a warning.
            shapes = self.kernel.launch(inputs, workspace, tuple(outputs))
        if shapes is not None and not self.is_data_dependent:
            raise TypeError(
                f"For '{self.op.name}', launch must write into `outputs` and return None, but it "
                f"returned {type(shapes).__name__}."
            )
        return shapes

    def trim(self, buffers: Arrays, shapes: Any) -> list[Array]:
        """The outputs whose shapes a data-dependent kernel has just returned."""
        if shapes is None:
            raise TypeError(f"For '{self.op.name}', launch must return the outputs' shapes.")
        return [
            buffer.reshape(-1)[: math.prod(shape)].reshape(shape)
            for buffer, shape in zip(buffers, shapes, strict=True)
        ]
