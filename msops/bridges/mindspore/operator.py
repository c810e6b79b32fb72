"""Registers an msops operator with MindSpore."""

from __future__ import annotations

import functools
import importlib
import linecache
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msops.bridges.mindspore import shim as mindspore_shim
from msops.bridges.mindspore.computation import Computation, Gradient, Job, Measure, Ruled
from msops.bridges.tracing import check_operator, trace
from msops.common.dtype import ALL_DTYPES, COMPLEXES, FLOATS
from msops.common.errors import TraceError
from msops.common.spec import UNKNOWN, TensorSpec
from msops.common.tensor import Tensor
from msops.common.validator import Validator
from msops.runtime.dispatch import as_outputs

_TENSOR = object()


def _host() -> Any:
    return importlib.import_module("mindspore")


def _at_compile_time(function: Callable[..., Any]) -> Any:
    """Has graph mode run `function` as plain Python, rather than compile it."""
    return _host().ops.constexpr(function)


@functools.cache
def _host_dtypes() -> dict[Any, Any]:
    return {dtype: getattr(_host(), dtype.name.replace("bool", "bool_")) for dtype in ALL_DTYPES}


def _custom(job: Job, differentiated: Computation | None) -> tuple[Any, Any]:
    """An `ops.Custom` that runs the job, and the ticket to pass it before the job's operands."""
    host = _host()
    number, dtype = mindspore_shim.enrol(job), _host_dtypes()[job.result_dtype]
    custom = host.ops.Custom(mindspore_shim.entry_point(), None, dtype, "aot")
    custom.add_prim_attr("reg_op_name", f"Msops{number}")
    custom.bprop = _with_arity(_bprop(differentiated), len(job.dtypes) + 3)
    return custom, host.Tensor(np.zeros(number, np.int8))


def _bprop(forward: Computation | None) -> Callable[..., Any]:
    """In graph mode MindSpore compiles the function returned, so that keeps to simple Python."""
    zeros_like = _host().ops.zeros_like

    @_at_compile_time
    @functools.cache  # On demand, as each gradient's own bprop needs more of them.
    def gradient_operators() -> tuple[Any, ...]:
        if forward is None or forward.result_dtype not in FLOATS | COMPLEXES:
            return ()
        wanted = [i for i, dtype in enumerate(forward.dtypes) if dtype in FLOATS | COMPLEXES]
        gradients = {index: Gradient(forward, index) for index in wanted}
        return tuple((index, job.is_scalar, *_custom(job, job)) for index, job in gradients.items())

    count = len(forward.dtypes) if forward else 0

    def bprop(*given: Any) -> Any:
        operands, dout = given[1 : 1 + count], given[-1]
        gradients = [zeros_like(x) for x in given[:-2]]
        for index, is_scalar, custom, ticket in gradient_operators():
            gradient = custom(ticket, *operands, dout)
            gradients[1 + index] = gradient[0] if is_scalar else gradient
        return tuple(gradients)

    return bprop


def _with_arity(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """`function` behind `count` named parameters: graph mode refuses a bprop that has `*args`."""
    names = ", ".join(f"x{index}" for index in range(count))
    source = f"def bprop({names}):\n    return function({names})\n"
    outer = f"def bind(function):\n{textwrap.indent(source, '    ')}    return bprop\n"
    filename = f"<msops bprop of {count}>"
    # MindSpore compiles a function from its text.
    linecache.cache[filename] = (len(outer), None, outer.splitlines(keepends=True), filename)
    namespace: dict[str, Any] = {"__name__": __name__}
    exec(compile(outer, filename, "exec"), namespace)
    bprop: Callable[..., Any] = namespace["bind"](function)
    return bprop


def _plan(primitive: Callable[..., Any], label: str, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """For each output: whether it is a scalar, its operator and ticket, and those that measure it.

    Each of `arguments` is (dtype, shape) for a tensor, or (value,) for a constant.
    """
    ours = {theirs: dtype for dtype, theirs in _host_dtypes().items()}
    specs = [TensorSpec(a[1], ours[a[0]]) for a in arguments if len(a) == 2]
    template = [
        _TENSOR if len(a) == 2 else ours[a[0]] if isinstance(a[0], _host().Type) else a[0]
        for a in arguments
    ]

    def outputs(*tensors: Tensor) -> Sequence[Tensor]:
        pending = iter(tensors)
        return as_outputs(primitive(*(next(pending) if a is _TENSOR else a for a in template)))

    if _host().get_context("device_target") != "CPU":
        Validator(label).fail("device_target", "'CPU'", _host().get_context("device_target"))
    steps = []
    for index, value in enumerate(trace(outputs, specs).output):
        job = Computation(lambda *xs, i=index: outputs(*xs)[i], specs, value.spec)
        if job.is_sized_by_values:
            steps.append((False, *_custom(Ruled(job), job), *_custom(Measure(job), None)))
        else:
            steps.append((job.is_scalar, *_custom(job, job), None, None))
    return tuple(steps)


def wrap(primitive: Callable[..., Any]) -> Callable[..., Any]:
    """An msops operator as a function of MindSpore's tensors, with its gradient.

    Args:
        primitive: A Primitive, built in or from a plugin, or a function that calls some.

    Returns:
        A function for a `mindspore.nn.Cell` to call with the same arguments, by position. Those
        that are not tensors must be constants.
    """
    label, host = check_operator(primitive), _host()
    tensor_type, make_range, stop_gradient = host.Tensor, host.ops.range, host.ops.stop_gradient
    plans: dict[str, tuple[Any, ...] | None] = {}

    @_at_compile_time
    def plan(arguments: Sequence[Any], is_sized: bool) -> Any:
        if arguments is None:  # What graph mode gives for anything that it does not know yet.
            allowed = f"constants, or tensors of known {'shape' if is_sized else 'rank'}"
            Validator(label).fail("arguments", allowed, "one that changes at run time", TypeError)
        key = repr((arguments, is_sized))
        if key not in plans:
            try:
                plans[key] = _plan(primitive, label, arguments)
            except TraceError:
                if is_sized:
                    raise
                plans[key] = None
        return plans[key]

    def operator(*args: Any) -> Any:  # MindSpore compiles this one too.
        tensors: Any = ()
        unsized: Any = ()
        sized: Any = ()
        for arg in args:
            if isinstance(arg, tensor_type):
                tensors += (arg,)
                unsized += ((arg.dtype, (UNKNOWN,) * arg.ndim),)
                sized += ((arg.dtype, arg.shape),)
            else:
                unsized += ((arg,),)
                sized += ((arg,),)
        steps = plan(unsized, False)
        if steps is None:  # The sizes decide what is run, as they decide the rank for Squeeze.
            steps = plan(sized, True)
        outputs: Any = ()
        for is_scalar, custom, ticket, measure, measure_ticket in steps:
            rulers: Any = ()
            if measure is not None:
                for length in stop_gradient(measure(measure_ticket, *tensors)):
                    rulers += (make_range(0, length, 1),)
            output = custom(ticket, *tensors, *rulers)
            outputs += (output[0] if is_scalar else output,)
        return outputs[0] if len(outputs) == 1 else outputs

    return operator
