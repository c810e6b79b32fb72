"""A function of msops operators on PyTorch's tensors: one graph, and one node for autograd."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from msops.bridges.torch.compile.calls import Fake, spec_of
from msops.bridges.torch.compile.partition import is_dense, memory_order
from msops.bridges.torch.compile.progress import announcing
from msops.bridges.torch.launch import from_array, to_array
from msops.bridges.torch.threads import TorchThreads
from msops.common.spec import Array, TensorSpec
from msops.common.tensor import Tensor, wrap
from msops.grad.composite import pull_back
from msops.grad.tape import Tape
from msops.kernels.backend import Backend, select_backend
from msops.runtime.dispatch import present
from msops.runtime.graph.arena import Arenas
from msops.runtime.graph.explain import Explanation, describe
from msops.runtime.graph.ir import Value
from msops.runtime.graph.pausing import PausingProgram
from msops.runtime.graph.trace import Tracer

Needs = tuple[bool, ...]
Function = Callable[[Sequence[Tensor]], Sequence[Tensor]]


class Port(NamedTuple):
    """How a tensor crosses over. To msops it is a contiguous array, with its axes in `order`."""

    spec: TensorSpec
    order: tuple[int, ...] | None  # None if they are in their own.
    strides: tuple[int, ...] | None  # In bytes, unless they are those of a contiguous array.

    @classmethod
    def of(cls, x: Fake) -> Port:
        spec, order = spec_of(x), memory_order(x)
        is_moved = order != tuple(range(x.ndim))
        strides = tuple(step * x.element_size() for step in x.stride())
        if not is_dense(x):
            strides = _dense_strides(spec, order)
        is_plain = strides == _dense_strides(spec, range(x.ndim))
        return cls(spec, order if is_moved else None, None if is_plain else strides)

    @property
    def stored(self) -> TensorSpec:
        shape = self.spec.shape
        return (
            self.spec._replace(shape=tuple(shape[a] for a in self.order))
            if self.order
            else self.spec
        )

    def enter(self, value: Value) -> Tensor:
        return wrap(value).permute(np.argsort(self.order).tolist()) if self.order else wrap(value)

    def leave(self, x: Tensor) -> Tensor:
        return x.permute(self.order) if self.order else x

    def array(self, x: torch.Tensor) -> Array:
        array = to_array(x)
        if array.shape != self.spec.shape:  # No kernel checks, and `x.data = ...` evades Dynamo.
            raise ValueError(
                f"For 'torch.compile', a tensor must keep the shape {self.spec.shape} that it was "
                f"compiled for, but got {array.shape}."
            )
        return array.transpose(self.order) if self.order else array

    def tensor(self, array: Array) -> torch.Tensor:
        if self.strides and array.size:
            array = np.ndarray(
                self.spec.shape, array.dtype, array.reshape(-1).view(np.uint8), 0, self.strides
            )
        return from_array(array.reshape(self.spec.shape) if not array.size else array)


def _dense_strides(spec: TensorSpec, order: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * spec.ndim, spec.dtype.itemsize
    for axis in reversed(order):
        strides[axis], step = step, step * max(spec.shape[axis], 1)
    return tuple(strides)


class _Compiled(NamedTuple):
    program: PausingProgram
    differentiable: Needs  # For each output.
    reached: Needs  # For each input, whether a gradient arrives there.


class Piece:
    """`is_frozen` says that the constants in `function` are weights, worth folding and packing."""

    def __init__(
        self,
        function: Function,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        arenas: Arenas,
        *,
        is_frozen: bool,
    ) -> None:
        self._function, self.inputs, self.outputs = function, inputs, outputs
        self._arenas, self._is_frozen = arenas, is_frozen
        self._no_needs = (False,) * len(inputs)
        self._compiled: dict[tuple[Needs, Backend], _Compiled] = {}
        self._derivatives: dict[tuple[Needs, Needs], Piece] = {}

    def __call__(self, operands: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        compiled = self.compiled_for(operands)
        if not any(compiled.differentiable):
            return self.start(compiled, operands)[0]
        results: Sequence[torch.Tensor] = MsopsGraph.apply(self, compiled, *operands)  # type: ignore[no-untyped-call]
        return results

    def compiled_for(self, operands: Sequence[torch.Tensor]) -> _Compiled:
        is_recorded = torch.is_grad_enabled()
        needs = tuple([x.requires_grad for x in operands]) if is_recorded else self._no_needs
        key = needs, select_backend(())
        if (compiled := self._compiled.get(key)) is None:
            with announcing("compiling kernels"), TorchThreads():
                compiled = self._compiled[key] = self._compile(*key)
        return compiled

    def explanation(self, operands: Sequence[torch.Tensor]) -> Explanation:
        program = self.compiled_for(operands).program
        graph, arrays = program.graph, map(Port.array, self.inputs, operands)
        known = dict(zip(graph.inputs, arrays, strict=True)) | graph.constants
        return describe(program, [program.only_plan], known)

    def _compile(self, needs: Needs, backend: Backend) -> _Compiled:
        tracer = Tracer()
        graph = tracer.graph
        graph.inputs = [Value(graph, port.stored) for port in self.inputs]

        def leaving(ports: Sequence[Port], tensors: Sequence[Tensor | None]) -> list[Value]:
            pairs = zip(ports, tensors, strict=True)
            return [tracer.result(port.leave(present(x))) for port, x in pairs if x is not None]

        def both_passes() -> tuple[Needs, Needs]:
            inputs = [port.enter(x) for port, x in zip(self.inputs, graph.inputs, strict=True)]
            tape = Tape()
            sources = [
                tape.track(x) if need else None for x, need in zip(inputs, needs, strict=True)
            ]
            followed = [wrap(s) if s else x for s, x in zip(sources, inputs, strict=True)]
            outputs = tape.run(lambda: self._function(followed))
            ends = [tape.source_of(y) for y in outputs]
            results, seeds = leaving(self.outputs, outputs), []
            for port, end in zip(self.outputs, ends, strict=True):
                if end:
                    graph.awaited.append(Value(graph, port.stored))
                    seeds.append((end, port.enter(graph.awaited[-1])))
            tape.backward(seeds)
            gradients = [tape.gradient_if_any(each) if each else None for each in sources]
            graph.output = results, leaving(self.inputs, gradients)
            tape.release()
            return tuple(map(bool, ends)), tuple(each is not None for each in gradients)

        flags = tracer.run(both_passes)
        program = PausingProgram(graph, backend, freeze=self._is_frozen, arenas=self._arenas)
        return _Compiled(program, *flags)

    def start(
        self, compiled: _Compiled, operands: Sequence[torch.Tensor]
    ) -> tuple[list[torch.Tensor], Any]:
        with TorchThreads():
            arrays, paused = compiled.program.start(list(map(Port.array, self.inputs, operands)))
        return list(map(Port.tensor, self.outputs, arrays)), paused

    def resume(
        self, compiled: _Compiled, paused: Any, seeds: Sequence[torch.Tensor]
    ) -> Sequence[torch.Tensor]:
        ports = itertools.compress(self.outputs, compiled.differentiable)
        with TorchThreads():
            arrays = compiled.program.resume(paused, list(map(Port.array, ports, seeds)))
        return list(map(Port.tensor, itertools.compress(self.inputs, compiled.reached), arrays))

    def derivative(self, compiled: _Compiled) -> Piece:
        """The piece from the inputs and the seeds to the gradients. It repeats the forward pass."""
        seeded, reached = key = compiled.differentiable, compiled.reached
        count = len(self.inputs)

        def forward(inputs: Sequence[Tensor]) -> list[Tensor]:
            return list(itertools.compress(self._function(inputs), seeded))

        def gradients(operands: Sequence[Tensor]) -> list[Tensor]:
            found = pull_back(forward, operands[:count], operands[count:], reached)
            return [gradient for gradient in found if gradient is not None]

        if key not in self._derivatives:
            inputs = [*self.inputs, *itertools.compress(self.outputs, seeded)]
            outputs = list(itertools.compress(self.inputs, reached))
            self._derivatives[key] = Piece(
                gradients, inputs, outputs, Arenas(), is_frozen=self._is_frozen
            )
        return self._derivatives[key]


def _versions(tensors: Sequence[torch.Tensor]) -> list[int]:
    return [0 if x.is_inference() else x._version for x in tensors]


class MsopsGraph(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, piece: Piece, compiled: _Compiled, *operands: torch.Tensor) -> Any:
        results, ctx.paused = piece.start(compiled, operands)
        ctx.piece, ctx.compiled = piece, compiled
        # Only those that the backward pass reads, since autograd forbids writes to saved tensors.
        ctx.save_for_backward(*[operands[index] for index in compiled.program.read_late])
        ctx.operands, ctx.versions = operands, _versions(operands)
        pairs = zip(results, compiled.differentiable, strict=True)
        ctx.mark_non_differentiable(*[y for y, is_followed in pairs if not is_followed])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        piece, compiled = ctx.piece, ctx.compiled
        _ = ctx.saved_tensors  # It raises if one was written, or if the graph was freed.
        seeds = list(itertools.compress(grads, compiled.differentiable))
        paused, ctx.paused = ctx.paused, None
        if paused is not None and not torch.is_grad_enabled():
            found = iter(piece.resume(compiled, paused, seeds))
        elif _versions(ctx.operands) == ctx.versions:
            found = iter(piece.derivative(compiled)([*ctx.operands, *seeds]))
        else:
            raise RuntimeError(
                "For 'torch.compile', a second backward pass, or one with create_graph=True, "
                "repeats the forward pass, but one of its inputs has been modified in place."
            )
        return None, None, *[next(found) if is_reached else None for is_reached in compiled.reached]
