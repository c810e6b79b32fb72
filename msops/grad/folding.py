"""Folds `vmap`'s axis into an axis that pooling or convolution already loops over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msops.common.dim import Dim
from msops.common.spec import UNKNOWN, OpSpec, Shape, TensorSpec
from msops.common.tensor import Tensor
from msops.infer.registry import infer
from msops.runtime.dispatch import as_outputs, as_result, call


def check_items(op: OpSpec, inputs: Sequence[Tensor], batched: Sequence[bool]) -> None:
    """Infers one item's call, so that an error speaks of the user's shapes and not folded ones."""
    specs = [
        TensorSpec(tuple(UNKNOWN if isinstance(n, Dim) else n for n in x.shape[flag:]), x.dtype)
        for x, flag in zip(inputs, batched, strict=True)
    ]
    infer(op.with_dims(lambda _: None) if op.dims() else op, specs)


def scaled(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size * shape[axis], *shape[axis + 1 :])


def fold(x: Tensor, is_batched: bool, size: int, axis: int) -> Tensor:
    """Lays the `size` items side by side along their own `axis`. An unbatched `x` is repeated."""
    item = x.shape[1:] if is_batched else x.shape
    if not is_batched:
        x = x.broadcast_to((size, *item))
    if axis:
        x = x.transpose((*range(1, axis + 1), 0, *range(axis + 1, x.ndim)))
    return x.reshape(scaled(item, axis, size))


def unfold(y: Tensor, size: int, axis: int, length: int) -> Tensor:
    """Undoes `fold`, where each item has `length` along `axis`."""
    y = y.reshape((*y.shape[:axis], size, length, *y.shape[axis + 1 :]))
    return y.transpose((axis, *range(axis), *range(axis + 1, y.ndim))) if axis else y


def call_as_one_batch(
    op: OpSpec,
    inputs: Sequence[Tensor],
    batched: Sequence[bool],
    size: int,
    shared: Sequence[int] = (),
) -> Any:
    """Runs all the items as one long batch. The inputs numbered in `shared` have no batch axis."""
    batch = inputs[0].shape[1 if batched[0] else 0]
    if op.attrs.get("input_shape") is not None:
        op = op.derive(input_shape=scaled(op.attrs["input_shape"], 0, size))
    folded = [x if i in shared else fold(x, batched[i], size, 0) for i, x in enumerate(inputs)]
    return as_result([unfold(y, size, 0, batch) for y in as_outputs(call(op, *folded))])
