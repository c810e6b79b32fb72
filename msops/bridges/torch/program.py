"""What PyTorch is given: an operator, or a derivative of one, as arrays in and arrays out.

It sees one opaque call for an operator and one for its whole bprop, however many operators
that uses. Both are named by text, so a graph that was compiled in one process runs in another.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

from msops.bridges.tracing import refuse_parameter, run_traced
from msops.common.cache import BoundedCache
from msops.common.dtype import FLOATS, DType, as_dtype
from msops.common.interpreter import Abstract, Interpreter
from msops.common.parameter import Parameter
from msops.common.spec import Array, Arrays, OpSpec, Shape, Specs, TensorSpec
from msops.common.tensor import Tensor, wrap
from msops.common.traits import traits_of
from msops.grad.composite import pull_back
from msops.grad.registry import bprops, forward_rules
from msops.grad.tape import checked_gradients, filled_like
from msops.infer.channels_last import to_first, to_last
from msops.infer.registry import infer
from msops.runtime.dispatch import as_outputs, as_result, call

Needs = tuple[bool, ...]
Infer = Callable[[OpSpec, Specs], Specs]


class Described(Abstract):
    """A tensor of the host's, of which msops's front ends see only the shape and dtype."""

    __slots__ = ("dtype", "shape")

    def __init__(self, spec: TensorSpec) -> None:
        self.shape, self.dtype = spec.shape, spec.dtype.numpy

    def concrete(self) -> Array:
        raise NotImplementedError("A bridged operator cannot read a tensor's values in Python.")


class HostInterpreter(Interpreter):
    """Follows a call whose tensors belong to another framework."""

    def read(self, parameter: Parameter) -> Tensor:
        refuse_parameter(parameter)

    def assign(self, parameter: Parameter, value: Tensor) -> None:
        refuse_parameter(parameter)


class _Inference(HostInterpreter):
    def __init__(self, rule: Infer) -> None:
        super().__init__()
        self._rule = rule

    def process(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        return as_result([wrap(Described(spec)) for spec in self._rule(op, specs_of(inputs))])


def specs_of(tensors: Sequence[Tensor]) -> list[TensorSpec]:
    return [TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors]


def channels_last_form(op: OpSpec, inputs: Specs) -> OpSpec | None:
    traits = traits_of(op.name)
    return traits.channels_last(op, *inputs) if traits.channels_last else None


@functools.cache
def last_order(rank: int) -> Shape:
    return to_last(range(rank))


@functools.cache
def first_order(rank: int) -> Shape:
    return to_first(range(rank))


class TorchProgram:
    """An operator or one of its derivatives. Get one from `program_for` or `parse`.

    Attributes:
        op: The operator.
        channels_last: Whether the host's channels-first tensors lie channels-last in memory. The
            operator then runs in that layout, on views of them, and so its results lie too.
        saved_from: If the operator's forward rule runs, the number of outputs: what the rule saves
            follows them. Otherwise None.
        orders: For each differentiation so far, the operands whose gradients are wanted. A
            derivative's operands are those of the program below it, then a gradient for each of
            that one's float results, then what was saved, if anything. It returns those gradients.
        key: The text from which `parse` makes this program again.
    """

    def __init__(self, key: str) -> None:
        name, label, attrs, self.channels_last, self.saved_from, orders = json.loads(
            key, object_hook=_decode
        )
        self.key, self.op = key, OpSpec(name, attrs, label)
        self.orders: tuple[Needs, ...] = tuple(map(tuple, orders))
        self._recording: TorchProgram | None = None

    def recording(self, describe_inputs: Callable[[], Specs], rule: Infer = infer) -> TorchProgram:
        """The program to run in this one's place when a gradient will be needed."""
        if self._recording is None:
            has_rule = forward_rules.find(self.op.name) is not None
            count = len(self.infer(describe_inputs(), rule)) if has_rule else None
            self._recording = program_for(self.op, self.channels_last, count)
        return self._recording

    def gradient(self, needs: Needs) -> TorchProgram:
        """The program for the gradients of this one's operands."""
        return program_for(self.op, self.channels_last, None, (*self.orders, needs))

    def infer(self, operands: Specs, rule: Infer = infer) -> list[TensorSpec]:
        """The specs of the results. `rule` may stand in for inference on a host's own sizes."""
        if self.orders:
            return [spec for spec, need in zip(operands, self.orders[-1], strict=False) if need]
        inputs = [wrap(Described(self._moved(spec, to_last))) for spec in operands]
        results = _Inference(rule).run(lambda: self._forward(inputs))
        return [self._moved(spec, to_first) for spec in specs_of(results)]

    def run(self, operands: Arrays) -> list[Array]:
        """The results, each dense and in memory of its own."""
        if not self.channels_last:
            return run_traced(self._function, operands)
        results = run_traced(self._function, [x.transpose(last_order(x.ndim)) for x in operands])
        return [y.transpose(first_order(y.ndim)) for y in results]

    def _function(self, *operands: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._derivative(operands) if self.orders else self._forward(operands))

    def _moved(self, spec: TensorSpec, move: Callable[[Shape], Shape]) -> TensorSpec:
        return spec._replace(shape=move(spec.shape)) if self.channels_last else spec

    def _op_for(self, inputs: Sequence[Tensor]) -> OpSpec:
        """The operator for the layout that these inputs have."""
        if not self.channels_last:
            return self.op
        op = channels_last_form(self.op, [self._moved(x, to_first) for x in specs_of(inputs)])
        if op is None:
            raise RuntimeError(f"'{self.op.name}' had a channels-last form, and now has none.")
        return op

    def _forward(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        op = self._op_for(inputs)
        if self.saved_from is None:
            return as_outputs(call(op, *inputs))
        out, saved = forward_rules.entries[op.name](op, *inputs)
        return *as_outputs(out), *as_outputs(saved)

    def _derivative(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        needs = self.orders[-1]
        primals, rest = operands[: len(needs)], operands[len(needs) :]
        if len(self.orders) == 1:
            gradients = self._bprop(primals, rest, needs)
        else:
            below = program_for(self.op, self.channels_last, None, self.orders[:-1])
            gradients = pull_back(below._derivative, primals, rest, needs)
        return [
            filled_like(x, 0) if gradient is None else gradient
            for x, gradient, need in zip(primals, gradients, needs, strict=True)
            if need
        ]

    def _bprop(self, inputs: Sequence[Tensor], rest: Sequence[Tensor], needs: Needs) -> Any:
        op, bprop = self._op_for(inputs), bprops.find(self.op.name)
        if bprop is None:
            raise RuntimeError(f"Cannot differentiate through '{op.name}': it has no gradient.")
        # What the bprop does not read is never computed. So the host need not keep the output,
        # and may change it in place, as an in-place ReLU after a convolution does.
        rule = forward_rules.find(op.name)
        result, out = rule(op, *inputs) if rule else (call(op, *inputs),) * 2
        given = iter(rest)
        douts: list[Any] = [next(given) if y.dtype in FLOATS else None for y in as_outputs(result)]
        if saved := tuple(given):
            out = saved if isinstance(out, tuple) else saved[0]
        traits = traits_of(op.name)
        douts = [None if i in traits.no_gradient_outputs else y for i, y in enumerate(douts)]
        needs = tuple(need and i not in traits.no_gradient_inputs for i, need in enumerate(needs))
        if not any(needs) or all(dout is None for dout in douts):
            return [None] * len(inputs)
        gradients = bprop(op, *inputs, out, as_result(douts), needs=needs)
        checked = checked_gradients(op, inputs, needs, gradients)
        return [gradient if need else None for gradient, need in zip(checked, needs, strict=True)]


def program_for(
    op: OpSpec,
    channels_last: bool = False,
    saved_from: int | None = None,
    orders: tuple[Needs, ...] = (),
) -> TorchProgram:
    key = (op.key, op.label, channels_last, saved_from, orders)
    if found := _programs.get(key):
        return found
    fields = [op.name, op.label, dict(op.attrs), channels_last, saved_from, orders]
    return _programs.put(key, parse(json.dumps(fields, default=_encode, sort_keys=True)))


_programs: BoundedCache[tuple[Any, ...], TorchProgram] = BoundedCache(1024)
parse = functools.lru_cache(maxsize=1024)(TorchProgram)


def _encode(value: DType | complex) -> Any:
    if isinstance(value, DType):
        return {"$dtype": value.name}
    return {"$complex": [value.real, value.imag]}


def _decode(fields: dict[str, Any]) -> Any:
    if "$dtype" in fields:
        return as_dtype(fields["$dtype"])
    return complex(*fields["$complex"]) if "$complex" in fields else fields
