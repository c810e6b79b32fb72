"""Dropout, of elements or of whole channels.

    KeyedDropout  (x, seed, count) -> x / keep_prob where it is kept, and 0 elsewhere

One draw covers all the axes after the first `rank`. The mask follows from the key, so the gradient
draws it again in pynative mode, and a graph merges the two draws.
"""

from __future__ import annotations

from typing import Any

from msops.common.dtype import FLOATS, accumulator, bool_
from msops.common.registry import newcomers
from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator
from msops.ops.arguments import apply, described
from msops.ops.creation import ones_like
from msops.ops.elementwise.operands import select
from msops.ops.elementwise.promotion import cast
from msops.ops.primitive import Primitive, prim_attr_register
from msops.ops.randomness import joined_seed, next_key, random_bits

__all__ = ["Dropout", "Dropout2D", "Dropout3D", "dropout", "dropout1d", "dropout2d", "dropout3d"]

KEYED_DROPOUT = "KeyedDropout"
newcomers.add(KEYED_DROPOUT)


def keyed_dropout(op: OpSpec, x: Tensor, seed: Tensor, count: Tensor) -> Tensor:
    """The composite's definition."""
    keep_prob, rank = op.attrs["keep_prob"], op.attrs["rank"]
    Validator(op.label).check_type_name("input", x.dtype, FLOATS)
    bits = random_bits((seed, count), x.shape[:rank], 31)
    is_kept = bits.reshape((*bits.shape, *(1,) * (x.ndim - rank))) < round(keep_prob * 2**31)
    scaled = cast(x, accumulator(x.dtype)) * (1 / keep_prob if keep_prob else 0)
    return cast(select(is_kept, scaled, 0), x.dtype)


def _drawn_rank(operator: str, x: Tensor, spatial: int | None) -> int:
    if spatial is None:
        return x.ndim
    Validator(operator).check_rank("input", x.shape, spatial + 1, spatial + 2)
    return x.ndim - spatial


def drop(
    operator: str, input: Any, p: Any, training: Any, spatial: int | None, seed: int | None = None
) -> Tensor:
    """Drops elements, or channels that span the last `spatial` axes."""
    check, x = Validator(operator), as_tensor(input, operator, "input")
    keep_prob = 1 - check.check_number("p", p, 0, 1)
    if not check.check_bool("training", training):
        return x
    rank = _drawn_rank(operator, x, spatial)
    if keep_prob == 1:
        return x
    op = OpSpec(KEYED_DROPOUT, {"keep_prob": keep_prob, "rank": rank}, operator)
    return apply(op, x, *next_key(operator, seed))


def dropout(input: Any, p: float = 0.5, training: bool = True, seed: int | None = None) -> Tensor:
    """Replaces each element with 0 at a probability `p`, and divides the rest by `1 - p`."""
    return drop("dropout", input, p, training, None, seed)


def dropout1d(input: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout` of whole channels of an (N, C, L) or (C, L) input."""
    return drop("dropout1d", input, p, training, 1)


def dropout2d(input: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout` of whole channels of an (N, C, H, W) or (C, H, W) input."""
    return drop("dropout2d", input, p, training, 2)


def dropout3d(input: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout` of whole channels of an (N, C, D, H, W) or (C, D, H, W) input."""
    return drop("dropout3d", input, p, training, 3)


class _Dropout(Primitive):
    _spatial: int | None = None
    _seed: int | None = None

    def __call__(self, x: Any) -> tuple[Tensor, Tensor]:
        x = as_tensor(x, self.name, "x")
        attrs = {"keep_prob": self.attrs["keep_prob"]}
        attrs["rank"] = _drawn_rank(self.name, x, self._spatial)
        op, key = OpSpec(KEYED_DROPOUT, attrs, self.name), next_key(self.name, self._seed)
        output, is_kept = apply(op, x, *key), apply(op, ones_like(x), *key) != 0
        return output, cast(is_kept, bool_ if self._spatial else x.dtype)


_KEEP_PROB = "keep_prob (float): The probability of being kept. Default: 0.5."
_WITH_BOOLS = "The result, and a mask of bools that is true where it was kept."


@described(
    "x: Of a float type.",
    args=f"{_KEEP_PROB}\nSeed0 (int): With `Seed1`, names a stream. Default: the shared one.",
    output="The result, and a mask of the same dtype that is 1 where it was kept.",
)
class Dropout(_Dropout):
    r"""Replaces elements with 0 at random, and scales the rest to keep the mean.

    .. math:: y_i = mask_i \cdot x_i / keep\_prob

    Examples:
        >>> y, mask = ms.ops.Dropout(0.25)(ms.ops.ones(100))
        >>> y.tolist() == (4 * mask).tolist()
        True
    """

    @prim_attr_register
    def __init__(self, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0) -> None:
        Validator(self.name).check_number("keep_prob", keep_prob, 0, 1)
        self._seed = joined_seed(self.name, Seed0, Seed1)


@described("x: Of shape (N, C, H, W) and a float type.", args=_KEEP_PROB, output=_WITH_BOOLS)
class Dropout2D(_Dropout):
    r"""Replaces whole channels of images with 0 at random, and scales the rest.

    .. math:: y_{nc} = mask_{nc} \cdot x_{nc} / keep\_prob

    Examples:
        >>> y, mask = ms.ops.Dropout2D()(ms.ops.ones((1, 9, 2, 2)))
        >>> y[..., 0, 0].tolist() == y[..., 1, 1].tolist()
        True
    """

    _spatial = 2

    @prim_attr_register
    def __init__(self, keep_prob: float = 0.5) -> None:
        Validator(self.name).check_number("keep_prob", keep_prob, 0, 1)


@described("x: Of shape (N, C, D, H, W) and a float type.", args=_KEEP_PROB, output=_WITH_BOOLS)
class Dropout3D(_Dropout):
    r"""Replaces whole channels of volumes with 0 at random, and scales the rest.

    .. math:: y_{nc} = mask_{nc} \cdot x_{nc} / keep\_prob

    Examples:
        >>> y, mask = ms.ops.Dropout3D()(ms.ops.ones((1, 9, 2, 2, 2)))
        >>> y[:, :, 0].tolist() == y[:, :, 1].tolist()
        True
    """

    _spatial = 3

    @prim_attr_register
    def __init__(self, keep_prob: float = 0.5) -> None:
        Validator(self.name).check_number("keep_prob", keep_prob, 0, 1)
