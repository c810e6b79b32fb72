"""The computations behind MindSpore's custom operators, which each have just one result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msops.bridges.tracing import run_traced, trace
from msops.common.cache import BoundedCache
from msops.common.dtype import DType, int64
from msops.common.spec import UNKNOWN, Array, Arrays, Shape, Specs, TensorSpec
from msops.common.tensor import Tensor
from msops.grad.transforms import GradOperation
from msops.runtime.mutation import copy_into, may_overlap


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
        self._shapes: BoundedCache[tuple[TensorSpec, ...], Shape] = BoundedCache(64)

    def _results(self, *operands: Tensor) -> tuple[Tensor]:
        return (self.function(*operands),)

    @property
    def is_sized_by_values(self) -> bool:
        """Whether the operands' shapes may not be enough to tell the result's."""
        nodes = trace(self._results, self.operands).nodes
        return UNKNOWN in self.result.shape and any(node.is_sized_by_values() for node in nodes)

    def infer_shape(self, specs: Specs) -> Shape:
        key = tuple(specs)
        if known := self._shapes.get(key):
            return known
        return self._shapes.put(key, trace(self._results, key).output[0].spec.shape)

    def evaluate(self, operands: Arrays, out: Arrays = ()) -> Array:
        return run_traced(self._results, operands, out)[0]

    def run(self, operands: Arrays, out: Array) -> None:
        result = self.evaluate(operands, [out])
        if result.shape != out.shape:
            raise RuntimeError(f"MindSpore expects shape {out.shape}, but got {result.shape}.")
        if not may_overlap(result, out):
            copy_into(out, result)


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
