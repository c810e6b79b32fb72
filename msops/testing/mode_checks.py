"""Checks that an operator works wherever one may stand: graphs, dynamic shapes, vmap, prepare."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msops import ops
from msops.common.errors import TraceError
from msops.common.spec import UNKNOWN, TensorSpec
from msops.common.tensor import Tensor
from msops.grad.vmap import vmap
from msops.infer.registry import value_dependent_inputs
from msops.kernels.backend import use_backend
from msops.runtime.executor import prepare
from msops.runtime.graph.jit import Compiled
from msops.testing.case import Case, HostArray, to_arrays
from msops.testing.compare import require_close
from msops.testing.gradient_checks import differentiable, gradient_function
from msops.testing.report import Failure, Skip
from msops.testing.subject import Subject, is_refusal


def check_graph_mode(subject: Subject, backend: str) -> None:
    with use_backend(backend):
        for case in subject.each(subject.plain(backend)):
            compiled = Compiled(case.call, fullgraph=True)
            for _ in range(2):  # The second is a replay, on an arena that has been used.
                require_close(case.run(compiled), case.run(), "Graph mode differs", "pynative mode")


def check_prepare(subject: Subject, backend: str) -> None:
    with use_backend(backend):
        for case in subject.each(subject.plain(backend)):
            outputs = to_arrays(prepare(case.op, *case.with_tensors(case.tensors())).run())
            require_close(outputs, case.run(), "Two-phase execution differs", "a plain call")


class _Declared:
    """Stands in for a Cell after `set_inputs`."""

    def __init__(self, specs: Sequence[TensorSpec]) -> None:
        self._input_signature = specs


def _dynamic(function: Callable[..., Any], specs: Sequence[TensorSpec]) -> Compiled:
    return Compiled(function, owner=_Declared(specs), fullgraph=True)


def _spec(tensor: Tensor, *, known: bool) -> TensorSpec:
    return TensorSpec(tensor.shape if known else (UNKNOWN,) * tensor.ndim, tensor.dtype)


def _run_dynamic(compiled: Compiled, tensors: Sequence[Tensor]) -> list[Any]:
    advice = "Inference must pass an unknown size (-1) on, and a bprop must not compare one."
    try:
        program, _, _ = compiled.compile(tensors, {})
    except (TraceError, ValueError, TypeError, ZeroDivisionError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        if isinstance(error, TraceError) and any(frame.name == "bind" for frame in frames):
            raise Skip("its `bind` needs a size, so it would run in pynative mode") from None
        raise Failure(f"It does not compile with unknown sizes. {advice} {error}") from error
    assert program is not None
    outputs = to_arrays(compiled(*tensors))
    for value, y in zip(program.graph.results(), outputs, strict=True):
        sizes = zip(value.spec.shape, y.shape, strict=False)
        if value.spec.ndim != y.ndim or any(n not in (real, UNKNOWN) for n, real in sizes):
            raise Failure(
                f"With unknown sizes InferShape gives {value.spec.shape}, but the output turns "
                f"out to be {y.shape}. {advice}"
            )
    return outputs


def check_dynamic_shapes(subject: Subject, backend: str) -> None:
    """It runs with every size unknown, and behind a Gather of unknown length."""
    cases = [case for case in subject.plain(backend) if case.arrays]
    if not cases:
        raise Skip("the operator has no tensor input")
    fault = "With dynamic shapes the result differs"
    with use_backend(backend):
        for sample in cases:
            unknown = [_spec(x, known=False) for x in sample.tensors()]
            compiled = _dynamic(sample.call, unknown)
            for case in subject.each([sample, *subject.at_other_shapes(sample)]):
                outputs = _run_dynamic(compiled, case.tensors())
                require_close(outputs, case.run(), fault, "pynative mode")
            subject.trying = sample
            require_close(_behind_gather(sample), sample.run(), fault, "pynative mode")


def check_dynamic_gradient(subject: Subject) -> None:
    with use_backend("reference"):
        for case in subject.each(differentiable(subject, subject.cases)):
            function, tensors = gradient_function(case), case.tensors()
            outputs = _run_dynamic(
                _dynamic(function, [_spec(x, known=False) for x in tensors]), tensors
            )
            fault = "With dynamic shapes the gradient differs"
            require_close(outputs, case.run(function), fault, "pynative mode")


def _behind_gather(case: Case) -> list[Any]:
    first, *rest = case.tensors()
    if first.ndim == 0:  # One element of a vector, of a length that Unique decides.
        vector, indices = Tensor(case.arrays[0].reshape(1)), Tensor([0, 0])
    else:
        vector, indices = first, Tensor(np.arange(2 * len(first)) // 2)

    def function(x: Tensor, indices: Tensor, *others: Tensor) -> Any:
        gathered = ops.gather(x, ops.Unique()(indices)[0], 0)
        return case.call(gathered if first.ndim else gathered.reshape(()), *others)

    tensors = [vector, indices, *rest]
    specs = [_spec(x, known=x is not indices) for x in tensors]
    return _run_dynamic(_dynamic(function, specs), tensors)


def check_vmap(subject: Subject) -> None:
    """Mapping all inputs, or any one of them, gives what a loop gives."""
    cases = [c for c in subject.cases if c.arrays and all(s.size >= 0 for s in c.outputs)]
    if not cases or any(value_dependent_inputs(name) for name in subject.names):
        raise Skip("its output's shape depends on values, or it has no tensor input")
    with use_backend("reference"):
        for case in subject.each(cases):
            count = len(case.arrays)
            others = [_other_values(case, position) for position in range(count)]
            for mapped in {tuple(range(count)), *((i,) for i in range(count))}:
                second = [others[i] if i in mapped else a for i, a in enumerate(case.arrays)]
                items = zip(case.run(), Case(case.op, case.with_tensors(second)).run(), strict=True)
                tensors = [
                    Tensor(np.stack(pair) if i in mapped else pair[0])
                    for i, pair in enumerate(zip(case.arrays, second, strict=True))
                ]
                axes = tuple(0 if i in mapped else None for i in range(count))
                require_close(
                    to_arrays(vmap(case.call, axes)(*tensors)),
                    [np.stack(pair) for pair in items],
                    f"The batching rule is wrong for in_axes={axes}",
                    "a loop",
                )


def _other_values(case: Case, position: int) -> HostArray:
    """Floats in another order, or in whole rows if their columns differ in meaning, as those of
    boxes do. Integers may be indices that are valid only where they are."""
    array = case.arrays[position]
    for axis in (None, 0) if array.dtype.kind not in "iu" and array.ndim else ():
        arrays = [*case.arrays[:position], np.roll(array, 1, axis), *case.arrays[position + 1 :]]
        try:
            Case(case.op, case.with_tensors(arrays)).reference  # noqa: B018
        except Exception as error:
            if not is_refusal(error):
                raise
        else:
            return arrays[position]
    return array
