"""What a bridge gives its host: an operator, or a derivative of one, as arrays in and arrays out.

A host sees one opaque call for an operator and one for its whole bprop, however many operators
that uses. Both are named by text, so a graph that was compiled in one process runs in another.
"""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from msops.common.cache import BoundedCache
from msops.common.dtype import FLOATS, DType, as_dtype
from msops.common.interpreter import Abstract, Interpreter, current
from msops.common.parameter import Parameter
from msops.common.spec import UNKNOWN, Array, Arrays, OpSpec, Specs, TensorSpec
from msops.common.tensor import Tensor, wrap
from msops.common.validator import Validator
from msops.grad.registry import bprops, forward_rules
from msops.grad.tape import checked_gradients, filled_like
from msops.grad.transforms import GradOperation
from msops.infer.registry import infer
from msops.runtime.dispatch import as_outputs, as_result, call
from msops.runtime.mutation import may_overlap

Needs = tuple[bool, ...]
Infer = Callable[[OpSpec, Specs], Specs]


class Described(Abstract):
    """A tensor's shape and dtype, and how to compute it should anything read it."""

    __slots__ = ("_compute", "dtype", "shape")

    def __init__(self, spec: TensorSpec, compute: Callable[[], Array] | None = None) -> None:
        self.shape, self.dtype, self._compute = spec.shape, spec.dtype.numpy, compute

    def concrete(self) -> Array:
        if self._compute is None:
            raise NotImplementedError("A bridged operator cannot read a tensor's values in Python.")
        return self._compute()


def check_operator(primitive: Any) -> str:
    """The name of what is to be wrapped, once it is known to be an operator."""
    if isinstance(primitive, type) or not callable(primitive):
        allowed = "an instance of a Primitive, or a function that calls some"
        Validator("wrap").fail("primitive", allowed, repr(primitive), TypeError)
    return str(getattr(primitive, "name", None) or getattr(primitive, "__name__", "operator"))


def refuse_parameter(parameter: Parameter) -> NoReturn:
    raise TypeError(
        f"A bridged operator cannot use the msops Parameter '{parameter.name}', which the host "
        "would never train. Pass one of the host's tensors as an argument."
    )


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


