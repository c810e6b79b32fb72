"""Checks of an operator that has an elementwise record, over the record's whole domain."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from msops.common import dtype as types
from msops.common.dtype import DType, accumulator, as_dtype
from msops.common.spec import OpSpec, TensorSpec
from msops.common.tensor import Tensor
from msops.grad.transforms import grad
from msops.infer.elementwise.chain import Chain, chain_for
from msops.infer.elementwise.record import Elementwise
from msops.infer.registry import infer
from msops.kernels.backend import get_backend, use_backend
from msops.kernels.generated import GeneratedKernel
from msops.kernels.registry import find_kernel
from msops.ops.elementwise.operands import select
from msops.runtime.dispatch import call
from msops.runtime.graph.explain import explain
from msops.runtime.graph.jit import jit
from msops.testing.case import Case
from msops.testing.compare import TOLERANCES, ulps_between
from msops.testing.gradient_checks import differentiable
from msops.testing.points import Points, inside, limits, ordinary, points, scattered
from msops.testing.records import evaluate, exact, input_dtypes, usual_dtype, widest_type
from msops.testing.report import Failure, Skip
from msops.testing.subject import Subject

_DOUBLE_ROUNDING = 2.0**-9  # In ULPs: a result may round through a wider type on its way.
# As shares of the input. Their ratios are irrational, so that no period divides them all.
_STEPS = (2.0**-20, 2.0**-20 / math.e, 2.0**-20 / math.pi)
_SLOPE_TOLERANCES = {types.float64: 1e-5, types.float32: 1e-3}


class Trial(NamedTuple):
    """The operator with one set of attributes, on inputs of one dtype."""

    record: Elementwise
    sample: Case
    op: OpSpec
    dtype: DType

    @property
    def inputs(self) -> list[TensorSpec]:
        return [TensorSpec((1,), dtype) for dtype in input_dtypes(self.record, self.dtype)]

    @property
    def output_dtype(self) -> DType:
        return infer(self.op, self.inputs)[0].dtype

    @property
    def chain(self) -> Chain:
        return chain_for(self.op, self.inputs, self.output_dtype)

    def kernel(self, backend: str) -> Any:
        kernel = find_kernel(self.op.name, backend, self.output_dtype)
        return kernel if kernel and kernel.accepts(self.op, self.inputs) else None

    def points(self) -> list[Points]:
        return points(input_dtypes(self.record, self.dtype), self.record.domains)

    def run(self, inputs: Sequence[Points], backend: str) -> Points:
        with use_backend(backend), np.errstate(all="ignore"):
            result: Points = call(self.op, *map(Tensor.from_numpy, inputs)).asnumpy()
        return result

    def blame(self, subject: Subject, inputs: Sequence[Points], at: int) -> str:
        """Notes the call to reproduce, and describes its inputs."""
        if len(self.sample.arrays) == len(inputs) and self.op == self.sample.bound[0]:
            arguments = self.sample.with_tensors([x[at : at + 1] for x in inputs])
            subject.trying = Case(self.sample.op, arguments)
        pairs = zip(self.record.inputs, inputs, strict=True)
        return ", ".join(f"{name} = {x[at].item()!r}" for name, x in pairs)


def trials(subject: Subject, backend: str, wanted: Iterable[DType] | None = None) -> list[Trial]:
    """Each set of attributes that the samples use, in each wanted dtype that has a kernel."""
    found, chosen = [], subject.dtypes if wanted is None else frozenset(wanted)
    for op, sample in {case.bound[0]: case for case in subject.cases}.items():
        if (record := subject.record) is None or op.name != record.name:
            continue
        dtypes = sorted(record.dtypes & chosen, key=str) or [usual_dtype(record.dtypes)]
        found += [Trial(record, sample, op, dtype) for dtype in dtypes]
        if isinstance(record.output_dtype, str):  # Every pair would cost too many compiles.
            for source, target in zip(dtypes, [*dtypes[5:], *dtypes[:5]], strict=True):
                other = op.derive(**{record.output_dtype: target})
                found += [Trial(record, sample, other, d) for d in (source, usual_dtype(dtypes))]
    distinct = {(trial.op, trial.dtype): trial for trial in found}
    return [trial for trial in distinct.values() if trial.kernel(backend)]


def _required_trials(subject: Subject, backend: str) -> list[Trial]:
    get_backend(backend)
    if not (found := trials(subject, backend)):
        raise Skip("no sample has a dtype that this kernel is registered for")
    return found


def _float_errors(trial: Trial, inputs: Sequence[Points], got: Points, wanted: Points) -> Points:
    errors = ulps_between(got, wanted) - _DOUBLE_ROUNDING
    if got.dtype == np.float64 and np.finfo(np.result_type(wanted, 1.0)).eps >= 2.0**-52:
        errors -= trial.record.ulps > 0.5  # The oracle itself is rounded.
    sign = np.signbit(wanted)
    wrong_zero = (wanted == 0) & (got == 0) & (np.signbit(got.astype(np.float64)) != sign)
    if len(inputs) == 2 and not trial.record.conditions:
        # A maximum may break a tie between 0 and -0 either way.
        swapped = np.signbit(exact(trial.record, trial.op, inputs[::-1]))
        wrong_zero &= (inputs[0] != 0) | (inputs[1] != 0) | (swapped == sign)
    return np.where(wrong_zero, np.inf, errors)


def _excess(trial: Trial, inputs: Sequence[Points], got: Points, wanted: Points) -> Points:
    """Above 0 for each element that is wrong."""
    dtype = as_dtype(got.dtype)
    if dtype in types.FLOATS and wanted.dtype.kind != "c":
        return _float_errors(trial, inputs, got, wanted) - max(trial.record.ulps, 0.5)
    if dtype in types.COMPLEXES:
        tolerance = TOLERANCES[dtype]
        return np.asarray(~np.isclose(got, wanted.astype(got.dtype), tolerance, tolerance, True))
    wrong = got != wanted.astype(got.dtype)
    if dtype in types.INTEGERS and wanted.dtype.kind == "f":
        whole = np.iinfo(got.dtype)  # C leaves the conversion of any other float undefined.
        wrong &= (wanted > whole.min - 1.0) & (wanted < whole.max + 1.0)
    return np.asarray(wrong)


def check_every_element(subject: Subject, backend: str) -> None:
    """Each element is within the record's ULPs of its NumPy function in higher precision."""
    for trial in _required_trials(subject, backend):
        record, inputs = trial.record, trial.points()
        got, wanted = trial.run(inputs, backend), exact(record, trial.op, inputs)
        with np.errstate(all="ignore"):
            excess = _excess(trial, inputs, got, wanted)
            if any(record.domains) and trial.dtype in types.FLOATS:
                # Outside its domain it may also overflow or cancel as the NumPy function does.
                held = [x.astype(accumulator(as_dtype(x.dtype)).numpy) for x in inputs]
                as_written = _excess(trial, inputs, got, evaluate(record, trial.op, held))
                is_inside = np.all(list(map(inside, inputs, record.domains)), axis=0)
                excess = np.where(is_inside, excess, np.minimum(excess, as_written))
        if not (wrong := excess > 0).any():
            continue
        at = int(np.argmax(excess))
        fault = (
            f"The {backend} kernel computes wrong values: {wrong.sum()} of {wrong.size} "
            f"{trial.dtype.name} elements. At {trial.blame(subject, inputs, at)} it gives "
            f"{got[at].item()!r} where the NumPy function in higher precision gives {wanted[at]}."
        )
        if as_dtype(got.dtype) in types.FLOATS and np.isfinite(excess[at]):
            fault += (
                f" That is {ulps_between(got, wanted)[at]:.3g} ULP, and the record allows "
                f"{record.ulps:g}. If the formula cancels or overflows there, rewrite it or "
                "narrow the record's `domain`."
            )
        raise Failure(fault)


