"""A sample call, and the variations on it that the checks try."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from msops.common.dtype import FLOATS, DType, as_dtype
from msops.common.spec import OpSpec, TensorSpec
from msops.common.tensor import Tensor, as_tensor, is_tensor_like
from msops.common.traits import traits_of
from msops.common.tree import leaves, map_leaves
from msops.infer.registry import infer, value_dependent_inputs
from msops.kernels.backend import use_backend
from msops.ops.primitive import Primitive
from msops.runtime.dispatch import as_outputs, as_result
from msops.runtime.prepared import input_specs
from msops.testing.sample import Sample, StandIn, is_built_in

HostArray: TypeAlias = NDArray[Any]

_MOST_PARTIAL_CASTS = 256
_MOST_SHOWN = 48


@dataclass(frozen=True, eq=False)
class Case:
    op: Primitive
    args: tuple[Any, ...]
    expected: tuple[Any, ...] | None = None

    @staticmethod
    def of(sample: Sample) -> Case:
        def host(leaf: Any) -> Any:
            return as_tensor(leaf, "Sample", "args").asnumpy() if is_tensor_like(leaf) else leaf

        expected = None if sample.expected is None else tuple(as_outputs(sample.expected))
        return Case(sample.op, map_leaves(host, sample.args), expected)

    @cached_property
    def arrays(self) -> list[HostArray]:
        """The tensors among the arguments."""
        return [leaf for leaf in leaves(self.args) if isinstance(leaf, np.ndarray)]

    @cached_property
    def bound(self) -> tuple[OpSpec, list[HostArray]]:
        """The operator and the inputs as its kernel gets them."""
        op, inputs = self.op.bind(*self.with_tensors([Tensor.from_numpy(a) for a in self.arrays]))
        return op, [x.asnumpy() for x in inputs]

    @cached_property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return input_specs(*self.bound)

    @cached_property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return infer(self.bound[0], self.inputs)

    @property
    def dtype(self) -> DType:
        """The dtype under which its kernel is registered."""
        return self.outputs[0].dtype

    @property
    def size(self) -> int:
        """The elements of its largest tensor."""
        return max(spec.size for spec in self.inputs + self.outputs)

    def positions_of(self, inputs: Iterable[int]) -> set[int]:
        """Where these of the kernel's inputs are in `arrays`: `bind` may add or move some."""
        tensors = [Tensor.from_numpy(array) for array in self.arrays]
        bound = dict(enumerate(self.op.bind(*self.with_tensors(tensors))[1]))
        return {i for n in inputs for i, tensor in enumerate(tensors) if bound.get(n) is tensor}

    @cached_property
    def gradient_inputs(self) -> tuple[int, ...]:
        """The positions in `arrays` of those that have a gradient."""
        constant = self.positions_of(traits_of(self.bound[0].name).no_gradient_inputs)
        return tuple(i for i in float_positions(self.arrays) if i not in constant)

    @property
    def gradient_outputs(self) -> tuple[int, ...]:
        constant = traits_of(self.bound[0].name).no_gradient_outputs
        return tuple(i for i in float_positions(self.reference) if i not in constant)

    @cached_property
    def reference(self) -> list[HostArray]:
        with use_backend("reference"):
            return self.run()

    def with_tensors(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        pending = iter(tensors)
        args: tuple[Any, ...] = map_leaves(
            lambda leaf: next(pending) if isinstance(leaf, np.ndarray) else leaf, self.args
        )
        return args

    def call(self, *tensors: Tensor) -> Any:
        """The operator as a function of its tensors alone, less any results that its front end
        adds to the kernel's."""
        return as_result(as_outputs(self.op(*self.with_tensors(tensors)))[: len(self.outputs)])

    def tensors(self) -> list[Tensor]:
        return [Tensor(array) for array in self.arrays]

    def run(self, function: Callable[..., Any] | None = None) -> list[HostArray]:
        return to_arrays((function or self.call)(*self.tensors()))

    def vary(self, change: Callable[[HostArray], HostArray]) -> Case:
        return replace(self, args=self.with_tensors(list(map(change, self.arrays))), expected=None)

    def is_accepted(self) -> bool:
        try:
            return bool(self.outputs)
        except (TypeError, ValueError):
            return False

    @cached_property
    def data_dtype(self) -> DType | None:
        """The dtype of its first float tensor, or of the one whose dtype the output takes."""
        dtypes = [as_dtype(self.arrays[i].dtype) for i in float_positions(self.arrays)]
        if len(set(dtypes)) > 1 and self.is_accepted() and self.dtype in dtypes:
            return self.dtype
        return next(iter(dtypes), None)

    @cached_property
    def _casts(self) -> dict[DType, Case]:
        return {}

    def cast(self, dtype: DType) -> Case:
        """The same call with its data in another dtype: all tensors of the data's dtype or, if the
        operator refuses that, the nearest choice of them that it accepts."""
        if dtype is self.data_dtype:
            return self
        if dtype not in self._casts:
            floats = float_positions(self.arrays)
            data = {i for i in floats if as_dtype(self.arrays[i].dtype) is self.data_dtype}
            whole = self._converted(data, dtype)
            changes = itertools.chain(
                *(itertools.combinations(floats, n) for n in range(1, len(floats)))
            )
            partial = (
                self._converted(data.symmetric_difference(change), dtype)
                for change in itertools.islice(changes, _MOST_PARTIAL_CASTS)
            )
            fitting = (case for case in partial if case._computes_in(dtype))
            self._casts[dtype] = whole if whole.is_accepted() else next(fitting, whole)
        return self._casts[dtype]

    def _converted(self, positions: set[int], dtype: DType) -> Case:
        def convert(array: HostArray) -> HostArray:
            if dtype not in FLOATS:  # Spread out and never 0, so that integers tell things apart.
                array = np.nan_to_num(np.abs(array.astype(np.float64)) * 7, posinf=0) % 11 + 1
            return np.asarray(array).astype(dtype.numpy)

        arrays = [convert(a) if i in positions else a for i, a in enumerate(self.arrays)]
        return Case(self.op, self.with_tensors(arrays))

    def _computes_in(self, dtype: DType) -> bool:
        if not self.is_accepted():
            return False
        return (self.dtype if self.dtype in FLOATS else self.data_dtype) is dtype

    def resized(self, axis: int, size: int) -> Iterator[Case]:
        """The accepted calls with another size along an axis, filled with the same values: for
        every tensor that shares the first one's size there, then for the first one alone."""
        if not self.arrays or not self.arrays[0].size or value_dependent_inputs(self.bound[0].name):
            return
        first = self.arrays[0]

        def resize(array: HostArray) -> HostArray:
            if array.ndim != first.ndim or array.shape[axis] != first.shape[axis]:
                return array
            return np.asarray(array.take(np.arange(size) % array.shape[axis], axis))

        for change in (resize, lambda array: resize(array) if array is first else array):
            if first.ndim and (case := self.vary(change)).is_accepted():
                yield case
                return

    def program(self, backend: str, *, gradient: bool = False) -> str:
        """Python that repeats the call, or takes its gradient."""
        kind, lines = type(self.op), ["import msops as ms", "import numpy as np"]
        package = kind.__module__.partition(".")[0]
        if is_built_in(kind):
            package = "msops.ops"
        elif not hasattr(sys.modules.get(package), kind.__name__):
            package = kind.__module__
        is_bare = kind is Primitive or issubclass(kind, StandIn)
        if not is_bare:
            lines.append(f"from {package} import {kind.__name__}")
        if not all(np.isfinite(array).all() for array in self.arrays):
            lines.append("from numpy import inf, nan")
        lines += [f"x{i} = {_literal(array)}" for i, array in enumerate(self.arrays)]
        positional, named = self.op._arguments
        attributes = [*map(repr, positional), *(f"{k}={v!r}" for k, v in named.items())]
        names = self.with_tensors([_Name(f"x{i}") for i in range(len(self.arrays))])
        made = f"{kind.__name__}({', '.join(attributes)})"
        if is_bare:
            made = f"ms.ops.Primitive({self.op.name!r})"
            made += "".join(f".add_prim_attr{item!r}" for item in self.op.attrs.items())
        call = f"{made}({', '.join(map(repr, names))})"
        if gradient:
            inputs = ", ".join(f"x{i}" for i in range(len(self.arrays)))
            call = f"ms.grad(lambda {inputs}: {call}, {self.gradient_inputs})({inputs})"
        lines += [f"with ms.use_backend({backend!r}):", f"    print({call})"]
        return "\n".join(lines).replace("msops.", "ms.").replace("from ms.", "from msops.")


class _Name(str):
    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def _literal(array: HostArray) -> str:
    row = array.shape[-1] if array.ndim and 0 < array.shape[-1] <= _MOST_SHOWN else 1
    values = array.ravel()[: _MOST_SHOWN // row * row]  # Whole rows, so that boxes stay boxes.
    if as_dtype(array.dtype) in FLOATS:
        digits = 17 if array.size == 1 else 6  # One element was picked for its very value.
        listed: Any = [float(f"{float(value):.{digits}g}") for value in values]
    else:
        listed = values.tolist()
    dtype = "ms.bfloat16.numpy" if array.dtype.name == "bfloat16" else repr(array.dtype.name)
    text = f"np.array({listed}, {dtype})"
    if array.size > values.size:
        return f"np.resize({text}, {array.shape})  # The sample's first values, repeated."
    return text if array.ndim == 1 else f"{text}.reshape({array.shape})"


def float_positions(arrays: Sequence[HostArray]) -> tuple[int, ...]:
    return tuple(i for i, array in enumerate(arrays) if as_dtype(array.dtype) in FLOATS)


def to_arrays(result: Any) -> list[HostArray]:
    return [y.asnumpy() for y in leaves(result)]
