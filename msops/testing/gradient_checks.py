"""Checks of the bprop: against finite differences, on each back end, and in a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from msops.common.dtype import as_dtype, float32, float64
from msops.common.errors import TraceError
from msops.common.tensor import Tensor
from msops.common.traits import traits_of
from msops.grad.registry import bprops
from msops.grad.transforms import grad
from msops.infer.registry import shape_rules
from msops.kernels.backend import use_backend
from msops.runtime.dispatch import as_outputs
from msops.runtime.graph.jit import jit
from msops.runtime.graph.trace import Tracer
from msops.runtime.prepared import spec_of
from msops.testing.case import Case, HostArray
from msops.testing.compare import require_close
from msops.testing.report import Failure, Skip
from msops.testing.sample import primitives
from msops.testing.subject import Subject

_PROBES = 32  # Elements of each input that are nudged.
_STEP_AND_TOLERANCE = {float64: (1e-6, 1e-5), float32: (2e-3, 2e-2)}
_LEAVES_OPERATORS = (
    "The bprop leaves the primitives, so it cannot be traced or differentiated again: {} "
    "Write it in msops operators, with no NumPy and no branch on a value."
)


def _weights(case: Case) -> dict[int, HostArray]:
    """A random weight for each output value that has a gradient, so that no error can cancel."""
    rng, outputs = np.random.default_rng(0), case.reference
    return {
        i: np.asarray(rng.uniform(0.5, 1.5, outputs[i].shape)).astype(outputs[i].dtype)
        for i in case.gradient_outputs
    }


def gradient_function(case: Case) -> Callable[..., Any]:
    weights = {index: Tensor(weight) for index, weight in _weights(case).items()}

    def weighted(*tensors: Tensor) -> list[Tensor]:
        outputs = as_outputs(case.call(*tensors))
        return [outputs[index] * weight for index, weight in weights.items()]

    return grad(weighted, case.gradient_inputs)


def differentiable(subject: Subject, cases: Sequence[Case]) -> list[Case]:
    """The cases that have a gradient to check. Skips if there are none."""
    found = [c for c in cases if c.gradient_inputs and c.gradient_outputs]
    declared = {
        name
        for name, bprop in bprops.entries.items()
        if bprop is None or traits_of(name).stops_gradient
    }
    if declared.issuperset(subject.names):
        raise Skip("the operator declares that it has no gradient")
    if not found:
        raise Skip("no sample has both a float input and a float output")
    if not any(bprops.find(name) for name in subject.names):
        raise Skip("no bprop is registered; call register_no_gradient if there is none")
    return [case for case in found if bprops.find(case.bound[0].name)]


def _run_gradient(case: Case, function: Callable[..., Any]) -> list[HostArray]:
    try:
        return case.run(function)
    except TraceError as error:
        raise Failure(_LEAVES_OPERATORS.format(f"{error}.")) from error
    except TypeError as error:
        if "must return Tensors" in str(error):
            raise Failure(_LEAVES_OPERATORS.format(error)) from error
        if getattr(bprops.find(case.bound[0].name), "__qualname__", "") + "() " in str(error):
            raise Failure(
                f"The bprop must take (op, each input, out, dout, *, needs), but {error}."
            ) from error
        raise


def _differences(case: Case, position: int, step: float) -> Iterator[tuple[Any, float, float]]:
    """For some elements of one input: the index, and the slopes to its left and right."""
    weights, array = _weights(case), case.arrays[position]

    def total(index: Any, change: float) -> float:
        nudged = array.copy()
        nudged[index] += change
        arrays = [nudged if i == position else a for i, a in enumerate(case.arrays)]
        outputs = Case(case.op, case.with_tensors(arrays)).reference
        with np.errstate(all="ignore"):
            changes = [outputs[i].astype(float) - case.reference[i] for i in weights]
            pairs = zip(changes, weights.values(), strict=True)
            return sum(float(np.nansum(change * weight)) for change, weight in pairs)

    for flat in np.random.default_rng(1).permutation(array.size)[:_PROBES]:
        index = np.unravel_index(flat, array.shape)
        if np.isfinite(array[index]):
            size = step * max(1.0, abs(float(array[index])))
            yield index, -total(index, -size) / size, total(index, size) / size


def _advice(case: Case, position: int, gradient: HostArray) -> str:
    declare = f"declare register_traits({case.bound[0].name!r}"
    if len(case.gradient_inputs) > 1 and not gradient.any():
        return f" If that input is to have none, {declare}, no_gradient_inputs=({position},))."
    if len(case.gradient_outputs) > 1:
        return f" If an output is to have none, {declare}, no_gradient_outputs=...)."
    return ""


def _check_against_differences(subject: Subject) -> None:
    compared = 0
    for sample in differentiable(subject, subject.cases):
        casts = (sample.cast(dtype) for dtype in _STEP_AND_TOLERANCE)
        case = subject.trying = next((cast for cast in casts if cast.is_accepted()), sample)
        types = {as_dtype(case.reference[i].dtype) for i in case.gradient_outputs}
        if not types <= _STEP_AND_TOLERANCE.keys():
            continue
        gradients = _run_gradient(case, gradient_function(case))
        for position, gradient in zip(case.gradient_inputs, gradients, strict=True):
            is_exact = types | {as_dtype(gradient.dtype)} == {float64}
            step, tolerance = _STEP_AND_TOLERANCE[float64 if is_exact else float32]
            slopes = list(_differences(case, position, step))
            scale = max((min(abs(left), abs(right)) for _, left, right in slopes), default=0)
            slack = tolerance * (scale + 1e-2)
            for index, left, right in slopes:
                if not abs(left - right) <= 100 * slack or abs(left - right) > 0.1 * scale + slack:
                    continue  # A kink or a jump, where there is no derivative to compare.
                compared += 1
                if not min(left, right) - slack <= gradient[index] <= max(left, right) + slack:
                    raise Failure(
                        f"The gradient is wrong: for input {position} at {list(map(int, index))} "
                        f"the bprop gives {float(gradient[index]):.6g} where finite differences "
                        f"give {(left + right) / 2:.6g}.{_advice(case, position, gradient)}"
                    )
    if not compared:
        raise Skip("no sample is smooth in float64 or float32")


def check_gradient(subject: Subject, backend: str) -> None:
    if backend == "reference":
        with use_backend(backend):
            _check_against_differences(subject)
        return
    for case in subject.each(differentiable(subject, subject.plain(backend))):
        function = gradient_function(case)
        with use_backend("reference"):
            wanted = case.run(function)
        with use_backend(backend):
            fault = f"The gradient is wrong on {backend}"
            require_close(case.run(function), wanted, fault, "the reference")


def check_bprop_traces(subject: Subject) -> None:
    with use_backend("reference"):
        for case in subject.each(differentiable(subject, subject.cases)):
            function = gradient_function(case)
            traced = _run_gradient(case, jit(function, fullgraph=True))
            require_close(
                traced, case.run(function), "The traced gradient differs", "pynative mode"
            )


def check_bprop_operators(subject: Subject) -> None:
    """Each of the plugin's own operators that the bprop calls can be checked in its turn."""
    called: set[str] = set()
    with use_backend("reference"):
        for case in subject.each(differentiable(subject, subject.cases)):
            # Before any pass, which could fold the operator away.
            graph = Tracer().trace(
                gradient_function(case),
                (case.tensors(), {}),
                [spec_of(array) for array in case.arrays],
            )
            called.update(node.op.name for node in graph.nodes)
    own = {name for name in called if not shape_rules.entries[name].__module__.startswith("msops.")}
    if unchecked := sorted(own - primitives().keys() - set(subject.names)):
        raise Skip(
            f"{', '.join(unchecked)} ran only on the samples as given; with a Primitive and "
            "samples of its own it gets every check"
        )