class Program:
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
        self._op, self._rank = self.op, -1
        if self.channels_last:
            layout = attrs["data_format"]
            self._op, self._rank = self.op.derive(data_format=f"N{layout[2:]}C"), len(layout)
        self._to_last = (0, *range(2, self._rank), 1)
        self._to_first = (0, self._rank - 1, *range(1, self._rank - 1))
        self._outputs: BoundedCache[tuple[Any, ...], tuple[Specs, bool]] = BoundedCache(64)
        self._recording: Program | None = None

    def recording(self, describe_inputs: Callable[[], Specs], rule: Infer = infer) -> Program:
        """The program to run in this one's place when a gradient will be needed."""
        if self._recording is None:
            has_rule = forward_rules.find(self.op.name) is not None
            count = len(self.infer(describe_inputs(), rule)) if has_rule else None
            self._recording = program_for(self.op, self.channels_last, count)
        return self._recording

    def gradient(self, needs: Needs) -> Program:
        """The program for the gradients of this one's operands."""
        return program_for(self.op, self.channels_last, None, (*self.orders, needs))

    def is_channels_last(self, rank: int) -> bool:
        """Whether a result of this rank lies channels-last."""
        return rank == self._rank

    def infer(self, operands: Specs, rule: Infer = infer) -> list[TensorSpec]:
        """The specs of the results. `rule` may stand in for inference on a host's own sizes."""
        if self.orders:
            return [spec for spec, need in zip(operands, self.orders[-1], strict=False) if need]
        inputs = [wrap(Described(self._permute_spec(spec, self._to_last))) for spec in operands]
        with _Inference(rule):
            results = self._forward(inputs)
        return [self._permute_spec(spec, self._to_first) for spec in specs_of(results)]

    def run(self, operands: Arrays) -> list[Array]:
        """The results, each dense and in memory of its own."""
        rank = self._rank
        tensors = [wrap(x.transpose(self._to_last) if x.ndim == rank else x) for x in operands]
        results = self._derivative(tensors) if self.orders else self._forward(tensors)
        taken = list(operands)
        for result in results:
            y = result._array()
            if not y.flags.c_contiguous or any(may_overlap(y, other) for other in taken):
                y = y.copy()
            taken.append(y.transpose(self._to_first) if y.ndim == rank else y)
        return taken[len(operands) :]

    def _permute_spec(self, spec: TensorSpec, order: Sequence[int]) -> TensorSpec:
        if spec.ndim != self._rank:
            return spec
        return spec._replace(shape=tuple(spec.shape[axis] for axis in order))

    def _forward(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if self.saved_from is None:
            return as_outputs(call(self._op, *inputs))
        out, saved = forward_rules.entries[self._op.name](self._op, *inputs)
        return *as_outputs(out), *as_outputs(saved)

    def _derivative(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        needs = self.orders[-1]
        primals, rest = operands[: len(needs)], operands[len(needs) :]
        if len(self.orders) == 1:
            gradients = self._bprop(primals, rest, needs)
        else:
            below = program_for(self.op, self.channels_last, None, self.orders[:-1])
            gradients = _pull_back(below._derivative, primals, rest, needs)
        return [
            filled_like(x, 0) if gradient is None else gradient
            for x, gradient, need in zip(primals, gradients, needs, strict=True)
            if need
        ]

    def _bprop(self, inputs: Sequence[Tensor], rest: Sequence[Tensor], needs: Needs) -> Any:
        op, bprop = self._op, bprops.find(self._op.name)
        if bprop is None:
            raise RuntimeError(f"Cannot differentiate through '{op.name}': it has no gradient.")
        outputs, saves_tuple = self._describe(inputs)
        given = iter(rest)
        douts: list[Any] = [next(given) if spec.dtype in FLOATS else None for spec in outputs]
        if saved := tuple(given):
            out = saved if saves_tuple else saved[0]
        elif rule := forward_rules.find(op.name):
            out = rule(op, *inputs)[1]
        elif current.get() is not None or any(UNKNOWN in spec.shape for spec in outputs):
            out = call(op, *inputs)
        else:
            out = _on_demand(op, inputs, outputs)
        gradients = bprop(op, *inputs, out, as_result(douts), needs=needs)
        return checked_gradients(op, inputs, needs, gradients)

    def _describe(self, inputs: Sequence[Tensor]) -> tuple[Specs, bool]:
        """The operator's outputs, and whether its forward rule saves a tuple."""
        key = tuple([(x._data.shape, x._data.dtype) for x in inputs])
        if found := self._outputs.get(key):
            return found
        specs, saved = specs_of(inputs), None
        if rule := forward_rules.find(self._op.name):
            with _Inference(infer):
                saved = rule(self._op, *(wrap(Described(spec)) for spec in specs))[1]
        return self._outputs.put(key, (infer(self._op, specs), isinstance(saved, tuple)))


def _on_demand(op: OpSpec, inputs: Sequence[Tensor], outputs: Specs) -> Any:
    """The operator's result, computed again if a bprop reads it. The host then need not keep it,
    and may change it in place, as an in-place ReLU after a convolution does."""
    computed: list[Tensor] = []

    def output(index: int) -> Array:
        if not computed:
            computed.extend(as_outputs(call(op, *inputs)))
        return computed[index]._array()

    return as_result(
        [wrap(Described(spec, functools.partial(output, i))) for i, spec in enumerate(outputs)]
    )


def _pull_back(
    function: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    primals: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    needs: Needs,
) -> Any:
    """The gradients of `function`, which runs again under a tape."""

    def of_needed(*needed: Tensor) -> tuple[Tensor, ...]:
        tracked = iter(needed)
        return tuple(
            function([next(tracked) if n else x for x, n in zip(primals, needs, strict=True)])
        )

    differentiate = GradOperation(get_all=True, sens_param=True)(of_needed)
    found = iter(differentiate(*itertools.compress(primals, needs), tuple(cotangents)))
    return [next(found) if need else None for need in needs]


def program_for(
    op: OpSpec,
    channels_last: bool = False,
    saved_from: int | None = None,
    orders: tuple[Needs, ...] = (),
) -> Program:
    key = (op.key, op.label, channels_last, saved_from, orders)
    if found := _programs.get(key):
        return found
    fields = [op.name, op.label, dict(op.attrs), channels_last, saved_from, orders]
    return _programs.put(key, parse(json.dumps(fields, default=_encode, sort_keys=True)))


_programs: BoundedCache[tuple[Any, ...], Program] = BoundedCache(1024)
parse = functools.lru_cache(maxsize=1024)(Program)


def _encode(value: DType | complex) -> Any:
    if isinstance(value, DType):
        return {"$dtype": value.name}
    return {"$complex": [value.real, value.imag]}


def _decode(fields: dict[str, Any]) -> Any:
    if "$dtype" in fields:
        return as_dtype(fields["$dtype"])
    return complex(*fields["$complex"]) if "$complex" in fields else fields
