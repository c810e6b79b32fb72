"""The shape of the blocks for team.cuh. It depends on no device, so neither do the results."""

from __future__ import annotations

from typing import NamedTuple

MOST_THREADS = 256
_WARP = 32
_LEAST_EACH = 8  # Elements for a thread. Fewer would not pay for joining the results.
_BUSY_THREADS = 1 << 17  # About as many as keep a large GPU's memory busy.


class Teams(NamedTuple):
    """`size` threads share each output, and a block holds `per_block` such teams."""

    along_rows: bool
    size: int
    per_block: int
    blocks: int

    @property
    def block(self) -> tuple[int, int]:
        return (self.size, self.per_block) if self.along_rows else (self.per_block, self.size)


def _power_of_two_from(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def form_teams(outputs: int, count: int, *, along_rows: bool) -> Teams:
    """For outputs that each take `count` elements, which are neighbours if `along_rows`."""
    useful = _power_of_two_from(-(-count // _LEAST_EACH))
    if along_rows:
        size = min(useful, MOST_THREADS)
    else:
        room = MOST_THREADS // min(_power_of_two_from(outputs), _WARP)
        size = min(useful, room, _power_of_two_from(_BUSY_THREADS // outputs))
    per_block = min(MOST_THREADS // size, _power_of_two_from(outputs))
    return Teams(along_rows, size, per_block, blocks=-(-outputs // per_block))


def count_parts(outputs: int, count: int, teams: Teams) -> int:
    """Into how many parts to cut each output's elements, when the teams alone are too few."""
    return max(
        1, min(_BUSY_THREADS // (outputs * teams.size), count // (4 * _LEAST_EACH * teams.size))
    )
