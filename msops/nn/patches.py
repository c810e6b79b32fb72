"""The layer that extracts image patches."""

from __future__ import annotations

from collections.abc import Sequence

from msops.common.spec import OpSpec
from msops.common.tensor import Tensor, as_tensor
from msops.common.validator import Validator, is_int
from msops.nn.layer import Attributes, Configured
from msops.ops.arguments import apply
from msops.ops.patches import patches_op, window_grid
from msops.ops.sliding import Operand

__all__ = ["Unfold"]


class Unfold(Configured):
    """Moves the patch under each position of a sliding window into the channels.

    (N, C, H, W) becomes (N, rows * columns * C, windows down, windows across). Unlike in
    `ops.unfold`, the channel varies fastest.

    Args:
        ksizes: The window, as (1, rows, columns, 1).
        strides: The step between windows, in the same form.
        rates: The step between a window's cells, in the same form.
        padding: "valid" for none, or "same" for ceil(size / stride) windows over zeros.

    Examples:
        >>> from msops import Tensor, nn
        >>> nn.Unfold((1, 1, 2, 1), (1, 1, 1, 1), (1, 1, 1, 1))(Tensor([[[[1, 2, 3]]]])).tolist()
        [[[[1, 2]], [[2, 3]]]]
    """

    _settings = ("ksizes", "strides", "rates", "padding")

    _op: OpSpec

    def __init__(
        self,
        ksizes: Sequence[int],
        strides: Sequence[int],
        rates: Sequence[int],
        padding: str = "valid",
    ) -> None:
        super().__init__(ksizes, strides, rates, padding)

    def _derived(self, given: Attributes) -> Attributes:
        check, pairs = Validator("Unfold"), []
        for name in self._settings[:3]:
            sizes = tuple(check.check_value_type(name, given[name], (tuple, list)))
            if (
                len(sizes) != 4
                or sizes[::3] != (1, 1)
                or not all(is_int(n) and n > 0 for n in sizes)
            ):
                check.fail(name, "(1, rows, columns, 1), with positive ints", given[name])
            pairs.append(sizes[1:3])
        mode = check.check_choice("padding", given["padding"], ("valid", "same"), any_case=True)
        return {"_op": patches_op("Im2Col", "Unfold", *pairs, mode, 0)}

    def construct(self, input_x: Operand) -> Tensor:
        x = as_tensor(input_x, "Unfold", "input_x")
        y = apply(self._op, x).transpose((0, 2, 1, 3))
        counts, _ = window_grid(self._op, x.shape[2:])
        return y.reshape((x.shape[0], y.shape[1] * y.shape[2], *counts))
