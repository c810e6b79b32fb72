"""Finds the calls with which to check, time or explain an operator."""

from __future__ import annotations

import doctest
import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

from msops.common.dtype import float32
from msops.common.interpreter import current
from msops.infer.elementwise.record import Elementwise, records
from msops.infer.registry import composites
from msops.ops.primitive import Primitive
from msops.testing.case import Case
from msops.testing.points import Points, ordinary
from msops.testing.records import exact, input_dtypes, usual_dtype
from msops.testing.sample import Sample, StandIn, examples_of, is_built_in, samples_of

_BROADCASTING = ((2, 1, 5), (3, 1), (5,))


@functools.cache
def stand_in(name: str) -> type[Primitive]:
    """A Primitive for an operator that was declared without one."""
    return type(name, (StandIn,), {"__module__": StandIn.__module__})


def samples_for(kind: type[Primitive]) -> list[Sample]:
    """Its registered samples, or else the calls in a plugin's docstring. A record adds more."""
    samples = samples_of(kind.__name__) or ([] if is_built_in(kind) else _docstring_calls(kind))
    if record := records.entries.get(samples[0].op.name if samples else kind.__name__):
        samples += _from_record(record, kind, samples)
    if not samples and kind.__name__ in composites.entries:
        samples += _guessed(kind)
    return samples


def _guessed(kind: type[Primitive]) -> Iterator[Sample]:
    """Calls of a composite on float tensors of one shape, where it takes such."""
    count = len(inspect.signature(composites.entries[kind.__name__]).parameters) - 1
    for shape in ((5, 5), (2, 3, 4, 4)):
        inputs = [ordinary(float32, (0, 4), *shape, seed=i) for i in range(count)]
        try:
            sample = Sample(kind(), *inputs)
            is_accepted = Case.of(sample).is_accepted()
        except (TypeError, KeyError):  # It needs attributes.
            return
        if is_accepted:
            yield sample


def _docstring_calls(kind: type[Primitive]) -> list[Sample]:
    samples, bind = [], kind.bind

    def record(op: Primitive, *args: Any, **kwargs: Any) -> Any:
        if current.get() is None and not kwargs:  # Not under jit, grad or vmap.
            samples.append(Sample(op, *args))
        return bind(op, *args, **kwargs)

    test = examples_of(kind)
    test.examples = [example for example in test.examples if example.exc_msg is None]
    with mock.patch.object(kind, "bind", record):
        doctest.DocTestRunner(verbose=False).run(test, out=len)
    return samples


def _inputs(record: Elementwise, shapes: Sequence[tuple[int, ...]]) -> list[Points]:
    dtypes = input_dtypes(record, usual_dtype(record.dtypes))
    return [
        ordinary(dtype, domain, *shapes[i % len(shapes)], seed=i)
        for i, (dtype, domain) in enumerate(zip(dtypes, record.domains, strict=True))
    ]


def _models(record: Elementwise, kind: type[Primitive], given: Sequence[Sample]) -> list[Case]:
    """One call for each set of attributes, whose tensors are to be replaced."""
    cases = [Case.of(sample) for sample in given if sample.raises is None]
    fitting = [case for case in cases if len(case.arrays) == len(record.inputs)]
    if fitting:
        return list({case.bound[0]: case for case in fitting}.values())
    try:
        model = Case(kind(), tuple(_inputs(record, [(1,)])))
    except TypeError:  # Only a sample can say what its attributes should be.
        return []
    return [model] if model.is_accepted() else []


def _from_record(
    record: Elementwise, kind: type[Primitive], given: Sequence[Sample]
) -> Iterator[Sample]:
    has_several = len(record.inputs) > 1
    for model in _models(record, kind, given):
        for shapes in [[(3, 7)], *[_BROADCASTING] * (has_several and record.broadcasts)]:
            case = Case(model.op, model.with_tensors(_inputs(record, shapes)))
            if not case.is_accepted():
                continue
            if not np.isfinite(exact(record, *case.bound)).all():
                case = case.vary(np.abs)  # As for a logarithm that states no domain.
            values = np.broadcast_to(exact(record, *case.bound), case.outputs[0].shape)
            yield Sample(case.op, *case.args, expected=values.astype(case.dtype.numpy))
        if has_several:
            mismatched = model.with_tensors(_inputs(record, [(2,), (3,)]))
            yield Sample(model.op, *mismatched, raises=ValueError)
        else:
            yield Sample(model.op, *model.with_tensors(["text"]), raises=TypeError)
