"""Two-phase execution: `prepare` validates and plans once, `run` only launches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from msops.common.interpreter import Abstract, Interpreter, current
from msops.common.parameter import Parameter
from msops.common.spec import Array, OpSpec, TensorSpec
from msops.common.tensor import Tensor, as_tensor, is_device_array, wrap
from msops.common.validator import Validator
from msops.infer.registry import value_dependent_inputs
from msops.kernels import memory
from msops.kernels.backend import select_backend
from msops.runtime.dispatch import as_result, call, lookup, read, resident
from msops.runtime.mutation import assign, copy_into, may_overlap, writable
from msops.runtime.prepared import Prepared, carve, spec_of


def _overlap(first: Array, second: Array) -> bool:
    """Exact on the host, so that interleaved views of one array do not count."""
    if not may_overlap(first, second):
        return False
    try:
        return is_device_array(first) or bool(np.shares_memory(first, second, 1 << 20))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: Array) -> bool:
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach and array.size:
            return True
        reach += stride * (size - 1)
    return False


class _Conversions(Interpreter):
    """Notes the copies that a front end makes of its arguments, as in promoting a dtype."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[OpSpec, Sequence[Tensor], Tensor]] = []

    def process(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        result = call(op, *inputs)
        if inputs and not may_overlap(result._data, inputs[0]._data):
            self.calls.append((op, inputs, result))
        return result

    def read(self, parameter: Parameter) -> Tensor:
        return read(parameter)

    def assign(self, parameter: Parameter, value: Tensor) -> None:
        assign(parameter, value)


class Executor:
    """An operator bound to its input and output buffers. `prepare` makes one.

    Attributes:
        workspace_size: The bytes that `run` needs: the kernel's scratch memory, and room for a
            plain copy of each input or output that the kernel cannot use as it lies.
    """

    def __init__(
        self, op: OpSpec, inputs: Sequence[Tensor], out: Any, first: Sequence[Executor] = ()
    ) -> None:
        self._check, self._first = Validator(op.label), first
        if current.get() is not None and any(isinstance(x._data, Abstract) for x in inputs):
            inputs[0]._array()  # While tracing, this sends the function to pynative mode.
            self._check.fail("inputs", "plain tensors in 'prepare'", "ones under 'grad' or 'vmap'")
        arrays = [x._array() for x in inputs]
        backend = self._backend = select_backend(arrays)
        self._device = backend.device_of(arrays)
        with backend.scope(self._device):
            self._inputs = [resident(x, backend) for x in inputs]
            prepared = lookup(op, self._inputs, backend, self._device)
            if prepared.is_view:  # It has to be copied into the output.
                prepared = Prepared(op, prepared.inputs, backend)
            self._prepared = prepared
            if out is None:
                self._outputs = [
                    wrap(backend.empty(s.shape, s.dtype.numpy)) for s in prepared.buffers
                ]
            else:
                self._outputs = self._checked_outputs(out)
            self._wait_for_uploads = backend.mark()
        self._valued = [i for i in value_dependent_inputs(op.name) if i < len(inputs)]
        self._end = memory.align(prepared.workspace_size)
        strided = prepared.kernel.takes_strided_inputs
        self._staged_inputs = [self._stage(array, strided) for array in self._inputs]
        self._staged_outputs = [self._stage(y._array(), False) for y in self._outputs]
        self.workspace_size: int = max(
            [self._end and self._end + memory.ALIGNMENT, *(e.workspace_size for e in first)]
        )

    def _checked_outputs(self, out: Any) -> list[Tensor]:
        check, specs = self._check, self._prepared.outputs
        if self._prepared.is_data_dependent:
            check.fail("out", "None, as the data decides the output's shape", "a tensor")
        given = out if isinstance(out, tuple | list) else (out,)
        if len(given) != len(specs):
            check.fail("out", f"{len(specs)} tensors", len(given))
        outputs = [as_tensor(y, check.operator, "out") for y in given]
        others = self._sources()
        for y, spec in zip(outputs, specs, strict=True):
            check.check_type_name("out", y.dtype, {spec.dtype})
            check.check_shape("out", y.shape, spec.shape)
            array = y._array()
            if isinstance(array, np.ndarray) and not array.flags.writeable:
                check.fail("out", "writable", "a read-only array")
            if _overlaps_itself(array) or any(_overlap(array, other) for other in others):
                check.fail("out", "apart from the inputs and from itself", "memory that overlaps")
            others.append(array)
        self._backend.device_of(others)
        return outputs

    def _sources(self) -> list[Array]:
        return [array for executor in (self, *self._first) for array in executor._inputs]

    def _stage(self, array: Array, strided: bool) -> tuple[int, TensorSpec] | None:
        """Where in the workspace the array's plain copy goes, if it needs one."""
        if (
            is_device_array(array) == self._backend.on_device
            and (strided or array.flags.c_contiguous)
            and (is_device_array(array) or (array.flags.aligned and array.dtype.isnative))
        ):
            return None
        place = self._end, spec_of(array)
        self._end += memory.align(max(place[1].nbytes, 1))
        return place

    def _aligned(self, workspace: Any) -> Array:
        check, needed = self._check, self.workspace_size
        if workspace is None:
            return self._backend.workspace(needed) if needed else None
        if isinstance(workspace, bytearray | memoryview):
            workspace = np.asarray(workspace)
        block = as_tensor(workspace, check.operator, "workspace")._array()
        if block.nbytes < needed:
            check.fail("workspace", f"of at least {needed} bytes", block.nbytes)
        if not needed:
            return None
        if is_device_array(block) != self._backend.on_device:
            place = "a CuPy array" if self._backend.on_device else "in host memory"
            check.fail("workspace", place, type(block).__name__, TypeError)
        if not block.flags.c_contiguous or not getattr(block.flags, "writeable", True):
            check.fail("workspace", "contiguous and writable", "an array that is not")
        if any(_overlap(block, a) for a in (*self._sources(), *(y._data for y in self._outputs))):
            check.fail("workspace", "apart from the inputs and outputs", "memory that overlaps")
        self._backend.device_of([block, *self._inputs])
        return block.reshape(-1).view(np.uint8)[-_address(block) % memory.ALIGNMENT :]

    def run(self, workspace: Any = None, stream: Any = None) -> Any:
        """Reads the inputs as they are now, writes the outputs in place, and returns those.

        Args:
            workspace: A contiguous buffer of at least `workspace_size` bytes. If None, one is
                taken from the back end's pool.
            stream: On a GPU, the stream to launch on instead of the current one.
        """
        prepared = self._prepared
        with self._backend.scope(self._device, stream):
            block = self._aligned(workspace)
            self._wait_for_uploads()
            for executor in self._first:
                executor.run(workspace, stream)
            for i in self._valued:
                now, then = (
                    spec_of(self._inputs[i], with_value=True).value,
                    prepared.inputs[i].value,
                )
                if now != then:
                    self._check.fail(f"input {i}", f"{then}, as it was when prepared", now)
            targets = [writable(y, self._check.operator) for y in self._outputs]
            inputs = _buffers(block, self._inputs, self._staged_inputs)
            outputs = _buffers(block, targets, self._staged_outputs)
            for buffer, array in zip(inputs, self._inputs, strict=True):
                if buffer is not array:
                    copy_into(buffer, array)
            shapes = prepared.launch(inputs, block if prepared.workspace_size else None, outputs)
            for target, buffer in zip(targets, outputs, strict=True):
                if buffer is not target:
                    copy_into(target, buffer)
        if prepared.is_data_dependent:
            return as_result([wrap(y) for y in prepared.trim(targets, shapes)])
        return as_result(self._outputs)


def _address(array: Array) -> int:
    return memory.address(array) if isinstance(array, np.ndarray) else int(array.data.ptr)


def _buffers(block: Array, arrays: Sequence[Array], places: Sequence[Any]) -> list[Array]:
    pairs = zip(arrays, places, strict=True)
    return [array if place is None else carve(block, *place) for array, place in pairs]


def prepare(op: Any, *inputs: Any, out: Any = None) -> Executor:
    """Validates and plans one call of a Primitive, to be run any number of times.

    The executor keeps the inputs by reference: write new data into them between runs. On a native
    back end, a run that is given a workspace allocates no buffer.

    Args:
        op: A Primitive.
        inputs: The arguments that it would be called with. They may have any strides.
        out: Where to write the output, or a tuple for several, with any strides. It must have
            the inferred shape and dtype, and overlap no input. If None, it is allocated now.

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x, y = np.arange(4.0).reshape(1, 1, 2, 2), np.empty((1, 1, 1, 1))
        >>> executor = ms.prepare(ms.ops.MaxPool(2, 2), x, out=y)
        >>> _ = executor.run(np.empty(executor.workspace_size, np.uint8))
        >>> print(y)
        [[[[3.]]]]
    """
    if isinstance(op, type) or not hasattr(op, "bind"):
        Validator("prepare").fail("op", "an instance of a Primitive", repr(op), TypeError)
    conversions = _Conversions()
    spec, tensors = conversions.run(lambda: op.bind(*inputs))
    return Executor(spec, tensors, out, [Executor(*each) for each in conversions.calls])


def synchronize() -> None:
    """Waits until every launch on the current back end has finished."""
    select_backend(()).synchronize()
