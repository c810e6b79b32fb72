"""What the `channels_last` traits share. An image has rank 3 or more, and its channels second."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from msops.common.spec import OpSpec, TensorSpec

T = TypeVar("T")

IMAGE_RANK = 3
_SHAPES = ("input_shape", "filter_shape")


def to_last(items: Sequence[T]) -> tuple[T, ...]:
    """What an image has for each axis, in the order of its channels-last form."""
    return (items[0], *items[2:], items[1]) if len(items) >= IMAGE_RANK else tuple(items)


def to_first(items: Sequence[T]) -> tuple[T, ...]:
    """Undoes `to_last`."""
    return (items[0], items[-1], *items[1:-1]) if len(items) >= IMAGE_RANK else tuple(items)


def moved_axis(axis: int, rank: int) -> int:
    """Where an image's axis lies in its channels-last form."""
    return to_last(range(rank)).index(axis % rank)


def with_moved_format(op: OpSpec, x: TensorSpec, *others: TensorSpec) -> OpSpec | None:
    """The trait of an operator with a `data_format`, and perhaps an image's shape beside it."""
    layout = op.attrs["data_format"]
    if layout.endswith("C") or x.ndim < IMAGE_RANK:
        return None
    shapes = {name: to_last(op.attrs[name]) for name in _SHAPES if op.attrs.get(name)}
    return op.derive(data_format="".join(to_last(layout)), **shapes)


def with_moved_axis(op: OpSpec, x: TensorSpec, *others: TensorSpec) -> OpSpec | None:
    """The trait of an operator that works along one `axis`, and keeps the rank."""
    return op.derive(axis=moved_axis(op.attrs["axis"], x.ndim)) if x.ndim >= IMAGE_RANK else None


def with_batch_axis(op: OpSpec, x: TensorSpec) -> tuple[int, ...] | None:
    """The `by_sample` trait of an operator on images, which may also come without a batch axis."""
    return () if x.ndim == len(op.attrs["data_format"]) else None


def off_axis_0(op: OpSpec, x: TensorSpec, *others: TensorSpec) -> tuple[int, ...] | None:
    """The `by_sample` trait of an operator that works along one `axis`."""
    return () if x.ndim and op.attrs["axis"] % x.ndim else None
