"""Checks of inference and of the reference kernel, on which all the others rest."""

from __future__ import annotations

import numpy as np

from msops.common.dtype import FLOATS, DType, as_dtype, describe, float64
from msops.common.spec import UNKNOWN
from msops.kernels.backend import HOST, use_backend
from msops.kernels.gpu.errors import KernelFault
from msops.kernels.registry import find_kernel
from msops.runtime.mutation import may_overlap
from msops.runtime.prepared import Prepared
from msops.testing.case import Case, HostArray, to_arrays
from msops.testing.compare import require_close
from msops.testing.harness import WrongKernelShape, WrongShape, launch_watched
from msops.testing.report import Failure, Skip
from msops.testing.subject import Subject, has_kernel

_TYPED_DIGITS = 1e-6  # Expected values that are written out have about seven digits.


def check_inference(subject: Subject) -> None:
    """InferType and InferShape agree with the expected values and with what the kernel makes."""
    if not subject.cases:
        raise Failure("There is no sample to check. Register some with register_samples.")
    for case in subject.each(subject.cases):
        if case.outputs and not subject.registered("reference"):
            raise Failure(
                f"No reference kernel is registered under the name '{subject.names[0]}'. "
                "Every operator needs one."
            )
        _check_dtypes(subject, case)
    right: list[Case] = []
    wrong: list[tuple[Case, WrongShape]] = []
    grown = (other for case in subject.cases for other in subject.at_other_shapes(case))
    for case in subject.each([*subject.cases, *grown]):
        try:
            _check_shapes(case)
            right.append(case)
        except WrongKernelShape:  # The check of the kernel reports it.
            return
        except WrongShape as failure:
            wrong.append((case, failure))
    if wrong:
        subject.trying = wrong[0][0]
        raise _blame_shape(right, wrong)


def _check_dtypes(subject: Subject, case: Case) -> None:
    given, registered = ", ".join(map(str, case.inputs)), subject.registered("reference")
    if case.expected is not None and len(case.expected) != len(case.outputs):
        raise Failure(
            f"InferType gives {len(case.outputs)} outputs, but {len(case.expected)} are expected."
        )
    for spec, wanted in zip(case.outputs, case.expected or (), strict=False):
        if isinstance(wanted, np.ndarray) and as_dtype(wanted.dtype) is not spec.dtype:
            raise Failure(
                f"InferType gives the wrong dtype: {spec.dtype} for {given}, where the expected "
                f"value is {as_dtype(wanted.dtype)}."
            )
    # An operator with a dtype among its attributes, such as Cast, need not follow its input.
    is_chosen = any(isinstance(value, DType) for value in case.bound[0].attrs.values())
    for cast in subject.each([] if subject.is_composite else subject.in_every_dtype(case)):
        dtype = cast.data_dtype
        is_lost = dtype in registered and dtype is not cast.dtype and not is_chosen
        has_kernel = find_kernel(cast.bound[0].name, "reference", cast.dtype)
        if (is_lost and cast.dtype in FLOATS) or not has_kernel:
            raise Failure(
                f"InferType gives the wrong dtype, or a kernel is missing: it gives {cast.dtype} "
                f"for {', '.join(map(str, cast.inputs))}, and the reference kernel is registered "
                f"for outputs of {describe(registered)}."
            )


def _check_shapes(case: Case) -> None:
    for spec, wanted in zip(case.outputs, case.expected or (), strict=False):
        if UNKNOWN not in spec.shape and spec.shape != np.shape(wanted):
            raise WrongShape(
                f"InferShape gives {spec.shape} for {', '.join(map(str, case.inputs))}, but the "
                f"expected value has shape {np.shape(wanted)}."
            )
    prepared = Prepared(case.bound[0], case.inputs, HOST)
    try:
        launch_watched(case, prepared, prepared.kernel)
    except (WrongShape, WrongKernelShape):
        raise
    except Exception:  # Not inference's fault. The check of the kernel meets it and explains.
        return


