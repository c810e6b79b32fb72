"""Threefry-2x32 with 13 rounds, the counter-based generator of Salmon et al. (2011)."""

from __future__ import annotations

from typing import Any

_ROUNDS = 13
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def threefry(key0: Any, key1: Any, counter0: Any, counter1: Any) -> Any:
    """The first word of the block. It works on anything with a uint32's operators, so the same
    lines compute on NumPy arrays and write the native kernels' code."""
    keys = key0, key1, key0 ^ key1 ^ _PARITY
    first, second = counter0 + key0, counter1 + key1
    for done in range(1, _ROUNDS):
        rotation = _ROTATIONS[(done - 1) % 8]
        first = first + second
        second = (second << rotation | second >> 32 - rotation) ^ first
        if done % 4 == 0:
            turn = done // 4
            first, second = first + keys[turn % 3], second + (keys[(turn + 1) % 3] + turn)
    return first + second  # All that the last round does to this word.
