"""The computations behind MindSpore's custom operators, which each have just one result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msops.bridges.program import refuse_parameter
from msops.common.cache import BoundedCache
from msops.common.dim import Dim
from msops.common.dtype import DType, int64
from msops.common.spec import UNKNOWN, Array, Arrays, OpSpec, Shape, Specs, TensorSpec
from msops.common.tensor import Tensor, wrap
from msops.grad.transforms import GradOperation
from msops.infer.registry import value_dependent_inputs
from msops.kernels.kernel_mod import KernelMod
from msops.kernels.registry import choose_kernel
from msops.runtime.dispatch import as_outputs, call
from msops.runtime.executor import Executor
from msops.runtime.graph.ir import Graph, Node, Value
from msops.runtime.graph.passes import remove_dead_code
from msops.runtime.graph.trace import Tracer
from msops.runtime.mutation import copy_into
from msops.runtime.prepared import spec_of


def trace(function: Callable[..., Any], specs: Specs) -> Graph:
    stand_ins = [Tensor(shape=spec.shape, dtype=spec.dtype) for spec in specs]
    graph = Tracer().trace(function, (stand_ins, {}), specs)
    for parameter in graph.parameters.values():
        refuse_parameter(parameter)
    # This is what keeps a gradient from running the forward pass again for nothing.
    remove_dead_code(graph, report=False)
    return graph


class Job(Protocol):
    """What MindSpore's calls reach: operands of these `dtypes` in, one result out."""

    dtypes: Sequence[DType]
    result_dtype: DType

    def infer_shape(self, specs: Specs) -> Shape: ...

    def run(self, operands: Arrays, out: Array) -> None: ...


class Computation:
    """A function of tensors with one result. The specs give dtypes and ranks, but no sizes."""

    def __init__(
        self, function: Callable[..., Tensor], operands: Specs, result: TensorSpec
    ) -> None:
        self.function, self.operands, self.result = function, operands, result
        # Graph mode would take a result of rank 0 for a Python number, so it leaves with one axis.
        self.is_scalar = not result.ndim
        if self.is_scalar:
            self.function = lambda *tensors: function(*tensors).reshape((1,))
            self.result = result._replace(shape=(1,))
        self.dtypes: Sequence[DType] = [spec.dtype for spec in operands]
        self.result_dtype = result.dtype
        self._graphs: BoundedCache[tuple[TensorSpec, ...], Graph] = BoundedCache(64)

    def _graph(self, specs: Specs) -> Graph:
        key = tuple(specs)
        return self._graphs.get(key) or self._graphs.put(key, trace(self.function, key))

    @property
    def is_sized_by_values(self) -> bool:
        """Whether the operands' shapes may not be enough to tell the result's."""
        nodes = self._graph(self.operands).nodes
        return UNKNOWN in self.result.shape and any(map(_is_sized_by_values, nodes))

    def infer_shape(self, specs: Specs) -> Shape:
        shape: Shape = self._graph(specs).output.spec.shape
        return shape

    def evaluate(self, operands: Arrays, out: Array | None = None) -> Array:
        """The result, which the last kernel writes straight into `out` where it can."""
        graph = self._graph([spec_of(x) for x in operands])
        values = dict(zip(graph.inputs, operands, strict=True)) | graph.constants

        def size(dim: Dim) -> Any:
            return dim.evaluate(lambda value: values[value].shape)

        for node in graph.nodes:
            op: OpSpec = node.op.with_dims(size) if node.op.dims() else node.op
            inputs = [wrap(values[value]) for value in node.inputs]
            if out is not None and _can_write_into(node, graph.output, out):
                Executor(op, inputs, out).run()
                return out
            outputs = (y._array() for y in as_outputs(call(op, *inputs)))
            values.update(zip(node.outputs, outputs, strict=True))
        return values[graph.output]

    def run(self, operands: Arrays, out: Array) -> None:
        result = self.evaluate(operands, out)
        if result.shape != out.shape:
            raise RuntimeError(
                f"MindSpore expects shape {out.shape}, but msops gave {result.shape}."
            )
        if result is not out:
            copy_into(out, result)


def _can_write_into(node: Node, result: Value, out: Array) -> bool:
    return len(node.outputs) == 1 and node.outputs[0] is result and result.spec == spec_of(out)


def _is_sized_by_values(node: Node) -> bool:
    kernel, _ = choose_kernel(node.op.name, "reference", node.outputs[0].spec.dtype)
    is_data_dependent = kernel.output_bounds is not KernelMod.output_bounds
    return is_data_dependent or bool(value_dependent_inputs(node.op.name))


class Gradient(Computation):
    """From another computation's operands and its result's gradient, one operand's gradient."""

    def __init__(self, forward: Computation, index: int) -> None:
        def gradient(*tensors: Tensor) -> Any:
            *operands, dout = tensors

            def of_one(x: Tensor) -> Tensor:
                return forward.function(*operands[:index], x, *operands[index + 1 :])

            return GradOperation(sens_param=True)(of_one)(operands[index], dout)

        super().__init__(gradient, (*forward.operands, forward.result), forward.operands[index])
        self._index = index

    def infer_shape(self, specs: Specs) -> Shape:
        return specs[self._index].shape or (1,)


class Measure:
    """The lengths of the rulers for another computation's result."""

    def __init__(self, measured: Computation) -> None:
        self._measured, self.dtypes, self.result_dtype = measured, measured.dtypes, int64

    def infer_shape(self, specs: Specs) -> Shape:
        return (self._measured.result.ndim,)

    def run(self, operands: Arrays, out: Array) -> None:
        out[...] = [size + 1 for size in self._measured.evaluate(operands).shape]


class Ruled:
    """Another computation, followed by one ruler for each axis of its result.

    MindSpore's inference sees shapes but never values, so each size arrives as the length of a
    tensor. A ruler is one element longer than the size, since MindSpore has no empty range.
    """

    def __init__(self, ruled: Computation) -> None:
        self._ruled, self.result_dtype = ruled, ruled.result_dtype
        self.dtypes: Sequence[DType] = [*ruled.dtypes, *[int64] * ruled.result.ndim]

    def infer_shape(self, specs: Specs) -> Shape:
        rulers = specs[len(self._ruled.dtypes) :]
        return tuple(max(ruler.size - 1, UNKNOWN) for ruler in rulers)

    def run(self, operands: Arrays, out: Array) -> None:
        self._ruled.run(operands[: len(self._ruled.dtypes)], out)
