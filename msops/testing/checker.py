"""`check_op`: runs every check, and turns what each finds into a Result."""

from __future__ import annotations

import contextlib
import difflib
import os
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from msops.common import context
from msops.common.dtype import DType
from msops.common.errors import BackendError, CompileError, is_in_package
from msops.common.registry import load_plugins
from msops.common.traits import Traits
from msops.common.validator import Validator
from msops.infer.elementwise.record import records
from msops.infer.registry import composites
from msops.kernels.backend import BACKENDS
from msops.kernels.gpu.errors import KernelFault, KernelWarning, LaunchError
from msops.kernels.gpu.simulator.gaps import NotSimulatedError
from msops.ops.primitive import Primitive
from msops.testing import (
    docstring_checks,
    gradient_checks,
    inference_checks,
    kernel_checks,
    mode_checks,
    probing,
    record_checks,
    size_checks,
    trait_checks,
)
from msops.testing.calls import samples_for, stand_in
from msops.testing.report import CUDA_CHECK, Failure, Report, Result, Skip
from msops.testing.sample import Sample, primitives
from msops.testing.subject import Subject, is_refusal

# It raises a Failure or a Skip, and may return a note on how it passed.
Check: TypeAlias = Callable[..., str | None]

_SAY_WHERE = (CompileError, KernelFault, LaunchError)
_MOST_WARNINGS = 3

# Checks that come after "kernel" on a back end, and are made only if that passed.
_ON_EACH_BACKEND: dict[str, Check] = {
    "bad inputs": inference_checks.check_bad_inputs,
    "every dtype": kernel_checks.check_dtypes_reached,
    "resize": kernel_checks.check_resize,
    "empty inputs": kernel_checks.check_empty_inputs,
    "strided inputs": kernel_checks.check_strided_inputs,
    "large input": size_checks.check_large_input,
    "repeatability": size_checks.check_repeatability,
    "graph mode": mode_checks.check_graph_mode,
    "dynamic shapes": mode_checks.check_dynamic_shapes,
    "prepare": mode_checks.check_prepare,
    "gradient": gradient_checks.check_gradient,
}
_NOT_ON_REFERENCE = ("bad inputs", "large input", "fusion")  # The first has its own row.


def operators() -> dict[str, type[Primitive]]:
    """Every Primitive, and a stand-in for each record or composite that has none."""
    return {name: stand_in(name) for name in (*records.entries, *composites.entries)} | primitives()


def _checks_on_each_backend(subject: Subject) -> dict[str, Check]:
    """Those for every operator, after those that follow from what this one is or declares."""
    own: dict[str, Check] = {}
    if subject.record:
        own = {
            "every element": record_checks.check_every_element,
            "fusion": record_checks.check_fusion,
        }
    elif probing.elementwise_cases(subject):
        own = {"every element": probing.check_every_element}
    if any(traits.channels_last for traits in trait_checks.declared(subject)):
        own["channels last"] = trait_checks.check_channels_last
    return own | _ON_EACH_BACKEND


def find_primitive(operator: Any) -> type[Primitive]:
    """The class of an operator given by name, class or instance."""
    if isinstance(operator, Primitive):
        return type(operator)
    if isinstance(operator, type) and issubclass(operator, Primitive):
        return operator
    check = Validator("check_op")
    if not isinstance(operator, str):
        check.fail("operator", "a Primitive, its class or its name", repr(operator), TypeError)
    if operator not in primitives():
        load_plugins()
    known = operators()
    if operator not in known:
        near = difflib.get_close_matches(operator, known) or list(known)
        check.fail("operator", f"a known operator, such as {', '.join(near[:3])}", repr(operator))
    return known[operator]


def _explain(error: Exception) -> str:
    if isinstance(error, Failure):
        return str(error)
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, AttributeError) and isinstance(error.obj, Primitive):
        text += "" if "attrs" in vars(error.obj) else ". Its __init__ needs @prim_attr_register."
    frames = traceback.extract_tb(error.__traceback__)
    places = [frame for frame in frames if _is_the_authors(frame.filename)]
    if not places and not is_refusal(error) and not isinstance(error, _SAY_WHERE):
        places = [frame for frame in frames if is_in_package(frame.filename)]
    return f"{text}\nAt {places[-1].filename}:{places[-1].lineno}." if places else text


def _is_the_authors(file: str) -> bool:
    is_library = (
        os.path.dirname(file) == os.path.dirname(os.__file__) or "numpy" in Path(file).parts
    )
    return not is_library and not is_in_package(file) and not file.startswith("<")


