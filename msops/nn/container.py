"""Cells that hold a sequence of other Cells."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from msops.common.errors import UnsupportedError
from msops.common.validator import Validator
from msops.nn import mindspore_names
from msops.nn.cell import Cell

__all__ = ["CellList", "SequentialCell"]

S = TypeVar("S", bound="_Sequence")
_Item = tuple[str | None, Cell]  # A child, and its name unless that is just its position.


def _is_same_item(first: _Item, second: _Item) -> bool:
    return first[0] == second[0] and first[1] is second[1]


class _Sequence(Cell):
    def _items(self) -> list[_Item]:
        return [(None if name.isdigit() else name, cell) for name, cell in self._cells.items()]

    def _arrange(self, items: list[_Item]) -> None:
        """Makes these the children, and names their Parameters after their new places."""
        for _, cell in items:
            Validator(type(self).__name__).check_value_type("cell", cell, Cell)
        placed = [(name or str(position), cell) for position, (name, cell) in enumerate(items)]
        old, kept = list(self._cells.items()), 0
        while kept < min(len(old), len(placed)) and _is_same_item(old[kept], placed[kept]):
            kept += 1
        prefix, mindspores_prefix = self._own_prefix(), mindspore_names.sequence_prefix(self)
        for name, _ in old[kept:]:
            delattr(self, name)
        for name, cell in placed[kept:]:
            setattr(self, name, cell)
            if self._auto_prefix and mindspores_prefix:
                mindspore_names.rename(cell, f"{mindspores_prefix}{name}.")
            for parameter in cell.get_parameters() if prefix else ():
                parameter._unplaced_name = None  # Old checkpoints have these in full too.

    def _position(self, index: Any, slack: int = 0) -> int:
        check, size = Validator(type(self).__name__), len(self)
        if not -size <= check.check_int("index", index) < size + slack:
            check.fail("index", f"from {-size} to {size + slack - 1}", index, IndexError)
        return int(index)

    def __len__(self) -> int:
        return len(self._cells)

    def __bool__(self) -> bool:
        return bool(self._cells)

    def __iter__(self) -> Iterator[Cell]:
        return iter(self.cells())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self.cells()[self._position(index)]
        part = SequentialCell() if isinstance(self, SequentialCell) else CellList()
        vars(part)["_auto_prefix"] = False  # The Parameters keep their names in the whole.
        part._arrange(self._items()[index])
        return part

    def __setitem__(self, index: int, cell: Cell) -> None:
        items, index = self._items(), self._position(index)
        items[index] = (items[index][0], cell)
        self._arrange(items)

    def __delitem__(self, index: int | slice) -> None:
        items = self._items()
        del items[index if isinstance(index, slice) else self._position(index)]
        self._arrange(items)

    def insert(self, index: int, cell: Cell) -> None:
        items = self._items()
        items.insert(self._position(index, slack=1), (None, cell))
        self._arrange(items)

    def append(self, cell: Cell) -> None:
        self.extend([cell])

    def extend(self: S, cells: Iterable[Cell]) -> S:
        if not isinstance(cells, Iterable):
            Validator(type(self).__name__).fail("cells", "a list", type(cells).__name__, TypeError)
        self._arrange([*self._items(), *((None, cell) for cell in cells)])
        return self

    __iadd__ = extend


class SequentialCell(_Sequence):
    """Calls its children in turn, each on the result of the one before.

    Args:
        args: The Cells, or one list of them, or one dict of them by name.

    Examples:
        >>> from msops import Tensor, nn
        >>> net = nn.SequentialCell(nn.Dense(2, 3), nn.ReLU(), nn.Dense(3, 1))
        >>> net(Tensor([[1.0, 2.0]])).shape, net[2].weight.name
        ((1, 1), '2.weight')
    """

    def __init__(self, *args: Any) -> None:
        super().__init__()
        cells = args[0] if len(args) == 1 and not isinstance(args[0], Cell) else args
        if isinstance(cells, dict):
            self._arrange(list(cells.items()))
        else:
            self.extend(cells)

    def construct(self, input_data: Any) -> Any:
        for cell in self._cells.values():
            input_data = cell(input_data)
        return input_data


class CellList(_Sequence):
    """A list of Cells whose Parameters belong to the Cell that holds it. It cannot be called.

    Examples:
        >>> from msops import nn
        >>> layers = nn.CellList([nn.Dense(2, 2, has_bias=False)])
        >>> layers.append(nn.Dense(2, 1, has_bias=False))
        >>> [p.name for p in layers.trainable_params()]
        ['0.weight', '1.weight']
    """

    def __init__(self, cells: Iterable[Cell] = (), *, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self.extend(cells)

    def construct(self, *inputs: Any) -> Any:
        raise UnsupportedError("calling a CellList, or mapping one with 'vmap'")
