"""Checks that what an operator declares with `register_traits` is true."""

from __future__ import annotations

import numpy as np

from msops.common.spec import UNKNOWN
from msops.common.tensor import Tensor
from msops.common.traits import Traits, sliced_inputs, traits_of
from msops.kernels.backend import HOST, use_backend
from msops.runtime.dispatch import call
from msops.runtime.graph.slices import op_on_slice, slice_of
from msops.runtime.prepared import Prepared
from msops.testing.case import Case, HostArray, to_arrays
from msops.testing.compare import require_close
from msops.testing.probing import is_elementwise
from msops.testing.report import Failure, Skip
from msops.testing.subject import Subject


def declared(subject: Subject) -> list[Traits]:
    return [traits_of(name) for name in subject.names]


def _check_kept_axes(case: Case, traits: Traits) -> None:
    shape = case.reference[0].shape
    if callable(traits.kept_axes):
        promised = dict(enumerate(traits.kept_axes(case.bound[0], *case.inputs)))
    else:
        promised = {a: case.inputs[0].shape[a] for a in traits.kept_axes if a < case.inputs[0].ndim}
    for axis, size in promised.items():
        if size not in (None, UNKNOWN) and (axis >= len(shape) or shape[axis] != size):
            raise Failure(
                f"The trait 'kept_axes' promises a size of {size} on axis {axis}, but for "
                f"{', '.join(map(str, case.inputs))} the output has shape {shape}."
            )


def _check_positions(what: str, positions: tuple[int, ...], count: int) -> None:
    if max(positions, default=-1) >= count:
        raise Failure(f"The trait 'no_gradient_{what}' is {positions}, but it has {count} {what}.")


def _check_by_sample(case: Case) -> None:
    op, inputs = case.bound
    flags, whole = sliced_inputs(op, case.inputs, case.outputs[0]), case.reference
    if not flags or not any(flags) or len(whole[0]) < 2 or not whole[0].size:
        return
    last = [Tensor(x[-1:] if flag else x) for x, flag in zip(inputs, flags, strict=True)]
    with use_backend(HOST.name):
        outputs = to_arrays(call(op_on_slice(op, slice_of(case.outputs[0], len(whole[0]))), *last))
    fault = "It has the trait 'by_sample', but the last sample alone gives other values"
    require_close(outputs, [y[-1:] for y in whole], fault, "in the whole batch")


def check_traits(subject: Subject) -> None:
    """Those that hold on every back end alike."""
    grown = [other for case in subject.cases for other in subject.at_other_shapes(case)]
    for case in subject.each([*subject.cases, *grown]):
        traits = traits_of(case.bound[0].name)
        _check_kept_axes(case, traits)
        _check_positions("inputs", traits.no_gradient_inputs, len(case.inputs))
        _check_positions("outputs", traits.no_gradient_outputs, len(case.outputs))
        if traits.view and not Prepared(case.bound[0], case.inputs, HOST).is_view:
            raise Failure("It has the trait 'view', but its output is not a view of its input.")
        if traits.by_sample and case in subject.cases:
            _check_by_sample(case)
        if not traits.elementwise:
            continue
        shape = np.broadcast_shapes(*(spec.shape for spec in case.inputs))
        if any(y.shape != shape for y in case.reference):
            raise Failure(
                f"It has the trait 'elementwise', but its inputs broadcast to {shape} and its "
                f"output has shape {case.reference[0].shape}."
            )
        if case.data_dtype and case in subject.cases and not is_elementwise(case):
            raise Failure(
                "It has the trait 'elementwise', but an element of its output depends on its "
                "place, on the shape or on other elements of the inputs."
            )


def _moved_last(array: HostArray) -> HostArray:
    return np.moveaxis(array, 1, -1) if array.ndim >= 3 else array


def check_channels_last(subject: Subject, backend: str) -> None:
    """The channels-last form gives the same values."""
    compared = False
    for case in subject.each(subject.plain(backend)):
        op, inputs = case.bound
        rule = traits_of(op.name).channels_last
        if rule is None or all(x.ndim < 3 for x in inputs) or not (moved := rule(op, *case.inputs)):
            continue
        with use_backend(backend):
            outputs = to_arrays(call(moved, *(Tensor(_moved_last(x)) for x in inputs)))
        wanted = [_moved_last(y) for y in case.reference]
        fault = f"Its channels-last form, {moved}, computes other values"
        require_close(outputs, wanted, fault, "the operator itself")
        compared = True
    if not compared:
        raise Skip("no sample has a channels-last form")