def _blame_shape(right: list[Case], wrong: list[tuple[Case, WrongShape]]) -> Failure:
    cases = [*right, *(case for case, _ in wrong)]
    inferred = {tuple(spec.shape for spec in case.outputs) for case in cases}
    given = {tuple(spec.shape for spec in case.inputs) for case in cases}
    if len(inferred) == 1 and len(given) > 1:
        return Failure(
            f"InferShape hard-codes one shape: it gives {cases[0].outputs[0].shape} whatever the "
            f"input. {wrong[0][1]}"
        )
    return Failure(f"InferShape gives the wrong shape. {wrong[0][1]}")


def check_reference_kernel(subject: Subject) -> None:
    """It treats its buffers properly, makes no NaN, and agrees with itself in float64."""
    for sample in subject.cases:
        for case in subject.each(
            [*subject.in_every_dtype(sample), *subject.at_other_shapes(sample)]
        ):
            prepared = Prepared(case.bound[0], case.inputs, HOST)
            outputs = launch_watched(case, prepared, prepared.kernel)
            if case is sample and case.expected is None:
                _refuse_new_nan(case, outputs)
            _check_call(case, prepared)
            if (
                case.data_dtype in FLOATS - {float64}
                and has_kernel(case, "reference")
                and (exact := case.cast(float64)).is_accepted()
            ):
                rounded = [
                    y.astype(out.dtype) for y, out in zip(exact.reference, outputs, strict=True)
                ]
                require_close(outputs, rounded, "The kernel loses precision", "float64")


def _refuse_new_nan(case: Case, outputs: list[HostArray]) -> None:
    if all(np.isfinite(array).all() for array in case.arrays):
        for index, y in enumerate(outputs):
            if (y != y).any():
                raise Failure(
                    f"The kernel writes NaN in output {index} although every input is finite. "
                    "If that is right, give the sample its expected value."
                )


def _check_call(case: Case, prepared: Prepared) -> None:
    """The Primitive's own `__call__` could hand back memory too."""
    inputs = case.tensors()
    with use_backend("reference"):
        first, second = to_arrays(case.call(*inputs)), case.run()
    for y in first:
        if not prepared.is_view and any(may_overlap(y, x.asnumpy()) for x in inputs):
            raise Failure("The operator's output shares memory with an input.")
        if any(may_overlap(y, other) for other in second):
            raise Failure("The operator's output shares memory with an earlier result.")


def check_expected_values(subject: Subject) -> None:
    cases = [case for case in subject.cases if case.expected is not None]
    if not cases:
        raise Skip("no sample gives an expected value")
    for case in subject.each(cases):
        wanted = [np.asarray(value) for value in case.expected or ()]
        has_new_nan = any((y != y).any() for y in case.reference) and all(
            (y == y).all() for y in wanted
        )
        fault = f"The reference kernel computes {'NaN' if has_new_nan else 'wrong values'}"
        require_close(case.reference, wanted, fault, "the sample", _TYPED_DIGITS)


def check_bad_inputs(subject: Subject, backend: str = "reference") -> None:
    """Inference refuses most of them. Bad values, such as an index, are for each kernel to find."""
    samples = [sample for sample in subject.samples if sample.raises is not None]
    if not samples:
        raise Skip("no sample has `raises`")
    for sample in samples:
        case = subject.trying = Case.of(sample)
        assert sample.raises is not None
        if backend != "reference":
            case = subject.trying = _as_a_kernel_gets_it(subject, case, backend)
        try:
            with use_backend(backend):
                case.run()
        except KernelFault as fault:
            raise Failure(
                f"The call should raise {sample.raises.__name__}, but the kernel does not check "
                f"its input. {fault}"
            ) from fault
        except sample.raises as error:
            if not any(name in str(error) for name in (*subject.names, sample.op.name)):
                raise Failure(f"The error does not name the operator: {error}") from error
        else:
            raise Failure(f"The call should raise {sample.raises.__name__}, but it succeeds.")


def _as_a_kernel_gets_it(subject: Subject, case: Case, backend: str) -> Case:
    """In a dtype that this back end has, if it gets as far as a kernel."""
    try:
        return next(iter(subject.suited(case, backend)), case) if case.outputs else case
    except Exception:  # The call raises it again.
        return case
