"""Whether convolutions may use Winograd's algorithm."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

from msops.common.validator import Validator

_chosen: ContextVar[bool | None] = ContextVar("msops_winograd", default=None)


@contextlib.contextmanager
def use_winograd(enabled: bool) -> Iterator[None]:
    """Allows or forbids Winograd's algorithm in the convolutions of this block and this thread.

    The `cpu` back end uses it for wide stride-1 layers, where it is about twice as fast as a direct
    sum and less accurate: see `ops.Conv2D`. Kernels read the setting at each launch, so it also
    holds for graphs that were compiled earlier. Outside any block, `MSOPS_WINOGRAD=0` forbids it.

    Args:
        enabled: False for direct convolution only. True allows Winograd where it is faster.

    Raises:
        TypeError: If `enabled` is not a bool.

    Examples:
        >>> import numpy as np
        >>> import msops as ms
        >>> x, weight = np.ones((1, 64, 30, 30), np.float32), np.ones((64, 64, 3, 3), np.float32)
        >>> with ms.use_winograd(False):
        ...     print(np.unique(ms.ops.conv2d(x, weight).asnumpy()))
        [576.]
    """
    token = _chosen.set(Validator("use_winograd").check_value_type("enabled", enabled, bool))
    try:
        yield
    finally:
        _chosen.reset(token)


def winograd_allowed() -> bool:
    if (chosen := _chosen.get()) is not None:
        return chosen
    given = os.environ.get("MSOPS_WINOGRAD", "").strip()
    if given not in ("", "0", "1"):
        raise ValueError(f"For 'msops', the 'MSOPS_WINOGRAD' must be 0 or 1, but got {given!r}.")
    return given != "0"
