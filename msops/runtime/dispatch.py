"""The one door to every operator: to the top interpreter, or else straight to a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from msops.common import registry
from msops.common.cache import BoundedCache
from msops.common.interpreter import Abstract, current
from msops.common.parameter import Parameter
from msops.common.registry import ceded
from msops.common.spec import Array, Arrays, OpSpec
from msops.common.tensor import Tensor, wrap
from msops.common.tree import map_leaves
from msops.infer.registry import value_dependent, value_dependent_inputs
from msops.kernels.backend import Backend, select_backend
from msops.runtime.prepared import Prepared, input_specs

_NDARRAY = np.ndarray

_prepared: BoundedCache[tuple[Any, ...], Prepared] = BoundedCache(512)
registry.on_override.append(_prepared.clear)


def call(op: OpSpec, *inputs: Tensor) -> Any:
    """Applies an operator to Tensors. Returns its output, or a tuple if it has several."""
    if op.name in ceded and op.is_built_in:
        raise RuntimeError(
            f"For '{op.label}', a plugin has defined another operator named '{op.name}', so the "
            "built-in one is gone. Call the plugin's own front end, or rename its operator."
        )
    top = current.get()
    if top is not None:
        inputs = tuple([present(x) for x in inputs])
        try:
            current.set(top.parent)
            return top.process(op, inputs)
        finally:
            current.set(top)
    arrays = []
    for x in inputs:  # A comprehension is a call of its own before Python 3.12, and this is hot.
        data = x._data
        arrays.append(data if type(data) is _NDARRAY else x._array())
    backend = select_backend(arrays)
    if backend.on_device:
        device = backend.device_of(arrays)
        with backend.scope(device):
            arrays = [resident(x, backend) for x in inputs]
            outputs = lookup(op, arrays, backend, device).run(arrays)
    else:
        outputs = lookup(op, arrays, backend, None).run(arrays)
    return wrap(outputs[0]) if len(outputs) == 1 else tuple(map(wrap, outputs))


def lookup(op: OpSpec, arrays: Arrays, backend: Backend, device: int | None) -> Prepared:
    """The prepared kernel for these inputs, from the cache if it is there."""
    key: tuple[Any, ...] = (op.key, backend, device)
    for array in arrays:
        key += (array.shape, array.dtype)
    if op.name in value_dependent.entries:
        key += tuple(
            arrays[i].tobytes() for i in value_dependent_inputs(op.name) if i < len(arrays)
        )
    return _prepared.get(key) or _prepared.put(
        key, Prepared(op, input_specs(op, arrays), backend, may_view=True)
    )


def resident(tensor: Tensor, backend: Backend) -> Array:
    """A tensor's array. A Parameter moves to the device at its first use there, and stays."""
    if isinstance(tensor, Parameter):
        if backend.on_device and isinstance(tensor._data, np.ndarray):
            tensor._data = moved = backend.adopt(tensor._data)
            return moved
        return tensor._data
    return tensor._array()


def read(parameter: Parameter) -> Tensor:
    """The Parameter's present value, as the current interpreter sees it."""
    top = current.get()
    if top is None:
        backend = select_backend((parameter._data,))
        if backend.on_device:
            with backend.scope(backend.device_of((parameter._data,))):
                resident(parameter, backend)
        return wrap(parameter._data)
    try:
        current.set(top.parent)
        return top.read(parameter)
    finally:
        current.set(top)


def present(tensor: Tensor) -> Tensor:
    """What a tensor stands for now: a Parameter is read, and a finished tape is seen through."""
    if isinstance(tensor, Parameter):
        return read(tensor)
    while isinstance(tensor._data, Abstract) and (inner := tensor._data.successor()) is not None:
        tensor = inner
    return tensor


def present_all(tree: Any) -> Any:
    """What a function returned, with `present` applied to each tensor in it."""
    return map_leaves(lambda leaf: present(leaf) if isinstance(leaf, Tensor) else leaf, tree)


def as_outputs(result: Any) -> Sequence[Tensor]:
    """What `call` returned, always as a sequence."""
    return result if isinstance(result, tuple) else (result,)


def as_result(outputs: Sequence[Tensor]) -> Any:
    """Outputs in the form that `call` returns them."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
