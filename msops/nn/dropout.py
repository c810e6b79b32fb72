"""Dropout as layers. They act only after `set_train()`."""

from __future__ import annotations

from typing import Any, ClassVar

from msops.common.dtype import DType, float32
from msops.common.validator import Validator
from msops.nn.cell import Cell
from msops.nn.layer import Attributes, Layer
from msops.ops.dropout import drop

__all__ = ["Dropout", "Dropout1d", "Dropout2d", "Dropout3d"]


class Dropout(Layer):
    """In training, replaces elements with 0 at random, and scales the rest to keep the mean.

    Args:
        keep_prob: The probability of keeping an element, above 0. It counts only without `p`.
        p: The probability of dropping one, below 1.
        dtype: Accepted for MindSpore code. It has no effect.

    Examples:
        >>> import msops as ms
        >>> layer = ms.nn.Dropout(p=0.75).set_train()
        >>> sorted(set(layer(ms.ops.ones(200)).tolist()))
        [0.0, 4.0]
    """

    _settings, _last_attribute = ("keep_prob", "p"), "p"

    keep_prob: float
    p: float | None

    def __init__(
        self, keep_prob: float = 0.5, p: float | None = None, dtype: DType = float32
    ) -> None:
        super().__init__()
        self._store(self._changed("keep_prob", keep_prob) if p is None else self._changed("p", p))

    def _changed(self, name: str, value: Any) -> Attributes:
        check = Validator("Dropout")
        if name == "p":
            if check.check_number(name, value, 0, 1) == 1:
                check.fail(name, "below 1", value)
            return {"keep_prob": 1 - value, "p": value}
        if check.check_number(name, check.check_value_type(name, value, float), 0, 1) == 0:
            check.fail(name, "above 0", value)
        return {"keep_prob": value, "p": None}

    def construct(self, x: Any) -> Any:
        p = 1 - self.keep_prob if self.p is None else self.p
        return drop("Dropout", x, p, self.training, None)

    def extend_repr(self) -> str:
        return f"keep_prob={self.keep_prob}" if self.p is None else f"p={self.p}"


class _ChannelDropout(Cell):
    _spatial: ClassVar[int]

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = Validator(type(self).__name__).check_number("p", p, 0, 1)

    def construct(self, x: Any) -> Any:
        return drop(type(self).__name__, x, self.p, self.training, self._spatial)

    def extend_repr(self) -> str:
        return f"p={self.p}"


class Dropout1d(_ChannelDropout):
    """In training, `ops.dropout1d`: each channel is dropped at a probability `p`."""

    _spatial = 1


class Dropout2d(_ChannelDropout):
    """In training, `ops.dropout2d`: each channel is dropped at a probability `p`."""

    _spatial = 2


class Dropout3d(_ChannelDropout):
    """In training, `ops.dropout3d`: each channel is dropped at a probability `p`."""

    _spatial = 3
