"""One ATen call, as it was seen on fake tensors, and its replay on msops's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from msops.bridges.torch.compile.table import Rule
from msops.bridges.torch.launch import dtype_of, to_array
from msops.common.dtype import COMPLEXES
from msops.common.spec import UNKNOWN, TensorSpec
from msops.common.tensor import Tensor, wrap
from msops.kernels.kernel_mod import DefinedKernel, ViewKernel
from msops.runtime.dispatch import as_outputs
from msops.runtime.graph.ir import Node, Value
from msops.runtime.graph.trace import Tracer

LABEL = "torch.compile"

# A fake tensor stands for a tensor of every later run. Dicts and sets find it by identity.
Fake: TypeAlias = torch.Tensor


def tensors_in(tree: Any) -> Iterator[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, tuple | list | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from tensors_in(item)


def spec_of(x: torch.Tensor) -> TensorSpec:
    return TensorSpec(tuple(x.shape), dtype_of(LABEL, x))


def as_constant(x: torch.Tensor) -> Tensor:
    return wrap(to_array(x))


class Call(NamedTuple):
    """`writes` are the older tensors that it changes, whether as results or as arguments."""

    rule: Rule
    arguments: Sequence[Any]
    results: Sequence[Fake]
    writes: Sequence[Fake] = ()

    def replay(self, values: dict[Fake, Tensor]) -> list[Fake]:
        """Adds the results to `values`. Returns the arguments that the rule assigned to."""
        handles = {x: wrap(values[x]._data) for x in tensors_in(self.arguments)}

        def translated(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return list(map(translated, argument))
            return handles[argument] if isinstance(argument, torch.Tensor) else argument

        specs = list(map(spec_of, self.results))
        outputs = as_outputs(self.rule(specs[0], *translated(self.arguments)))
        found = [TensorSpec(y.shape, y.dtype) for y in outputs]
        if found != specs:
            given, wanted = (", ".join(map(str, each)) for each in (found, specs))
            raise NotImplementedError(f"msops would give {given} where PyTorch gives {wanted}")
        assigned = [x for x, handle in handles.items() if handle._data is not values[x]._data]
        values.update({x: handles[x] for x in assigned})
        values.update(zip(self.results, outputs, strict=True))
        return assigned

    def rehearse(self) -> list[Fake]:
        """`replay` with no data. It raises if msops cannot take the call."""
        for x in tensors_in((self.arguments, self.results)):
            if not x.is_cpu or x.layout is not torch.strided or spec_of(x).dtype in COMPLEXES:
                raise NotImplementedError("it has a complex or sparse tensor, or one off the CPU")
        tracer = Tracer()
        values = {x: wrap(Value(tracer.graph, spec_of(x))) for x in tensors_in(self.arguments)}
        assigned = tracer.run(lambda: self.replay(values))
        for node in tracer.graph.nodes:
            _require_native(node)
        return assigned


def _require_native(node: Node) -> None:
    """PyTorch is faster than NumPy. But a wrapped plugin has nothing else to run."""
    if any(UNKNOWN in y.spec.shape for y in node.outputs):
        raise NotImplementedError("its data decides a size")
    kind, backend = node.kernel("cpu")
    is_numpy = backend != "cpu" and not issubclass(kind, ViewKernel | DefinedKernel)
    if is_numpy and node.inputs and kind.__module__.startswith("msops."):
        raise NotImplementedError(f"msops has only a NumPy kernel for {node.op.name}")