def check_fusion(subject: Subject, backend: str) -> None:
    """Between two other operators it is one launch, and gives what it gives alone."""
    found = _required_trials(subject, backend)
    dtype = usual_dtype(trial.dtype for trial in found)
    trial = next(trial for trial in found if trial.dtype is dtype)
    if not issubclass(trial.kernel(backend), GeneratedKernel):
        raise Skip("a kernel that is written by hand does not fuse")
    inputs = trial.points()
    alone, always = trial.run(inputs, backend), np.ones(inputs[0].shape, bool)

    def chain(condition: Tensor, first: Tensor, *others: Tensor) -> Tensor:
        return select(condition, call(trial.op, select(condition, first, False), *others), False)

    with use_backend(backend):
        steps = [step.op.name for step in explain(chain, always, *inputs).steps]
        fused = jit(chain, fullgraph=True)(always, *inputs).asnumpy()
    if len(steps) != 1:
        raise Failure(f"It does not fuse: between two Selects, the launches are {steps}.")
    bits = f"u{alone.itemsize}"
    wrong = (fused.view(bits) != alone.view(bits)) & ((fused == fused) | (alone == alone))
    if wrong.any():
        at = int(wrong.argmax())
        raise Failure(
            f"Fusing changes its result: at {trial.blame(subject, inputs, at)} it gives "
            f"{fused[at].item()!r} in a chain and {alone[at].item()!r} alone."
        )


