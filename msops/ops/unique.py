"""Distinct values."""

from __future__ import annotations

from typing import Any

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.ops.arguments import documented
from msops.ops.layout.reshaping import reshape
from msops.ops.primitive import Primitive, prim_attr_register
from msops.runtime.dispatch import call

__all__ = ["Unique", "unique"]

_UNIQUE = OpSpec("Unique")


@documented()
class Unique(Primitive):
    """Finds the distinct values, in the order in which they first appear.

    .. math:: y[idx_i] = x_i

    Inputs:
        - **input_x** (Tensor) - Of rank 1.

    Outputs:
        - **y** (Tensor) - The values. Its length is known only once the operator has run.
        - **idx** (Tensor) - Each element's position in `y`: int64 for int64 input, or else int32.

    Raises:
        TypeError: If the input is not a tensor of real numbers or bools.
        RuntimeError: If its rank is not 1.

    Examples:
        >>> import msops as ms
        >>> print(*ms.ops.Unique()(ms.Tensor([5, 2, 5, 7])))
        [5 2 7] [0 1 0 2]
    """

    @prim_attr_register
    def __init__(self) -> None:
        self.init_prim_io_names(["input_x"], ["y", "idx"])


def unique(input: Any) -> tuple[Tensor, Tensor]:
    """The distinct values of a tensor of any shape, and each element's position among them."""
    x = as_tensor(input, "unique", "input")
    values, positions = call(_UNIQUE, reshape(x, (x.size,)))
    return values, reshape(positions, x.shape)