@contextlib.contextmanager
def _kernel_warnings() -> Iterator[list[str]]:
    """Collects the simulator's, since they may explain a wrong value."""
    noted: list[str] = []
    show = warnings.showwarning

    def collect(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        if not issubclass(category, KernelWarning):
            show(message, category, *rest, **named)
        elif len(noted) < _MOST_WARNINGS and str(message) not in noted:
            noted.append(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", KernelWarning)
        warnings.showwarning = collect
        yield noted


def _why_cuda_is_unchecked(subject: Subject, kernels: Sequence[Result]) -> str | None:
    """None if it ran, if it was not asked for, or if there is none."""
    asked = {result.backend: result for result in kernels if result.backend.startswith("cuda")}
    if not asked or any(result.status != "skipped" for result in asked.values()):
        return None
    if not subject.registered("cuda") or not subject.has_code_for("cuda"):
        return None
    return (asked.get("cuda-sim") or asked["cuda"]).message


def run_checks(
    kind: type[Primitive],
    samples: Sequence[Sample] | None = None,
    backends: Sequence[str] = BACKENDS,
    dtypes: Iterable[DType] | None = None,
    on_start: Callable[[str, str], object] = lambda check, backend: None,
    *,
    strict: bool = False,
    quick: bool = False,
) -> Iterator[Result]:
    """Yields each Result as it is found, and calls `on_start(check, backend)` before each."""
    name = kind.__name__
    try:
        subject = Subject(kind, samples_for(kind) if samples is None else samples, dtypes, quick)
    except Exception as error:
        yield Result(name, "samples", "", "failed", _explain(error))
        return
    if not subject.samples and kind.__call__ is not Primitive.__call__:
        yield Result(name, "kernel", "", "skipped", "it has no kernel of its own, and no samples")
        return

    def attempt(check: str, run: Check, backend: str = "", *after: Result) -> Result:
        for earlier in after:
            if earlier.status == "skipped" and earlier.backend == backend != "":
                return Result(name, check, backend, "skipped", earlier.message)
            if earlier.status == "failed":
                return Result(name, check, backend, "skipped", "an earlier check failed")
        on_start(check, backend)
        mode, context.settings.mode = context.settings.mode, context.PYNATIVE_MODE
        subject.trying = None
        try:
            with _kernel_warnings() as noted:
                note = run(subject, *([backend] if backend else []))
        except (Skip, BackendError, NotSimulatedError) as reason:
            return Result(name, check, backend, "skipped", str(reason))
        except Exception as error:
            case = subject.trying
            is_gradient = "gradient" in check or "bprop" in check
            program = case.program(backend or "reference", gradient=is_gradient) if case else ""
            message = "\n".join([_explain(error), *noted])
            return Result(name, check, backend, "failed", message, program)
        finally:
            context.settings.mode = mode
        return Result(name, check, backend, "passed", "\n".join(filter(None, [note, *noted])))

    yield (inference := attempt("inference", inference_checks.check_inference))
    yield (reference := attempt("kernel", kernel_checks.check_kernel, "reference", inference))
    base = [inference, reference]
    yield (values := attempt("expected values", inference_checks.check_expected_values, "", *base))
    base.append(values)
    yield attempt("bad inputs", inference_checks.check_bad_inputs, "", inference)
    is_sound, checks = all(result.status != "failed" for result in base), _ON_EACH_BACKEND
    if is_sound:
        on_start("kernel", "reference")
        checks = _checks_on_each_backend(subject)
        kernel_checks.compile_ahead(subject, backends)
    kernels = []
    for backend in dict.fromkeys(["reference", *backends]):
        kernel = reference
        if backend != "reference":
            yield (kernel := attempt("kernel", kernel_checks.check_kernel, backend, *base))
        kernels.append(kernel)
        for check, run in checks.items():
            if backend != "reference" or check not in _NOT_ON_REFERENCE:
                yield attempt(check, run, backend, *base, kernel)
        if backend == "cuda-sim" and (not is_sound or subject.has_code_for(backend)):
            yield attempt("NVRTC", kernel_checks.check_nvrtc, backend, *base, kernel)
    if is_sound and (reason := _why_cuda_is_unchecked(subject, kernels)):
        yield Result(name, CUDA_CHECK, "", "failed" if strict else "skipped", reason)
    if is_sound and subject.record:
        yield attempt("derivative", record_checks.check_derivative)
    if is_sound and any(traits != Traits() for traits in trait_checks.declared(subject)):
        yield attempt("traits", trait_checks.check_traits)
    yield (traces := attempt("bprop traces", gradient_checks.check_bprop_traces, "", *base))
    yield attempt("bprop operators", gradient_checks.check_bprop_operators, "", *base, traces)
    yield attempt("dynamic gradient", mode_checks.check_dynamic_gradient, "", *base, traces)
    yield attempt("vmap", mode_checks.check_vmap, "", *base)
    yield attempt("docstring", docstring_checks.check_docstring)
    yield attempt("examples", docstring_checks.check_examples, "", *base, *kernels)


def check_op(
    operator: Any,
    samples: Iterable[Sample] | None = None,
    *,
    backends: Sequence[str] = BACKENDS,
    dtypes: Iterable[DType] | None = None,
    raise_on_failure: bool = True,
    strict: bool = False,
    quick: bool = False,
) -> Report:
    """Tests an operator as a reviewer would. What cannot be checked is reported as skipped.

    Args:
        operator: A Primitive, its class or its name.
        samples: Calls to start from. By default, those given to `register_samples`, or else the
            calls in the docstring's examples.
        backends: The back ends to check. "reference" is always among them.
        dtypes: The dtypes to run the kernels in. By default, all that they are registered for.
        raise_on_failure: Raise AssertionError, with the report as its text, if a check fails.
        strict: Fail if the operator has a CUDA kernel that could not be run at all.
        quick: Grow a sample in one way only, and for CUDA to 3,000 elements only.

    Examples:
        >>> import numpy as np
        >>> from msops import ops
        >>> from msops.testing import Sample, check_op
        >>> sample = Sample(ops.ReLU(), np.array([-1.0, 2.0]), expected=[0, 2])
        >>> check_op(ops.ReLU, [sample], backends=["reference"]).ok
        True
    """
    check = Validator("check_op")
    for backend in backends:
        check.check_choice("backends", backend, BACKENDS)
    listed = (
        None if samples is None else [check.check_value_type("samples", s, Sample) for s in samples]
    )
    kind = find_primitive(operator)
    report = Report(run_checks(kind, listed, backends, dtypes, strict=strict, quick=quick))
    if raise_on_failure and not report.ok:
        raise AssertionError("\n".join([*map(str, report.failures), report.summary]))
    return report
