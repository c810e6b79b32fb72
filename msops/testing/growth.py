"""Finds the ways in which a call can be made larger."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from msops.common.dtype import INTEGERS
from msops.common.spec import UNKNOWN
from msops.infer.registry import value_dependent_inputs
from msops.kernels.backend import HOST
from msops.runtime.prepared import Prepared
from msops.testing.case import Case, HostArray
from msops.testing.harness import launch_watched

_MOST_TRIES = 64  # Of the sets of axes that might have to grow along with one.
_ROOM = 4  # How far an output may exceed the size that was asked of the inputs.


@dataclass(frozen=True, eq=False)
class Growth:
    """Axes of equal size that the operator accepts to see longer together.

    Attributes:
        axes: The axis of each tensor that grows, by its position. None means its value: the
            tensor is one integer that gives a length.
    """

    sample: Case
    axes: dict[int, int | None]

    def __str__(self) -> str:
        return " and ".join(
            f"the value of input {position}" if axis is None else f"axis {axis} of input {position}"
            for position, axis in self.axes.items()
        )

    @property
    def length(self) -> int:
        position, axis = next(iter(self.axes.items()))
        array = self.sample.arrays[position]
        return max(int(array.item()), 1) if axis is None else int(array.shape[axis])

    @property
    def is_the_batch(self) -> bool:
        """Whether it is the first axis of the first tensor, and of others of its rank only."""
        ranks = {self.sample.arrays[position].ndim for position in self.axes}
        return 0 in self.axes and set(self.axes.values()) == {0} and len(ranks) == 1

    def times(self, copies: int, *, filled: bool = True) -> Case:
        """The call with that many times the length, and the same values over again. If it is not
        `filled`, it takes no memory, and serves only for inference and planning."""
        arrays, length = list(self.sample.arrays), copies * self.length
        for position, axis in self.axes.items():
            array = arrays[position]
            if axis is None:
                arrays[position] = np.full_like(array, min(length, np.iinfo(array.dtype).max))
            elif not filled:
                shape = (*array.shape[:axis], length, *array.shape[axis + 1 :])
                arrays[position] = np.broadcast_to(array.take([0], axis), shape)
            elif position and _is_sorted(array):  # It may be a table to search.
                arrays[position] = array.repeat(copies)
            else:
                arrays[position] = array.take(np.arange(length) % self.length, axis)
        return Case(self.sample.op, self.sample.with_tensors(arrays))

    def copies_for(self, elements: int) -> int:
        """Enough for the largest input that grows to have that many elements, unless an output
        would then have far more."""
        sizes = (self.sample.arrays[p].size for p, axis in self.axes.items() if axis is not None)
        copies = elements // max(sizes, default=self.length) + 1
        while copies > 2 and not self._fits(copies, _ROOM * elements):
            copies = copies * 3 // 4
        return max(copies, 2)

    def _fits(self, copies: int, elements: int) -> bool:
        case = self.times(copies, filled=False)
        return case.is_accepted() and all(  # The operator may have a limit of its own.
            UNKNOWN in new.shape or new.size <= max(elements, old.size)
            for new, old in zip(case.outputs, self.sample.outputs, strict=True)
        )

    def is_possible(self) -> bool:
        try:
            case = self.times(2)
            prepared = Prepared(case.bound[0], case.inputs, HOST)
            launch_watched(case, prepared, prepared.kernel)
        except Exception:  # The other checks explain a kernel that fails on what inference takes.
            return False
        return True


def _is_sorted(array: HostArray) -> bool:
    return array.ndim == 1 and array.size > 2 and bool((array[:-1] <= array[1:]).all())


def _along(sample: Case, position: int, axis: int, fixed: set[int]) -> Growth | None:
    """That axis, with as many axes of its size in other tensors as will grow with it."""
    size = sample.arrays[position].shape[axis]
    choices = [
        [*({other: a} for a, n in enumerate(array.shape) if n == size), {}]
        for other, array in enumerate(sample.arrays)
        if other != position and other not in fixed
    ]
    tries = [*itertools.islice(itertools.product(*choices), _MOST_TRIES), ()]
    for partners in tries:
        axes: dict[int, int | None] = {position: axis}
        for partner in partners:
            axes |= partner
        if (growth := Growth(sample, axes)).is_possible():
            return growth
    return None


def growths(sample: Case) -> Iterator[Growth]:
    """Each tensor along the first of its axes that can grow, and then the first one's last axis."""
    fixed = sample.positions_of(value_dependent_inputs(sample.bound[0].name))
    grown: list[tuple[int, int | None]] = []
    for position, (array, tensor) in enumerate(zip(sample.arrays, sample.tensors(), strict=True)):
        if not array.size or position in dict(grown):
            continue
        if position not in fixed:
            found = (_along(sample, position, axis, fixed) for axis in range(array.ndim))
            growth = next(filter(None, found), None)
        elif array.size == 1 and tensor.dtype in INTEGERS:
            growth = Growth(sample, {position: None})
            growth = growth if growth.is_possible() else None
        else:
            continue
        if growth:
            grown += growth.axes.items()
            yield growth
    if 0 in dict(grown) and 0 not in fixed and (0, last := sample.arrays[0].ndim - 1) not in grown:
        yield from filter(None, [_along(sample, 0, last, fixed)])
