"""`vmap`: runs a function written for one item on a whole batch, by each operator's rule."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from msops import ops
from msops.common.dim import is_static
from msops.common.interpreter import Abstract, Transformation
from msops.common.parameter import Parameter
from msops.common.spec import Array, OpSpec
from msops.common.tensor import Tensor, as_tensor, wrap
from msops.common.tree import leaves, map_leaves
from msops.common.validator import Validator
from msops.grad.registry import batching_rules
from msops.grad.tape import shapes_differ
from msops.runtime.dispatch import as_outputs, as_result, call, present, present_all, read
from msops.runtime.graph.jit import follows_mode
from msops.runtime.graph.trace import depend_on
from msops.runtime.mutation import assign

_check = Validator("vmap")


class _Batched(Abstract):
    """One item of a batch. `value` holds them all, along its first axis."""

    __slots__ = ("dtype", "level", "shape", "value")

    def __init__(self, level: _Batcher, value: Tensor) -> None:
        self.level, self.value = level, wrap(value._data)
        self.shape, self.dtype = value.shape[1:], value._data.dtype

    def concrete(self) -> Array:
        raise RuntimeError(
            "For 'vmap', a mapped tensor has a different value for each item, so Python cannot "
            "read it. Use operators such as ops.where in place of control flow."
        )


class _Batcher(Transformation):
    size: int

    def batch_of(self, tensor: Tensor) -> Tensor | None:
        data = tensor._data
        return data.value if isinstance(data, _Batched) and data.level is self else None

    def value_of(self, parameter: Parameter) -> Tensor:
        return read(parameter)

    def assign(self, parameter: Parameter, value: Tensor) -> None:
        if self.batch_of(value) is not None:
            _check.fail(f"value assigned to {parameter.name}", "unmapped", "one for each item")
        assign(parameter, value)

    def apply(self, op: OpSpec, inputs: Sequence[Tensor]) -> Any:
        batches = [self.batch_of(x) for x in inputs]
        batched = tuple(batch is not None for batch in batches)
        if not any(batched):
            return call(op, *inputs)
        values = tuple(x if b is None else b for x, b in zip(inputs, batches, strict=True))
        rule = batching_rules.find(op.name) or _item_by_item
        outputs = as_outputs(rule(op, values, batched, self.size))
        return as_result([wrap(_Batched(self, output)) for output in outputs])


def _item_by_item(op: OpSpec, inputs: Sequence[Any], batched: Sequence[bool], size: int) -> Any:
    if size == 0:
        _check.fail("mapped axis", f"not empty, as '{op.name}' has no batching rule", 0)
    results = [
        as_outputs(call(op, *(x[i] if b else x for x, b in zip(inputs, batched, strict=True))))
        for i in range(size)
    ]
    for first, other in zip([*results[0]] * size, itertools.chain(*results), strict=True):
        if shapes_differ(first, other):
            given = f"shapes {first.shape} and {other.shape}"
            _check.fail(f"result of {op.label}", "of one shape for every item", given)
    return as_result([ops.stack(items) for items in zip(*results, strict=True)])


def _move_axis(tensor: Any, source: int, target: int) -> Any:
    order = [axis for axis in range(tensor.ndim) if axis != source]
    order.insert(target, source)
    return tensor if source == target else tensor.transpose(order)


def _map_with_axes(name: str, function: Callable[[Any, Any], Any], tree: Any, axes: Any) -> Any:
    """Applies `function(leaf, axis)`, where one axis may stand for a whole branch."""
    if not isinstance(axes, tuple | list):
        return map_leaves(lambda leaf: function(leaf, axes), tree)
    if not isinstance(tree, tuple | list) and len(axes) == 1:
        return _map_with_axes(name, function, tree, axes[0])
    count = len(tree) if isinstance(tree, tuple | list) else 1
    if count != len(axes):
        _check.fail(name, f"an int, None or a sequence of {count} of them", axes)
    items = [_map_with_axes(name, function, *pair) for pair in zip(tree, axes, strict=True)]
    return items if isinstance(tree, list) else tuple(items)


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Makes a function that applies `fn` to every slice along an axis, in one pass.

    Args:
        fn: A function, a Cell or a Primitive.
        in_axes: The axis to map, for all arguments or for each. None passes an argument whole.
        out_axes: Where the mapped axis goes, in all outputs or in each.

    Examples:
        >>> import msops as ms
        >>> print(ms.vmap(lambda column: column.sum(), in_axes=1)(ms.Tensor([[1, 2], [3, 4]])))
        [4 6]
    """
    if not callable(fn):
        _check.fail("fn", "a function, a Cell or a Primitive", type(fn).__name__, TypeError)
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        for axis in leaves(axes):
            if axis is not None:
                _check.check_int(name, axis)

    def mapped(*args: Any, **kwargs: Any) -> Any:
        depend_on(fn)
        level, sizes = _Batcher(), []

        def enter(leaf: Any, axis: int | None) -> Any:
            if axis is None:
                return leaf
            tensor = present(as_tensor(leaf, "vmap", "mapped argument"))
            axis = _check.check_axis("in_axes", axis, tensor.ndim)
            sizes.append(tensor.shape[axis])
            return wrap(_Batched(level, _move_axis(tensor, axis, 0)))

        def leave(leaf: Any, axis: int | None) -> Any:
            batch = level.batch_of(leaf) if isinstance(leaf, Tensor) else None
            if axis is None or leaf is None:
                if batch is not None:
                    _check.fail("out_axes", "an int for an output that depends on the batch", None)
                return leaf
            if batch is None:
                item = leaf if isinstance(leaf, Tensor) else Tensor(leaf)
                batch = ops.broadcast_to(item, (level.size, *item.shape))
            return _move_axis(batch, 0, _check.check_axis("out_axes", axis, batch.ndim))

        args = _map_with_axes("in_axes", enter, args, in_axes)
        known = [size for size in sizes if is_static([size])]
        if not sizes or len(set(known)) > 1:
            _check.fail("in_axes", "axes of one size, at least one of them", f"sizes {sizes}")
        level.size = (known or sizes)[0]
        output = level.run(lambda: present_all(fn(*args, **kwargs)))
        return _map_with_axes("out_axes", leave, output, out_axes)

    return follows_mode(mapped)
