"""Which tensors would share memory in pynative mode, where an interpreter gives each its own."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from msops.common.tensor import Tensor


class Views:
    """Families of a base and its views. They are held weakly: only live tensors can be read."""

    def __init__(self) -> None:
        # By id, since == on Tensors is an operator.
        self._families: dict[int, tuple[weakref.ref[Tensor], list[weakref.ref[Tensor]]]] = {}

    def _family(self, tensor: Tensor) -> list[weakref.ref[Tensor]]:
        entry = self._families.get(id(tensor))
        if entry is None or entry[0]() is not tensor:
            member = weakref.ref(tensor)
            entry = self._families[id(tensor)] = member, [member]
        return entry[1]

    def link(self, view: Tensor, base: Tensor) -> None:
        family, member = self._family(base), weakref.ref(view)
        family.append(member)
        self._families[id(view)] = member, family

    def relatives(self, tensor: Tensor) -> list[Tensor]:
        """The other live tensors that a write to this one would reach."""
        family = self._family(tensor)
        alive = [other for member in family if (other := member()) is not None]
        family[:] = map(weakref.ref, alive)
        return [other for other in alive if other is not tensor]
