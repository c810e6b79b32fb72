"""The types of the operators and methods that `msops.ops` installs on Tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any


class TensorMethods:
    __slots__ = ()

    if TYPE_CHECKING:

        def __add__(self, other: Any) -> Any: ...