def _slopes(trial: Trial, inputs: Sequence[Points], position: int) -> tuple[Points, Points]:
    """Finite differences in higher precision, with the error to allow: NaN where they cannot
    tell, as at a kink or a pole."""
    widest = widest_type(trial.record, trial.op, inputs)
    wide = [x if x.dtype == bool else x.astype(widest) for x in inputs]
    x = wide[position]

    def at(shift: Any) -> Points:
        return evaluate(trial.record, trial.op, [v + shift if v is x else v for v in wide])

    step, *others = (np.abs(x) * share for share in _STEPS)
    value = at(0)
    left, right = (value - at(-step)) / step, (at(step) - value) / step
    slope = (left + right) / 2
    noise = 16 * np.finfo(np.result_type(value, 1.0)).eps * np.abs(value) / others[-1]
    is_smooth = np.abs(left - right) <= 1e-2 * np.abs(slope) + noise
    for other in others:
        again = (at(other) - at(-other)) / (2 * other)
        is_smooth &= np.abs(slope - again) <= 1e-6 * np.abs(slope) + noise
    # A rule may square or divide any of these on its way.
    reach = float(limits(trial.dtype).max) ** 0.5
    for size in map(np.abs, (*wide, value, slope)):
        is_smooth &= (size == 0) | ((size < reach) & (size > 1 / reach))
    # A rule that reads the output, as 1 - tanh(x)^2 does, inherits its rounding.
    rounding = 32 * float(limits(trial.dtype).eps) * np.minimum(np.abs(value), 1)
    slack = _SLOPE_TOLERANCES[trial.dtype] * np.abs(slope) + noise + rounding
    return slope, np.where(is_smooth & (value != 0), slack, np.nan)


def _derivative_inputs(trial: Trial) -> Iterator[tuple[list[Points], int]]:
    record = trial.record
    kinds = list(enumerate(zip(input_dtypes(record, trial.dtype), record.domains, strict=True)))
    near = [ordinary(dtype, domain, 500, seed=seed) for seed, (dtype, domain) in kinds]
    far = [scattered(dtype, domain, seed) for seed, (dtype, domain) in kinds]
    for position, name in enumerate(record.inputs):
        if name not in record.conditions:
            yield near, position
            # From far enough, a staircase looks like a slope.
            if record.derivatives is None or record.derivatives[position] is not None:
                yield far, position


def check_derivative(subject: Subject) -> None:
    """Each element's gradient is the slope of the NumPy function."""
    differentiable(subject, subject.cases)
    compared = 0
    for trial in trials(subject, "reference", _SLOPE_TOLERANCES):
        if trial.dtype not in _SLOPE_TOLERANCES or trial.output_dtype not in _SLOPE_TOLERANCES:
            continue
        for inputs, position in _derivative_inputs(trial):
            with use_backend("reference"), np.errstate(all="ignore"):
                slope_of = grad(functools.partial(call, trial.op), position)
                got = slope_of(*map(Tensor.from_numpy, inputs)).asnumpy()
                slope, slack = _slopes(trial, inputs, position)
                wrong = np.isfinite(slack) & ~(np.abs(got - slope) <= slack)
            compared += np.isfinite(slack).sum()
            if wrong.any():
                at = int(wrong.argmax())
                raise Failure(
                    f"The derivative by '{trial.record.inputs[position]}' is wrong for "
                    f"{wrong.sum()} of {wrong.size} {trial.dtype.name} elements. At "
                    f"{trial.blame(subject, inputs, at)} it gives {got[at].item():.6g} where "
                    f"finite differences give {float(slope[at]):.6g}."
                )
    if not compared:
        raise Skip("no sample is smooth in float64 or float32")
