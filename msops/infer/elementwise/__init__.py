"""Operators that compute each element from the same element of their inputs."""

from msops.infer.elementwise.promotion import (
    BOOLS,
    INEXACT,
    NUMBERS,
    ORDERED,
    broadcast_shapes,
    kind,
    promote,
)

__all__ = ["BOOLS", "INEXACT", "NUMBERS", "ORDERED", "broadcast_shapes", "kind", "promote"]
