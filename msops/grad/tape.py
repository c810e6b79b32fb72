"""The tape: records operators as they run, then calls their bprops in reverse."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from msops.common.dim import is_static
from msops.common.dtype import COMPLEXES, FLOATS, DType
from msops.common.interpreter import Abstract, T, Transformation, current
from msops.common.parameter import Parameter
from msops.common.spec import Array, OpSpec
from msops.common.tensor import Tensor, wrap
from msops.common.traits import traits_of
from msops.grad.registry import Grads, bprops, forward_rules
from msops.runtime.dispatch import as_outputs, as_result, call, present, read
from msops.runtime.mutation import assign

DIFFERENTIABLE = FLOATS | COMPLEXES
_FILL = OpSpec("Fill")


def filled_like(tensor: Tensor, value: float) -> Tensor:
    filled: Tensor = call(_FILL.derive(shape=tensor.shape, dtype=tensor.dtype, value=value))
    return filled


class Tracked(Abstract):
    """A value whose gradient a tape may want."""

    __slots__ = ("dtype", "shape", "tape", "value")

    def __init__(self, tape: Tape, value: Tensor) -> None:
        self.tape, self.value = tape, value
        self.shape, self.dtype = value._data.shape, value._data.dtype

    def concrete(self) -> Array:
        if current.get() is None and not self.tape.is_finished:
            raise RuntimeError(
                "For 'grad', a tensor that it follows was used in another thread, where no "
                "gradient is recorded. Call 'grad' inside that thread."
            )
        return self.value._array()

    def successor(self) -> Tensor | None:
        return self.value if self.tape.is_finished else None


def _without(values: list[Tracked | None], positions: Sequence[int]) -> list[Tracked | None]:
    return [None if i in positions else v for i, v in enumerate(values)] if positions else values


class _Entry(NamedTuple):
    op: OpSpec
    inputs: Sequence[Tensor]
    sources: Sequence[Tracked | None]  # None for an input that needs no gradient.
    outputs: Sequence[Tensor]
    results: Sequence[Tracked | None]
    saved: Any


class Tape(Transformation):
    """Follows the tensors given to `track`, and the Parameters in `weights`.

    Gradients pass through floats, and through the integer or bool dtypes in `discrete`.
    """

    def __init__(self, weights: Iterable[Parameter] = (), discrete: Iterable[DType] = ()) -> None:
        super().__init__()
        self.carriers = DIFFERENTIABLE.union(discrete)
        self.is_finished = False
        self.saved: list[Tensor] = []  # For `mutation.preserving`.
        self._entries: list[_Entry] = []
        self._reads: dict[int, list[Tracked]] = {
            id(weight): [] for weight in weights if weight.requires_grad
        }
        self._gradients: dict[Tracked, Tensor] = {}

    def run(self, function: Callable[[], T]) -> T:
        try:
            return super().run(function)
        finally:
            self.is_finished = True

    def _save(self, tensor: Tensor) -> Tensor:
        # A handle of our own: item assignment may point the caller's at another value.
        handle = wrap(tensor._data)
        self.saved.append(handle)
        return handle

    def track(self, tensor: Tensor) -> Tracked:
        return Tracked(self, self._save(present(tensor)))

    def source_of(self, tensor: Tensor) -> Tracked | None:
        data = tensor._data
        return data if isinstance(data, Tracked) and data.tape is self else None

    def untracked(self, tensor: Tensor) -> Tensor:
        source = self.source_of(tensor)
        return tensor if source is None else wrap(source.value._data)

    def value_of(self, parameter: Parameter) -> Tensor:
        reads = self._reads.get(id(parameter))
        if reads is None:
            return read(parameter)
        reads.append(self.track(parameter))
        return wrap(reads[-1])

    def assign(self, parameter: Parameter, value: Tensor) -> None:
        assign(parameter, self.untracked(value))

    def apply(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        tracked = [self.source_of(x) for x in inputs]
        if not any(tracked) or (traits := traits_of(op.name)).stops_gradient:
            return call(op, *map(self.untracked, inputs))
        sources = [s if s and s.value.dtype in self.carriers else None for s in tracked]
        sources = _without(sources, traits.no_gradient_inputs)
        # Integers carry no gradient, but asking for one through an operator that has no bprop
        # must still be an error rather than a zero.
        if not any(sources) and bprops.find(op.name) is not None:
            return call(op, *map(self.untracked, inputs))
        values = [s.value if s else self._save(x) for s, x in zip(tracked, inputs, strict=True)]
        if rule := forward_rules.entries.get(op.name):
            result, saved = rule(op, *values)
            saved = as_result([self._save(x) for x in as_outputs(saved)])
        else:
            result, saved = call(op, *values), None
        outputs = [self._save(y) for y in as_outputs(result)]
        carriers = self.carriers if bprops.find(op.name) else DIFFERENTIABLE  # An Argmax ends it.
        results = [Tracked(self, y) if y.dtype in carriers else None for y in outputs]
        results = _without(results, traits.no_gradient_outputs)
        if any(results):
            saved = as_result(outputs) if saved is None else saved
            self._entries.append(_Entry(op, values, sources, outputs, results, saved))
        return as_result([wrap(r or y._data) for r, y in zip(results, outputs, strict=True)])

    def backward(self, seeds: Iterable[tuple[Tracked, Tensor]]) -> None:
        """Spreads the seeds back through the recording, letting go of it on the way."""
        for output, seed in seeds:
            self._accumulate(output, seed)
        while self._entries:
            entry = self._entries.pop()
            if any(result in self._gradients for result in entry.results):
                for source, gradient in zip(entry.sources, self._bprop(entry), strict=True):
                    if source is not None and gradient is not None:
                        self._accumulate(source, gradient)

    def _accumulate(self, source: Tracked, gradient: Tensor) -> None:
        earlier = self._gradients.get(source)
        self._gradients[source] = gradient if earlier is None else earlier + gradient

    def _bprop(self, entry: _Entry) -> Grads:
        op = entry.op
        bprop = bprops.find(op.name)
        if bprop is None:
            reason = "has no gradient" if op.name in bprops.entries else "has no bprop registered"
            raise RuntimeError(
                f"Cannot differentiate through '{op.name}': it {reason}. "
                "Use ops.stop_gradient if its result is meant to be a constant."
            )
        if not traits_of(op.name).complex_gradient and entry.outputs[0].dtype in COMPLEXES:
            raise TypeError(
                f"Cannot differentiate through '{op.name}' on {entry.outputs[0].dtype}: complex "
                "gradients pass only through operators that move or add up elements."
            )
        douts: list[Any] = [self.gradient(result) if result else None for result in entry.results]
        for result in entry.results:
            if result:
                self._gradients.pop(result, None)
        needs = tuple([source is not None for source in entry.sources])
        gradients = bprop(op, *entry.inputs, entry.saved, as_result(douts), needs=needs)
        return checked_gradients(op, entry.inputs, needs, gradients)

    def gradient_if_any(self, source: Tracked) -> Tensor | None:
        return self._gradients.get(source)

    def gradient(self, source: Tracked) -> Tensor:
        found = self._gradients.get(source)
        return filled_like(source.value, 0) if found is None else found

    def weight_gradient(self, weight: Parameter) -> Tensor:
        reads = self._reads.get(id(weight), ())
        parts = [self._gradients[source] for source in reads if source in self._gradients]
        return sum(parts[1:], parts[0]) if parts else filled_like(weight, 0)

    def release(self) -> None:
        """Breaks the cycles through Tracked, so that buffers return to the pool at once."""
        for held in (self.saved, self._entries, self._reads, self._gradients):
            held.clear()


def checked_gradients(
    op: OpSpec, inputs: Sequence[Tensor], needs: Sequence[bool], gradients: Any
) -> Grads:
    """What a bprop returned, once it is known to fit the inputs."""
    if not isinstance(gradients, tuple | list) or len(gradients) != len(inputs):
        raise TypeError(
            f"For '{op.name}', the bprop must return a tuple with one gradient for each of the "
            f"{len(inputs)} inputs, but got {gradients!r}."
        )
    gradients = list(gradients)
    for index, (x, needed, gradient) in enumerate(zip(inputs, needs, gradients, strict=True)):
        if not needed or gradient is None:
            continue
        if not isinstance(gradient, Tensor):
            raise TypeError(
                f"For '{op.name}', the bprop must return Tensors made by operators, but got "
                f"{type(gradient).__name__} for input {index}."
            )
        if x.dtype not in DIFFERENTIABLE and gradient.dtype is not x.dtype:
            gradient = gradients[index] = gradient.astype(x.dtype)
        if gradient.dtype is not x.dtype or shapes_differ(gradient, x):
            raise ValueError(
                f"For '{op.name}', the bprop's gradient for input {index} must be {x.dtype} of "
                f"shape {x.shape}, but got {gradient.dtype} of shape {gradient.shape}."
            )
    return tuple(gradients)


def shapes_differ(first: Tensor, second: Tensor) -> bool:
    """Whether the shapes are known to differ."""
    a, b = first.shape, second.shape
    return len(a) != len(b) or (is_static(a + b) and a != b)
